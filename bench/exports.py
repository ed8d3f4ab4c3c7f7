"""Fused exports beside their originals, both on ONNX Runtime."""

from __future__ import annotations

import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import offline  # noqa: F401

import onnxruntime
from engines import output_of
from section import Section, Setup
from zoo import TRANSFORMERS

TURNS = 11


def open_session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # An idle session's threads would spin on through the other's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options)


def measure(setup: Setup) -> Section:
    section = Section("Exports")
    section.say(f"""
        ONNX Runtime runs each model and what [`ir-opt --fuse`](export.md) writes of it, with all of its own
        optimisations on, in {TURNS} turns. Here the peer is the original. The ratio is the median over the
        turns, with its quartiles.""")
    section.table("Model, input", "Original, ms", "Export, ms", "Ratio", "Quartiles")
    for model in TRANSFORMERS:
        case = model.case(setup)
        with tempfile.TemporaryDirectory() as folder:
            export = Path(folder, "fused.onnx")
            output_of("ir-opt", case.model, "--fuse", "-o", export)
            runs = [
                partial(open_session(path, setup.threads).run, None, model.feeds[0])
                for path in (case.model, export)
            ]
            turns = [
                [min(timeit.repeat(run, number=1, repeat=2)) * 1e3 for run in runs] for _ in range(TURNS)
            ]
        low, ratio, high = statistics.quantiles(before / after for before, after in turns)
        times = map(statistics.median, zip(*turns, strict=True))
        section.row(case.label, *times, section.ratio(model.name, ratio), f"{low:.2f} to {high:.2f}")
    return section
