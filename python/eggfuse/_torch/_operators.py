"""Which ATen operators reach ONNX, and how."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.onnx._internal.exporter import _decomp
from torch.onnx._internal.exporter._registration import ONNXRegistry

aten = torch.ops.aten

#: The first with `Attention`.
OPSET = 23


def _keep(*arguments: Any, **keywords: Any) -> Any:
    return NotImplemented


def _einsum(equation: str, operands: Sequence[Tensor], **keywords: Any) -> Any:
    # Of one operand it may be a view, which has to be seen as one.
    if len(operands) > 1:
        return NotImplemented
    return aten.einsum.default._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, equation, operands)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    *rest: Any,
    **keywords: Any,
) -> Any:
    if dropout_p == 0 and query.ndim == key.ndim == value.ndim == 4:
        return NotImplemented
    return aten._scaled_dot_product_attention_math(
        query, key, value, attn_mask, dropout_p, *rest, **keywords
    )[0]


#: Composite operators that eggfuse does better with than with their pieces.
WHOLE: dict[Any, Callable[..., Any]] = {
    aten.einsum.default: _einsum,
    aten.scaled_dot_product_attention.default: _attention,
    **dict.fromkeys(
        [
            aten.group_norm.default,
            aten.layer_norm.default,
            aten.linear.default,
            aten.matmul.default,
            aten.upsample_bicubic2d.vec,
            aten.upsample_bilinear2d.vec,
            aten.upsample_nearest2d.vec,
        ],
        _keep,
    ),
}


def _split_with_sizes(tensor: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [aten.slice.Tensor(tensor, dim, start, end) for start, end in edges]


def _split(tensor: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    count = max(int((tensor.shape[dim] + size - 1) // size), 1)
    return [aten.slice.Tensor(tensor, dim, index * size, (index + 1) * size) for index in range(count)]


def _unbind(tensor: Tensor, dim: int = 0) -> list[Tensor]:
    return [tensor.select(dim, index) for index in range(tensor.shape[dim])]


# The exporter's own forms of these use sequences, which eggfuse lacks.
_DECOMPOSED = {
    aten.split.Tensor: _split,
    aten.split_with_sizes.default: _split_with_sizes,
    aten.unbind.int: _unbind,
}


@functools.cache
def registry() -> ONNXRegistry:
    return ONNXRegistry.from_torchlib(OPSET)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    translated = set(_decomp.get_onnx_implemented_overloads(registry()))
    table: dict[Any, Any] = {**torch._decomp.decomposition_table, **torch._decomp.core_aten_decompositions()}
    return {op: way for op, way in table.items() if op not in translated and op not in WHOLE} | _DECOMPOSED
