"""Real text for the benchmarks: Python's own language reference, which ships with the interpreter."""

from __future__ import annotations

import random
from pydoc_data.topics import topics

MINILM, MINILM_ONNX = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "When is an object's finaliser called?"
_PIECES = {" ".join(piece.split()) for text in topics.values() for piece in text.split("\n\n")}
_PARAGRAPHS = sorted(piece for piece in _PIECES if len(piece) > 60)


def paragraphs(count: int) -> list[str]:
    """A longer list starts with a shorter one."""
    return random.Random(0).choices(_PARAGRAPHS, k=count)


def distinct_paragraphs(count: int, seed: int) -> list[str]:
    return random.Random(seed).sample(_PARAGRAPHS, count)
