"""Which ATen operators reach ONNX, and how."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx import numpy_helper
from onnxscript import opset23
from torch import Tensor
from torch.onnx._internal.exporter import _decomp
from torch.onnx._internal.exporter._registration import ONNXRegistry

from ._decompose import DECOMPOSITIONS
from ._refusal import Refusal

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
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """ONNX's has four axes and broadcasts less."""
    if dropout_p:
        raise Refusal("attention with dropout draws from PyTorch's random numbers")
    operands, mask = (query, key, value), attn_mask
    if all(x.ndim == 4 for x in operands):
        # This fixes the heads and their width, which a model hardly varies and the kernels want to know.
        heads, _ = zip(*((int(x.shape[1]), int(x.shape[3])) for x in operands), strict=True)
        fits = heads[1] == heads[2] and (enable_gqa or heads[0] == heads[1])
        fits = fits and query.shape[0] == key.shape[0] == value.shape[0]
        if fits and (mask is None or (mask.ndim >= 2 and mask.shape[-1] == key.shape[2])):
            return NotImplemented
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.transpose(-1, -2) * (int(query.shape[-1]) ** -0.5 if scale is None else scale)
    if is_causal:
        mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
    if mask is None:
        return scores.softmax(-1) @ value
    scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    return aten._safe_softmax(scores, -1).to(value.dtype) @ value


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


# The exporter's forms of these mean something else, so PyTorch's decompositions are taken.
_MISTRANSLATED = {
    aten._native_batch_norm_legit_functional.default,
    aten._safe_softmax.default,
    aten.logit.default,
}


def _onnx_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """The exporter's own cannot compare numbers of heads that began as symbols."""
    return opset23.Attention(query, key, value, attn_mask, scale=scale, is_causal=is_causal)[0]


def _onnx_scalar(number: Any, dtype: int = -1, **keywords: Any) -> Any:
    """Dynamo does arithmetic on Python floats with these, and the exporter's own rounds them to f32."""
    if isinstance(number, int | float):
        number = opset23.Constant(value=numpy_helper.from_array(np.asarray(number)))
    return opset23.Cast(number, to=ir.DataType.FLOAT if dtype == -1 else dtype)


@functools.cache
def registry() -> ONNXRegistry:
    translations = ONNXRegistry.from_torchlib(OPSET)
    translations.register_op(aten.scaled_dot_product_attention.default, _onnx_attention)
    translations.register_op(aten.sym_numel.default, lambda tensor: opset23.Size(tensor))
    translations.register_op(aten.scalar_tensor.default, _onnx_scalar)
    return translations


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    translated = set(_decomp.get_onnx_implemented_overloads(registry())) - _MISTRANSLATED
    table: dict[Any, Any] = {**torch._decomp.decomposition_table, **torch._decomp.core_aten_decompositions()}
    # A constant enters a graph by `lift_fresh`, and cannot be traced without it.
    kept = {*translated, *WHOLE, aten.lift_fresh.default}
    return {op: way for op, way in table.items() if op not in kept} | DECOMPOSITIONS
