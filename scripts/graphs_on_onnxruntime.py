"""Runs the graphs that `random-graphs` saved on ONNX Runtime, and compares it with eggfuse's reference."""

from __future__ import annotations

import os
import sys
from collections import Counter
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime


def tensors(folder: Path, kind: str) -> list[onnx.TensorProto]:
    count = len(list(folder.glob(f"{kind}_*.pb")))
    return [onnx.load_tensor(folder / f"{kind}_{index}.pb") for index in range(count)]


def verdict(folder: Path) -> tuple[str, str]:
    inputs, outputs = tensors(folder, "input"), tensors(folder, "output")
    if any(tensor.data_type == onnx.TensorProto.BFLOAT16 for tensor in inputs + outputs):
        return "skipped", "NumPy cannot carry bfloat16 to ONNX Runtime"
    averages = any(node.op_type == "ReduceMean" for node in onnx.load(folder / "model.onnx").graph.node)
    if averages and any(0 in tensor.dims for tensor in inputs):
        return "skipped", "ONNX leaves the mean of no elements undefined"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(folder / "model.onnx", options)
        results = session.run(None, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in inputs})
    except Exception as error:
        return "refused", " ".join(str(error).split())[:300]
    tolerances = map(float, (folder / "tolerances.txt").read_text().split())
    for index, (found, output, tolerance) in enumerate(zip(results, outputs, tolerances, strict=True)):
        expected = onnx.numpy_helper.to_array(output)
        if (found.dtype, found.shape) != (expected.dtype, expected.shape):
            return (
                "differed",
                f"output {index} is {found.dtype}{found.shape}, not {expected.dtype}{expected.shape}",
            )
        if tolerance < np.inf and not np.allclose(
            found.astype(float), expected.astype(float), 0, tolerance, True
        ):
            return "differed", f"output {index} is off by more than {tolerance:.1e}"
    return "agreed", ""


def main() -> int:
    tally: Counter[str] = Counter()
    for folder in sorted(Path(sys.argv[1]).iterdir(), key=lambda folder: int(folder.name)):
        kind, detail = verdict(folder)
        tally[kind] += 1
        if kind in ("refused", "differed"):
            print(f"seed {folder.name} {kind}: {detail}", flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in tally.most_common()))
    return int(tally["differed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
