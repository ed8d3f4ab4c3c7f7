"""Text from a checkpoint or a GGUF file."""

from __future__ import annotations

import json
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
    min_p: float | None = None
    repetition_penalty: float | None = None
    stop: Sequence[str] = ()
    seed: int | None = None
    recommended_sampling: bool = False
    template_variables: Mapping[str, object] | None = None

    def __post_init__(self) -> None:
        self.stop = [self.stop] if isinstance(self.stop, str) else list(self.stop)


class SamplingArguments(TypedDict, total=False):
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    stop: Sequence[str]
    seed: int | None
    recommended_sampling: bool
    template_variables: Mapping[str, object] | None


class Generator:
    """A loaded model: a folder, a GGUF file or an `hf:` name. 0 threads is one for each physical core."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        threads: int = 0,
        precision: Precision | None = None,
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
        settings = Sampling(**sampling)
        variables = [(name, json.dumps(value)) for name, value in (settings.template_variables or {}).items()]
        if variables and isinstance(turns, str):
            raise ValueError("template_variables have no effect without a chat template")
        return iter(self._generator.start(turns, settings, variables).next_piece, None)

    def generate(self, prompt: Prompt, *, raw: bool = False, **sampling: Unpack[SamplingArguments]) -> str:
        """All of what `stream` gives."""
        return "".join(self.stream(prompt, raw=raw, **sampling))


def generate(
    model: str | os.PathLike[str], prompt: Prompt, *, raw: bool = False, **sampling: Unpack[SamplingArguments]
) -> str:
    """Loads a checkpoint and answers one prompt. For more than one, or for streaming, keep a `Generator`."""
    return Generator(model).generate(prompt, raw=raw, **sampling)
