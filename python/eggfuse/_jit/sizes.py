"""What a trace has had to assume about the sizes of its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import cast

from .._native import Size

Dim = int | Size
Dims = tuple[Dim, ...]
Shape = tuple[int, ...]


def evaluate(dims: Iterable[Dim], values: Mapping[str, int]) -> Shape:
    return cast(Shape, tuple(_substitute(dim, values) for dim in dims))


def _substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    known = {symbol: values[symbol] for symbol in _symbols(dim) if symbol in values}
    return dim.substitute(known) if known and isinstance(dim, Size) else dim


def _symbols(dim: Dim) -> list[str]:
    return [] if isinstance(dim, int) else dim.symbols()


class Sizes:
    """Each axis of each input starts as a symbol. It goes once it has to equal something else."""

    def __init__(self) -> None:
        self._inputs: list[Dims] = []
        #: Each symbol's value in the call that is being traced.
        self._examples: dict[str, int] = {}
        self.replaced: dict[str, Dim] = {}
        self._nonnegative: list[Dim] = []

    def add_input(self, name: str, shape: Shape) -> Dims:
        examples = {f"{name}_{axis}": size for axis, size in enumerate(shape)}
        self._examples |= examples
        self._inputs.append(tuple(map(Size, examples)))
        return self._inputs[-1]

    def resolve(self, dim: Dim) -> Dim:
        return _substitute(dim, self.replaced)

    def example(self, dim: Dim) -> int:
        """Its value in this call, which the graph must not come to depend on."""
        return evaluate([dim], self._examples)[0]

    def fix(self, dim: Dim) -> int:
        """Its value in this call, and in every other that the graph will serve."""
        for symbol in _symbols(self.resolve(dim)):
            self._replace(symbol, self._examples[symbol])
        return self.example(dim)

    def equate(self, a: Dim, b: Dim) -> bool:
        """Assumes that two sizes are equal, if they are in this call."""
        if self.example(a) != self.example(b):
            return False
        a, b = self.resolve(a), self.resolve(b)
        if a == b:
            return True
        for old, new in (b, a), (a, b):
            symbols = _symbols(old)
            if symbols and old == Size(symbols[0]) and symbols[0] not in _symbols(new):
                self._replace(symbols[0], new)
                return True
        return self.fix(a) == self.fix(b)

    def is_at_most(self, a: Dim, b: Dim) -> bool:
        """Whether it is so in this call, which is then assumed of the others."""
        holds = self.example(a) <= self.example(b)
        self._nonnegative.append(b - a if holds else a - b - 1)
        return holds

    def bind(self, shapes: Sequence[Shape]) -> dict[str, int] | None:
        """The symbols' values for inputs of these shapes, if all that was assumed holds for them."""
        values = dict(zip(self._examples, (size for shape in shapes for size in shape), strict=True))
        suits = [evaluate(map(self.resolve, dims), values) for dims in self._inputs] == list(shapes)
        return values if suits and min(evaluate(self._nonnegative, values), default=0) >= 0 else None

    def _replace(self, symbol: str, value: Dim) -> None:
        earlier = {name: _substitute(dim, {symbol: value}) for name, dim in self.replaced.items()}
        self.replaced = earlier | {symbol: value}
