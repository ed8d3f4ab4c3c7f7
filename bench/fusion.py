"""What fusion is worth by itself."""

from __future__ import annotations

import timeit
from functools import partial

from engines import Entrant, output_of, race
from section import Section, Setup
from zoo import BERT, MINILM, SMOLLM2

UNFUSED = "einsum-to-matmul,convert-to-loops,hoist-constants,tile-loops,plan-memory"


def measure(setup: Setup) -> Section:
    section = Section("The gain from fusion")
    section.say("""
        eggfuse beside itself: with a loop for every op, with loop fusion but no e-graph, and with both.
        Matmuls take most of the time in each, so the gain is modest. The last column is the time of
        `ir-opt MODEL --fuse`.""")
    section.table("Model, input", "No fusion, ms", "Loop fusion, ms", "Both, ms", "Gain", "To fuse, ms")
    for case in (MINILM.case(setup, 4), BERT.case(setup), SMOLLM2.case(setup)):
        sides = {}
        for name, passes in {"none": UNFUSED, "loops": "lower"}.items():
            text = case.model.with_name(f"{name}.mlir")
            output_of(
                "ir-opt", case.model, f"--pass-pipeline=canonicalize,fold-constants,cse,{passes}", "-o", text
            )
            sides[name] = [Entrant("eggfuse", text)]
        none, loops, both = (
            own.median_ms for own in race(setup, case.data, sides | {"both": case.ours()}).values()
        )
        fusing = min(timeit.repeat(partial(output_of, "ir-opt", case.model, "--fuse"), number=1, repeat=3))
        section.row(case.label, none, loops, both, none / both, fusing * 1e3)
    return section
