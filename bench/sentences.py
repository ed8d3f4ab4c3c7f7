"""`eggfuse embed` and `eggfuse rerank` beside sentence-transformers and fastembed."""

from __future__ import annotations

import json
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import offline  # noqa: F401

import fastembed
import numpy as np
import sentence_transformers
import torch
from engines import output_of
from fastembed.common.model_description import ModelSource, PoolingType
from section import Section, Setup
from texts import MINILM, MINILM_ONNX, QUERY, RERANKER, paragraphs

PRECISIONS = ["f32", "bf16", "int8"]
EMBEDDERS = [MINILM, "intfloat/e5-small-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]
RACED, COMPARED = 2000, 200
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


def eggfuse(setup: Setup, model: str, texts: list[str], precision: str) -> np.ndarray:
    """The vectors, or a reranker's scores."""
    with tempfile.TemporaryDirectory() as folder:
        lines, vectors = Path(folder, "lines.txt"), Path(folder, "vectors.npy")
        lines.write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
        words = [f"hf:{model}", lines, "--threads", setup.threads, "--precision", precision]
        if model != RERANKER:
            output_of("eggfuse", "embed", *words, "-o", vectors)
            return np.asarray(np.load(vectors))
        ranked = json.loads(output_of("eggfuse", "rerank", *words, "--query", QUERY, "--json"))
        return np.array([entry["score"] for entry in sorted(ranked, key=lambda entry: entry["index"])])


def speed(setup: Setup, section: Section) -> None:
    section.say(f"""
        all-MiniLM-L6-v2 embeds {RACED:,} paragraphs, once. Tokenising counts and loading does not. The peers
        are in f32.""")
    section.table("Engine", "Texts a second", "Ratio")
    texts, seconds = paragraphs(RACED), partial(timeit.timeit, number=1)
    fastembed.TextEmbedding.add_custom_model(
        MINILM_ONNX, PoolingType.MEAN, True, ModelSource(hf=MINILM_ONNX), 384
    )
    on_onnx = fastembed.TextEmbedding(MINILM_ONNX, threads=setup.threads)
    peers: dict[str, Callable[[], object]] = {
        "sentence-transformers": partial(sentence_transformers.SentenceTransformer(MINILM).encode, texts),
        # Its default of 256 texts a batch is slower, since it does not sort them.
        "fastembed": lambda: list(on_onnx.embed(texts, batch_size=4)),
    }
    rates = {name: RACED / seconds(run) for name, run in peers.items()}
    for name, rate in rates.items():
        section.row(name, rate, "")
    for precision in PRECISIONS:
        loading = min(timeit.repeat(partial(eggfuse, setup, MINILM, [], precision), number=1, repeat=2))
        rate = RACED / (seconds(partial(eggfuse, setup, MINILM, texts, precision)) - loading)
        headline = f"eggfuse embed in {precision}, beside {max(rates, key=rates.__getitem__)}"
        ratio = section.ratio(
            precision, rate / max(rates.values()), headline=headline if precision != "bf16" else None
        )
        section.row(f"eggfuse in {precision}", rate, ratio)


def agreement(setup: Setup, section: Section) -> None:
    section.say(f"""
        The worst of {COMPARED} texts, beside sentence-transformers in f32. Some are empty, Chinese or too
        long.""")
    section.table("Model", "Measure", *PRECISIONS)
    texts, exact = ODD_TEXTS + paragraphs(COMPARED - len(ODD_TEXTS)), {"dtype": "float32"}
    for model in EMBEDDERS:
        encoder = sentence_transformers.SentenceTransformer(model, model_kwargs=exact)
        expected = encoder.encode(texts, batch_size=8, normalize_embeddings=True)
        found = [eggfuse(setup, model, texts, precision).astype(float) for precision in PRECISIONS]
        cosines = [((own * expected).sum(1) / np.linalg.norm(own, axis=1)).min() for own in found]
        section.row(Path(model).name, "least cosine", *(f"{cosine:.5f}" for cosine in cosines))
    reranker = sentence_transformers.CrossEncoder(RERANKER, model_kwargs=exact)
    scores = reranker.predict([(QUERY, text) for text in texts], batch_size=8)
    gaps = [abs(eggfuse(setup, RERANKER, texts, precision) - scores).max() for precision in PRECISIONS]
    measure = f"largest gap, in scores from {scores.min():.0f} to {scores.max():.0f}"
    section.row(Path(RERANKER).name, measure, *(f"{gap:.5f}" for gap in gaps))


def measure(setup: Setup) -> Section:
    section = Section("Embedding and reranking")
    torch.set_num_threads(setup.threads)
    speed(setup, section)
    agreement(setup, section)
    return section
