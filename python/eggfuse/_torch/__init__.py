"""The back end of `torch.compile`. Only its entry point imports this package, so torch stays optional."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.exc import RestartAnalysis
from torch.fx import GraphModule

from ._refusal import BadCall, Refusal, cause_of


def _warn(cause: str) -> None:
    warnings.warn(f"eggfuse leaves a graph to PyTorch: {cause}", stacklevel=2)


def backend(graph: GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    try:
        from ._trace import trace

        compiled = trace(graph, examples)
    except RestartAnalysis:
        raise
    except ModuleNotFoundError as error:
        _warn(f"{error.name} is missing; install eggfuse[torch]")
        return graph.forward
    except Exception as error:
        _warn(cause_of(error))
        return graph.forward

    has_warned = False

    # Inputs are written to only after a run has succeeded, so PyTorch can start afresh.
    def call(*arguments: Any) -> Any:
        nonlocal compiled, has_warned
        try:
            return compiled(*arguments)
        except Refusal as refusal:
            cause, lasts = str(refusal), not isinstance(refusal, BadCall)
        # If the arguments are at fault, this raises the error that the caller expects.
        results = graph.forward(*arguments)
        if lasts:
            compiled = graph.forward
        if not has_warned:
            has_warned = True
            _warn(cause)
        return results

    return call
