"""Choosing a part of a `.tflite` file."""

import numpy as np
import pytest

import tflkit
from tests.support.files import Sketch, dense_stack, saved
from tests.support.graphs import floats
from tests.support.runtimes import assert_close, op_names, run
from tflkit.generated import tflite as schema


@pytest.fixture
def path(tmp_path):
    """Two signatures, in a file whose name does not give its format away."""
    sketch = Sketch()
    x, gain = sketch.input("serving_x:0", (-1, 3)), sketch.input("serving_gain:0", (1,))
    scaled = sketch.op("MUL", [x, gain], sketch.tensor("scaled", (-1, 3)), schema.MulOptionsT())
    y = sketch.op("SIN", [scaled], sketch.tensor("call:0", (-1, 3)))
    boxes = sketch.op("CUSTOM", [y], sketch.tensor("call:1", None), custom_code="Boxes")
    signatures = [("main", 0, {"x": x, "gain": gain}, {"y": y, "boxes": boxes}), ("other", 1, {"a": 0}, {"b": 3})]
    parts = {"signatures": signatures, "metadata": {"TFLITE_METADATA": b"of the main graph"}}
    return saved(tmp_path / "model.bin", sketch.returning(y, boxes), dense_stack(2, 5), **parts)


def interface(model, key="main"):
    return [{name: str(type) for name, type in side.items()} for side in model.signatures[key]]


def test_all_signatures_are_kept_unless_some_are_chosen(path):
    assert list(tflkit.convert(path).signatures) == ["main", "other"]
    model = tflkit.convert(path, signatures="other")
    assert (list(model.signatures), op_names(model)) == (["other"], ["FULLY_CONNECTED", "TANH"])
    assert not model.module.metadata and run(model, floats(1, 2))[0].shape == (1, 5)


def test_a_shape_fixes_unknown_sizes(path):
    model = tflkit.convert(path, inputs={"x": (4, 3)})
    assert interface(model)[1]["y"] == "float32[4, 3]"
    assert "TFLITE_METADATA" in model.module.metadata


def test_ending_before_a_custom_op_and_pinning_an_input(path):
    model = tflkit.convert(path, "main", outputs="y", constants={"gain": 2})
    assert interface(model) == [{"x": "float32[?, 3]"}, {"y": "float32[?, 3]"}]
    assert_close(run(model, floats(2, 3)), [np.sin(2 * floats(2, 3))])
    assert "metadata" in model.notes[0]


def test_inner_tensors_as_the_ends(path):
    head = tflkit.convert(path, "main", outputs="scaled")
    assert (list(interface(head)[1]), op_names(head)) == (["scaled"], ["MUL"])
    tail = tflkit.convert(path, "main", inputs={"scaled": (2, 3)}, outputs="call:0")
    assert interface(tail) == [{"scaled": "float32[2, 3]"}, {"y": "float32[2, 3]"}]
    assert_close(run(tail, floats(2, 3)), [np.sin(floats(2, 3))])


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"signatures": "mian"}, "Did you mean 'main'"),
        ({"outputs": "scaeld"}, "Did you mean 'scaled'"),
        ({"signatures": "other", "inputs": ["gain"]}, "no input named 'gain'"),
        ({"inputs": {"gain": (2,)}}, "does not fit"),
        ({"constants": {"gain": "high"}}, "does not fit"),
        ({"constants": {"gain": 1}, "inputs": ["gain"]}, "both an input and a constant"),
        ({"custom_ops": ["Boxes"]}, "TensorFlow ops"),
    ],
)
def test_options_that_do_not_fit_are_refused(path, options, complaint):
    with pytest.raises(tflkit.UsageError, match=complaint):
        tflkit.convert(path, **options)
