"""ONNX Runtime's option types, so that code written for it runs unchanged."""

from __future__ import annotations

import enum
from dataclasses import dataclass

CPU_PROVIDER = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.Enum):
    """Accepted, and without effect: eggfuse always fuses."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.Enum):
    """Accepted, and without effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Any attribute may be set, but only `intra_op_num_threads` counts; 0 is one for each physical core."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepted, and without effect."""


class RunOptions:
    """Any attribute may be set, but only `terminate` counts."""

    #: While it is true, every run with these options raises `RuntimeError`, those in progress too.
    terminate: bool = False


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"
