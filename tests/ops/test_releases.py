"""The releases that tflkit names, against the runtimes at hand and against what older ones were seen to do."""

import flatbuffers
import numpy as np
import pytest

import tflkit
from tests.support.graphs import build, finished, floats
from tests.support.runtimes import OLD_RUNTIME_PYTHON, assert_close, run, run_on_old_runtime, runtime_of, schema
from tests.targets.fitting import fitted
from tests.targets.single_ops import single
from tflkit import emit, ops
from tflkit.flatbuffer.versions import BASELINE, release_key

CODES = {name: code for name, code in vars(schema.BuiltinOperator).items() if name.isupper() and name != "CUSTOM"}
RELEASES = {
    (name, version): release
    for name in CODES
    for version in range(2 if name == "BROADCAST_TO" else 1, 20)
    if (release := ops.first_release(name, version))
}
WIDE, NARROW = floats(2, 1, 2, 1, 2), floats(1, 2, 1, 2, 1)


def listing(*opcodes):
    """A model that does nothing, but that loads only if the runtime has these ops in these versions."""
    codes = [schema.OperatorCodeT(min(CODES[name], 127), None, version, CODES[name]) for name, version in opcodes]
    graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
    builder = flatbuffers.Builder()
    builder.Finish(schema.ModelT(3, codes, [graph], buffers=[schema.BufferT()]).Pack(builder), b"TFL3")
    return bytes(builder.Output())


def test_the_current_runtime_has_every_version():
    assert run(listing(*RELEASES)) == []


@pytest.mark.skipif(not OLD_RUNTIME_PYTHON, reason="TFLKIT_OLD_RUNTIME_PYTHON is not set")
def test_the_baseline_has_the_versions_up_to_its_release_and_no_others():
    later = [opcode for opcode, release in RELEASES.items() if release_key(release) > release_key(BASELINE)]
    assert run_on_old_runtime(listing(*(RELEASES.keys() - later))) == []
    for opcode in later:
        with pytest.raises(AssertionError, match=r"Didn't find op|out of range"):
            run_on_old_runtime(listing(opcode))


@pytest.mark.parametrize(
    ("function", "release"),
    [
        (ops.ADD, (2, 13, 0)),
        (lambda x, y: ops.SELECT_V2(floats(2) > 0, x, y), (2, 10, 0)),
        (lambda x, y: ops.BATCH_MATMUL(x, y), (2, 10, 0)),
    ],
    ids=["add", "select", "product"],
)
def test_five_axes_need_a_later_runtime_or_fewer_axes(function, release):
    model = finished(build(function, WIDE, NARROW))
    assert runtime_of(model) == release
    older = fitted(function, WIDE, NARROW, runtime="2.9")
    assert runtime_of(older) <= (2, 9, 0)
    assert_close(run(older, WIDE, NARROW), run(model, WIDE, NARROW))


def test_five_axes_without_a_broadcast_need_nothing():
    assert finished(build(ops.ADD, WIDE, WIDE)).runtime == "1.5.0"


def test_types_that_came_without_a_version():
    assert finished(build(lambda x: emit.cast(x, np.dtype(np.int16)), WIDE)).runtime == "2.5.0"
    assert finished(build(lambda x: ops.PAD(x, np.int64([[1, 1]])), floats(3))).runtime == "2.14.0"
    assert single("SUM", integer=True)[0].runtime == "2.14.0"


def test_narrow_counts_raise_the_version_of_top_k():
    [node] = build(lambda x: ops.TOPK_V2.results(x, np.int16(2)), floats(5)).roots[0].nodes
    assert node.version == (3, "2.13")


def test_a_scale_for_each_unit_needs_a_later_runtime(tmp_path):
    x, source, result = floats(4, 64), tmp_path / "float.tflite", tmp_path / "int8.tflite"
    original = finished(build(lambda x: ops.FULLY_CONNECTED(x, floats(32, 64), floats(32)), x))
    original.save(source)
    options = {"quantize": "int8", "calibration": [{"x0": x}]}
    tflkit.convert(source, **options).save(result)
    assert tflkit.inspect(result).runtime == tflkit.convert(result).runtime == "2.10.0"

    older = tflkit.convert(source, runtime="2.9", **options)
    assert older.runtime == "1.14.0"
    assert_close(run(older, x), run(original, x), tolerance=0.03)
