"""Runs transformers on CPUs, with ONNX Runtime's interface.

import eggfuse as ort

session = ort.InferenceSession("model.onnx")
outputs = session.run(None, {"input_ids": ids})
"""

from . import _native, capi
from ._fuse import FuseWarning, fuse
from ._generate import Generator, generate
from ._jit import TraceError, jit
from ._module import Module
from ._patch import patch_onnxruntime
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
