"""Operators in terms of others, where the exporter's form is missing, inexact, or one that eggfuse lacks.

A function that gives `NotImplemented` keeps its operator for those arguments.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ._refusal import Refusal

aten = torch.ops.aten

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


def _of(*operators: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        DECOMPOSITIONS.update(dict.fromkeys(operators, function))
        return function

    return register


@_of(aten.split_with_sizes.default, aten.unsafe_split_with_sizes.default)
def _split_with_sizes(tensor: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [aten.slice.Tensor(tensor, dim, start, end) for start, end in edges]


@_of(aten.split.Tensor, aten.unsafe_split.Tensor)
def _split(tensor: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    count = max(int((tensor.shape[dim] + size - 1) // size), 1)
    return [aten.slice.Tensor(tensor, dim, index * size, (index + 1) * size) for index in range(count)]


@_of(aten.unbind.int)
def _unbind(tensor: Tensor, dim: int = 0) -> list[Tensor]:
    return [tensor.select(dim, index) for index in range(tensor.shape[dim])]


@_of(aten.squeeze.dim)
def _squeeze(tensor: Tensor, dim: int) -> Any:
    """An axis of another size than 1 stays, where ONNX has an error."""
    return NotImplemented if tensor.ndim and tensor.shape[dim] == 1 else aten.alias(tensor)


@_of(aten.squeeze.dims)
def _squeeze_each(tensor: Tensor, dims: Sequence[int]) -> Tensor:
    for axis in sorted((dim % max(tensor.ndim, 1) for dim in dims), reverse=True):
        tensor = tensor.squeeze(axis)
    return aten.alias(tensor)


@_of(aten.avg_pool2d.default, aten.avg_pool3d.default)
def _average_pool(
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if divisor_override is not None:
        raise Refusal("a pool's divisor_override is not supported")
    return NotImplemented


@_of(aten.sign.default)
def _sign(x: Tensor) -> Tensor:
    """0 for NaN, unlike ONNX's."""
    return x.clone() if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _is_float(a: Any, b: Any) -> bool:
    return isinstance(a, Tensor) and torch.result_type(a, b).is_floating_point


@_of(aten.remainder.Tensor, aten.remainder.Scalar)
def _remainder(a: Tensor, b: Any) -> Any:
    """The exporter goes by the rounded quotient, which can be off by one, as for `1 % 0.1`."""
    if not _is_float(a, b):
        return NotImplemented
    rest = torch.fmod(a, b)
    return torch.where(rest.sign() * b < 0, rest + b, rest)


@_of(aten.floor_divide.default)
def _floor_divide(a: Tensor, b: Any) -> Any:
    if not _is_float(a, b):
        return NotImplemented
    rest = torch.fmod(a, b)
    whole = ((a - rest) / b).round() - (rest.sign() * b < 0).to(rest.dtype)
    return torch.where(torch.zeros_like(rest) == b, a / b, whole)


@_of(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide(a: Tensor, b: Any, *, rounding_mode: str | None) -> Any:
    return _floor_divide(a, b) if rounding_mode == "floor" else NotImplemented


def _scaled_sum(product: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def decompose(start: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
        result = product(a, b) if alpha == 1 else product(a, b) * alpha
        # Without a share in the sum, `start` may be uninitialised and hold NaN.
        return result if beta == 0 else result + (start if beta == 1 else start * beta)

    return decompose


_of(aten.addmm.default)(_scaled_sum(torch.mm))
_of(aten.addmv.default)(_scaled_sum(torch.mv))
_of(aten.baddbmm.default)(_scaled_sum(torch.bmm))
_of(aten.addbmm.default)(_scaled_sum(lambda a, b: a.bmm(b).sum(0)))


@_of(aten.atan2.default)
def _atan2(y: Tensor, x: Tensor) -> Tensor:
    def signs(z: Tensor) -> Tensor:
        # The reciprocal tells the zeros apart.
        return 1 - 2 * ((z < 0) | (1 / z < 0)).to(ratio.dtype)

    ratio = y / x
    ratio = torch.where(x.isinf() & y.isinf(), signs(x) * signs(y), ratio)
    ratio = torch.where((x == 0) & (y == 0), 0, ratio)
    return ratio.atan() + (1 - signs(x)) * signs(y) * (math.pi / 2)


@_of(aten._native_multi_head_attention.default)
def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The fast path of `nn.MultiheadAttention`."""
    q, k, v = (
        F.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    )
    scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
    if mask is not None:
        is_of_keys = mask_type == 1 and mask.ndim == 2
        scores = scores.masked_fill((mask[:, None, None] if is_of_keys else mask).bool(), -math.inf)
    weights = scores.softmax(-1)
    result = F.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if average_weights else weights) if need_weights else None


@_of(aten._transformer_encoder_layer_fwd.default)
def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    epsilon: float,
    scale_1: Tensor,
    shift_1: Tensor,
    scale_2: Tensor,
    shift_2: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    """The fast path of `nn.TransformerEncoderLayer`."""

    def attend(x: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return _multi_head_attention(x, x, x, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = F.linear(x, up_weight, up_bias)
        return F.linear(F.gelu(x) if use_gelu else x.relu(), down_weight, down_bias)

    for block, scale, shift in (attend, scale_1, shift_1), (feed_forward, scale_2, shift_2):
        if norm_first:
            x = x + block(F.layer_norm(x, [width], scale, shift, epsilon))
        else:
            x = F.layer_norm(x + block(x), [width], scale, shift, epsilon)
    return x
