"""Functions that move elements about, or make arrays in the likeness of others."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .array import Traced, axes_of, lift, miniature, prim, traces
from .place import refusal
from .sizes import Dim, Dims
from .trace import active


def with_dims(x: Traced, dims: Sequence[Dim]) -> Traced:
    return x if x.dims == tuple(dims) else prim("reshape", x, result=(x.dtype, tuple(dims)))


def cut(x: Traced, axis: int, start: Dim, size: Dim, step: int = 1) -> Traced:
    return prim("slice", x, axis=axis, start=start, size=size, step=step)


def count(dims: Sequence[Dim]) -> Dim:
    return math.prod(dims)


def size_as_value(size: Dim) -> Traced:
    return prim("dim", values=[size], result=(np.dtype(np.int64), ()))


def mismatch(what: str, *shapes: Dims) -> ValueError:
    return ValueError(f"{what} {' '.join(str(tuple(map(active().sizes.example, dims))) for dims in shapes)}")


def broadcast_dims(*shapes: Dims) -> Dims:
    sizes, result = active().sizes, []
    for dims in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        widest = max(dims, key=lambda dim: (sizes.example(dim) != 1, sizes.resolve(dim) != 1))
        for dim in dims:
            if not (sizes.resolve(dim) == 1 or sizes.equate(widest, dim) or sizes.equate(dim, 1)):
                raise mismatch("operands could not be broadcast together with shapes", *shapes)
        result.append(widest)
    return tuple(map(sizes.resolve, reversed(result)))


def spread(x: Traced, dims: Dims) -> Traced:
    if broadcast_dims(dims, x.dims) != tuple(map(active().sizes.resolve, dims)):
        raise mismatch("could not broadcast from the first shape to the second:", x.dims, dims)
    return prim("broadcast", x, result=(x.dtype, dims))


def _integers(values: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, values if isinstance(values, Sequence | np.ndarray) else [values]))


@traces(view=True)
def reshape(a: Traced, shape: Any, order: str = "C") -> Traced:
    if order != "C":
        raise refusal(f"the order {order!r} is not supported")
    sizes, wanted = active().sizes, _integers(shape)
    known, total = math.prod(size for size in wanted if size >= 0), sizes.example(count(a.dims))
    unknowns = sum(size < 0 for size in wanted)
    if not (total == known if unknowns == 0 else unknowns == 1 and known and total % known == 0):
        raise ValueError(f"cannot reshape array of size {total} into shape {wanted}")
    # The last axes are fixed first, since the leading ones are those that vary.
    for axis in reversed(range(a.ndim)):
        if unknowns and count(a.dims) // known * known == count(a.dims):
            break
        sizes.fix(a.dims[axis])
    return with_dims(a, [count(a.dims) // known if size < 0 else size for size in wanted])


@traces(view=True)
def ravel(a: Traced) -> Traced:
    return with_dims(a, [count(a.dims)])


@traces(view=True)
def transpose(a: Traced, axes: Any = None) -> Traced:
    perm = [*reversed(range(a.ndim))] if axes is None else axes_of(axes, a.ndim)
    return a if perm == [*range(a.ndim)] else prim("transpose", a, perm=perm)


@traces(view=True)
def swapaxes(a: Traced, axis1: int, axis2: int) -> Traced:
    perm, (first,), (second,) = [*range(a.ndim)], axes_of(axis1, a.ndim), axes_of(axis2, a.ndim)
    perm[first], perm[second] = second, first
    return transpose(a, perm)


@traces("matrix_transpose", "linalg.matrix_transpose", view=True)
def matrix_transpose(x: Traced) -> Traced:
    return swapaxes(x, -1, -2)


@traces(view=True)
def moveaxis(a: Traced, source: Any, destination: Any) -> Traced:
    moved = dict(zip(axes_of(destination, a.ndim), axes_of(source, a.ndim), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved.values())
    return transpose(a, [moved[axis] if axis in moved else next(others) for axis in range(a.ndim)])


@traces(view=True)
def expand_dims(a: Traced, axis: Any) -> Traced:
    rank, old = a.ndim + np.size(axis), iter(a.dims)
    return with_dims(a, [1 if new in axes_of(axis, rank) else next(old) for new in range(rank)])


@traces(view=True)
def squeeze(a: Traced, axis: Any = None) -> Traced:
    axes = [own for own, size in enumerate(a.shape) if size == 1] if axis is None else axes_of(axis, a.ndim)
    if not all(active().sizes.equate(a.dims[own], 1) for own in axes):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return with_dims(a, [dim for own, dim in enumerate(a.dims) if own not in axes])


def _at_least(a: Traced, rank: int) -> Traced:
    return with_dims(a, (1,) * (rank - a.ndim) + a.dims)


@traces(view=True)
def atleast_1d(a: Traced, /) -> Traced:
    return _at_least(a, 1)


@traces(view=True)
def atleast_2d(a: Traced, /) -> Traced:
    return _at_least(a, 2)


@traces(view=True)
def broadcast_to(array: Traced, shape: Any) -> Traced:
    return spread(array, _integers(shape))


@traces(view=True)
def flip(m: Traced, axis: Any = None) -> Traced:
    for own in axes_of(axis, m.ndim):
        m = m[(slice(None),) * own + (slice(None, None, -1),)]
    return m


@traces()
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Traced:
    parts = [lift(part) for part in arrays]
    dtype = np.result_type(*(part.dtype for part in parts)) if dtype is None else dtype
    parts = [lift(ravel(part) if axis is None else part, dtype) for part in parts]
    (along,) = axes_of(axis or 0, parts[0].ndim)
    for part in parts:
        pairs = (pair for own, pair in enumerate(zip(parts[0].dims, part.dims, strict=False)) if own != along)
        if part.ndim != parts[0].ndim or not all(itertools.starmap(active().sizes.equate, pairs)):
            raise mismatch(f"cannot concatenate along axis {along} the shapes", parts[0].dims, part.dims)
    return prim("concat", *parts, axis=along)


@traces()
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Traced:
    return concatenate([expand_dims(lift(part), axis) for part in arrays], axis, dtype=dtype)


@traces()
def vstack(tup: Any) -> Traced:
    return concatenate([_at_least(lift(part), 2) for part in tup])


@traces()
def hstack(tup: Any) -> Traced:
    parts = [_at_least(lift(part), 1) for part in tup]
    return concatenate(parts, min(1, parts[0].ndim - 1))


@traces(view=True)
def unstack(x: Traced, *, axis: int = 0) -> tuple[Traced, ...]:
    return tuple(moveaxis(x, axis, 0))


@traces(view=True)
def array_split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    (along,) = axes_of(axis, ary.ndim)
    pieces = np.array_split(np.arange(active().sizes.fix(ary.dims[along])), indices_or_sections)
    return [cut(ary, along, int(piece[0]) if len(piece) else 0, len(piece)) for piece in pieces]


@traces(view=True)
def split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    if np.ndim(indices_or_sections):
        return array_split(ary, indices_or_sections, axis)
    (along,), sections = axes_of(axis, ary.ndim), operator.index(indices_or_sections)
    size = ary.dims[along] // max(sections, 1)
    if sections < 1 or not active().sizes.is_at_most(ary.dims[along], size * sections):
        raise ValueError("array split does not result in an equal division")
    return [cut(ary, along, size * index, size) for index in range(sections)]


@traces()
def repeat(a: Traced, repeats: Any, axis: int | None = None) -> Traced:
    a = ravel(a) if axis is None else a
    (along,) = axes_of(axis or 0, a.ndim)
    if np.ndim(repeats):
        return a.take(np.repeat(np.arange(active().sizes.fix(a.dims[along])), repeats), along)
    before, size, after, times = a.dims[:along], a.dims[along], a.dims[along + 1 :], operator.index(repeats)
    return with_dims(
        spread(expand_dims(a, along + 1), (*before, size, times, *after)), (*before, size * times, *after)
    )


@traces()
def tile(A: Traced, reps: Any) -> Traced:
    times = _integers(reps)
    x = _at_least(A, len(times))
    pairs = [*zip((1,) * (x.ndim - len(times)) + times, x.dims, strict=True)]
    spaced = with_dims(x, [own for _, dim in pairs for own in (1, dim)])
    return with_dims(spread(spaced, tuple(itertools.chain(*pairs))), [*map(count, pairs)])


@traces()
def roll(a: Traced, shift: Any, axis: Any = None) -> Traced:
    if axis is None:
        return with_dims(roll(ravel(a), shift, 0), a.dims)
    for steps, own in np.broadcast(shift, axis):
        size = active().sizes.fix(a.dims[axes_of(own, a.ndim)[0]])
        a = concatenate(array_split(a, [-steps % max(size, 1)], own)[::-1], own)
    return a


@traces()
def pad(array: Traced, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Traced:
    widths, fills = (np.broadcast_to(own, (array.ndim, 2)) for own in (pad_width, constant_values))
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise refusal(f"padding in the mode {mode!r} is not supported")
    for axis in np.flatnonzero(widths.any(axis=1)).tolist():
        if mode == "constant":
            edges = [(*array.dims[:axis], int(width), *array.dims[axis + 1 :]) for width in widths[axis]]
            before, after = (
                spread(lift(fill, array.dtype), dims) for fill, dims in zip(fills[axis], edges, strict=True)
            )
            array = concatenate([before, array, after], axis)
        else:
            positions: Any = np.arange(active().sizes.fix(array.dims[axis]))
            array = array.take(np.pad(positions, widths[axis], mode), axis)  # type: ignore[call-overload]
    return array


@traces()
def full_like(a: Traced, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    fill = fill_value if isinstance(fill_value, Traced) else np.asarray(fill_value)
    return spread(
        lift(fill, a.dtype if dtype is None else dtype), a.dims if shape is None else _integers(shape)
    )


@traces("zeros_like", "empty_like")
def zeros_like(a: Traced, dtype: Any = None, *, shape: Any = None) -> Traced:
    return full_like(a, 0, dtype, shape=shape)


@traces()
def ones_like(a: Traced, dtype: Any = None, *, shape: Any = None) -> Traced:
    return full_like(a, 1, dtype, shape=shape)


def _diagonal_numbers(m: Traced) -> Traced:
    return prim("iota", size=m.dims[-1]) - prim("iota", size=m.dims[-min(m.ndim, 2)])[:, None]


@traces()
def tril(m: Traced, k: int = 0) -> Any:
    return np.where(_diagonal_numbers(m) <= k, m, np.zeros((), m.dtype))


@traces()
def triu(m: Traced, k: int = 0) -> Any:
    return np.where(_diagonal_numbers(m) >= k, m, np.zeros((), m.dtype))


@traces()
def copy(a: Traced, order: str = "K") -> Traced:
    return a


@traces()
def astype(x: Traced, dtype: Any, *, copy: bool = True) -> Traced:
    return lift(x, np.dtype(dtype))


@traces()
def shape(a: Traced) -> tuple[int, ...]:
    return a.shape


@traces()
def ndim(a: Traced) -> int:
    return a.ndim


@traces()
def size(a: Traced, axis: int | None = None) -> int:
    return a.size if axis is None else active().sizes.fix(a.dims[axis])


@traces()
def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    return np.result_type(*(miniature(x) if isinstance(x, Traced) else x for x in arrays_and_dtypes))
