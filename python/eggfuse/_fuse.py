"""From an ONNX model to a fused one."""

from __future__ import annotations

import os
from typing import Literal, Protocol, Self, TypeVar, overload

from . import _native

Target = Literal["standard", "onnxruntime"]
Path = str | os.PathLike[str]


class Message(Protocol):
    """What this needs of an `onnx.ModelProto`, so that onnx need not be installed."""

    def SerializeToString(self) -> bytes: ...

    @classmethod
    def FromString(cls, data: bytes, /) -> Self: ...


M = TypeVar("M", bound=Message)


@overload
def fuse(
    model: bytes | Path, output: None = None, *, target: Target = ..., opset: int | None = ...
) -> bytes: ...
@overload
def fuse(model: M, output: None = None, *, target: Target = ..., opset: int | None = ...) -> M: ...
@overload
def fuse(
    model: bytes | Path | Message, output: Path, *, target: Target = ..., opset: int | None = ...
) -> None: ...
def fuse(
    model: bytes | Path | Message,
    output: Path | None = None,
    *,
    target: Target = "standard",
    opset: int | None = None,
) -> bytes | Message | None:
    """Fuses a model, given as a path, as an ONNX file's contents or as an `onnx.ModelProto`.

    With `output`, writes the result there, with external data if it is large. Otherwise gives a
    `ModelProto` for a `ModelProto`, and bytes for anything else. `target` chooses between standard operators
    and those that ONNX Runtime runs fastest, and `opset` is the highest to use.
    """
    source = model if isinstance(model, bytes | str | os.PathLike) else model.SerializeToString()
    if output is not None:
        _native.fuse_to_file(source, target, opset, output)
        return None
    fused = _native.fuse_to_bytes(source, target, opset)
    return fused if isinstance(model, bytes | str | os.PathLike) else model.FromString(fused)
