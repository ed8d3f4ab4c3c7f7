"""What a session says of its model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from . import _native

_ONNX_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. `type` reads like `tensor(float)`. A symbolic size is its name, or else None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """Empty for a model that is not ONNX."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def tensor_type(dtype: str) -> str:
    return f"tensor({_ONNX_NAMES.get(dtype, dtype)})"


def describe(ports: list[_native.Port], sizes: Mapping[str, int]) -> list[NodeArg]:
    """`sizes` are those that the options give to named dimensions."""
    return [
        NodeArg(name, tensor_type(dtype), [sizes.get(s, s) if isinstance(s, str) else s for s in shape or []])
        for name, dtype, shape in ports
    ]
