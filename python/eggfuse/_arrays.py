"""NumPy arrays to and from the native module's tensors."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError as error:
        raise TypeError("NumPy has no bfloat16; install ml_dtypes to get one") from error
    return np.dtype(ml_dtypes.bfloat16)


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works `dtype.name` out anew each time, which takes microseconds."""
    return dtype.name


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """In row-major order. They are the array's own if it is contiguous."""
    return array.ravel().view(np.uint8)


def to_native(name: str, value: ArrayLike, expected: str | None) -> _native.Input:
    """An array that is contiguous and of the expected type is borrowed, not copied."""
    array = np.asarray(value)
    if expected is not None and _name_of(array.dtype) != expected:
        wanted = dtype_named(expected)
        is_plain_python = not hasattr(value, "__array__") and np.can_cast(array.dtype, wanted, "same_kind")
        is_widening = array.dtype.kind in "iu" and wanted.kind in "iu" and np.can_cast(array.dtype, wanted)
        if is_plain_python or is_widening:
            array = np.asarray(value, wanted)
    if array.dtype.hasobject or array.dtype.kind in "SU":
        raise TypeError(f"input {name!r}: expected numbers, found {array.dtype}")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return name, _name_of(array.dtype), array.shape, as_bytes(array)


def from_native(tensor: _native.Tensor) -> NDArray[Any]:
    return np.asarray(tensor).view(dtype_named(tensor.dtype))
