"""`InferenceSession`, with ONNX Runtime's interface."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import ArrayLike, NDArray

from . import _errors, _native
from ._arrays import from_native, to_native
from ._binding import IOBinding, OrtValue
from ._bundle import Bundle, Stamps, anchored, model_files
from ._choices import Choices, Fusion, Precision, read_fusion
from ._environment import CPU_PROVIDER
from ._fuse import fuse
from ._metadata import ModelMetadata, NodeArg, describe
from ._options import SessionOptions
from ._rules import Rules, read_rules

_Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None
# ONNX Runtime's own keywords. Packages pass them routinely, and none would change a result here.
_QUIET_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}


def _warn_of_others(providers: _Providers) -> None:
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers or []]
    if others := [name for name in names if name != CPU_PROVIDER]:
        warnings.warn(f"eggfuse runs on the CPU only, so it ignores {', '.join(others)}", stacklevel=3)


class InferenceSession:
    """A compiled model. Any number of threads may run it at once, and it pickles with its weights.

    `path_or_bytes` is an ONNX file or its contents, a checkpoint, IR text, or an `hf:` name.
    The other arguments are ONNX Runtime's, apart from four. With `precision="bf16"` or `"int8"`, products
    with weights may round their operands. `rules` is a rule file, as a path or as text, or a list of them.
    With `skip_padding`, outputs get zeros at the tokens that the attention mask hides, which saves time.
    `fusion` switches fused ops off or on, as in `{"attention": False}`.
    """

    _defaults: ClassVar[Choices] = Choices()

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: _Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        precision: Precision | None = None,
        fusion: Fusion = None,
        rules: Rules = (),
        skip_padding: bool = False,
        **kwargs: Any,
    ) -> None:
        _warn_of_others(providers)
        for name in sorted(kwargs.keys() - _QUIET_KEYWORDS):
            hint = "; set SessionOptions.intra_op_num_threads" if "threads" in name else ""
            warnings.warn(f"eggfuse ignores the keyword {name!r}{hint}", stacklevel=2)
        self._source = path_or_bytes if isinstance(path_or_bytes, bytes) else anchored(path_or_bytes)
        self._choices = Choices(
            threads=getattr(sess_options, "intra_op_num_threads", 0),
            precision=precision or self._defaults.precision,
            rules=read_rules(rules),
            skip_padding=skip_padding or self._defaults.skip_padding,
            fusion=read_fusion(fusion),
            shares_threads=self._defaults.shares_threads,
        )
        self._sess_options = sess_options or SessionOptions()
        self._load()
        # A patch's choice is for whichever models it suits.
        for warning in [] if self._defaults.skip_padding else self._model.warnings():
            warnings.warn(warning, stacklevel=2)
        if getattr(sess_options, "enable_profiling", False):
            warnings.warn("eggfuse ignores enable_profiling; see `eggfuse run --profile`", stacklevel=2)
        if target := getattr(sess_options, "optimized_model_filepath", ""):
            try:
                fuse(self._source, target, rules=rules)
            except (RuntimeError, ValueError) as error:
                warnings.warn(f"eggfuse wrote nothing to optimized_model_filepath: {error}", stacklevel=2)

    def _load(self) -> None:
        self._model = _native.Model(self._source, self._choices)
        self._stamps = Stamps(
            model_files(self._model, self._source) if isinstance(self._source, Path) else []
        )
        self._process = os.getpid()
        self._input_types = {name: dtype for name, dtype, _ in self._model.inputs()}
        self._output_indices = {name: index for index, (name, _, _) in enumerate(self._model.outputs())}

    # Private in ONNX Runtime too, but packages read them.
    @property
    def _model_path(self) -> str | None:
        return None if isinstance(self._source, bytes) else str(self._source)

    @property
    def _model_bytes(self) -> bytes | None:
        return self._source if isinstance(self._source, bytes) else None

    def _describe(self, ports: list[_native.Port]) -> list[NodeArg]:
        return describe(ports, getattr(self._sess_options, "_sizes", {}))

    def get_inputs(self) -> list[NodeArg]:
        return self._describe(self._model.inputs())

    def get_outputs(self) -> list[NodeArg]:
        return self._describe(self._model.outputs())

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default, which a run may leave out."""
        return self._describe(self._model.defaults())

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._model.metadata() or {})

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(self, providers: _Providers = None, provider_options: Any = None) -> None:
        _warn_of_others(providers)

    def disable_fallback(self) -> None:
        """Without effect: there is one provider."""

    def enable_fallback(self) -> None:
        """Without effect: there is one provider."""

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty since there is none."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if not iobinding._places:
            raise _errors.InvalidArgument("expected at least one output to be bound")
        iobinding._receive(self.run(list(iobinding._places), iobinding._inputs, run_options))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        return [OrtValue(output) for output in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Runs on another thread, and gives `callback` the outputs, `user_data` and any error's message."""

        def finish() -> None:
            try:
                outputs, message = self.run(output_names, input_feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=finish).start()

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike], run_options: Any = None
    ) -> list[NDArray[Any]]:
        """Gives the named outputs, or all of them for None. No thread may write to an input meanwhile."""
        if unknown := [name for name in output_names or [] if name not in self._output_indices]:
            raise _errors.InvalidArgument(
                f"expected outputs among {list(self._output_indices)}, found {unknown[0]!r}"
            )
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
        return self._stamps.pack(self._source), self._choices

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        source, choices, *rest = state
        # The first release pickled the threads, the precision and any rules one after another.
        self._choices = Choices(choices, rest[0], rest[1:]) if rest else choices
        self._sess_options = SessionOptions(self._choices.threads)
        self._source = source.unpack(self) if isinstance(source, Bundle) else source
        self._load()
