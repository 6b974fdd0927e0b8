"""Writing files so that a failure never costs the user an earlier result."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from tflkit.errors import OutputError

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """An empty file that takes the place of `path` if the block ends well, and vanishes otherwise."""
    target = Path(path).expanduser().resolve()  # through a link, to the file that it stands for
    if target.exists() and not target.is_file():
        raise OutputError(f"Cannot write {str(path)!r}: it is a folder or a device. Name a file.")
    draft = target.with_name(f".{os.urandom(6).hex()}.tflkit-draft")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("x+b") as file:
                yield file
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from error


def save_text(path: PathLike, text: str) -> None:
    """Write a report as UTF-8. A model is never overwritten by one."""
    if Path(path).suffix.lower() == ".tflite":
        raise OutputError(f"Cannot write a report to {str(path)!r}, which is the name of a model. Choose another.")
    with replacing(path) as file:
        file.write(text.encode())
