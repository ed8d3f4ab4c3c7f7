"""A model and one of its inputs, as files in ONNX's test layout."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import offline  # noqa: F401

import numpy as np
import onnx
from engines import Entrant, output_of
from section import Setup

Feed = dict[str, np.ndarray]
#: Writes an ONNX file, given an input to trace with.
Writer = Callable[[Path, Feed], None]


@dataclass
class Case:
    label: str
    model: Path
    data: Path

    def ours(self, precision: str = "f32") -> list[Entrant]:
        return [Entrant("eggfuse", self.model, precision)]

    def quantized(self) -> Case:
        """By ONNX Runtime's dynamic quantiser, with 7-bit weights so that it saturates on no CPU."""
        from onnxruntime.quantization import quantize_dynamic

        path = self.model.with_name("int8.onnx")
        if not path.exists():
            proto = onnx.load(self.model)
            del proto.graph.value_info[:]
            quantize_dynamic(proto, path, ["MatMul", "Gather"], per_channel=True, reduce_range=True)
        return Case(self.label, path, self.data)

    def first_output(self, precision: str = "f32") -> np.ndarray:
        with tempfile.TemporaryDirectory() as out:
            flags = ["--inputs", self.data, "--precision", precision, "--output-dir", out]
            output_of("eggfuse", "run", self.model, *flags)
            output: np.ndarray = np.load(Path(out) / "output_0.npy").astype(float)
            return output


@dataclass
class Model:
    name: str
    write: Writer
    feeds: list[Feed]

    def case(self, setup: Setup, index: int = 0) -> Case:
        """Writes the files that are missing."""
        folder, feed = setup.folder / self.name.lower().replace(" ", "_"), self.feeds[index]
        shape = "x".join(map(str, next(iter(feed.values())).shape))
        case = Case(f"{self.name}, {shape}", folder / "model.onnx", folder / f"test_data_set_{index}")
        case.data.mkdir(parents=True, exist_ok=True)
        if not case.model.exists():
            # Exporters fix any dimension that is 1 in the example, so trace with a real batch.
            self.write(
                case.model, next((own for own in self.feeds if len(next(iter(own.values()))) > 1), feed)
            )
        for at, (name, value) in enumerate(feed.items()):
            onnx.save_tensor(onnx.numpy_helper.from_array(value, name), case.data / f"input_{at}.pb")
        return case


def spelled(name: str, body: str, feed: Feed, **weights: np.ndarray | float) -> Model:
    """`body` is in ONNX's text syntax. It reads the inputs and the weights, and defines y."""

    def write(path: Path, _: Feed) -> None:
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g () => () {{ {body} }}')
        for port, value in feed.items():
            elem = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(port, elem, value.shape))
        for port, weight in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight, np.float32), port))
        model.graph.output.add().name = "y"
        onnx.save(onnx.shape_inference.infer_shapes(model, data_prop=True), path)

    return Model(name, write, [feed])


_RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return _RANDOM.standard_normal(shape, dtype=np.float32)
