"""How a model is compiled and run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

Precision = Literal["f32", "bf16", "int8"]
#: Switches by name, or as the flag has them: `"all=off,gelu=on"`. Later ones win.
Fusion = Mapping[str, bool] | str | None


@dataclass(frozen=True)
class Choices:
    """Pickles hold one, so a new field needs a default."""

    threads: int = 0
    precision: Precision | None = None
    #: The name and the contents of each rule file.
    rules: list[tuple[str, str]] = field(default_factory=list)
    skip_padding: bool = False
    fusion: tuple[tuple[str, bool], ...] = ()
    shares_threads: bool = False


def read_fusion(fusion: Fusion) -> tuple[tuple[str, bool], ...]:
    given: Iterable[tuple[str, object]]
    if isinstance(fusion, str):
        given = (switch.strip().partition("=")[::2] for switch in fusion.split(",") if switch.strip())
    else:
        given = dict(fusion or {}).items()
    switches = []
    for name, state in given:
        if state not in (True, False, "on", "off"):
            raise ValueError(f"fusion {name!r}: expected True, False, 'on' or 'off', found {state!r}")
        switches.append((name, state in (True, "on")))
    return tuple(switches)
