"""Runs transformers on CPUs, with ONNX Runtime's interface.

import eggfuse as ort

session = ort.InferenceSession("model.onnx")
outputs = session.run(None, {"input_ids": ids})
"""

from . import _native
from ._fuse import FuseWarning, fuse
from ._generate import Generator, generate
from ._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
)
from ._sentences import Embedder, Reranker
from ._session import InferenceSession, NodeArg

__version__: str = _native.VERSION

__all__ = [
    "Embedder",
    "ExecutionMode",
    "FuseWarning",
    "Generator",
    "GraphOptimizationLevel",
    "InferenceSession",
    "NodeArg",
    "Reranker",
    "RunOptions",
    "SessionOptions",
    "fuse",
    "generate",
    "get_available_providers",
    "get_device",
]
