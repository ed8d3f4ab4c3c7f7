"""Private mappings of files, which is how safetensors loads a checkpoint. Only Linux tells of them."""

from __future__ import annotations

import mmap
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .._bundle import Stamp, stamp_of

# The top three bits of a page's entry in `pagemap` say whether it is present, swapped out and a file's.
_FLAGS_SHIFT, _ABSENT, _OF_THE_FILE = 61, 0b000, 0b101


@dataclass(frozen=True)
class Mapping:
    start: int
    end: int
    path: Path
    stamp: Stamp

    def is_untouched(self) -> bool:
        """Whether it still shows the file as that was. A page that is written to stops being the file's."""
        first, count = self.start // mmap.PAGESIZE, (self.end - self.start) // mmap.PAGESIZE
        try:
            if stamp_of(self.path) != self.stamp:
                return False
            with open("/proc/self/pagemap", "rb", buffering=0) as pages:
                entries = np.frombuffer(os.pread(pages.fileno(), 8 * count, 8 * first), np.uint64)
        except OSError:
            return False
        flags = entries >> np.uint64(_FLAGS_SHIFT)
        return len(flags) == count and bool(((flags == _ABSENT) | (flags == _OF_THE_FILE)).all())


def mapping_at(address: int, length: int) -> Mapping | None:
    """The private mapping of a file that holds these bytes, if there is one."""
    try:
        with open("/proc/self/maps", errors="surrogateescape") as lines:
            for line in lines:
                span, permissions, _, _, inode, *path = line.rstrip("\n").split(maxsplit=5)
                start, end = (int(edge, 16) for edge in span.split("-"))
                if start <= address and address + length <= end and permissions.endswith("p") and path:
                    stamp = stamp_of(file := Path(path[0]))
                    return Mapping(start, end, file, stamp) if stamp and stamp[0] == int(inode) else None
    except OSError:
        pass
    return None
