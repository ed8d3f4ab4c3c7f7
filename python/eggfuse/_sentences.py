"""A vector or a score for each text, as sentence-transformers gives them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import from_native
from ._bundle import Bundle, Stamps, anchored
from ._choices import Choices, Precision
from ._rules import Rules, read_rules


class _TextModel:
    _reranks: ClassVar[bool]

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        precision: Precision | None = None,
        threads: int = 0,
        rules: Rules = (),
    ) -> None:
        self._open(anchored(model), Choices(threads, precision, read_rules(rules)))

    def _load(self, source: str | Path, choices: Choices) -> None:
        raise NotImplementedError

    def _open(self, source: str | Path, choices: Choices) -> None:
        self._load(source, choices)
        self._source, self._choices = source, choices
        self._stamps = Stamps(
            _native.text_model_files(source, self._reranks) if isinstance(source, Path) else []
        )

    def __getstate__(self) -> tuple[Any, Choices]:
        return self._stamps.pack(self._source), self._choices

    def __setstate__(self, state: tuple[Any, Choices]) -> None:
        source, choices = state
        self._open(source.write(self) if isinstance(source, Bundle) else source, choices)


def _listed(texts: Iterable[str], name: str) -> list[str]:
    if isinstance(texts, (str, bytes)):
        raise TypeError(f"expected {name} to be a list of strings, found one {type(texts).__name__}")
    return list(texts)


class Embedder(_TextModel):
    """`model` is a folder, an ONNX file in one, or `hf:OWNER/NAME`. 0 threads is one for each physical core.

    Any number of threads may use it at once. It pickles with its files, or as its `hf:` name.
    """

    _reranks = False

    def _load(self, source: str | Path, choices: Choices) -> None:
        self._embedder = _native.Embedder(source, choices)

    @property
    def width(self) -> int:
        return self._embedder.width()

    @property
    def max_tokens(self) -> int:
        """A longer text is cut to this many tokens."""
        return self._embedder.max_tokens()

    def embed(
        self, texts: Iterable[str], *, prompt: str | None = None, prompt_name: str | None = None
    ) -> NDArray[np.float32]:
        """`[texts, width]`. `prompt`, or the model's own under `prompt_name`, replaces its default prompt."""
        if prompt is not None and prompt_name is not None:
            raise ValueError("expected a prompt or a prompt_name, found both")
        return from_native(self._embedder.embed(_listed(texts, "texts"), prompt, prompt_name))


class Reranker(_TextModel):
    """As `Embedder`, for a cross-encoder."""

    _reranks = True

    def _load(self, source: str | Path, choices: Choices) -> None:
        self._reranker = _native.Reranker(source, choices)

    @property
    def max_tokens(self) -> int:
        """A query and a passage that are longer together are cut to this many tokens."""
        return self._reranker.max_tokens()

    def score(self, query: str, passages: Iterable[str]) -> NDArray[np.float32]:
        """A score for each passage, in their order. The higher, the better it answers the query."""
        return np.array(self._reranker.score(query, _listed(passages, "passages")), np.float32)
