"""Writing files so that a failure never costs the user an earlier result."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tflkit.errors import OutputError, UsageError

type PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    """A path as a user typed it. A leading `~` that names no home folder is just part of the name."""
    if "\0" in os.fspath(path):
        raise UsageError(f"{os.fspath(path)!r} is no path, since it holds a NUL character.")
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """An empty file that takes the place of `path` if the block ends well, and vanishes otherwise."""
    target = Path(os.path.realpath(user_path(path)))  # through a link, to the file that it stands for
    try:
        if target.exists() and not target.is_file():
            raise OutputError(f"Cannot write {str(path)!r}: it is a folder or a device. Name a file.")
        draft = target.with_name(f".{os.urandom(6).hex()}.tflkit-draft")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("x+b") as file:
                yield file
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            with suppress(FileNotFoundError):
                draft.chmod(stat.S_IWRITE)  # or Windows would keep a read-only one
                draft.unlink()
    except OSError as error:
        raise OutputError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from error


def save_text(path: PathLike, text: str) -> None:
    """Write a report as UTF-8. A model is never overwritten by one."""
    if Path(path).suffix.lower() == ".tflite":
        raise OutputError(f"Cannot write a report to {str(path)!r}, which is the name of a model. Choose another.")
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))
