"""`InferenceSession`, with ONNX Runtime's interface."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import from_native, to_native
from ._bundle import Bundle, Stamps, model_files
from ._choices import Choices, Precision
from ._options import CPU_PROVIDER
from ._rules import Rules, read_rules

_ONNX_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. `type` reads like `tensor(float)`, and a symbolic size is a string."""

    name: str
    type: str
    shape: list[int | str]


def _describe(ports: list[_native.Port]) -> list[NodeArg]:
    return [
        NodeArg(name, f"tensor({_ONNX_NAMES.get(dtype, dtype)})", shape or []) for name, dtype, shape in ports
    ]


class InferenceSession:
    """A compiled model. Any number of threads may run it at once, and it pickles with its weights.

    `path_or_bytes` is an `.onnx` file or its contents, a checkpoint, IR text, or an `hf:` name.
    The other arguments are ONNX Runtime's, apart from three. With `precision="bf16"` or `"int8"`, products
    with weights may round their operands. `rules` is a rule file, as a path or as text, or a list of them.
    With `skip_padding`, outputs get zeros at the tokens that the attention mask hides, which saves time.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        precision: Precision | None = None,
        rules: Rules = (),
        skip_padding: bool = False,
        **kwargs: Any,
    ) -> None:
        names = [provider if isinstance(provider, str) else provider[0] for provider in providers or []]
        if others := [name for name in names if name != CPU_PROVIDER]:
            warnings.warn(f"eggfuse runs on the CPU only, so it ignores {', '.join(others)}", stacklevel=2)
        self._source: bytes | str | Path
        if isinstance(path_or_bytes, bytes) or str(path_or_bytes).startswith("hf:"):
            self._source = path_or_bytes if isinstance(path_or_bytes, bytes) else str(path_or_bytes)
        else:
            self._source = Path(path_or_bytes).absolute()
        threads = getattr(sess_options, "intra_op_num_threads", 0)
        self._choices = Choices(threads, precision, read_rules(rules), skip_padding)
        self._load()
        for warning in self._model.warnings():
            warnings.warn(warning, stacklevel=2)

    def _load(self) -> None:
        self._model = _native.Model(self._source, self._choices)
        self._stamps = Stamps(model_files(self._source) if isinstance(self._source, Path) else [])
        self._process = os.getpid()
        self._input_types = {name: dtype for name, dtype, _ in self._model.inputs()}
        self._output_indices = {name: index for index, (name, _, _) in enumerate(self._model.outputs())}

    def get_inputs(self) -> list[NodeArg]:
        return _describe(self._model.inputs())

    def get_outputs(self) -> list[NodeArg]:
        return _describe(self._model.outputs())

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike], run_options: Any = None
    ) -> list[NDArray[Any]]:
        """Gives the named outputs, or all of them for None. No thread may write to an input meanwhile."""
        if unknown := [name for name in output_names or [] if name not in self._output_indices]:
            raise ValueError(f"expected outputs among {list(self._output_indices)}, found {unknown[0]!r}")
        if self._process != os.getpid():
            self._recover_from_fork()
        types = self._input_types
        outputs = self._model.run(
            [to_native(name, value, types.get(name)) for name, value in input_feed.items()], run_options
        )
        if output_names:
            outputs = [outputs[self._output_indices[name]] for name in output_names]
        return [from_native(output) for output in outputs]

    def _recover_from_fork(self) -> None:
        # A thread that was in a run at the fork is gone, and may have taken a lock with it.
        if self._model.is_running():
            self._stamps.check()
            self._abandoned = self._model
            self._load()
        self._process = os.getpid()

    def __getstate__(self) -> tuple[Any, ...]:
        self._stamps.check()
        source = self._source
        return Bundle.of(source, self._stamps.files) if isinstance(source, Path) else source, self._choices

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        source, choices, *rest = state
        # The first release pickled the threads, the precision and any rules one after another.
        self._choices = Choices(choices, rest[0], rest[1:]) if rest else choices
        self._source = source.unpack(self) if isinstance(source, Bundle) else source
        self._load()
