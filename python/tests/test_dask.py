import subprocess
import sys
from pathlib import Path

import numpy as np

import eggfuse

EXAMPLE = Path(__file__).parents[1] / "examples" / "embed_on_dask.py"


def test_two_worker_processes_give_the_vectors_that_this_one_does(tmp_path):
    lines = [
        "A cat sat on the mat.",
        "A kitten rested on the rug.",
        *(f"Invoice {k} is due." for k in range(300)),
    ]
    (text := tmp_path / "lines.txt").write_text("\n".join(lines))
    subprocess.run([sys.executable, EXAMPLE, text, tmp_path / "vectors.npy"], check=True, timeout=300)

    vectors, embedder = (
        np.load(tmp_path / "vectors.npy"),
        eggfuse.Embedder("hf:sentence-transformers/all-MiniLM-L6-v2"),
    )
    np.testing.assert_allclose(vectors, embedder.embed(lines), atol=1e-5)
    assert vectors[0] @ vectors[1] > 0.5 > vectors[0] @ vectors[2]
