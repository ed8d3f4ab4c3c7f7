"""Graphs in which the compiler finds work that need not be done."""

from __future__ import annotations

from typing import Any

import offline  # noqa: F401

import numpy as np
import transformers
from cases import Feed, Model, normal, spelled
from engines import peers, race
from operators import time_singly
from section import Section, Setup
from texts import MINILM, QUERY, RERANKER, distinct_paragraphs
from zoo import exported

PRODUCTS = [
    spelled(
        "linear attention",
        "t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) y = MatMul(s, v)",
        {name: normal(8, 2048, 32) / 8 for name in "qkv"},
    ),
    spelled(
        "low-rank weight",
        "w = MatMul(a, b) y = MatMul(x, w)",
        {"x": normal(256, 2048)},
        a=normal(2048, 32),
        b=normal(32, 2048),
    ),
    spelled(
        "mean of a projection",
        "p = MatMul(x, w) y = ReduceMean<axes=[1]>(p)",
        {"x": normal(8, 256, 768)},
        w=normal(768, 768),
    ),
    spelled(
        "merged adapter",
        "d = MatMul(a, b) s = Add(w, d) y = MatMul(x, s)",
        {"x": normal(16, 2048)},
        w=normal(2048, 2048),
        a=normal(2048, 16),
        b=normal(16, 2048),
    ),
]
ATTENTION = (
    "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) c = Mul(s, scale)"
    " size = Constant<value_ints=[2048,2048]>()"
    " next = Constant<value_int=1>() full = Expand(lowest, size) later = Trilu(full, next) {}"
    " m = Add(c, mask) p = Softmax<axis=-1>(m) y = MatMul(p, v)"
)
WINDOW = "far = Constant<value_int=-128>() earlier = Trilu<upper=0>(full, far) mask = Add(later, earlier)"
HEADS = {"q": normal(8, 3, 2048, 128), "k": normal(8, 1, 2048, 128), "v": normal(8, 1, 2048, 128)}
MASKS = [
    spelled(name, ATTENTION.format(mask), HEADS, scale=128**-0.5, lowest=-3e38)
    for name, mask in [("causal attention", "mask = Identity(later)"), ("attention in a window", WINDOW)]
]
HEADLINES = {
    "linear attention": "linear attention, spelled (Q Kᵀ) V",
    "attention in a window": "attention in a window, spelled with a mask",
    "causal attention": "causal attention",
}


def batch(repo: str, seed: int, query: str | None = None) -> Feed:
    texts = distinct_paragraphs(32, seed)
    tokenise = transformers.AutoTokenizer.from_pretrained(repo)
    columns = [[query] * len(texts), texts] if query else [texts]
    ids = tokenise(*columns, padding=True, truncation=True, max_length=256, return_tensors="np")
    return {name: value.astype(np.int64) for name, value in ids.items()}


def unit_mean(states: Any, inputs: dict[str, Any]) -> Any:
    weights = inputs["attention_mask"].unsqueeze(-1).float()
    mean = (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
    return mean / mean.norm(dim=1, keepdim=True)


def padding(setup: Setup, section: Section) -> None:
    section.say("""
        Two MiniLM models take 32 paragraphs, padded to the longest. eggfuse
        [drops the padding](embedding.md#padding). The peers take the batch as it is, or as a careful user
        would give it: one row at a time, unpadded. For int8, eggfuse quantises the float file as it loads,
        and they have the file of ONNX Runtime's dynamic quantiser.""")
    section.table(
        "Job, input", "Real tokens", "ms", "Ratio: padded", "by rows", "int8, ms", "Ratio: int8 by rows"
    )
    reranker = exported(RERANKER, "AutoModelForSequenceClassification", dynamo=False)
    embedder = exported(MINILM, dynamo=True, attention="sdpa", head=unit_mean)
    for model in (
        Model("reranking", reranker, [batch(RERANKER, 0, QUERY)]),
        Model("embedding", embedder, [batch(MINILM, 1)]),
    ):
        case = model.case(setup)
        sides = {
            "f32": case.ours(),
            "padded": peers(case.model),
            "by rows": peers(case.model, by_rows=True),
            "int8": case.ours("int8"),
            "int8 by rows": peers(case.quantized().model, by_rows=True, tuned=False),
        }
        ours, padded, rows, int8, int8_rows = (
            own.median_ms for own in race(setup, case.data, sides).values()
        )
        section.row(
            case.label,
            f"{model.feeds[0]['attention_mask'].mean():.0%}",
            ours,
            section.ratio(model.name, padded / ours, headline=f"{model.name} a padded batch"),
            section.ratio(f"{model.name} by rows", rows / ours),
            int8,
            section.ratio(f"{model.name} in int8", int8_rows / int8),
        )


def measure(setup: Setup) -> Section:
    section = Section("Work that is not done")
    padding(setup, section)
    section.say("""
        These small graphs are spelled in primitives, in the costly way. eggfuse [reorders](products.md)
        `(Q Kᵀ) V`, `x (A B)` and `mean(x W)`. The peers also merge the adapter `W + A B` at load. The
        attentions have 24 heads over 8, and add a mask that the graph builds; the window has 128 keys.
        eggfuse skips the keys that the mask hides.""")
    time_singly(setup, section, PRODUCTS + MASKS, HEADLINES)
    return section
