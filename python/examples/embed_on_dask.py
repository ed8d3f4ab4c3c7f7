"""Embeds each line of a text file on a Dask cluster, and saves the vectors.

    pip install "dask[distributed]"
    python embed_on_dask.py lines.txt vectors.npy [--model MODEL] [--scheduler tcp://HOST:8786]

A model in a folder is pickled to each worker with its files, so workers need eggfuse but no copy of it.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster
from numpy.typing import NDArray

import eggfuse

MODEL = "hf:sentence-transformers/all-MiniLM-L6-v2"
LINES_A_TASK = 256


def embed_on(client: Client, model: str, lines: list[str]) -> NDArray[np.float32]:
    # The cluster has a process for each core already.
    embedder = client.scatter(eggfuse.Embedder(model, threads=1), broadcast=True, hash=False)
    parts = [lines[start : start + LINES_A_TASK] for start in range(0, len(lines), LINES_A_TASK)]
    return np.concatenate(
        client.gather([client.submit(eggfuse.Embedder.embed, embedder, part) for part in parts])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--model", default=MODEL, help="a folder, or hf:OWNER/NAME")
    parser.add_argument("--scheduler", help="a running cluster; the default is two processes on this machine")
    args = parser.parse_args()
    with args.text.open(encoding="utf-8-sig") as text:
        lines = [line.removesuffix("\n") for line in text]
    if not lines:
        parser.error(f"{args.text} is empty")
    if args.scheduler:
        with Client(args.scheduler) as client:
            vectors = embed_on(client, args.model, lines)
    else:
        local = LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
        with local, Client(local) as client:
            vectors = embed_on(client, args.model, lines)
    np.save(args.vectors, vectors)


if __name__ == "__main__":
    main()
