"""Standing in for the module `onnxruntime`."""

from __future__ import annotations

import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

from . import capi
from ._choices import Choices, Precision
from ._session import InferenceSession

_NAME = "onnxruntime"
#: Packages compare versions, so they get that of the interface, and not eggfuse's own.
_INTERFACE_VERSION = "1.32.0"
#: What packages need of ONNX Runtime's tools, where those are not installed.
_TOOLS = Path(__file__).with_name("_onnxruntime_tools")


class _PatchedSession(InferenceSession):
    """A session whose defaults are the patch's."""


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Name: {_NAME}\nVersion: {_INTERFACE_VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return _TOOLS / path


class _Installed:
    """Tells `importlib.metadata`, which some packages ask before they import, that ONNX Runtime is there."""

    @staticmethod
    def find_spec(*args: Any) -> None:
        return None

    @staticmethod
    def find_distributions(context: Any) -> Iterator[_Distribution]:
        if context.name == _NAME:
            yield _Distribution()


def patch_onnxruntime(precision: Precision | None = None, skip_padding: bool = False) -> None:
    """Makes `import onnxruntime` give eggfuse for the rest of this process. Call it before other imports.

    The arguments are those of every session made through it. If ONNX Runtime is installed, its own tools,
    such as `onnxruntime.quantization`, can still be imported.
    """
    if precision not in (None, *get_args(Precision)):
        raise ValueError(f"expected a precision among {list(get_args(Precision))}, found {precision!r}")
    _PatchedSession._defaults = Choices(precision=precision, skip_padding=skip_padding)
    module = sys.modules.get(_NAME)
    if module is None or getattr(module, "capi", None) is not capi:
        if module is not None:
            warnings.warn(
                "onnxruntime was imported before the patch, and those who did so keep it", stacklevel=2
            )
        module = _stand_in()
    vars(module)["InferenceSession"] = _PatchedSession if precision or skip_padding else InferenceSession


def _stand_in() -> ModuleType:
    real = importlib.machinery.PathFinder.find_spec(_NAME)
    spec = importlib.machinery.ModuleSpec(_NAME, None, origin=__file__)
    spec.submodule_search_locations = [*((real and real.submodule_search_locations) or []), str(_TOOLS)]
    module, interface = importlib.util.module_from_spec(spec), capi.onnxruntime_inference_collection
    vars(module).update({name: getattr(interface, name) for name in interface.__all__})
    vars(module).update(capi=capi, __version__=_INTERFACE_VERSION, __file__=__file__)
    vars(module).update(get_version_string=lambda: _INTERFACE_VERSION)
    sys.modules.update({_NAME: module, f"{_NAME}.capi": capi})
    sys.modules.update({f"{_NAME}.capi.{name}": getattr(capi, name) for name in capi.__all__})
    sys.meta_path.append(_Installed())
    return module
