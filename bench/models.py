"""Whole models in f32."""

from __future__ import annotations

import statistics
from dataclasses import astuple

from cases import Case
from engines import Figures, peers, race
from section import Section, Setup, figure
from zoo import BERT, GPT2, MINILM, RESNET, SMOLLM2, VIT

TRANSFORMERS = [
    (MINILM, 1),
    (MINILM, 0),
    (MINILM, 4),
    (MINILM, 3),
    (BERT, 1),
    (BERT, 0),
    (GPT2, 0),
    (VIT, 0),
    (SMOLLM2, 0),
]


def measure(setup: Setup) -> Section:
    section = Section("Models")
    section.say("""
        ONNX files in f32, on inputs that leave little to skip. All engines then do the same arithmetic, so
        the lead is small. It is largest on short inputs, which are bound by reading the weights. The first
        result counts from opening the file. The best peer's figures are in brackets.""")
    section.table("Model, input", "ms", "Ratio", "First result, ms", "Peak memory, MB")

    def compare(case: Case, *, tuned: bool = True, headline: str | None = None) -> float:
        sides = {"ours": case.ours(), "peer": peers(case.model, tuned=tuned)}
        ours, peer = race(setup, case.data, sides).values()
        time, first, memory = beside(ours, peer)
        ratio = peer.median_ms / ours.median_ms
        section.row(case.label, time, section.ratio(case.label, ratio, headline=headline), first, memory)
        return ratio

    mean = statistics.geometric_mean([compare(model.case(setup, index)) for model, index in TRANSFORMERS])
    cell = section.ratio(
        "transformers on average", mean, headline="five transformers in f32, with nothing to skip"
    )
    section.row("the geometric mean of those", "", cell, "", "")
    compare(RESNET.case(setup), tuned=False, headline="ResNet-50")
    return section


def beside(ours: Figures, peer: Figures) -> list[str]:
    return [
        f"{figure(own)} ({figure(other)})" for own, other in zip(astuple(ours), astuple(peer), strict=True)
    ]
