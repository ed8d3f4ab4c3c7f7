"""Text from a Llama, Qwen2 or InternLM2 checkpoint."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict, Unpack

from . import _native
from ._choices import Choices, Precision
from ._rules import Rules, read_rules

#: A user's message, or a conversation as `{"role": ..., "content": ...}` for each turn.
Prompt = str | Sequence[Mapping[str, str]]


@dataclass
class Sampling:
    max_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None


class SamplingArguments(TypedDict, total=False):
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None


class Generator:
    """A loaded checkpoint: a folder, or `hf:OWNER/NAME`. 0 threads is one for each physical core."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        threads: int = 0,
        precision: Precision = "f32",
        rules: Rules = (),
    ) -> None:
        self._generator = _native.Generator(model, Choices(threads, precision, read_rules(rules)))

    def stream(
        self, prompt: Prompt, *, raw: bool = False, **sampling: Unpack[SamplingArguments]
    ) -> Iterator[str]:
        """The answer, piece by piece. With `raw`, or with no chat template, a string is continued as it is.

        A temperature of 0 is greedy. The defaults are 0.7, a `top_k` of 40 and a `top_p` of 0.95.
        """
        turns: str | list[tuple[str, str]]
        if isinstance(prompt, str):
            turns = prompt if raw or not self._generator.has_chat_template() else [("user", prompt)]
        elif raw:
            raise ValueError("a raw prompt must be a string")
        else:
            turns = [(turn["role"], turn["content"]) for turn in prompt]
        return iter(self._generator.start(turns, Sampling(**sampling)).next_piece, None)

    def generate(self, prompt: Prompt, *, raw: bool = False, **sampling: Unpack[SamplingArguments]) -> str:
        """All of what `stream` gives."""
        return "".join(self.stream(prompt, raw=raw, **sampling))


def generate(
    model: str | os.PathLike[str], prompt: Prompt, *, raw: bool = False, **sampling: Unpack[SamplingArguments]
) -> str:
    """Loads a checkpoint and answers one prompt. For more than one, or for streaming, keep a `Generator`."""
    return Generator(model).generate(prompt, raw=raw, **sampling)
