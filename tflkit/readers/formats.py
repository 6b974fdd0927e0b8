"""Telling from its content what kind of model a path holds."""

import codecs
import re
from pathlib import Path

from tflkit.errors import SourceError, listing
from tflkit.readers import sorted_table
from tflkit.readers.files import read_file, unreadable
from tflkit.readers.graph_def import read_graph_def
from tflkit.readers.protos import Message, parse, parse_text
from tflkit.readers.records import Program
from tflkit.readers.saved_model import read_saved_model

_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_CHECKPOINT_FILE = re.compile(r"checkpoint|.*\.(index|meta|data-\d+-of-\d+)")
_HEAD_BYTES = 4096


def read_any_format(path: Path) -> Program:
    try:
        file = graph_file(path)
    except OSError as error:
        raise unreadable(path, error) from None
    content = read_file(file)
    try:
        message = _parse_model(content)
    except SourceError as error:
        raise _other_format(file, content) or SourceError(f"Cannot read {str(file)!r}. {error}") from None
    if message is None:
        raise _other_format(file, content) or SourceError(
            f"{str(file)!r} is not a TensorFlow model. Give a SavedModel, a frozen graph, a Keras or .tflite file."
        )
    return read_saved_model(message, file) if hasattr(message, "meta_graphs") else read_graph_def(message)


def graph_file(path: Path) -> Path:
    if not path.is_dir():
        if not path.exists() and Path(f"{path}.index").exists():
            raise _bare_checkpoint(path)
        return path
    names = sorted(child.name for child in path.iterdir())
    for wanted in _MODEL_FILES:
        if found := [name for name in names if name.lower() == wanted]:
            return path / found[-1]
    if "saved_model.cpb" in names:
        raise SourceError(f"{str(path)!r} is a chunked SavedModel. Save it without `experimental_image_format`.")
    nearby = [name for name in names if name.lower().endswith((".pb", ".pbtxt", ".keras", ".h5", ".tflite"))]
    nearby += sorted(file.parent.name for file in path.glob("*/saved_model.pb*"))
    if not nearby and any(map(_CHECKPOINT_FILE.fullmatch, names)):
        raise _bare_checkpoint(path)
    advice = f"Did you mean one of these inside it: {listing(nearby)}?" if nearby else "Give the folder that has one."
    raise SourceError(f"{str(path)!r} is not a SavedModel: it has no 'saved_model.pb'. {advice}")


def _parse_model(content: bytes) -> Message | None:
    """A SavedModel or a GraphDef, or None if the content does not even begin like one."""
    if (text := as_text(content)) is not None:
        if re.search(r"\bmeta_graphs[\s:]*[{<\[]", text):
            message = parse_text("SavedModel", text)
        elif re.search(r"\bnode[\s:]*[{<\[]", text):
            message = parse_text("GraphDef", text)
        else:
            return None
    elif content.startswith((b"\x08\x01\x12", b"\x12")):  # the schema version, or else the first meta graph
        message = parse("SavedModel", content)
    elif content.startswith((b"\x0a", b"\x22")):  # the first node, or else the versions
        message = parse("GraphDef", content)
    else:
        return None
    graphs = [each.graph_def for each in message.meta_graphs] if hasattr(message, "meta_graphs") else [message]
    return message if graphs and all(graph.node and graph.node[0].op for graph in graphs) else None


def as_text(content: bytes) -> str | None:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    if re.search(rb"[\x00-\x08\x0e-\x1f]", content[:_HEAD_BYTES]):  # every binary node has such field tags
        return None
    return content.decode("utf-8-sig", errors="replace")


def _other_format(file: Path, content: bytes) -> SourceError | None:
    """The error for a file that people often take for a TensorFlow model."""
    if content.endswith(sorted_table.MAGIC) or _CHECKPOINT_FILE.fullmatch(file.name):
        return _bare_checkpoint(file)
    # An ONNX model opens with its format version, 3 or later, and then names its producer or starts its graph.
    if re.match(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]", content):
        return SourceError(f"{str(file)!r} is an ONNX model. Turn it into a SavedModel first, or give its source.")
    if content.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        return SourceError(f"{str(file)!r} is an archive. Unpack it, and give the SavedModel or frozen graph inside.")
    return None


def _bare_checkpoint(path: Path) -> SourceError:
    return SourceError(
        f"{str(path)!r} belongs to a checkpoint, which holds weights but is not a whole model. "
        "Restore it in TensorFlow and export a SavedModel with `tf.saved_model.save`."
    )
