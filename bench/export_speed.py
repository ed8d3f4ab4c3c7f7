#!/usr/bin/env python3
"""Time ONNX models against their exports under ONNX Runtime's CPU provider.

    bench/export_speed.py model.onnx other.onnx --dim sequence=128

Each model is exported by `ir-opt --fuse`. Both then run with all of ONNX Runtime's own optimisations, in
alternating rounds. The ratio is the export's time over the original's, so below 1 the export is faster. It is
the median over the rounds, with their quartiles beside it.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]

DTYPES = {"float": "float32", "double": "float64"}
DEFAULT_SIZE = 128


def open_session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # An idle session's threads would spin on through the other's round.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def made_up_inputs(session: onnxruntime.InferenceSession, dims: dict[str, int]) -> Feeds:
    """Floats are normal. Integers are 0 or 1, which any table has rows for, and a mask hides nothing."""

    def size(dim: int | str | None) -> int:
        if isinstance(dim, int):
            return dim
        return dims.get(dim or "", 1 if "batch" in (dim or "").lower() else DEFAULT_SIZE)

    random = np.random.default_rng(0)
    feeds: Feeds = {}
    for port in session.get_inputs():
        name = port.type.removeprefix("tensor(").removesuffix(")")
        dtype, shape = np.dtype(DTYPES.get(name, name)), [size(dim) for dim in port.shape]
        if dtype.kind == "f":
            feeds[port.name] = random.standard_normal(shape).astype(dtype)
        else:
            feeds[port.name] = random.integers(int("mask" in port.name), 2, shape).astype(dtype)
    return feeds


def median_time(
    session: onnxruntime.InferenceSession, feeds: Feeds, seconds: float, clock: Callable[[], float]
) -> float:
    times: list[float] = []
    while sum(times) < seconds or not times:
        start = clock()
        session.run(None, feeds)
        times.append(clock() - start)
    return statistics.median(times)


def compare(model: Path, args: argparse.Namespace) -> str:
    clock = time.process_time if args.cpu_time else time.perf_counter
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder) / "fused.onnx"
        command = [args.ir_opt, model, "--fuse", "--onnx-target", args.target, "-o", export]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(done.stderr)
        sessions = [open_session(path, args.threads) for path in (model, export)]
        feeds = made_up_inputs(sessions[0], dict(args.dim))
        for session in sessions * 2:
            session.run(None, feeds)
        times: list[list[float]] = [[], []]
        for number in range(args.rounds):
            for side in (number % 2, 1 - number % 2):
                times[side].append(median_time(sessions[side], feeds, args.seconds, clock))
    low, ratio, high = statistics.quantiles([after / before for before, after in zip(*times, strict=True)])
    before, after = (1e3 * statistics.median(side) for side in times)
    shape = "x".join(map(str, next(iter(feeds.values())).shape)) if feeds else ""
    return f"| {model} | {shape} | {before:.2f} | {after:.2f} | {ratio:.2f} ({low:.2f} to {high:.2f}) |"


def named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    return name, int(size)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", choices=["onnxruntime", "standard"], default="onnxruntime")
    parser.add_argument(
        "--dim",
        type=named_size,
        action="append",
        default=[],
        metavar="NAME=N",
        help=f"a symbol's size; the default is 1 for a batch and {DEFAULT_SIZE} for any other",
    )
    parser.add_argument("--threads", type=int, default=0, help="the default is one for each physical core")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each side of a round")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with --threads 1")
    parser.add_argument("--ir-opt", default="ir-opt", help="the program that exports")
    args = parser.parse_args()
    if args.rounds < 2:
        parser.error("expected 2 or more rounds")
    print("| Model | First input | Original, ms | Export, ms | Ratio |\n|---|---|---|---|---|")
    for model in args.models:
        print(compare(model, args), flush=True)


if __name__ == "__main__":
    main()
