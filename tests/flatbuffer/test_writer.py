import gc
import weakref
from pathlib import Path

import google_crc32c
import numpy as np
import pytest

import tflkit
from tests.support.files import dense_stack
from tests.support.graphs import build, finished, floats
from tests.support.runtimes import assert_close, run, run_everywhere
from tflkit.flatbuffer import writer
from tflkit.flatbuffer.parser import parse
from tflkit.ir import Const
from tflkit.ir.data import Deferred


def sums(*constants):
    return finished(build(lambda x: [x + constant for constant in constants], floats(1)))


def stored_spans(content):
    return [tensor.data for tensor in parse(content, "model").subgraphs[0].tensors if tensor.data.size]


def test_buffers_are_aligned():
    spans = stored_spans(bytes(sums(*(floats(size) for size in range(1, 9)))))
    assert len(spans) == 8 and all(span.start % 16 == 0 for span in spans)


def test_equal_weights_are_stored_once_whatever_their_shapes():
    weights = floats(4000)
    assert len(set(stored_spans(bytes(sums(weights, weights.copy(), weights.reshape(40, 100), -weights))))) == 2


def test_weights_with_the_same_checksum_stay_apart(monkeypatch):
    monkeypatch.setattr(google_crc32c, "value", lambda payload: 0)
    weights = floats(4000)
    assert_close(run(sums(weights, -weights), np.float32([0])), [weights, -weights], 0)


def test_the_same_source_gives_the_same_bytes(source):
    path = source(dense_stack(8, 40, 40, 2))
    first = bytes(tflkit.convert(path))
    assert bytes(tflkit.convert(path)) == first
    path.with_name("again.tflite").write_bytes(first)
    assert bytes(tflkit.load(path.with_name("again.tflite"))) == first


def test_a_failed_save_leaves_the_old_file_and_no_other(tmp_path):
    def fail():
        raise tflkit.SourceError("the weights are gone")

    (path := tmp_path / "model.tflite").write_bytes(b"earlier")
    with pytest.raises(tflkit.SourceError):
        sums(Const(Deferred(np.dtype(np.float32), (4000,), fail))).save(path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {path: b"earlier"}


def test_weights_move_behind_a_flatbuffer_that_would_be_too_large(source, monkeypatch):
    path, x = source(dense_stack(30, 50, 70)), floats(1, 30)
    inline = bytes(tflkit.load(path))
    monkeypatch.setattr(writer, "LARGEST_FLATBUFFER", 10_000)
    tflkit.load(path).save(large := path.with_name("large.tflite"))
    records = parse(large.read_bytes(), "large")
    assert (
        records.has_outside_buffers and records.bytes_at(records.metadata["buffer_location"]) == b"outside flatbuffers"
    )
    assert all(span.start % 16 == 0 for span in records.buffers)
    assert max(span.start for span in records.metadata.values()) < min(stored_spans(large.read_bytes())).start
    assert tflkit.inspect(large).runtime == "2.14.0"
    for runtime, got in run_everywhere(large.read_bytes(), x).items():
        assert_close(got, run(inline, x), label=runtime)
    monkeypatch.undo()
    assert bytes(tflkit.load(large)) == inline


def test_a_model_lets_go_of_its_source_before_replacing_it(source, monkeypatch):
    path, x = source(dense_stack(60, 60, 60)), floats(1, 60)
    want = run(path.read_bytes(), x)
    model = tflkit.convert(path)
    mapping, replace = weakref.ref(model.module.stored.content), Path.replace

    def replace_as_on_windows(draft, target):
        assert mapping() is None, "a mapped file cannot be replaced"
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", replace_as_on_windows)
    gc.disable()
    try:
        model.save(path)
    finally:
        gc.enable()
    assert_close(run(path.read_bytes(), x), want)
    assert bytes(model) == path.read_bytes()


def test_weights_stay_in_the_file(source):
    [layer, _] = tflkit.load(source(dense_stack(60, 60))).module.roots[0].nodes
    assert not layer.inputs[1].array.flags.owndata and not layer.inputs[1].array.flags.writeable
