"""Arguments and results, as their arrays and the structure around those."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .array import Traced

_ARRAY = "array"


@dataclass(frozen=True)
class _Branch:
    kind: type
    keys: tuple[Any, ...]
    children: tuple[Hashable, ...]


@dataclass(frozen=True)
class _Fixed:
    """Anything else. 1, 1.0 and True are equal, as are 0.0 and -0.0, but do not compile alike."""

    identity: Any
    value: Any = field(compare=False)


def flatten(tree: Any, arrays: list[Any]) -> Hashable:
    """Adds the arrays of `tree` to `arrays`, and gives the rest."""
    if type(tree) in (np.ndarray, np.memmap, Traced) or isinstance(tree, np.generic):
        arrays.append(tree)
        return _ARRAY
    if type(tree) in (tuple, list, dict) or (isinstance(tree, tuple) and hasattr(tree, "_fields")):
        keys, children = (tuple(tree), tree.values()) if isinstance(tree, dict) else ((), tree)
        return _Branch(type(tree), keys, tuple(flatten(child, arrays) for child in children))
    if not isinstance(tree, type) and (hasattr(tree, "__array__") or not isinstance(tree, Hashable)):
        raise TypeError(
            f"expected NumPy arrays, tuples, lists, dicts or hashable values, found a {type(tree).__name__}"
        )
    return _Fixed((type(tree), repr(tree) if isinstance(tree, float) else tree), tree)


def rebuild(structure: Any, arrays: Iterator[Any]) -> Any:
    if structure is _ARRAY:
        return next(arrays)
    if isinstance(structure, _Fixed):
        return structure.value
    children = [rebuild(child, arrays) for child in structure.children]
    if structure.kind is dict:
        return dict(zip(structure.keys, children, strict=True))
    return getattr(structure.kind, "_make", structure.kind)(children)
