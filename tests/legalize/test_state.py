import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tflkit
from tests.support.graphs import floats, integers
from tests.support.runtimes import assert_close, op_names, run_everywhere
from tflkit.errors import ConversionError

tf1 = tf.compat.v1


def converted(folder, held, **signatures):
    """Each signature is a function and an example of its input."""
    module = tf.Module()
    module.held = held
    traced = {
        key: tf.function(lambda x, f=function: {"y": f(x)}, autograph=False).get_concrete_function(
            tf.TensorSpec(np.shape(example), tf.constant(example).dtype, "x")
        )
        for key, (function, example) in signatures.items()
    }
    tf.saved_model.save(module, folder, traced)
    return tflkit.convert(folder)


def check_calls(model, calls, tolerance=1e-5):
    """Make the same calls of TensorFlow's functions and of the model's signatures."""
    want = [np.asarray(function(tf.constant(x))) for _, function, x in calls]
    for kernels in (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
        interpreter = Interpreter(model_content=bytes(model), experimental_op_resolver_type=kernels)
        got = [np.asarray(interpreter.get_signature_runner(key)(x=np.asarray(x))["y"]) for key, _, x in calls]
        assert_close(got, want, tolerance)
    return want


def check(folder, held, function, *inputs):
    model = converted(folder, held, run=(function, inputs[0]))
    first = check_calls(model, [("run", function, x) for x in inputs])[0]
    for runtime, got in run_everywhere(model, inputs[0]).items():
        assert_close(got, [first], label=runtime)
    return model


def test_signatures_share_written_variables_and_others_stay_constant(tmp_path):
    total, weights = tf.Variable(floats(1, 3)), tf.Variable(floats(3, 3))

    def add(x):
        before = total.read_value()
        return total.assign_add(x @ weights) - 2 * before

    x = floats(1, 3, seed=1)
    model = converted(tmp_path, [total, weights], add=(add, x), peek=(lambda x: total * x, x))
    check_calls(model, [("add", add, x), ("peek", lambda x: total * x, x)] * 2)
    assert op_names(model).count("ASSIGN_VARIABLE") == 2  # the write, and the initializer's


@pytest.mark.parametrize("steps", [3, 500])
def test_writes_in_loops_and_branches_run_though_nothing_reads_them(tmp_path, steps):
    count, total = tf.Variable(0), tf.Variable([1.0, 2.0])

    def function(x):
        def body(i):
            total.assign(total * 0.5 + x)
            tf.cond(total[0] > 1, lambda: count.assign_add(1), lambda: count.assign_sub(2))
            return [i + 1]

        tf.while_loop(lambda i: i < steps, body, [0])
        return total * tf.cast(count, tf.float32)

    check(tmp_path, [count, total], function, *np.float32([[1, 2], [-3, 1], [0.7, 0]]))


def test_a_stateful_layer_carries_on_where_it_stopped(tmp_path):
    layer = tf_keras.layers.LSTM(4, stateful=True)
    layer(tf_keras.Input((3, 2), batch_size=1))
    check(tmp_path, layer.variables + layer.states, layer, floats(1, 3, 2), floats(1, 3, 2, seed=1))


def test_a_write_under_a_failed_condition_is_fatal(tmp_path):
    count = tf.Variable(0)

    def function(x):
        tf.cond(tf.strings.regex_full_match(tf.as_string(x), "1.*"), lambda: count.assign_add(1), lambda: 0)
        return x

    with pytest.raises(ConversionError, match="RegexFullMatch"):
        converted(tmp_path, count, run=(function, 1.0))


def test_a_variable_keeps_its_shape(tmp_path):
    history = tf.Variable([1.0], shape=[None])
    with pytest.raises(ConversionError, match="changes the shape"):
        converted(tmp_path, history, run=(lambda x: history.assign(tf.concat([history, x], 0)), [1.0]))


def test_scatters(tmp_path):
    table = tf.Variable(floats(4, 2))

    def function(x):
        for kind in ("update", "add", "mul", "sub", "div", "min", "max"):
            rows = [2, 0] if kind == "update" else [len(kind) % 2, ord(kind[1]) % 4]
            getattr(table, f"scatter_{kind}")(tf.IndexedSlices(x + ord(kind[2]) / 50, rows))
        table.scatter_nd_add([[3, 1], [3, 1]], x[0])
        for row, kind in enumerate(("update", "sub", "min", "max")):
            getattr(table, f"scatter_nd_{kind}")([[row]], x[1:] * x[0])
        table[1:3, 0].assign(x[1])
        tf.raw_ops.DisableCopyOnRead(resource=table.handle)
        size = tf.raw_ops.VariableShape(input=table.handle)[0] + tf.cast(table.is_initialized(), tf.int32)
        return table + table.gather_nd([[0]]) * table.sparse_read(2) * tf.cast(size, tf.float32)

    check(tmp_path, table, function, floats(2, 2), floats(2, 2, seed=1))


@pytest.mark.parametrize("nesterov", [False, True])
def test_optimizer_steps(tmp_path, nesterov):
    options = {"use_nesterov": nesterov}
    steps = [
        ("GradientDescent", 1, lambda g: (0.1, g), {}),
        ("Momentum", 2, lambda g: (0.1, g, 0.9), options),
        ("KerasMomentum", 2, lambda g: (0.1, g, 0.9), options),
        ("Adam", 3, lambda g: (0.8, 0.7, 0.1, 0.9, 0.99, 0.01, g), options),
        ("AdamWithAmsgrad", 4, lambda g: (0.8, 0.7, 0.1, 0.9, 0.99, 0.01, g), {}),
        ("AdaMax", 3, lambda g: (0.8, 0.1, 0.9, 0.99, 0.01, g), {}),
        ("Adagrad", 2, lambda g: (0.1, g), {}),
        ("AdagradV2", 2, lambda g: (0.1, 0.01, g), {}),
        ("Adadelta", 3, lambda g: (0.1, 0.9, 0.01, g), {}),
        ("RMSProp", 3, lambda g: (0.1, 0.9, 0.5, 0.01, g), {}),
        ("CenteredRMSProp", 4, lambda g: (0.1, 0.9, 0.5, 0.01, g), {}),
    ]
    slots = [[tf.Variable([0.3, 0.5, 0.7]) for _ in range(count)] for _, count, _, _ in steps]

    def function(gradient):
        for (name, _, settings, attributes), variables in zip(steps, slots, strict=True):
            step = getattr(tf.raw_ops, f"ResourceApply{name}").__wrapped__
            step(*(variable.handle for variable in variables), *settings(gradient), **attributes)
        return tf.stack([variable for variables in slots for variable in variables])

    check(tmp_path, slots, function, floats(3), floats(3, seed=1))


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_bare_graph_starts_from_its_initializers(tmp_path, use_resource):
    with tf.Graph().as_default() as graph:
        total = tf1.Variable([1.0, 2.0], use_resource=use_resource)
        with tf.control_dependencies([tf1.assign_add(total, tf1.placeholder(tf.float32, [2], "x"))]):
            tf.multiply(total.read_value(), tf1.Variable(3.0, use_resource=use_resource), name="y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    run = Interpreter(model_content=bytes(tflkit.convert(tmp_path / "graph.pb", outputs="y"))).get_signature_runner()
    assert [run(x=np.float32([1, 1]))["y"].tolist() for _ in range(2)] == [[6, 9], [9, 12]]


@pytest.mark.parametrize(
    ("keys", "values", "default", "wanted"),
    [
        (["b", "a", "é"], np.int64([5, 6, 7]), -1, [["a", "zz"], ["é", "b"]]),
        (["b", "a"], [0.5, 1.5], 9.0, ["a", "", "b"]),
        (np.int64([3, 1, 2]), ["x", "y", "z"], "?", np.int64([[0, 1], [3, 9]])),
        (np.int64([1 << 40, -7, 300, 12, 5]), np.int64([1, 2, 3, 4, 5]), 0, np.int64([5, -8, 1 << 40, 13, -7, 300])),
        (np.int32([4]), np.int32([8]), 0, np.int32([3, 4, 5])),
    ],
)
def test_static_tables(tmp_path, keys, values, default, wanted):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
    check(tmp_path, table, table.lookup, np.char.encode(wanted) if isinstance(wanted, list) else wanted)


def test_a_table_from_an_asset_beside_a_variable(tmp_path):
    (tmp_path / "words.txt").write_bytes(b"one\t1\r\ntwo\t2\r\nthree\t3\r\n")
    source = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, 0, tf.int64, -1)
    table, seen = tf.lookup.StaticHashTable(source, -1), tf.Variable(np.int64([0, 0, 0]))
    words = np.array([b"three", b"four", b"two"])
    check(tmp_path / "model", [table, seen], lambda x: seen.assign_add(table.lookup(x)) + table.size(), words, words)


@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize("default", [-1.0, [-1.0, -2.0]])
@pytest.mark.parametrize(
    "keys", [np.int64([-8, -9, 5, 70, 3, 4]), np.array([b"?", b"!", b"a", b"bc", b"d", b"e"], object)]
)
def test_a_mutable_table_that_is_only_read(tmp_path, keys, default, is_dense):
    free_keys, kinds = keys[:2] if is_dense else (), tf.lookup.experimental
    table = (kinds.DenseHashTable if is_dense else kinds.MutableHashTable)(
        tf.constant(keys).dtype, tf.float32, default, *free_keys
    )
    table.insert(keys[2:5], floats(3, *np.shape(default)))
    table.remove(keys[4:5])
    check(tmp_path, table, lambda x: table.lookup(x) + tf.cast(table.size(), tf.float32), keys[2:])


def test_a_table_that_changes_is_refused(tmp_path):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    with pytest.raises(ConversionError, match="StaticHashTable"):
        converted(tmp_path, table, run=(lambda x: (table.insert(x, x), table.lookup(x))[1], np.int64([1])))


@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
def test_training_follows_tensorflow(tmp_path, optimizer):
    weights = [tf.Variable(floats(*shape) / 2) for shape in ((4, 8), (8,), (8, 3), (3,))]
    labels, trainer = integers(16, low=0, high=3), getattr(tf_keras.optimizers, optimizer)(0.05)
    trainer.build(weights)

    def infer(x):
        return tf.nn.relu(x @ weights[0] + weights[1]) @ weights[2] + weights[3]

    def train(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, infer(x)))
        trainer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return loss

    x = floats(16, 4)
    model = converted(tmp_path, [weights, trainer], train=(train, x), infer=(infer, x))
    losses = check_calls(model, [*[("train", tf.function(train, autograph=False), x)] * 20, ("infer", infer, x)], 1e-4)
    assert losses[19] < 0.9 * losses[0]
