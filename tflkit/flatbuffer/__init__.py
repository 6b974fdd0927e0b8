"""The `.tflite` file format."""

from contextlib import suppress
from pathlib import Path

IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3
ALIGNMENT = 16


def is_tflite(path: Path) -> bool:
    """Whether the file starts like a `.tflite` one. Why a path cannot be read is for its reader to say."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(8)[4:] == IDENTIFIER
    return False
