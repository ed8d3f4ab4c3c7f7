"""Runs the exports that `random-graphs` saved on ONNX Runtime.

Each must give what eggfuse's reference gives. One that came from an ONNX model must also take every call
that ONNX Runtime takes on that model, and give the same.
"""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]
Verdict = tuple[str, str]

FAILURES = ("refused", "differed")
# For a call that eggfuse does not take, and so has no tolerance for.
DEFAULT_TOLERANCE = 1e-4


def tensors(folder: Path, kind: str) -> list[onnx.TensorProto]:
    count = len(list(folder.glob(f"{kind}_*.pb")))
    return [onnx.load_tensor(folder / f"{kind}_{index}.pb") for index in range(count)]


def brief(error: Exception) -> str:
    return " ".join(str(error).split())[:400]


def load(model: Path | bytes) -> onnxruntime.InferenceSession | str:
    """The session, or why there is none."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(model, options)
    except Exception as error:
        return brief(error)


def run(session: onnxruntime.InferenceSession | str, inputs: list[onnx.TensorProto]) -> Arrays | str:
    """The outputs, or why there are none."""
    if isinstance(session, str):
        return session
    try:
        return list(session.run(None, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in inputs}))
    except Exception as error:
        return brief(error)


def compare(found: Arrays | str, expected: Arrays, tolerances: list[float], source: str) -> Verdict:
    if isinstance(found, str):
        return "refused", found
    for index, (got, want, tolerance) in enumerate(zip(found, expected, tolerances, strict=True)):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return (
                "differed",
                f"output {index} is {got.dtype}{got.shape}; {source} gives {want.dtype}{want.shape}",
            )
        if tolerance < np.inf and not np.allclose(got.astype(float), want.astype(float), 0, tolerance, True):
            return "differed", f"output {index} is more than {tolerance:.1e} from what {source} gives"
    return "agreed", ""


def reference(call: Path) -> tuple[Arrays, list[float]] | None:
    """What eggfuse gives and how closely, if it takes the call."""
    if not (tolerances := call / "tolerances.txt").exists():
        return None
    outputs = [onnx.numpy_helper.to_array(tensor) for tensor in tensors(call, "output")]
    return outputs, [float(word) for word in tolerances.read_text().split()]


def has_unwritten_elements(model: Path, inputs: list[onnx.TensorProto]) -> bool:
    """ONNX Runtime lets an empty part of any shape into a `Concat`, and never writes its place."""
    proto = onnx.load(model)
    joins = [[node.output[0], *node.input] for node in proto.graph.node if node.op_type == "Concat"]
    names = sorted({name for join in joins for name in join})
    del proto.graph.output[:], proto.graph.value_info[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    if not joins or isinstance(values := run(load(proto.SerializeToString()), inputs), str):
        return False
    sizes = {name: value.size for name, value in zip(names, values, strict=True)}
    return any(sizes[whole] > sum(sizes[part] for part in parts) for whole, *parts in joins)


def graph_verdicts(folder: Path) -> Iterator[tuple[Path, Verdict]]:
    """For a graph in the IR, which may hold what ONNX Runtime has no way to run."""
    export = load(folder / "export.onnx")
    averages = any(node.op_type == "ReduceMean" for node in onnx.load(folder / "export.onnx").graph.node)
    for call in sorted(folder.glob("call_*")):
        inputs, expected = tensors(call, "input"), reference(call)
        assert expected is not None
        if any(tensor.data_type == onnx.TensorProto.BFLOAT16 for tensor in inputs + tensors(call, "output")):
            yield call, ("skipped for bfloat16, which NumPy lacks", "")
        elif averages and any(0 in tensor.dims for tensor in inputs):
            yield call, ("skipped for a mean of no elements, which ONNX leaves undefined", "")
        elif isinstance(export, str) and "NOT_IMPLEMENTED" in export:
            yield call, ("skipped for a kernel that ONNX Runtime lacks", "")
        else:
            yield call, compare(run(export, inputs), *expected, "eggfuse")


def model_verdicts(folder: Path) -> Iterator[tuple[Path, Verdict]]:
    """For an ONNX model, whose valid calls are those that ONNX Runtime takes."""
    original, export = load(folder / "original.onnx"), load(folder / "export.onnx")
    for call in sorted(folder.glob("call_*")):
        inputs, expected = tensors(call, "input"), reference(call)
        if isinstance(before := run(original, inputs), str):
            yield call, ("not taken by the original", "")
            continue
        after = run(export, inputs)
        tolerances = expected[1] if expected else [DEFAULT_TOLERANCE] * len(before)
        verdict = compare(after, before, tolerances, "the original")
        if verdict[0] == "agreed":
            verdict = (
                compare(after, *expected, "eggfuse") if expected else ("agreed, and eggfuse refuses", "")
            )
        if verdict[0] in FAILURES and has_unwritten_elements(folder / "original.onnx", inputs):
            verdict = "skipped for uninitialised memory in the original's Concat", ""
        yield call, verdict


def main() -> int:
    failures = 0
    for kind, verdicts in (("graph", graph_verdicts), ("model", model_verdicts)):
        tally: Counter[str] = Counter()
        folders = sorted(Path(sys.argv[1]).glob(f"{kind}-*"), key=lambda path: int(path.name.split("-")[1]))
        for folder in folders:
            for call, (outcome, detail) in verdicts(folder):
                tally[outcome] += 1
                if outcome in FAILURES:
                    print(f"{folder.name} {call.name} {outcome}: {detail}", flush=True)
        failures += sum(tally[outcome] for outcome in FAILURES)
        print(
            f"Calls of {len(folders)} {kind}s:",
            *(f"  {n} {what}" for what, n in tally.most_common()),
            sep="\n",
        )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
