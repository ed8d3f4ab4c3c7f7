"""A model's files as bytes, so that a pickled session works on a machine that lacks them."""

from __future__ import annotations

import os
import re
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
    def of(cls, path: Path, files: list[Path]) -> Bundle:
        """The model at `path`, which is read from `files`."""
        folder = os.path.commonpath([path if path.is_dir() else path.parent, *files])
        contents = {os.path.relpath(file, folder): file.read_bytes() for file in files}
        return cls(os.path.relpath(path, folder), contents)

    def unpack(self, owner: object) -> bytes | Path:
        """What to load the model from."""
        is_one_file = len(self.files) == 1 and self.entry.lower().endswith(".onnx")
        return self.files[self.entry] if is_one_file else self.write(owner)

    def write(self, owner: object) -> Path:
        """The model's path, among files that last as long as `owner`."""
        folder = Path(tempfile.mkdtemp(prefix="eggfuse-"))
        weakref.finalize(owner, _remove, folder, os.getpid())
        for name, contents in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(contents)
        return folder / self.entry


class Stamps:
    """The size and the time of each of a model's files, which tell whether they are still the same model."""

    def __init__(self, files: list[Path]) -> None:
        self.files = files
        self._stamps = {file: _stamp(file) for file in files}

    def check(self) -> None:
        for file, stamp in self._stamps.items():
            if _stamp(file) != stamp:
                raise OSError(f"{file} has changed since the model was loaded; load the model again")


def _stamp(file: Path) -> tuple[int, int, int] | None:
    if not file.exists():
        return None
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def model_files(path: Path) -> list[Path]:
    if path.is_dir():
        own = [file for file in path.iterdir() if file.suffix in (".json", ".safetensors")]
        shards = [] if path / "model.safetensors" in own else _native.shards(path)
        return own + [path / name for name in shards]
    if split := re.fullmatch(r"(.*)-\d{5}(-of-(\d{5})\.gguf)", path.name):
        return [path.with_name(f"{split[1]}-{part + 1:05}{split[2]}") for part in range(int(split[3]))]
    external = _native.external_data(path) if path.is_file() else []
    return [path, *(path.parent / name for name in external)]


def _remove(folder: Path, creator: int) -> None:
    # A forked child must leave its parent's files alone.
    if os.getpid() == creator:
        shutil.rmtree(folder, ignore_errors=True)
