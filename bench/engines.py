"""Times engines on an ONNX model, in turns and each in a process of its own.

A case's data is a folder of `input_K.pb` files beside its `model.onnx`, as `zoo.py` writes them.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import offline  # noqa: F401

from section import Setup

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

    @staticmethod
    def best(candidates: Iterable[Figures]) -> Figures:
        """The least of each figure."""
        return Figures(*map(min, zip(*map(astuple, candidates), strict=True)))


@dataclass(frozen=True)
class Entrant:
    engine: str
    model: Path
    precision: str = "f32"
    #: Whether a peer takes a padded batch one row at a time, without the padding.
    by_rows: bool = False


def peers(model: Path, *, by_rows: bool = False, tuned: bool = True) -> list[Entrant]:
    engines = ["onnxruntime", "openvino", *["onnxruntime-tuned"] * tuned]
    return [Entrant(engine, model, by_rows=by_rows) for engine in engines]


def output_of(*command: object, stderr: int | None = subprocess.PIPE) -> str:
    done = subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, stderr=stderr, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed: {(done.stderr or '')[-500:]}")
    return done.stdout


def run_json(command: Sequence[object]) -> dict[str, Any]:
    """The JSON on the command's last line, with its peak resident memory as `peak_mb`."""
    *_, figures, peak_kb = output_of(sys.executable, "-Sc", LAUNCHER, *command).splitlines()
    return {**json.loads(figures), "peak_mb": int(peak_kb) / 1024}


def race(setup: Setup, data: Path, sides: dict[str, list[Entrant]]) -> dict[str, Figures]:
    """The best figures of each side's entrants."""
    found: dict[str, list[Figures]] = {name: [] for name in sides}
    for _ in range(setup.rounds):
        for name, entrants in sides.items():
            for entrant in entrants:
                try:
                    found[name].append(_measure(entrant, data, setup.threads))
                except RuntimeError:
                    # The offline optimiser breaks some models, and then nobody would use it.
                    if entrant.engine != "onnxruntime-tuned":
                        raise
    return {name: Figures.best(figures) for name, figures in found.items()}


def _measure(entrant: Entrant, data: Path, threads: int) -> Figures:
    if entrant.engine == "onnxruntime-tuned":
        # Here, so that the optimiser's memory does not count.
        entrant = replace(entrant, model=_tuned(entrant.model))
    command: list[object] = [sys.executable, __file__, data, threads, *astuple(entrant)]
    if entrant.engine == "eggfuse":
        command = ["eggfuse", "bench", entrant.model, "--inputs", data, "--json", "--seconds", SECONDS]
        command += ["--threads", threads, "--precision", entrant.precision]
    figures = run_json(command)
    return Figures(figures["median_ms"], figures["first_result_ms"], figures["peak_mb"])


def _tuned(model: Path) -> Path:
    """The model after ONNX Runtime's offline transformer optimiser, cached beside it."""
    path = model.with_name(f"tuned_{model.name}")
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

    def load_onnxruntime() -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options)
        return lambda feed: session.run(None, feed)

    return load_onnxruntime


def read_feed(data: Path) -> dict[str, Any]:
    import onnx

    tensors = [onnx.load_tensor(path) for path in data.glob("input_*.pb")]
    return {tensor.name: onnx.numpy_helper.to_array(tensor).copy() for tensor in tensors}


def _time_peer(data: str, threads: str, engine: str, model: str, precision: str, by_rows: str) -> None:
    feeds = [feed := read_feed(Path(data))]
    if by_rows == "True":
        masks = enumerate(feed["attention_mask"] == 1)
        feeds = [{name: value[None, row, mask] for name, value in feed.items()} for row, mask in masks]
    load = _loader(engine, Path(model), int(threads), precision)
    start = time.perf_counter()
    run = load()

    def run_all() -> None:
        for feed in feeds:
            run(feed)

    run_all()
    first = time.perf_counter() - start
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS:
        times.append(timeit.timeit(run_all, number=1))
    print(json.dumps({"first_result_ms": first * 1e3, "median_ms": statistics.median(times) * 1e3}))


if __name__ == "__main__":
    _time_peer(*sys.argv[1:])
