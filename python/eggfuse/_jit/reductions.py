"""Reductions and running sums."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from .array import Traced, axes_of, lift, miniature, prim, traces
from .elementwise import widened
from .layout import count, ravel, size_as_value, with_dims
from .place import refusal
from .trace import active


def _reduced(name: str, x: Traced, axis: Any, keepdims: bool) -> Traced:
    axes = sorted(axes_of(axis, x.ndim))
    total = prim(f"reduce_{name}", x, axes=axes) if axes else x
    return total if keepdims else with_dims(total, [dim for own, dim in enumerate(x.dims) if own not in axes])


def _total(name: str, a: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    result = getattr(np, name)(miniature(a), dtype=dtype).dtype
    if result.kind == "b" or (name == "mean" and result.kind in "iu"):
        raise refusal(f"a {name} in {result} is not supported")
    return _reduced(name, lift(a, result), axis, keepdims)


def _extreme(name: str, a: Traced, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
    if initial is not None:
        return getattr(np, f"{name}imum")(_reduced(name, a, axis, keepdims), lift(initial, a.dtype))
    if not all(active().sizes.is_at_most(1, a.dims[own]) for own in axes_of(axis, a.ndim)):
        raise ValueError(f"zero-size array to reduction operation {name}imum which has no identity")
    return _reduced(name, a, axis, keepdims)


def _logical(name: str, a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return _reduced(name, lift(a, bool), axis, keepdims)


def _place_of(name: str, a: Traced, axis: int | None = None, *, keepdims: bool = False) -> Traced:
    if axis is None:
        return with_dims(_place_of(name, ravel(a), 0), (1,) * a.ndim * keepdims)
    (along,) = axes_of(axis, a.ndim)
    positions = prim("iota", size=a.dims[along])[(...,) + (None,) * (a.ndim - along - 1)]
    is_best = (a == _extreme(name, a, along, keepdims=True)) | np.isnan(a)
    return _reduced("min", lift(np.where(is_best, positions, np.iinfo(np.int64).max)), along, keepdims)


def _along_first(reduce: Callable[..., Any], a: Traced, axis: Any = 0, **options: Any) -> Any:
    """As a ufunc's method does."""
    return reduce(a, axis, **{key: value for key, value in options.items() if value is not None})


@traces()
def var(
    a: Traced,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Traced:
    result = np.var(miniature(a), dtype=dtype).dtype
    x = widened(lift(a, result))
    variance = _reduced("mean", lift(np.square(x - _reduced("mean", x, axis, True))), axis, keepdims)
    if lost := ddof or correction:
        points = count([x.dims[own] for own in axes_of(axis, x.ndim)])
        many = lift(size_as_value(points), x.dtype)
        variance = variance * (many / np.maximum(many - lost, 0))
    return lift(variance, result)


@traces("std")
@wraps(var)
def std(*args: Any, **options: Any) -> Any:
    return np.sqrt(var(*args, **options))


@traces("linalg.vector_norm")
def vector_norm(x: Traced, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    x = lift(x, np.linalg.norm(miniature(x)).dtype)
    if math.isinf(ord):
        return _extreme("max" if ord > 0 else "min", abs(x), axis, keepdims=keepdims)
    terms = x * x if ord == 2 else abs(x) ** float(ord) if ord else lift(x != 0, x.dtype)
    total = _reduced("sum", terms, axis, keepdims)
    return total if ord in (0, 1) else total ** float(1 / ord)


@traces("linalg.norm")
def norm(x: Traced, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord not in (None, "fro") and len(axes_of(axis, x.ndim)) != 1:
        raise refusal(f"the norm {ord!r} of a matrix is not supported")
    return vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)


@traces()
def count_nonzero(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return _total("sum", lift(a, bool), axis, keepdims=keepdims)


@traces("cumsum", "cumulative_sum")
def cumsum(a: Traced, axis: int | None = None, dtype: Any = None) -> Traced:
    x = lift(ravel(a) if axis is None else a, np.cumsum(miniature(a), dtype=dtype).dtype)
    return prim("cumsum", x, axis=axes_of(axis or 0, x.ndim)[0])


@traces()
def diff(a: Traced, n: int = 1, axis: int = -1) -> Traced:
    before = (slice(None),) * axes_of(axis, a.ndim)[0]
    for _ in range(n):
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(-1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@traces()
def trace(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    return _total("sum", a.diagonal(offset, axis1, axis2), -1)


#: Each with the names of NumPy's functions for it, and of the ufunc whose `reduce` it is.
_REDUCTIONS: list[tuple[Callable[..., Any], str, str]] = [
    (partial(_total, "sum"), "sum", "add"),
    (partial(_total, "prod"), "prod", "multiply"),
    (partial(_total, "mean"), "mean", ""),
    (partial(_extreme, "max"), "max amax", "maximum"),
    (partial(_extreme, "min"), "min amin", "minimum"),
    (partial(_logical, "max"), "any", "logical_or"),
    (partial(_logical, "min"), "all", "logical_and"),
    (partial(_place_of, "max"), "argmax", ""),
    (partial(_place_of, "min"), "argmin", ""),
]
for _reduce, _names, _ufunc in _REDUCTIONS:
    traces(*_names.split())(_reduce)
    if _ufunc:
        traces(f"{_ufunc}.reduce")(partial(_along_first, _reduce))
