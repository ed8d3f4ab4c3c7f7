"""The speed and the error of `--precision`, and of files that are quantised already."""

from __future__ import annotations

import statistics
from pathlib import Path

import numpy as np
from engines import Entrant, peers, race
from section import Section, Setup
from zoo import BERT, MINILM, SMOLLM2, VIT


def distance(found: np.ndarray, exact: np.ndarray) -> str:
    return f"{np.linalg.norm(found - exact) / np.linalg.norm(exact):.1%}"


def own_precisions(setup: Setup, section: Section) -> None:
    section.say("""
        The same float files under [`--precision`](products.md#--precision-bf16). A gain is over eggfuse in
        f32. An error is the distance of the first output from that in f32, over that one's length. The peer
        for bf16 is OpenVINO in bf16, on a CPU that has it.""")
    section.table("Model, input", "bf16: gain", "ratio", "error", "int8: gain", "error")
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    for case in (model.case(setup) for model in (MINILM, BERT, VIT, SMOLLM2)):
        sides = {precision: case.ours(precision) for precision in ("f32", "bf16", "int8")}
        sides |= {"peer": [Entrant("openvino", case.model, "bf16")]} if has_bf16 else {}
        f32, bf16, int8, *peer = (own.median_ms for own in race(setup, case.data, sides).values())
        exact = case.first_output()
        section.row(
            case.label,
            f32 / bf16,
            section.ratio(f"{case.label} in bf16", peer[0] / bf16) if peer else "",
            distance(case.first_output("bf16"), exact),
            f32 / int8,
            distance(case.first_output("int8"), exact),
        )


def quantized_files(setup: Setup, section: Section) -> None:
    section.say("""
        The peers run the file that ONNX Runtime's dynamic quantiser makes. eggfuse runs that file, or the
        float one under `--precision int8`, whose error is above. OpenVINO does better on files from its own,
        calibrating quantiser, which are not timed here.""")
    section.table(
        "Model, input", "The peer's ms", "Ratio: that file", "`--precision int8`", "The file's error"
    )
    ratios = []
    for case in (MINILM.case(setup, 1), MINILM.case(setup), MINILM.case(setup, 3), BERT.case(setup)):
        file = case.quantized()
        sides = {"peer": peers(file.model), "file": file.ours(), "own": case.ours("int8")}
        peer, same, own = (found.median_ms for found in race(setup, case.data, sides).values())
        ratios.append(peer / own)
        section.row(
            case.label,
            peer,
            section.ratio(f"the int8 file of {case.label}", peer / same),
            section.ratio(f"{case.label} in int8", peer / own),
            distance(file.first_output(), case.first_output()),
        )
    mean = section.ratio(
        "int8 on average", statistics.geometric_mean(ratios), headline="MiniLM and BERT in int8"
    )
    section.row("the geometric mean", "", "", mean, "")


def measure(setup: Setup) -> Section:
    section = Section("Precision")
    own_precisions(setup, section)
    quantized_files(setup, section)
    return section
