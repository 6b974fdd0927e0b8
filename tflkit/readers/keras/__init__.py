"""Readers of Keras files. They need no Keras, and run nothing that a file holds."""

from pathlib import Path

from tflkit.readers.files import opened
from tflkit.readers.keras.archive import read_folder, read_zip
from tflkit.readers.keras.legacy import read_legacy
from tflkit.readers.keras.records import KerasModel

__all__ = ["read_keras"]


def read_keras(path: Path) -> KerasModel:
    """Read a `.keras` zip or folder or a legacy `.h5` file, whatever its name."""
    if path.is_dir():
        return read_folder(path)
    with opened(path) as file:
        is_zip = file.read(2) == b"PK"
    return read_zip(path) if is_zip else read_legacy(path)
