#!/usr/bin/env python3
"""`eggfuse embed` and `eggfuse rerank` beside sentence-transformers and fastembed.

    sentences.py agree embed|rerank MODEL...     how far the results are from those of sentence-transformers
    sentences.py race                            texts a second, tokenising included and loading not

The text is Python's own language reference, which ships with the interpreter.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import offline  # noqa: F401

import numpy as np
from numpy.typing import NDArray

QUERY = "When is an object's finaliser called?"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ODD_TEXTS = [
    "",
    " ",
    "  blanks at both ends\t ",
    "编译器把源代码翻译成机器码。",
    "コンパイラは速い。 컴파일러",
    "🦀🚀 emoji 👩‍💻 and ÉTÉ, naïve, ﬁne",
    "Быстрая лиса, الثعلب السريع",
    "[SEP] <s> </s> <pad> [MASK] <mask> special words",
    "x" * 5000,
    "far too long " * 4000,
]
THREADS = 2


def paragraphs(count: int) -> list[str]:
    pieces = {" ".join(piece.split()) for text in topics.values() for piece in text.split("\n\n")}
    return random.Random(0).choices(sorted(piece for piece in pieces if len(piece) > 60), k=count)


def eggfuse(command: str, model: str, texts: list[str], *flags: str) -> NDArray[np.float32]:
    with tempfile.TemporaryDirectory() as folder:
        lines, vectors = Path(folder, "lines.txt"), Path(folder, "vectors.npy")
        lines.write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
        more = ["-o", str(vectors)] if command == "embed" else ["--query", QUERY, "--json"]
        name = model if Path(model).exists() else f"hf:{model}"
        words = ["eggfuse", command, name, str(lines), "--threads", str(THREADS), *more, *flags]
        printed = subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout
        if command == "embed":
            return np.asarray(np.load(vectors))
        scores = {entry["index"]: entry["score"] for entry in json.loads(printed)}
        return np.array([scores[index] for index in range(len(texts))], np.float32)


def agree(command: str, model: str, count: int) -> None:
    import sentence_transformers as st

    texts = ODD_TEXTS + paragraphs(count - len(ODD_TEXTS))
    found, exact = eggfuse(command, model, texts), {"model_kwargs": {"dtype": "float32"}}
    if command == "rerank":
        scores = st.CrossEncoder(model, **exact).predict([(QUERY, text) for text in texts], batch_size=8)
        print(f"{model}: scores differ by at most {np.abs(found - scores).max():.1e}")
        return
    expected = st.SentenceTransformer(model, **exact).encode(texts, batch_size=8)
    lengths = np.linalg.norm(found, axis=1), np.linalg.norm(expected, axis=1)
    cosines = (found * expected).sum(axis=1) / (lengths[0] * lengths[1])
    worst, stretch = int(cosines.argmin()), np.abs(lengths[0] / lengths[1] - 1).max()
    print(f"{model}: least cosine {cosines[worst]:.7f}, for text {worst}; lengths differ by {stretch:.1e}")


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(count: int, rounds: int) -> None:
    import fastembed
    import sentence_transformers as st
    import torch
    from fastembed.common.model_description import ModelSource, PoolingType

    torch.set_num_threads(THREADS)
    copy, texts = "Xenova/all-MiniLM-L6-v2", paragraphs(count)
    fastembed.TextEmbedding.add_custom_model(copy, PoolingType.MEAN, True, ModelSource(hf=copy), 384)
    torch_model, onnx_model = st.SentenceTransformer(MINILM), fastembed.TextEmbedding(copy, threads=THREADS)

    def ours(precision: str) -> float:
        def run(lines: list[str]) -> float:
            return seconds(lambda: eggfuse("embed", MINILM, lines, "--precision", precision))

        return -run([]) + run(texts)

    engines: dict[str, Callable[[], float]] = {
        "eggfuse": lambda: ours("f32"),
        "eggfuse int8": lambda: ours("int8"),
        "sentence-transformers": lambda: seconds(lambda: torch_model.encode(texts)),
        # Its default of 256 texts a batch is slower, since it does not sort them.
        "fastembed": lambda: seconds(lambda: list(onnx_model.embed(texts, batch_size=4))),
    }
    times = np.min([[run() for run in engines.values()] for _ in range(rounds)], axis=0)
    for name, taken in zip(engines, times, strict=True):
        print(f"{name:22}{count / taken:8.1f} texts/s  {times[2:].min() / taken:5.2f}x the faster peer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["agree", "race"])
    parser.add_argument("command", nargs="?", choices=["embed", "rerank"], default="embed")
    parser.add_argument("models", nargs="*", default=[MINILM])
    parser.add_argument("--texts", type=int, help="200 to agree on, or 2,000 to race on")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    if args.what == "race":
        race(args.texts or 2000, args.rounds)
        return
    for model in args.models:
        agree(args.command, model, args.texts or 200)


if __name__ == "__main__":
    main()
