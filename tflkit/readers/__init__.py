"""Readers turn the files of a TensorFlow model into plain records."""

from pathlib import Path

from tflkit.readers.records import Program

__all__ = ["read_program"]


def read_program(path: Path) -> Program:
    """Read a SavedModel (its folder, or the graph file in it) or a GraphDef, in binary or text form."""
    from tflkit.readers.formats import read_any_format  # so that using the records alone does not load protobuf

    return read_any_format(path)
