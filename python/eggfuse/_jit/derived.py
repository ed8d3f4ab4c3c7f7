"""NumPy functions that are a line or two of other NumPy functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from .array import Traced, lift, traces
from .layout import broadcast_dims, spread


@traces()
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    a, weights = lift(a), lift(weights)
    dtype = np.result_type(a.dtype, weights.dtype, *[np.float64] * (a.dtype.kind in "biu"))
    if weights.ndim != a.ndim:
        weights = np.moveaxis(weights[(...,) + (None,) * (a.ndim - weights.ndim)], range(weights.ndim), axis)
    total = np.sum(weights, axis, dtype, keepdims=keepdims)
    return np.sum(lift(a, dtype) * weights, axis, keepdims=keepdims) / total


@traces()
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@traces()
def nansum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.where(np.isnan(a), np.zeros((), a.dtype), a).sum(axis, keepdims=keepdims)


@traces()
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    dtype = np.result_type(*choicelist, default)
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        default = np.where(condition, lift(choice, dtype), lift(default, dtype))
    return default


@traces()
def sinc(x: Any) -> Any:
    return np.where(x == 0, 1, np.sin(np.pi * x) / (np.pi * x))


@traces()
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return np.concatenate([arr, values], axis)


@traces()
def broadcast_arrays(*args: Any) -> tuple[Traced, ...]:
    arrays = [*map(lift, args)]
    return tuple(spread(x, broadcast_dims(*(own.dims for own in arrays))) for x in arrays)


@traces(view=True)
def flipud(m: Traced) -> Traced:
    return m[::-1]


@traces(view=True)
def fliplr(m: Traced) -> Traced:
    return m[:, ::-1]


@traces()
def matvec(x1: Any, x2: Any, /) -> Any:
    return (x1 @ lift(x2)[..., None])[..., 0]


@traces("add.accumulate")
def accumulate(array: Traced, axis: int = 0, dtype: Any = None) -> Any:
    return array.cumsum(axis, dtype)


@traces("outer of a ufunc")
def outer(function: np.ufunc, a: Any, b: Any, /) -> Any:
    return function(lift(a)[(...,) + (None,) * np.ndim(b)], lift(b))
