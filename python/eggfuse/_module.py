"""The IR, as `ir-opt` reads, transforms and prints it."""

from __future__ import annotations

import os

from . import _native
from ._choices import Choices, Fusion, read_fusion
from ._rules import Rules, read_rules


class Module:
    """Verified IR at any level, parsed from `text`. `str()` gives text that parses back."""

    def __init__(self, text: str) -> None:
        self._module = _native.Module.parse(text)

    @classmethod
    def parse(cls, text: str) -> Module:
        """Reads IR text. Relative paths of weights start from the working directory."""
        return cls(text)

    @classmethod
    def load(cls, path_or_bytes: str | bytes | os.PathLike[str]) -> Module:
        """Reads whatever `InferenceSession` does."""
        module = cls.__new__(cls)
        module._module = _native.Module.load(path_or_bytes)
        return module

    def run_passes(self, pipeline: str, *, fusion: Fusion = None, rules: Rules = ()) -> Module:
        """Runs passes such as `"fuse,lower"` in place, and gives the module. An error leaves it as it was."""
        self._module = self._module.after_passes(pipeline, _choices(fusion, rules))
        return self

    def explain(self, *, fusion: Fusion = None, rules: Rules = ()) -> str:
        """What would fuse, by which rules, and why near misses would not."""
        return self._module.explain(_choices(fusion, rules))

    def __str__(self) -> str:
        return str(self._module)

    def __reduce__(self) -> tuple[type[Module], tuple[str]]:
        return Module, (str(self),)


def _choices(fusion: Fusion, rules: Rules) -> Choices:
    return Choices(rules=read_rules(rules), fusion=read_fusion(fusion))
