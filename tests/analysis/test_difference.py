import json
import zipfile

import numpy as np
import pytest

import tflkit
from tests.support.files import Sketch, dense_stack, saved
from tflkit.generated import tflite as schema


@pytest.fixture
def compared(tmp_path):
    return lambda old, new: tflkit.diff(saved(tmp_path / "old.tflite", old), saved(tmp_path / "new.tflite", new))


def test_identical_files(compared):
    difference = compared(dense_stack(4, 4), dense_stack(4, 4))
    assert difference.is_identical and "identical" in difference.render()


def test_a_model_that_grew(compared):
    difference = compared(dense_stack(4, 8, 2), dense_stack(4, 8, 6, 3))
    assert difference.interface == ["output y was float32[1, 2], and is float32[1, 3]"]
    assert difference.ops == [("FULLY_CONNECTED v1", 2, 3)]
    assert difference.layers == [("dense1", 64, 192), ("dense2", 0, 72)]
    assert difference.weights == [("dense1", None, None, None)]
    assert ("macs", 48, 98) in difference.totals
    assert "| dense1 | 64 | 192 | +128 | +200.0% |" in difference.render("markdown")
    assert json.loads(difference.render("json"))["layers"][0] == {"name": "dense1", "old": 64, "new": 192}


def layer(weights, scales=None):
    sketch = Sketch()
    scaling = scales and schema.QuantizationParametersT(scale=scales, zeroPoint=[0] * len(scales))
    sketch.op("ADD", [sketch.const("w", weights, quantization=scaling)] * 2, sketch.tensor("layer", weights.shape))
    return sketch


def test_weights_are_compared_as_real_values(compared):
    exact = np.float32([[1, 2], [30, 40]])
    assert compared(layer(exact), layer(np.int8([[2, 4], [3, 5]]), [0.5, 10])).weights == [("layer", 1, 4, 10)]
    assert compared(layer(exact), layer(exact.astype(np.float16))).weights == []


def test_weights_that_became_nan(compared):
    difference = compared(layer(np.float32([1, np.nan])), layer(np.float32([np.nan, np.nan])))
    assert json.loads(difference.render("json"))["weights"][0]["largest_change"] == "inf"
    assert difference.weights[0].changed == 1


def test_a_change_of_options_alone_is_a_difference(compared):
    new = dense_stack(4, 4)
    new.table.operators[0].builtinOptions.fusedActivationFunction = 1
    assert not compared(dense_stack(4, 4), new).is_identical


def test_other_labels_are_a_change_but_moved_ones_are_none(tmp_path):
    for name, width, labels in (("old", 4, "cat"), ("moved", 8, "cat"), ("new", 4, "dog")):
        with zipfile.ZipFile(saved(tmp_path / name, dense_stack(4, width)), "a") as archive:
            archive.writestr(zipfile.ZipInfo("labels.txt"), labels)
    assert tflkit.diff(tmp_path / "old", tmp_path / "moved").metadata == []
    assert tflkit.diff(tmp_path / "old", tmp_path / "new").metadata == ["(associated files)"]


def passing_on(*names, scale=1):
    sketch = Sketch()
    scaling = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
    for name in names:
        sketch.input(name, (1,), "INT8", quantization=scaling)
    return sketch


@pytest.mark.parametrize(
    ("new", "change"),
    [
        (passing_on("b", "a"), "the inputs were a, b, and are b, a"),
        (passing_on("a"), "input b is gone"),
        (passing_on("a", "b", "c"), "input c is new"),
        (passing_on("a", "b", scale=2), "and is int8[1] (scale 2, zero 0)"),
    ],
)
def test_changes_of_interface(compared, new, change):
    assert change in compared(passing_on("a", "b"), new).interface[0]
