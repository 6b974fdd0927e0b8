"""Readers turn the files of a TensorFlow model into plain records."""

from contextlib import suppress
from pathlib import Path

from tflkit.readers.records import Program

__all__ = ["is_keras", "read_program"]

_KERAS_SIGNATURES = (b"PK\x03\x04", b"\x89HDF")  # zip and HDF5


def is_keras(path: Path) -> bool:
    """Whether the path is for the Keras reader. Why a path cannot be read is for a reader to say."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(4) in _KERAS_SIGNATURES
        return (path / "config.json").is_file() and any(path.glob("model*.weights.h5"))
    return False


def read_program(path: Path) -> Program:
    """Read a SavedModel (its folder, or the graph file in it) or a GraphDef, in binary or text form."""
    from tflkit.readers.formats import read_any_format  # so that using the records alone does not load protobuf

    return read_any_format(path)
