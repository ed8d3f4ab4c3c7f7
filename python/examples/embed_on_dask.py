"""Embeds each line of a text file with all-MiniLM-L6-v2 on a Dask cluster, and saves the vectors.

    pip install "dask[distributed]" huggingface_hub "tokenizers<1"
    python embed_on_dask.py lines.txt vectors.npy [--scheduler tcp://HOST:8786]

The session is pickled to each worker with its weights, so workers need eggfuse but no copy of the model.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import eggfuse

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH = 32


def load() -> tuple[eggfuse.InferenceSession, Tokenizer]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    # The cluster has a process for each core already.
    options = eggfuse.SessionOptions(intra_op_num_threads=1)
    return eggfuse.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"), options), tokenizer


def embed(lines: list[str], session: eggfuse.InferenceSession, tokenizer: Tokenizer) -> NDArray[np.float32]:
    """The mean over each line's tokens, scaled to length 1."""
    encodings = tokenizer.encode_batch(lines)
    ids, mask = (
        np.array([line.ids for line in encodings]),
        np.array([line.attention_mask for line in encodings]),
    )
    (states,) = session.run(
        None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    )
    sums = (states * mask[..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


def embed_on(client: Client, lines: list[str]) -> NDArray[np.float32]:
    session, tokenizer = client.scatter(list(load()), broadcast=True, hash=False)
    batches = [lines[start : start + BATCH] for start in range(0, len(lines), BATCH)]
    futures = [client.submit(embed, batch, session, tokenizer) for batch in batches]
    return np.concatenate(client.gather(futures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--scheduler", help="a running cluster; the default is two processes on this machine")
    args = parser.parse_args()
    if not (lines := args.text.read_text(encoding="utf-8-sig").splitlines()):
        parser.error(f"{args.text} is empty")
    if args.scheduler:
        with Client(args.scheduler) as client:
            vectors = embed_on(client, lines)
    else:
        local = LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
        with local, Client(local) as client:
            vectors = embed_on(client, lines)
    np.save(args.vectors, vectors)


if __name__ == "__main__":
    main()
