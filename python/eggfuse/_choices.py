"""How a model is compiled and run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Precision = Literal["f32", "bf16", "int8"]


@dataclass(frozen=True)
class Choices:
    """Pickles hold one, so a new field needs a default."""

    threads: int = 0
    precision: Precision | None = None
    #: The name and the contents of each rule file.
    rules: list[tuple[str, str]] = field(default_factory=list)
    skip_padding: bool = False
