"""Times one engine on one case, in a process of its own.

A case's data is a folder of `input_K.pb` files beside its `model.onnx`, as `zoo.py` writes them.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import offline  # noqa: F401

Run = Callable[[dict[str, Any]], object]
SECONDS = 0.5
# A child's peak memory starts at its parent's, so a small process stands between.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass
class Figures:
    median_ms: float
    first_result_ms: float
    peak_mb: float

    def best(self, other: Figures) -> Figures:
        return Figures(*map(min, vars(self).values(), vars(other).values()))


def run_json(command: Sequence[object]) -> dict[str, Any]:
    """The JSON on the command's last line, with its peak resident memory as `peak_mb`."""
    done = subprocess.run(
        [sys.executable, "-Sc", LAUNCHER, *map(str, command)], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-300:].strip())
    *_, figures, peak_kb = done.stdout.splitlines()
    return {**json.loads(figures), "peak_mb": int(peak_kb) / 1024}


def measure(engine: str, model: Path, data: Path, threads: int, precision: str) -> Figures:
    command: list[object] = [sys.executable, __file__, engine, model, data, threads, precision]
    if engine == "eggfuse":
        command = ["eggfuse", "bench", model, "--inputs", data, "--json", "--seconds", SECONDS]
        command += ["--threads", threads, "--precision", precision]
    figures = run_json(command)
    return Figures(figures["median_ms"], figures["first_result_ms"], figures["peak_mb"])


def _tuned(model: Path) -> Path:
    """The model after ONNX Runtime's offline transformer optimiser, cached beside it."""
    path = model.with_name("ort_tuned.onnx")
    if not path.exists():
        from onnxruntime.transformers.optimizer import optimize_model

        kind = model.parent.name if model.parent.name in ("gpt2", "vit") else "bert"
        optimize_model(str(model), kind, opt_level=0).save_model_to_file(str(path))
    return path


def _loader(engine: str, model: Path, threads: int, precision: str) -> Callable[[], Run]:
    """Does the imports, so that they do not count towards the first result."""
    if engine == "openvino":
        import openvino

        def load_openvino() -> Run:
            config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
            request = openvino.Core().compile_model(model, "CPU", config).create_infer_request()
            return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True)

        return load_openvino

    import onnxruntime

    path = _tuned(model) if engine == "onnxruntime-tuned" else model

    def load_onnxruntime() -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options)
        return lambda feed: session.run(None, feed)

    return load_onnxruntime


def _time_peer(engine: str, model: str, data: str, threads: str, precision: str) -> None:
    import onnx

    tensors = [onnx.load_tensor(path) for path in Path(data).glob("input_*.pb")]
    feed = {tensor.name: onnx.numpy_helper.to_array(tensor).copy() for tensor in tensors}
    load = _loader(engine, Path(model), int(threads), precision)
    start = time.perf_counter()
    run = load()
    run(feed)
    first = time.perf_counter() - start
    run(feed)
    times: list[float] = []
    while len(times) < 5 or sum(times) < SECONDS:
        start = time.perf_counter()
        run(feed)
        times.append(time.perf_counter() - start)
    print(json.dumps({"first_result_ms": first * 1e3, "median_ms": statistics.median(times) * 1e3}))


if __name__ == "__main__":
    _time_peer(*sys.argv[1:])
