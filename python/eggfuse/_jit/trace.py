"""The graph of one call, as it is built."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._arrays import as_bytes
from .place import Place, here, refusal
from .sizes import Dims, Sizes

DType = np.dtype[Any]
#: Adds one value to a builder, given those before it.
_Step = Callable[[_native.Builder, list[_native.Value]], _native.Value]

ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)


def active() -> Trace:
    if (trace := ACTIVE.get()) is None:
        raise refusal("a traced array is used after the function that it belongs to has returned")
    return trace


def type_name(dtype: DType) -> str:
    if not (dtype.kind in "biuf" and dtype.itemsize <= 8) and dtype.name != "bfloat16":
        raise refusal(f"the type {dtype} is not supported")
    return dtype.name


class Trace:
    """A value is known by its number. When a symbol is replaced, a new builder takes the steps again."""

    def __init__(self) -> None:
        self.sizes = Sizes()
        self._steps: list[tuple[Place, _Step]] = []
        self._constants: dict[int, tuple[NDArray[Any], int]] = {}
        self._start()

    def _start(self) -> None:
        self._builder = _native.Builder()
        self._values: list[_native.Value] = []
        self._replaced = len(self.sizes.replaced)

    def _catch_up(self) -> None:
        if self._replaced != len(self.sizes.replaced):
            self._start()
        for place, step in self._steps[len(self._values) :]:
            self._builder.locate(*place)
            self._values.append(step(self._builder, self._values))

    def _add(self, step: _Step) -> int:
        self._catch_up()
        self._builder.locate(*(place := here()))
        try:
            self._values.append(step(self._builder, self._values))
        except (RuntimeError, ValueError) as error:
            raise refusal(str(error).removeprefix("{}:{}:{}: ".format(*place))) from None
        self._steps.append((place, step))
        return len(self._steps) - 1

    def _resolve(self, item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [self._resolve(part) for part in item]
        return self.sizes.resolve(item) if isinstance(item, _native.Size) else item

    def input(self, name: str, example: NDArray[Any]) -> int:
        dtype, dims = type_name(example.dtype), self.sizes.add_input(name, example.shape)
        return self._add(lambda builder, _: builder.input(name, dtype, self._resolve(dims)))

    def constant(self, array: NDArray[Any]) -> int:
        """Its value now: the function may change it before the next use."""
        dtype, copy = type_name(array.dtype), array.astype(array.dtype.newbyteorder("="), order="C")
        if seen := self._constants.get(id(array)):
            earlier, value = seen
            is_alike = (earlier.dtype, earlier.shape) == (copy.dtype, copy.shape)
            if is_alike and np.array_equal(as_bytes(earlier), as_bytes(copy)):
                return value
        value = self._add(lambda builder, _: builder.constant(dtype, copy.shape, as_bytes(copy)))
        self._constants[id(array)] = copy, value
        return value

    def op(
        self,
        name: str,
        operands: Sequence[int],
        attributes: dict[str, Any],
        result: tuple[DType, Dims] | None,
    ) -> int:
        def step(builder: _native.Builder, values: list[_native.Value]) -> _native.Value:
            resolved = {key: self._resolve(value) for key, value in attributes.items()}
            declared = result and (type_name(result[0]), self._resolve(result[1]))
            return builder.op(f"prim.{name}", [values[operand] for operand in operands], resolved, declared)

        return self._add(step)

    def type_of(self, value: int) -> tuple[str, Dims]:
        self._catch_up()
        return self._values[value].dtype(), tuple(self._values[value].shape())

    def finish(self, outputs: Sequence[int]) -> _native.Module:
        self._catch_up()
        return self._builder.finish(
            [(f"output_{at}", self._values[value]) for at, value in enumerate(outputs)]
        )
