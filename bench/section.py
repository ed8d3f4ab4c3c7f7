"""One section of docs/performance.md, as it is measured."""

from __future__ import annotations

import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Setup:
    #: For the models, which are kept between runs.
    folder: Path
    threads: int
    rounds: int


@dataclass
class Section:
    title: str
    lines: list[str] = field(default_factory=list)
    #: The cases in which a peer was faster.
    behind: list[str] = field(default_factory=list)
    #: The ratios that go into the chart.
    headlines: dict[str, float] = field(default_factory=dict)

    def say(self, paragraph: str) -> None:
        words = " ".join(paragraph.split())
        self.lines += ["", *textwrap.wrap(words, 120, break_long_words=False, break_on_hyphens=False)]

    def table(self, *columns: str) -> None:
        self.lines.append("")
        self.row(*columns)
        self.lines.append("|---" * len(columns) + "|")

    def row(self, *cells: str | float) -> None:
        self.lines.append(
            f"| {' | '.join(cell if isinstance(cell, str) else figure(cell) for cell in cells)} |"
        )
        print(self.lines[-1], file=sys.stderr)

    def ratio(self, case: str, ratio: float, *, headline: str | None = None) -> str:
        """The cell for how many times as fast as its peer eggfuse is."""
        if headline:
            self.headlines[headline] = ratio
        if round(ratio, 2) >= 1:
            return figure(ratio)
        self.behind.append(case)
        return f"**{ratio:.2f}**"

    def markdown(self) -> str:
        return "\n".join([f"## {self.title}", *self.lines, ""])


def figure(value: float) -> str:
    """To three digits, but with no exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
