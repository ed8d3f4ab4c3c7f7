"""Matrix products and Einstein summations."""

from __future__ import annotations

import string
from collections import defaultdict
from typing import Any

import numpy as np

from .array import Traced, axes_of, lift, miniature, prim, traces
from .layout import broadcast_dims, mismatch, moveaxis, ravel, with_dims
from .place import refusal
from .sizes import Dims
from .trace import active


def _contract(name: str, dtype: np.dtype[Any], operands: list[Traced], **attributes: Any) -> Traced:
    # A sum of booleans is true if any term is.
    summed = np.int64 if dtype.kind == "b" else dtype
    return lift(prim(name, *(lift(x, summed) for x in operands), **attributes), dtype)


@traces("matmul", "linalg.matmul")
def matmul(x1: Any, x2: Any, /) -> Traced:
    a, b = lift(x1), lift(x2)
    dtype = np.matmul(miniature(a), miniature(b)).dtype
    left, right = (a[None] if a.ndim == 1 else a), (b[:, None] if b.ndim == 1 else b)
    if not active().sizes.equate(left.dims[-1], right.dims[-2]):
        raise mismatch("matmul: the inner dimensions differ in", a.dims, b.dims)
    batch = broadcast_dims(left.dims[:-2], right.dims[:-2])
    product = _contract("matmul", dtype, [left, right])
    return with_dims(product, batch + a.dims[-2:-1] + (b.dims[-1:] if b.ndim > 1 else ()))


@traces()
def einsum(subscripts: Any, *operands: Any, optimize: Any = False, dtype: Any = None) -> Traced:
    if not isinstance(subscripts, str):
        raise refusal("`einsum` is supported only with its subscripts as a string")
    factors, equation = [*map(lift, operands)], subscripts.replace(" ", "")
    result = np.einsum(equation, *map(miniature, factors), dtype=dtype).dtype
    uses: defaultdict[str, list[Dims]] = defaultdict(list)
    for term, x in zip(equation.partition("->")[0].split(","), factors, strict=True):
        before, _, after = term.partition("...")
        middle = slice(len(before), x.ndim - len(after))
        uses["..."].append(x.dims[middle])
        for label, dim in zip(before + after, x.dims[: middle.start] + x.dims[middle.stop :], strict=True):
            uses[label].append((dim,))
    for shapes in uses.values():
        broadcast_dims(*shapes)
    return _contract("einsum", result, factors, equation=equation)


@traces("tensordot", "linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Traced:
    a, b = lift(a), lift(b)
    of_a, of_b = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = [*string.ascii_lowercase[: a.ndim]], [*string.ascii_uppercase[: b.ndim]]
    for first, second in zip(axes_of(of_a, a.ndim), axes_of(of_b, b.ndim), strict=True):
        if not active().sizes.equate(a.dims[first], b.dims[second]):
            raise mismatch("the shapes are not aligned:", a.dims, b.dims)
        right[second] = left[first]
    kept = [label for label in left + right if (label in left) != (label in right)]
    equation = f"{''.join(left)},{''.join(right)}->{''.join(kept)}"
    return _contract("einsum", np.dot(miniature(a), miniature(b)).dtype, [a, b], equation=equation)


@traces()
def dot(a: Any, b: Any) -> Traced:
    a, b = lift(a), lift(b)
    return tensordot(a, b, (-1, -min(b.ndim, 2)) if a.ndim and b.ndim else 0)


@traces()
def inner(a: Any, b: Any, /) -> Traced:
    return tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0)


@traces("outer", "linalg.outer")
def outer(a: Any, b: Any) -> Traced:
    return ravel(lift(a))[:, None] * ravel(lift(b))


@traces("vecdot", "linalg.vecdot")
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Traced:
    a, b = (moveaxis(lift(x), axis, -1) for x in (x1, x2))
    return matmul(a[..., None, :], b[..., None])[..., 0, 0]
