"""A model's files as bytes, so that a pickled session works on a machine that lacks them."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

from . import _native

#: A file's inode, size and time of change.
Stamp = tuple[int, int, int]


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
        weakref.finalize(owner, remove_folder, folder, os.getpid())
        for name, contents in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(contents)
        return folder / self.entry


def anchored(model: str | os.PathLike[str]) -> str | Path:
    """An `hf:` name as it is, or else a path that a change of directory does not affect."""
    return str(model) if str(model).startswith("hf:") else Path(model).absolute()


class Stamps:
    """The size and the time of each of a model's files, which tell whether they are still the same model."""

    def __init__(self, files: list[Path]) -> None:
        self._stamps = {file: stamp_of(file) for file in files}

    def check(self) -> None:
        for file, stamp in self._stamps.items():
            if stamp_of(file) != stamp:
                raise OSError(f"{file} has changed since the model was loaded; load the model again")

    def pack(self, source: bytes | str | Path) -> bytes | str | Bundle:
        """What a pickle holds of the model that was read from `source`."""
        self.check()
        return Bundle.of(source, [*self._stamps]) if isinstance(source, Path) else source


def stamp_of(file: Path) -> Stamp | None:
    if not file.exists():
        return None
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def model_files(model: _native.Model, path: Path) -> list[Path]:
    if path.is_dir():
        own = [file for file in path.iterdir() if file.suffix in (".json", ".safetensors")]
        shards = [] if path / "model.safetensors" in own else _native.shards(path)
        return own + [path / name for name in shards]
    return model.files(path)


def remove_folder(folder: Path, creator: int) -> None:
    # A forked child must leave its parent's files alone.
    if os.getpid() == creator:
        shutil.rmtree(folder, ignore_errors=True)
