"""Runs a graph's core, with a compiled model for each set of weights that it is called with."""

from __future__ import annotations

import collections
import os
import tempfile
import threading
import weakref
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from .._bundle import remove_folder
from .._choices import Choices
from .._options import SessionOptions
from .._session import InferenceSession
from ._agree import check_agreement
from ._export import save, translate
from ._memory import as_array, as_tensor
from ._refusal import BadCall, Refusal, cause_of
from ._split import Parts
from ._watch import digests, whole

# One change is a checkpoint being loaded. A weight that changes again becomes an input.
_CHANGES_OF_A_WEIGHT = 2
# After so many models have gone out of use, all weights become inputs.
_DISCARDED_MODELS = 16


class _Session(InferenceSession):
    # A module may break into many graphs, which run in turns.
    _defaults = Choices(shares_threads=True)


def _load(model: onnx.ModelProto, weights: Mapping[str, torch.Tensor]) -> InferenceSession:
    folder = Path(tempfile.mkdtemp(prefix="eggfuse-"))
    try:
        session = _Session(save(model, weights, folder), SessionOptions(torch.get_num_threads()))
    except BaseException:
        remove_folder(folder, os.getpid())
        raise
    # Unusual shapes compile anew, and may read the files again.
    weakref.finalize(session, remove_folder, folder, os.getpid())
    return session


class _Variant:
    """A compiled model, which is let go as soon as one of the weights in it is."""

    def __init__(self, session: InferenceSession, packed: Mapping[int, tuple[torch.Tensor, bytes]]) -> None:
        self.session: InferenceSession | None = session
        self.is_checked = False
        this = weakref.ref(self)

        def release(_: object) -> None:
            if variant := this():
                variant.session = None

        self.packed = {
            position: (weakref.ref(weight.untyped_storage(), release), digest)
            for position, (weight, digest) in packed.items()
        }

    def changed(self) -> list[int]:
        """The positions of the weights that are gone or have other contents."""
        storages = {position: storage() for position, (storage, _) in self.packed.items()}
        living = {position: storage for position, storage in storages.items() if storage is not None}
        now = dict(zip(living, digests(map(whole, living.values())), strict=True))
        return [position for position, (_, digest) in self.packed.items() if now.get(position) != digest]

    def is_orphan(self) -> bool:
        return all(storage() is None for storage, _ in self.packed.values())


class Runner:
    """Dynamo shares a graph among the instances of a class, and passes their weights as arguments."""

    def __init__(self, parts: Parts, weights: Collection[int]) -> None:
        self._core = parts.core
        self._model = translate(parts.core)
        names = [port.name for port in self._model.graph.input]
        self._names = dict(zip(parts.positions, names, strict=True))
        self._types = [node.meta["val"].dtype for node in parts.core.graph.output_node().args[0]]  # type: ignore[union-attr]
        self._steady = [
            position
            for position, node in zip(
                parts.positions, parts.core.graph.find_nodes(op="placeholder"), strict=True
            )
            if position in weights and _has_fixed_shape(node.meta["val"])
        ]
        self._variants: dict[object, _Variant] = {}
        self._changes: collections.Counter[int] = collections.Counter()
        self._discarded = 0
        self._lock = threading.Lock()

    def _identify(self, arguments: Sequence[Any]) -> tuple[object, list[bytes | None]]:
        weights = [arguments[position] for position in self._steady]
        found = digests(weights)
        return (torch.get_num_threads(), *found, *[weight.storage_offset() for weight in weights]), found

    def _discard_stale(self) -> None:
        for key, variant in list(self._variants.items()):
            if changed := variant.changed():
                del self._variants[key]
                self._discarded += 1
                # A module that is deleted says nothing about the next one's weights.
                self._changes.update([] if variant.is_orphan() else changed)
        steady = [position for position in self._steady if self._changes[position] < _CHANGES_OF_A_WEIGHT]
        if self._discarded >= _DISCARDED_MODELS:
            steady = []
        if steady != self._steady:
            self._steady = steady
            self._variants.clear()

    def _choose(self, arguments: Sequence[Any]) -> tuple[_Variant, InferenceSession]:
        variant = self._variants.get(self._identify(arguments)[0])
        if variant is not None and (session := variant.session) is not None:
            return variant, session
        self._discard_stale()
        key, found = self._identify(arguments)
        packed = {
            position: (arguments[position], digest)
            for position, digest in zip(self._steady, found, strict=True)
            if digest is not None
        }
        session = _load(self._model, {self._names[position]: arguments[position] for position in packed})
        variant = self._variants[key] = _Variant(session, packed)
        return variant, session

    def __call__(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        try:
            with self._lock:
                variant, session = self._choose(arguments)
        except Exception as error:
            raise Refusal(cause_of(error)) from error
        try:
            feed = {
                name: _as_input(arguments[position])
                for position, name in self._names.items()
                if position not in variant.packed
            }
            results = list(map(as_tensor, session.run(None, feed), self._types))
            if not variant.is_checked:
                check_agreement(results, self._core.forward(*map(arguments.__getitem__, self._names)))
                variant.is_checked = True
        except (ValueError, IndexError, RuntimeError, TypeError, OSError, MemoryError) as error:
            raise BadCall(cause_of(error)) from error
        return results


def _has_fixed_shape(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    return all(isinstance(number, int) for number in (*value.shape, *value.stride())) and value.numel() > 0


def _as_input(argument: Any) -> Any:
    return as_array(argument) if isinstance(argument, torch.Tensor) else np.asarray(argument)
