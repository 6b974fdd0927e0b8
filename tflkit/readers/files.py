"""Opening the files of a model, with the failures put into words."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tflkit.errors import SourceError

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
