"""Tells whether a weight has changed, without reading it in each call.

A tensor's version counter misses writes through `.data` and NumPy, so the memory itself is watched. PyTorch's
own is marked copy-on-write, which any access that could write undoes, at no cost since nothing shares it.
A checkpoint that is mapped from a file cannot be marked, but there the kernel keeps the same record.
"""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from ._mapping import Mapping, mapping_at
from ._memory import as_array


@dataclass(frozen=True)
class _Record:
    address: int
    digest: bytes | None
    mapping: Mapping | None = None


# Shared by all graphs, since one that renews a mark hides the write from the others.
_records: weakref.WeakKeyDictionary[torch.UntypedStorage, _Record] = weakref.WeakKeyDictionary()


def whole(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)


def _record(storage: torch.UntypedStorage) -> _Record:
    tensor, mapping = whole(storage), None
    address = tensor.const_data_ptr()
    # A storage stops being resizable when NumPy sees it, and NumPy's writes undo no mark.
    if storage.resizable() and not storage.is_shared():
        try:
            torch._lazy_clone(tensor)
        except RuntimeError:
            return _Record(address, None)
    elif (mapping := mapping_at(address, storage.nbytes())) is None or not mapping.is_untouched():
        return _Record(address, None)
    return _Record(address, hashlib.sha256(as_array(tensor).data).digest(), mapping)


def digests(tensors: Iterable[torch.Tensor]) -> list[bytes | None]:
    """For each tensor a digest of its storage, or None if a write to that could go unseen."""
    found = []
    untouched: dict[Mapping, bool] = {}
    for tensor in tensors:
        storage = tensor.untyped_storage()
        record = _records.get(storage)
        if record is None or record.address != tensor.const_data_ptr() - _offset(tensor):
            holds = False
        elif record.mapping is not None:
            if record.mapping not in untouched:
                untouched[record.mapping] = record.mapping.is_untouched()
            holds = untouched[record.mapping]
        else:
            holds = record.digest is None or torch._C._is_cow_tensor(tensor)
        if record is None or not holds:
            record = _records[storage] = _record(storage)
        found.append(record.digest)
    return found


def _offset(tensor: torch.Tensor) -> int:
    return int(tensor.storage_offset()) * tensor.element_size()
