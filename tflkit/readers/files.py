"""Opening the files of a model, with the failures put into words."""

import mmap
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tflkit.errors import SourceError
from tflkit.ir.dtypes import Array
from tflkit.ir.paging import map_file

LARGE_BYTES = 16 << 10  # tensors of this size and up are deferred
MAX_FILE_BYTES = 1 << 31  # protobuf's own limit
_LFS_POINTER = b"version https://git-lfs"


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Open a regular file that has real contents."""
    try:
        if not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise SourceError(f"{str(path)!r} {problem}. Check the path, and that the whole model was copied.")
        with path.open("rb") as file:
            refuse_lfs_pointer(str(path), file.read(len(_LFS_POINTER)))
            file.seek(0)
            yield file
    except OSError as error:
        raise unreadable(path, error) from None


def refuse_lfs_pointer(name: str, head: bytes) -> None:
    if head.startswith(_LFS_POINTER):
        raise SourceError(f"{name!r} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")


def unreadable(path: Path, error: OSError) -> SourceError:
    return SourceError(f"Cannot read {str(path)!r}: {error.strerror or error}.")


def read_file(path: Path) -> bytes:
    with opened(path) as file:
        size = os.fstat(file.fileno()).st_size
        if not size:
            raise SourceError(f"{str(path)!r} is empty. Copy or export the model again.")
        if size >= MAX_FILE_BYTES:
            raise SourceError(f"{str(path)!r} is larger than the 2 GiB that TensorFlow can write. Check the path.")
        return file.read(size)


class StableFile:
    """One data file. It stays open, so a model can be saved after its source is gone; each tensor is mapped apart."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with opened(path) as file:
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        status = os.fstat(self._descriptor)
        self.size = status.st_size
        self._version = _version(status)

    def read(self, offset: int, size: int) -> Array:
        try:
            with open(self._descriptor, "rb", buffering=0, closefd=False) as file:
                if _version(os.fstat(file.fileno())) != self._version:
                    raise SourceError(f"{str(self.path)!r} changed while it was in use. Convert the model again.")
                if size < LARGE_BYTES:
                    file.seek(offset)
                    return np.frombuffer(file.read(size), np.uint8)
                lead = offset % mmap.ALLOCATIONGRANULARITY
                mapped = map_file(file.fileno(), lead + size, offset - lead)
                return np.frombuffer(mapped, np.uint8, offset=lead)
        except OSError as error:
            raise unreadable(self.path, error) from None


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
