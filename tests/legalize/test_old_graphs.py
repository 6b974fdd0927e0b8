"""What files from TensorFlow 1 hold, or leave out."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tensorflow.python.ops import control_flow_util

import tflkit
from tests.support.graphs import floats
from tests.support.oracle import call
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


def check_session(folder, build, calls=2):
    """`build` makes a result from an input like X, in a graph with reference variables and tables."""
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, X.shape)
        y = tf.identity(build(x))
        session.run([tf1.global_variables_initializer(), tf1.tables_initializer()])
        tf1.saved_model.simple_save(session, str(folder / "model"), {"x": x}, {"y": y}, tf1.tables_initializer())
        want = [session.run(y, {x: X}) for _ in range(calls)]
    runner = Interpreter(model_content=bytes(tflkit.convert(folder / "model"))).get_signature_runner()
    assert_close([runner(x=X)["y"] for _ in range(calls)], want)


def reference_variable(value):
    return tf1.Variable(value, use_resource=False)


def test_updates_of_reference_variables(tmp_path):
    def build(x):
        updates = [
            *((f"Scatter{kind}", [3, 1], x) for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")),
            *((f"ScatterNd{kind}", [[3], [1]], x) for kind in ("Update", "Add", "Sub", "Min", "Max")),
            ("AssignSub", tf.concat([x, x], 0)),
            ("StridedSliceAssign", [0], [4], [2], x),
        ]
        return [call(name, reference_variable(floats(4, 3)), *operands) for name, *operands in updates]

    check_session(tmp_path, build)


def test_optimizers_of_reference_variables(tmp_path):
    def build(g):
        steps = [
            ("GradientDescent", 1, 0.1, g),
            ("Momentum", 2, 0.1, g, 0.9),
            ("Adam", 3, 0.8, 0.7, 0.1, 0.9, 0.99, 0.01, g),
            ("AdaMax", 3, 0.8, 0.1, 0.9, 0.99, 0.01, g),
            ("Adagrad", 2, 0.1, g),
            ("AdagradV2", 2, 0.1, 0.01, g),
            ("Adadelta", 3, 0.1, 0.9, 0.01, g),
            ("RMSProp", 3, 0.1, 0.9, 0.5, 0.01, g),
            ("CenteredRMSProp", 4, 0.1, 0.9, 0.5, 0.01, g),
        ]
        start = np.tanh(X) / 4 + 0.5
        return [
            call(f"Apply{name}", *(reference_variable(start) for _ in range(count)), *settings)
            for name, count, *settings in steps
        ]

    check_session(tmp_path, build)


@pytest.mark.parametrize("fill", ["InitializeTable", "InitializeTableFromTextFile"])
def test_tables_of_the_first_kind(tmp_path, fill):
    def build(x):
        table = call("HashTable", tf.int64, tf.float32)
        (tmp_path / "rows.txt").write_text("0\t2.5\n1\t3.5\n")
        file = tf.constant(str(tmp_path / "rows.txt"))
        tf1.add_to_collection(tf1.GraphKeys.ASSET_FILEPATHS, file)
        contents = (file, 0, 1) if "File" in fill else (np.int64([0, 1]), [2.5, 3.5])
        tf1.add_to_collection(tf1.GraphKeys.TABLE_INITIALIZERS, call(fill, table, *contents))
        found = call("LookupTableFind", table, tf.cast(x * 2, tf.int64), -1.0)
        return found * tf.cast(call("LookupTableSize", table), tf.float32)

    check_session(tmp_path, build, calls=1)


def test_branches_and_loops_over_a_reference_variable(tmp_path, monkeypatch):
    def build(x):
        total, factors = reference_variable(X), reference_variable(-X)
        chosen = tf.cond(x[0, 0] > 0, lambda: tf1.assign_add(total, x), lambda: tf1.assign_sub(total, x))
        return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * factors), (0, chosen + 1))[1]

    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
    check_session(tmp_path, build)
