"""What optimum imports from `onnxruntime.transformers`."""

from __future__ import annotations

import importlib
from typing import Any

from eggfuse._arrays import dtype_named


def _name(ort_type: str) -> str:
    name = ort_type.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64"}.get(name, name)


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return dtype_named(_name(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), _name(ort_type))
