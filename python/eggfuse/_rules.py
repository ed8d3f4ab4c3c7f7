"""The `rules` argument."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

#: A rule file's path or its text, which has more than one line; or several of those.
Rules = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def read_rules(rules: Rules) -> list[tuple[str, str]]:
    """The name and the text of each file."""
    return [_read(file) for file in ([rules] if isinstance(rules, str | os.PathLike) else rules)]


def _read(file: str | os.PathLike[str]) -> tuple[str, str]:
    if isinstance(file, str) and "\n" in file:
        return "<rules>", file
    try:
        return os.fspath(file), Path(file).read_text(encoding="utf-8")
    except UnicodeDecodeError as error:
        raise RuntimeError(f"{os.fspath(file)}: expected rules in UTF-8, found other bytes") from error
