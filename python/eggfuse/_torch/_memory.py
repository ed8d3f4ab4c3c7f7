"""Tensors as NumPy arrays and back, without copies."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._arrays import dtype_named


class _Borrowed:
    def __init__(self, owner: torch.Tensor) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(owner.shape),
            "typestr": f"<u{owner.element_size()}",
            "data": (owner.const_data_ptr(), True),
        }


@functools.cache
def _numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    return dtype_named(str(dtype).removeprefix("torch."))


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    """`Tensor.numpy` would count as a write, and forbid the tensor to be resized ever after."""
    if not tensor.numel():
        return np.empty(tensor.shape, _numpy_type(tensor.dtype))
    return np.asarray(_Borrowed(tensor.resolve_neg().contiguous())).view(_numpy_type(tensor.dtype))


def as_tensor(array: NDArray[Any], dtype: torch.dtype) -> torch.Tensor:
    if array.dtype != _numpy_type(dtype):
        raise TypeError(f"expected a result of {dtype}, found {array.dtype}")
    if dtype == torch.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(dtype)
    return torch.from_numpy(array)
