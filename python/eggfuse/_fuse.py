"""From an ONNX model to a fused one."""

from __future__ import annotations

import logging
import os
import warnings
from typing import Literal, Protocol, Self, TypeVar, overload

from . import _native
from ._rules import Rules, read_rules

Target = Literal["standard", "onnxruntime"]
Path = str | os.PathLike[str]


class FuseWarning(UserWarning):
    """A fused op was written as its expansion, or some shapes are slower or fail."""


class Message(Protocol):
    """What this needs of an `onnx.ModelProto`, so that onnx need not be installed."""

    def SerializeToString(self) -> bytes: ...

    @classmethod
    def FromString(cls, data: bytes, /) -> Self: ...


M = TypeVar("M", bound=Message)


@overload
def fuse(
    model: bytes | Path,
    output: None = None,
    *,
    target: Target = ...,
    opset: int | None = ...,
    fallback: bool = ...,
    rules: Rules = ...,
) -> bytes: ...
@overload
def fuse(
    model: M,
    output: None = None,
    *,
    target: Target = ...,
    opset: int | None = ...,
    fallback: bool = ...,
    rules: Rules = ...,
) -> M: ...
@overload
def fuse(
    model: bytes | Path | Message,
    output: Path,
    *,
    target: Target = ...,
    opset: int | None = ...,
    fallback: bool = ...,
    rules: Rules = ...,
) -> None: ...
def fuse(
    model: bytes | Path | Message,
    output: Path | None = None,
    *,
    target: Target = "standard",
    opset: int | None = None,
    fallback: bool = True,
    rules: Rules = (),
) -> bytes | Message | None:
    """Fuses a model, given as a path, as an ONNX file's contents or as an `onnx.ModelProto`.

    With `output`, writes the result there, with external data if it is large. Otherwise gives a
    `ModelProto` for a `ModelProto`, and bytes for anything else. `target` chooses between standard operators
    and those that ONNX Runtime runs fastest, and `opset` is the highest to use. Without `fallback`, a run
    fails on the shapes that the fused operators cannot take. `rules` is a rule file, as a path or as text,
    or a list of them; each op that they declare is written as an ONNX function.

    The summary that `ir-opt` prints goes to the logger `eggfuse`, and each note in it is a `FuseWarning` too.
    """
    source = model if isinstance(model, bytes | str | os.PathLike) else model.SerializeToString()
    fused, summary, notes = _native.fuse_model(source, target, opset, fallback, output, read_rules(rules))
    logging.getLogger("eggfuse").info("%s", summary)
    for note in notes:
        warnings.warn(note, FuseWarning, stacklevel=2)
    if fused is None or isinstance(model, bytes | str | os.PathLike):
        return fused
    return model.FromString(fused)
