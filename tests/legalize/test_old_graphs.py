"""What files from TensorFlow 1 hold, or leave out."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import control_flow_util

import tflkit
from tests.support.graphs import floats
from tests.support.runtimes import assert_close, run
from tflkit.errors import ConversionError, UsageError

tf1 = tf.compat.v1
X = floats(2, 3)


def written(folder, graph_def):
    (folder / "graph.pb").write_bytes(graph_def.SerializeToString())
    return folder / "graph.pb"


def test_branches_whose_gradients_are_still_in_the_graph(tmp_path, monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        x, is_training = tf1.placeholder(tf.float32, [None, 3], "x"), tf1.placeholder(tf.bool, [], "is_training")
        y = tf.tanh(tf.cond(is_training, lambda: tf.nn.dropout(x, 0.5), lambda: x), "y")
        tf.identity(tf.gradients(y, x)[0], "gradient")
        want = session.run([y], {x: X, is_training: False})
    path = written(tmp_path, graph.as_graph_def())
    assert_close(run(tflkit.convert(path, outputs=["y"]), X, False), want)
    with pytest.raises(ConversionError, match="Merge"):  # it would have to draw the same mask again
        tflkit.convert(path, outputs=["y", "gradient"])


def test_an_empty_shape_may_be_an_unknown_one_where_the_version_is_lost(tmp_path):
    with tf.Graph().as_default() as graph:
        tf.negative(tf1.placeholder(tf.float32, [], "x"))
    graph_def = graph.as_graph_def()
    with pytest.raises(UsageError, match="does not fit"):
        tflkit.convert(written(tmp_path, graph_def), inputs={"x": [2, 3]})
    graph_def.ClearField("versions")
    path = written(tmp_path, graph_def)
    assert_close(run(tflkit.convert(path, inputs={"x": [2, 3]}), X), [-X])
    assert_close(run(tflkit.convert(path), np.float32(2)), [np.float32(-2)])


def test_a_signature_without_shapes(tmp_path):
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, [None, 3])
        signature = tf1.saved_model.predict_signature_def({"x": x}, {"y": -x})
        signature.inputs["x"].ClearField("tensor_shape")
        saver = tf1.saved_model.Builder(str(tmp_path / "model"))
        saver.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
        saver.save()
    assert_close(run(tflkit.convert(tmp_path / "model"), X), [-X])
