"""The entry points of the two command-line tools."""

import signal
import sys
from collections.abc import Callable

from . import _native


def _run(tool: Callable[[list[str]], int]) -> int:
    # Python's own handler would not run until the tool had finished.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return tool(sys.argv)


def eggfuse() -> int:
    return _run(_native.eggfuse_main)


def ir_opt() -> int:
    return _run(_native.ir_opt_main)
