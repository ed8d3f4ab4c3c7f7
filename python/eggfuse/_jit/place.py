"""Where in the user's code a trace is."""

from __future__ import annotations

import itertools
import linecache
import sys
from types import FrameType
from typing import NamedTuple

_LIBRARIES = ("eggfuse", "numpy", "scipy")


class TraceError(TypeError):
    """A function does something that `eggfuse.jit` cannot compile."""


class Place(NamedTuple):
    file: str
    line: int
    column: int


def here() -> Place:
    """The innermost call that no library made."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    line, _, column, _ = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return Place(frame.f_code.co_filename, line or frame.f_lineno, (column or 0) + 1)


def refusal(cause: str) -> TraceError:
    file, line, column = here()
    return TraceError(
        f"{file}:{line}:{column}: {cause}\n    {linecache.getline(file, line).strip()}".rstrip()
    )
