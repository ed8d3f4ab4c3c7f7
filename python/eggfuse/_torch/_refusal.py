"""Why a graph is left to PyTorch."""

from __future__ import annotations


class Refusal(Exception):
    """eggfuse cannot take the graph."""


class BadCall(Refusal):
    """One call failed. The next may not."""


def cause_of(error: BaseException) -> str:
    """One line from the innermost error, since the exporter wraps it in pages of advice."""
    while error.__cause__ is not None and not isinstance(error, Refusal):
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__
