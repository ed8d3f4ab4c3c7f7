"""Reading and writing by index, and sorting."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .array import Traced, axes_of, lift, prim, traces
from .layout import (
    broadcast_dims,
    count,
    cut,
    moveaxis,
    ravel,
    size_as_value,
    spread,
    squeeze,
    swapaxes,
    with_dims,
)
from .place import refusal
from .sizes import Dim
from .trace import active

#: Longer than any axis.
_BEYOND = 2**32


def _is_mask(part: Any) -> bool:
    return isinstance(part, bool) or getattr(part, "dtype", None) == np.bool_


def _spelled_out(x: Traced, key: tuple[Any, ...]) -> list[Any]:
    """The key with one part for each axis, beside any `None`. A mask becomes the indices that it picks."""
    parts = [
        lift(part) if isinstance(part, list) and any(isinstance(own, Traced) for own in part) else part
        for part in key
    ]
    parts = [
        np.asarray(part, None if part else int) if isinstance(part, list | tuple | range) else part
        for part in parts
    ]
    if any(_is_mask(part) and not (isinstance(part, np.ndarray) and part.ndim) for part in parts):
        raise refusal("an index of booleans gives a size that depends on values: use np.where")
    named = sum(part.ndim if _is_mask(part) else part is not None and part is not ... for part in parts)
    ellipses = sum(part is ... for part in parts)
    if named > x.ndim or ellipses > 1:
        raise IndexError(f"too many indices for an array of {x.ndim} dimensions")
    result: list[Any] = []
    part: Any
    for part in parts if ellipses else [*parts, ...]:
        if _is_mask(part):
            dims = x.dims[sum(own is not None and own is not ... for own in result) :]
            if not all(map(active().sizes.equate, dims, part.shape)):
                raise IndexError(f"a boolean index of shape {part.shape} does not match the array")
            result += part.nonzero()
        elif part is ...:
            # Even one that stands for no axis parts the indices on either side.
            result += [slice(None)] * (x.ndim - named) or [...]
        else:
            result.append(part)
    return result


def _sliced(x: Traced, axis: int, part: slice) -> Traced:
    sizes, length, step = active().sizes, x.dims[axis], 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if part.start is None and part.stop is None and step == 1:
        return x
    step = max(-_BEYOND, min(step, _BEYOND))
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def bound(given: Any, default: Dim) -> Dim:
        if given is None:
            return default
        if (index := operator.index(given)) >= 0:
            return index if sizes.is_at_most(min(index, _BEYOND), high) else high
        return length + index if sizes.is_at_most(low, length + max(index, -_BEYOND)) else low

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = bound(part.start, first), bound(part.stop, last)
    span = stop - start if step > 0 else start - stop
    if not sizes.is_at_most(int(step != 1), span):
        return cut(x, axis, 0, 0)
    return cut(x, axis, start, (span + abs(step) - 1) // abs(step), step)


def _picked(x: Traced, axis: int, index: int) -> Traced:
    sizes, length = active().sizes, x.dims[axis]
    if not sizes.is_at_most(min(max(index + 1, -index), _BEYOND), length):
        raise IndexError(f"index {index} is out of bounds for an axis with size {sizes.example(length)}")
    return with_dims(
        cut(x, axis, length + index if index < 0 else index, 1), x.dims[:axis] + x.dims[axis + 1 :]
    )


def _positions(indices: Any) -> Traced:
    indices = lift(indices)
    if indices.dtype.kind not in "iu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    return lift(indices, np.int64)


def _gathered(x: Traced, arrays: dict[int, Any], destination: int) -> Traced:
    """`x` at the indices that `arrays` has for some axes. Their shape goes to the axis `destination`."""
    indices = {axis: _positions(array) for axis, array in arrays.items()}
    rank = len(broadcast_dims(*(own.dims for own in indices.values())))
    if [*indices] == [destination]:
        return prim("gather", x, indices[destination], axis=destination)
    flat = lift(0)
    for axis, own in indices.items():
        flat = flat * size_as_value(x.dims[axis]) + prim("check_index", own, size=x.dims[axis])
    x = moveaxis(x, [*indices], range(len(indices)))
    rows = with_dims(x, (count(x.dims[: len(indices)]), *x.dims[len(indices) :]))
    return moveaxis(prim("gather", rows, flat, axis=0), range(rank), range(destination, destination + rank))


@traces("__getitem__")
def read(x: Traced, key: tuple[Any, ...]) -> Traced:
    parts = _spelled_out(x, key)
    # Beside an array, a plain integer counts as an array too.
    places = [
        at for at, part in enumerate(parts) if not (part is None or part is ... or isinstance(part, slice))
    ]
    axis, arrays, destination = 0, {}, 0
    for at, part in enumerate(parts):
        if places[:1] == [at] and places[-1] - at < len(places):
            destination = axis
        if part is None:
            x = with_dims(x, (*x.dims[:axis], 1, *x.dims[axis:]))
        elif isinstance(part, slice):
            x = _sliced(x, axis, part)
        elif isinstance(part, int | np.integer):
            x = _picked(x, axis, int(part))
        elif part is not ...:
            arrays[axis] = part
        axis += not (part is ... or isinstance(part, int | np.integer))
    return _gathered(x, arrays, destination) if arrays else x


def _filling(new: Traced, place: Traced) -> Traced:
    """An assignment broadcasts, and also drops leading axes of one element."""
    return spread(squeeze(new, range(new.ndim - place.ndim)), place.dims)


@traces("__setitem__")
def written(x: Traced, key: tuple[Any, ...], value: Any) -> Any:
    new = lift(value, x.dtype)
    if len(key) == 1 and isinstance(key[0], Traced) and _is_mask(key[0]) and not new.ndim:
        mask = key[0]
        if mask.ndim > x.ndim or not all(map(active().sizes.equate, x.dims, mask.dims)):
            raise IndexError("the boolean index does not match the array")
        return np.where(with_dims(mask, mask.dims + (1,) * (x.ndim - mask.ndim)), new, x)
    if all(part is ... or (isinstance(part, slice) and part == slice(None)) for part in key):
        return _filling(new, read(x, key))
    numbers = read(with_dims(prim("iota", size=count(x.dims)), x.dims), key)
    updates = ravel(_filling(new, numbers))
    return with_dims(prim("scatter", ravel(x), ravel(numbers), updates), x.dims)


@traces()
def take(a: Any, indices: Any, axis: int | None = None) -> Traced:
    x = ravel(lift(a)) if axis is None else lift(a)
    return prim("gather", x, _positions(indices), axis=axes_of(axis or 0, x.ndim)[0])


@traces()
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Traced:
    x = ravel(lift(arr)) if axis is None else lift(arr)
    if np.ndim(indices) != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    grid = {
        own: prim("iota", size=dim)[(...,) + (None,) * (x.ndim - own - 1)] for own, dim in enumerate(x.dims)
    }
    return _gathered(x, grid | {axes_of(axis or 0, x.ndim)[0]: indices}, 0)


@traces()
def argsort(
    a: Traced, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Traced:
    x, along = (ravel(a), 0) if axis is None else (a, axis)
    return swapaxes(prim("argsort", swapaxes(x, along, -1)), along, -1)


@traces()
def sort(a: Traced, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Traced:
    return take_along_axis(a, argsort(a, axis), axis)


@traces(view=True)
def diagonal(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    x = moveaxis(a, [axis1, axis2], [-2, -1])[..., max(-offset, 0) :, max(offset, 0) :]
    rows, columns = x.dims[-2:]
    positions = prim("iota", size=rows if active().sizes.is_at_most(rows, columns) else columns)
    return x[..., positions, positions]
