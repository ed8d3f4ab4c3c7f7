"""`OrtValue` and `IOBinding`, for tensors on the CPU."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._arrays import dtype_named
from ._errors import Fail, InvalidArgument
from ._metadata import tensor_type

#: By ONNX's numbers for them.
_ELEMENTS = {
    **{1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64"},
    **{9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 16: "bfloat16"},
}


def _dtype(element_type: int | DTypeLike) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in _ELEMENTS:
        raise InvalidArgument(f"expected an element type among {list(_ELEMENTS)}, found {element_type}")
    return dtype_named(_ELEMENTS[element_type])


def _expect_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise Fail(f"eggfuse runs on the CPU only, so it has no memory on {device_type!r}")


def _array_at(address: int, element_type: int | DTypeLike, shape: Sequence[int]) -> NDArray[Any]:
    """The caller keeps the memory alive, as for ONNX Runtime."""
    dtype = _dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise InvalidArgument(f"expected the address of {size} bytes, found {address}")
    memory = memoryview((ctypes.c_byte * size).from_address(address) if size else bytearray())
    return np.frombuffer(memory, dtype).reshape(shape)


class OrtValue:
    """A tensor, which shares the memory of the array that it was made from."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        _expect_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], /, onnx_element_type: int) -> OrtValue:
        return cls(np.asarray(data, order="C").view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: int | DTypeLike,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        _expect_cpu(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        return self._array

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        np.copyto(self._array, np.reshape(data, self._array.shape), casting="no")

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return tensor_type(self._array.dtype.name)

    def element_type(self) -> int:
        return next(number for number, name in _ELEMENTS.items() if name == self._array.dtype.name)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`. An output that is bound to memory is copied there."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, NDArray[Any]] = {}
        #: None where a run is to allocate.
        self._places: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: int | DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _expect_cpu(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._places[name] = self._results[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: int | DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _expect_cpu(device_type)
        if buffer_ptr is None:
            self._places[name] = None
        elif element_type is None or shape is None:
            raise InvalidArgument(f"output {name!r}: expected `element_type` and `shape` with `buffer_ptr`")
        else:
            self.bind_ortvalue_output(name, OrtValue(_array_at(buffer_ptr, element_type, shape)))

    def get_outputs(self) -> list[OrtValue]:
        if missing := [name for name in self._places if name not in self._results]:
            raise Fail(f"output {missing[0]!r} has no value until the model has run")
        return [self._results[name] for name in self._places]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Without effect on the CPU."""

    def synchronize_outputs(self) -> None:
        """Without effect on the CPU."""

    def _receive(self, outputs: list[NDArray[Any]]) -> None:
        for (name, place), output in zip(self._places.items(), outputs, strict=True):
            if place is None:
                self._results[name] = OrtValue(output)
            elif (place.numpy().dtype, place.numpy().shape) == (output.dtype, output.shape):
                place.update_inplace(output)
            else:
                expected, found = (
                    f"{output.dtype}{list(output.shape)}",
                    f"{place.numpy().dtype}{place.shape()}",
                )
                raise InvalidArgument(f"output {name!r}: expected memory for {expected}, found {found}")
