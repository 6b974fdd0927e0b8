import numpy as np
import pytest
import tensorflow as tf

import tflkit
from tests.support.graphs import floats, integers
from tests.support.runtimes import assert_close, run
from tflkit.errors import ConversionError, UsageError


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float16, [None, 3], "x")
        bias = v1.placeholder(tf.uint8, [None, 3], "bias")
        low, high = tf.unstack(tf.stack([x, x * 2]), name="pair")
        tf.add(tf.nn.relu(high - low, "inner"), tf.cast(bias, tf.float16)[0], "y")
        tf.negative(v1.placeholder(tf.float32, None, "free"), "z")
    file = tmp_path_factory.mktemp("graph") / "graph.pb"
    file.write_bytes(graph.as_graph_def().SerializeToString())
    return file


X = np.float16([[1, -2, 3], [4, 5, -6]])


def test_cutting_keeps_the_type_and_shape_of_the_source(path):
    model = tflkit.convert(path, inputs=["inner"], outputs=["y"], constants={"bias": [1, 2, 3]})
    assert str(model.signatures["serving_default"].inputs["inner"]) == "float16[?, 3]"
    assert_close(run(model, X), [X + np.float16([1, 2, 3])])


def test_a_further_result_of_a_node(path):
    assert_close(run(tflkit.convert(path, outputs=["pair:1"]), X), [X * 2])


def test_a_pinned_scalar_takes_the_declared_rank(path):
    assert_close(run(tflkit.convert(path, outputs=["y"], constants={"bias": 2}), X), [np.maximum(X, 0) + 2])


@pytest.mark.parametrize("value", [300, 1.5, "one", [1, 2], [[[1, 2, 3]]]])
def test_a_pinned_value_must_fit(path, value):
    with pytest.raises(UsageError, match="does not fit 'bias'"):
        tflkit.convert(path, outputs=["y"], constants={"bias": value})


def test_a_given_shape_can_only_fill_in_sizes(path):
    assert tflkit.convert(path, inputs={"x": [2, None]}, outputs=["inner"]).module.roots[0].inputs[0].shape == (2, 3)
    with pytest.raises(UsageError, match=r"declares, \[\?,3\]"):
        tflkit.convert(path, inputs={"x": [2, 4]}, outputs=["inner"])


def test_an_input_of_unknown_rank_needs_a_shape(path):
    with pytest.raises(ConversionError, match="--input free="):
        tflkit.convert(path, outputs=["z"])
    model = tflkit.convert(path, inputs={"free": [2]})
    assert list(model.signatures["serving_default"].outputs) == ["y", "z"]


def test_a_mistyped_name_gets_a_suggestion(path):
    with pytest.raises(UsageError, match="Did you mean 'inner'"):
        tflkit.convert(path, outputs=["Iner"])


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: tf.bitcast(x, tf.float16), integers(3, low=9000, high=20000, dtype=np.int16)),
        (lambda x: tf.range(x, 5), np.float64(0.5)),
        (lambda x: tf.raw_ops.ResizeBilinear(images=x, size=[1, 1]), floats(1, 2, 2, 1, dtype=np.float16)),
    ],
)
def test_an_inner_output_has_the_type_of_the_source(function, x, tmp_path):
    with tf.Graph().as_default() as graph:
        y = function(tf.compat.v1.placeholder(x.dtype, x.shape, "x"))
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert_close(run(tflkit.convert(tmp_path / "graph.pb", outputs=[y.name]), x), [function(tf.constant(x))])
