"""Readers of Keras files. They need no Keras, and run nothing that a file holds."""

from pathlib import Path

from tflkit.readers.files import opened
from tflkit.readers.keras.records import KerasModel

__all__ = ["read_keras"]


def read_keras(path: Path) -> KerasModel:
    """Read a `.keras` zip or folder or a legacy `.h5` file, whatever its name."""
    from tflkit.readers.keras import archive, legacy  # so that using the records alone does not load h5py

    if path.is_dir():
        return archive.read_folder(path)
    with opened(path) as file:
        is_zip = file.read(2) == b"PK"
    return archive.read_zip(path) if is_zip else legacy.read_legacy(path)
