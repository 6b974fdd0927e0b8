import random
from pathlib import Path

import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tflkit.errors import SourceError
from tflkit.ir.data import load
from tflkit.readers import read_program

TEXT = '\n# a comment\nnode { name: "x" op: "Placeholder" device: "/cpu:0" attr { key: "k" value { s: "\\377" } } }\n'
BINARY = text_format.Parse(TEXT, tf.compat.v1.GraphDef()).SerializeToString()


@pytest.mark.parametrize(
    "content",
    [BINARY, TEXT.encode(), TEXT.encode("utf-8-sig"), TEXT.encode("utf-16"), TEXT.replace("\n", "\r\n").encode()],
    ids=["binary", "text", "bom", "utf-16", "crlf"],
)
@pytest.mark.parametrize("name", ["graph.pb", "graph.pbtxt", "saved_model.pb"])
def test_the_content_decides_the_format(tmp_path, content, name):
    (tmp_path / name).write_bytes(content)
    record = read_program(tmp_path / name).graph.records["x"]
    assert (record.op, record.attrs["k"].encode(errors="surrogateescape")) == ("Placeholder", b"\xff")


def test_the_graph_file_means_its_folder(dense_folder, monkeypatch):
    monkeypatch.chdir(dense_folder)
    program = read_program(Path("saved_model.pb"))
    monkeypatch.chdir(dense_folder.parent)
    assert sorted(load(value).shape for value in program.variables.values()) == [(64, 128), (128,)]


def test_a_saved_model_as_text(dense_folder):
    binary = dense_folder / "saved_model.pb"
    (dense_folder / "saved_model.pbtxt").write_text(str(SavedModel.FromString(binary.read_bytes())))
    binary.unlink()
    assert len(read_program(dense_folder).variables) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"\x08\x07\x12\x07pytorch\x1a\x031.9\x3a\x00", "ONNX"),
        (b"PK\x03\x04\x14\x00", "archive"),
        (b"<!DOCTYPE html><html>Not found</html>", "not a TensorFlow model"),
        (b'node { calculator: "FlowLimiter" }', "not a TensorFlow model"),
        (bytes(100), "not a TensorFlow model"),
        (BINARY[:-3], "cut short"),
        (TEXT.encode()[:-5], "not a well-formed GraphDef"),
        (b"node { a " + b"{ a " * 10_000, "not a well-formed GraphDef"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, message):
    (tmp_path / "model.pb").write_bytes(content)
    with pytest.raises(SourceError, match=message) as error:
        read_program(tmp_path / "model.pb")
    assert "model.pb" in str(error.value)


@pytest.mark.parametrize("part", ["", "variables", "variables.index", "variables.data-00000-of-00001"])
def test_a_bare_checkpoint(saved_dense, part):
    with pytest.raises(SourceError, match="belongs to a checkpoint"):
        read_program(saved_dense / "variables" / part)


def test_paths_that_hold_no_model(dense_folder):
    with pytest.raises(SourceError, match="does not exist"):
        read_program(dense_folder / "absent")
    with pytest.raises(SourceError, match="Did you mean one of these inside it: 'a model'"):
        read_program(dense_folder.parent)
    with pytest.raises(SourceError, match="is not a SavedModel"):
        read_program(dense_folder / "assets")
    with pytest.raises(SourceError):
        read_program(dense_folder / ("long" * 100))


def test_junk_is_refused(tmp_path):
    chance = random.Random(0)
    for _ in range(300):
        start = chance.choice([b"", b"\x0a", b"\x08\x01\x12", b"\xff\xfe", b"node {"])
        (tmp_path / "junk").write_bytes(start + chance.randbytes(chance.randrange(1, 200)))
        with pytest.raises(SourceError):
            read_program(tmp_path / "junk")
