"""ONNX Runtime's error classes. Each is also the built-in error that says what kind of fault it is."""

from __future__ import annotations


class InvalidArgument(ValueError):
    """An input or an argument does not suit the model."""


class NoSuchFile(OSError):
    """A model's file cannot be read."""


class Fail(RuntimeError):
    """A model cannot be loaded or run."""


class InvalidProtobuf(Fail):
    """The bytes are no ONNX model."""


class InvalidGraph(Fail):
    """A node of the model is at fault."""


class NotImplemented(Fail):
    """The model needs something that eggfuse lacks."""


class UnreadablePart(NoSuchFile, Fail):
    """A file that a model needs cannot be read. Programs catch that as a `RuntimeError` too."""


# eggfuse raises none of the rest, but packages name them in `except` clauses.
class DeviceReset(Fail): ...


class EngineError(Fail): ...


class EPFail(Fail): ...


class ModelLoadCanceled(Fail): ...


class ModelLoaded(Fail): ...


class ModelRequiresCompilation(Fail): ...


class NoModel(Fail): ...


class NotFound(Fail): ...


class RuntimeException(Fail): ...
