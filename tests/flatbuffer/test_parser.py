"""A damaged or absurd file gets a tflkit error, and soon."""

import struct
from contextlib import suppress

import numpy as np
import pytest

import tflkit
from tests.support.files import Sketch, assembled, dense_stack
from tflkit.analysis.inspection import inspect_records
from tflkit.flatbuffer.parser import parse
from tflkit.generated import tflite as schema


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00", "Git LFS pointer"),
        (b"<html>Not found</html>", "not a .tflite model"),
        (b"\xff\xff\xff\xffTFL3", "damaged"),
        (assembled(dense_stack(8, 8))[:-40], "damaged"),
        (assembled(), "no subgraph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_models(tmp_path, content, complaint):
    (tmp_path / "bad.tflite").write_bytes(content)
    with pytest.raises(tflkit.SourceError, match=complaint):
        tflkit.load(tmp_path / "bad.tflite")


def calling(*callees):
    sketch = Sketch()
    for callee in callees:
        sketch.op("CALL_ONCE", [], [], schema.CallOnceOptionsT(callee))
    return sketch


def damaged(change):
    sketch = dense_stack(2, 3)
    change(sketch.table)
    return [sketch]


@pytest.mark.parametrize(
    ("sketches", "complaint"),
    [
        (damaged(lambda graph: graph.outputs.append(77)), "refers to tensor 77"),
        (damaged(lambda graph: graph.operators[0].inputs.append(-2)), "refers to tensor -2"),
        (damaged(lambda graph: graph.operators[0].inputs.append(3)), "read before it is computed"),
        (damaged(lambda graph: graph.tensors[1].shape.append(1 << 30)), "24 bytes of 'dense0/kernel'"),
        (damaged(lambda graph: graph.tensors[0].shape.extend([1] * 99)), "more than 32 axes"),
        (damaged(lambda graph: setattr(graph.tensors[1], "type", schema.TensorType.STRING)), "are no string"),
        ([calling(5)], "refers to subgraph 5"),
        ([calling(1), calling(0)], "calls itself"),
        ([*(calling(index + 1) for index in range(99)), Sketch()], "nest over 64 deep"),
        ([*(calling(index + 1, index + 1) for index in range(40)), Sketch()], "1,000,000 calls"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tables_that_make_no_sense(source, sketches, complaint):
    with pytest.raises(tflkit.SourceError, match=complaint):
        tflkit.convert(source(*sketches))


def test_a_small_file_that_repeats_one_table_without_end():
    class Again:
        def __init__(self, table):
            self.table, self.offset = table, None

        def Pack(self, builder):
            self.offset = self.offset or self.table.Pack(builder)
            return self.offset

    sketch = Sketch()
    sketch.table = Again(schema.SubGraphT(tensors=[Again(schema.TensorT())] * 2000))
    sketch.table.operators = []
    with pytest.raises(tflkit.SourceError, match="more parts than any model"):
        parse(assembled(*[sketch] * 2000), "bomb")


def test_huge_sizes_cost_no_memory(source):
    sketch = Sketch()
    x, sizes = sketch.input("x", (1 << 30, 1 << 30)), sketch.input("sizes", (1 << 30,), "INT32")
    y = sketch.op("RESHAPE", [x, sizes], sketch.tensor("y", (4,)))
    z = sketch.op("UNPACK", [x], sketch.tensor("z", (4,)), schema.UnpackOptionsT(1 << 30))
    path = source(sketch.returning(y, z))
    assert len(bytes(tflkit.convert(path))) < 1000
    assert tflkit.inspect(path).peak_memory > 1 << 62


def test_a_file_that_points_at_its_own_bytes_is_inspected_but_not_converted(source):
    path = source(dense_stack(2, 3), metadata={"COMPRESSION_METADATA": b"x"})
    assert tflkit.inspect(path).macs == 6
    with pytest.raises(tflkit.SourceError, match="compressed for TFLite Micro"):
        tflkit.load(path)


def test_random_damage_raises_nothing_but_tflkit_errors(tmp_path):
    sound = bytes(tflkit.convert("examples/digits"))
    tables = min(span.start for span in parse(sound, "digits").buffers if span.size)
    random = np.random.default_rng(0)
    refused = 0
    for attempt in range(150):
        content = bytearray(sound)
        for at in random.integers(2, tables // 4, 2):
            struct.pack_into("<i", content, 4 * at, random.choice([0, 1, 2, 5, -1, 1 << 20, (1 << 31) - 1]))
        (path := tmp_path / f"{attempt}.tflite").write_bytes(content)
        with suppress(tflkit.TflkitError):
            report = inspect_records(parse(bytes(content), "damaged"), duplicates=True)
            assert sum(report.bytes) == len(content) and report.render("html")
        try:
            bytes(tflkit.convert(path))
        except tflkit.TflkitError:
            refused += 1
    assert 0 < refused < 150
