"""ONNX Runtime's settings for the whole process."""

from __future__ import annotations

import warnings

CPU_PROVIDER = "CPUExecutionProvider"


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def set_seed(seed: int) -> None:
    warnings.warn("eggfuse ignores set_seed; give a random operator the attribute `seed`", stacklevel=2)


def set_default_logger_severity(level: int) -> None:
    """Without effect: eggfuse keeps no log."""


def set_default_logger_verbosity(level: int) -> None:
    """Without effect: eggfuse keeps no log."""


def disable_telemetry_events() -> None:
    """Without effect: eggfuse sends no reports."""


def enable_telemetry_events() -> None:
    """Without effect: eggfuse sends no reports."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """Without effect: eggfuse needs no other library."""
