"""Runs transformers on CPUs, with ONNX Runtime's interface.

import eggfuse as ort

session = ort.InferenceSession("model.onnx")
outputs = session.run(None, {"input_ids": ids})
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from . import _native, capi
from ._fuse import FuseWarning, fuse
from ._generate import Generator, generate
from ._module import Module
from ._sentences import Embedder, Reranker
from .capi.onnxruntime_inference_collection import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    InferenceSession,
    IOBinding,
    ModelMetadata,
    NodeArg,
    OrtValue,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)

#: Most programs use none of these, so their modules load on first use.
_LAZY = {"TraceError": "._jit", "jit": "._jit", "patch_onnxruntime": "._patch"}

if TYPE_CHECKING:
    from ._jit import TraceError, jit
    from ._patch import patch_onnxruntime
else:

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import_module(_LAZY[name], __name__), name)

    def __dir__():
        return [*globals(), *_LAZY]


__version__: str = _native.VERSION

__all__ = [
    "Embedder",
    "ExecutionMode",
    "ExecutionOrder",
    "FuseWarning",
    "Generator",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "Module",
    "NodeArg",
    "OrtValue",
    "Reranker",
    "RunOptions",
    "SessionOptions",
    "TraceError",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "fuse",
    "generate",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "jit",
    "patch_onnxruntime",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
