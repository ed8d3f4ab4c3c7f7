"""A model's files as bytes, so that a pickled session works on a machine that lacks them."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

from . import _native


@dataclass
class Bundle:
    #: The model's own file among `files`, or "." for a checkpoint's folder.
    entry: str
    files: dict[str, bytes]

    @classmethod
    def read(cls, path: Path) -> Bundle:
        if path.is_dir():
            folder, entry = path, "."
            names = [file.name for file in path.iterdir() if file.suffix in (".json", ".safetensors")]
            names += _native.shards(path)
        else:
            folder, entry = path.parent, path.name
            names = [entry, *(_native.external_data(path) if path.suffix.lower() == ".onnx" else [])]
        names = [os.path.relpath(folder / name, folder) for name in names]
        return cls(entry, {name: (folder / name).read_bytes() for name in names})

    def unpack(self, owner: object) -> bytes | Path:
        """What to load the model from. Any files that it takes last as long as `owner`."""
        if len(self.files) == 1 and self.entry.lower().endswith(".onnx"):
            return self.files[self.entry]
        folder = Path(tempfile.mkdtemp(prefix="eggfuse-"))
        weakref.finalize(owner, _remove, folder, os.getpid())
        for name, contents in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(contents)
        return folder / self.entry


def _remove(folder: Path, creator: int) -> None:
    # A forked child must leave its parent's files alone.
    if os.getpid() == creator:
        shutil.rmtree(folder, ignore_errors=True)
