"""Dynamo's graph to ATen operators that write to nothing.

AOTAutograd does this within Dynamo's own compilation, so any assumption about a size becomes one of Dynamo's
guards. It also turns a write to an input into an output, which it copies back after each run.
"""

from __future__ import annotations

import contextlib
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx import GraphModule

from ._operators import WHOLE, decompositions
from ._refusal import Refusal
from ._runner import Runner
from ._split import split

_GRADIENTS = "it needs gradients; call it under torch.no_grad()"


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter talks of ONNX, which the caller never asked for."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _check(graph: GraphModule, examples: Sequence[Any]) -> None:
    for example in examples:
        if not isinstance(example, torch.Tensor):
            continue
        if type(example) not in (torch.Tensor, torch.nn.Parameter):
            raise Refusal(f"it takes a {type(example).__name__}, which is no plain tensor")
        if example.is_neg():
            raise Refusal("it takes a tensor whose negation is pending")
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        raise Refusal("it runs under a transform of torch.func, or needs forward gradients")
    for node in graph.graph.output_node().all_input_nodes:
        if node.op != "placeholder" and getattr(node.meta.get("example_value"), "requires_grad", False):
            raise Refusal(_GRADIENTS)


def _for_training(graph: GraphModule, examples: Sequence[Any]) -> Any:
    raise Refusal(_GRADIENTS)


def _for_inference(graph: GraphModule, examples: Sequence[Any]) -> Callable[[list[Any]], Any]:
    facts = TracingContext.get().fw_metadata
    assert facts is not None
    weights = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
    parts = split(graph)
    runner = Runner(parts, weights) if parts.results else None

    def run(arguments: list[Any]) -> Any:
        results = runner([*arguments, *parts.numbers.forward(*arguments)]) if runner else []
        return parts.views.forward(*arguments, *results)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def trace(graph: GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    _check(graph, examples)
    with _quiet():
        compiler = aot_autograd(
            fw_compiler=_for_training, inference_compiler=_for_inference, decompositions=decompositions()
        )
        with _override_composite_implicit_decomp(WHOLE):
            return compiler(graph, examples)
