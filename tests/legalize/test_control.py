import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.ops import control_flow_util

import tflkit
from tests.support.graphs import floats
from tests.support.oracle import check, convert_function, convert_traced, trace
from tests.support.runtimes import assert_close, op_names, run
from tflkit.errors import ConversionError

WEIGHTS = floats(3, 3)


def unsupported(x):
    return tf.strings.to_number(tf.strings.regex_replace(tf.strings.as_string(x), "1", "2"))


class SessionFunction:
    """Stands in for a traced function, but is built and run as in TensorFlow 1."""

    def __init__(self, function, *inputs, unknown=()):
        specs = trace(lambda *_: None, *inputs, unknown=unknown).inputs
        with tf.Graph().as_default() as self.graph:
            self.inputs = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in specs]
            self.outputs = [tf.identity(result) for result in tf.nest.flatten(function(*self.inputs))]
        assert not self.graph.as_graph_def().library.function

    def __call__(self, *inputs):
        with tf.compat.v1.Session(graph=self.graph) as session:
            return session.run(self.outputs, dict(zip(self.inputs, map(np.asarray, inputs), strict=True)))


@pytest.fixture(params=["functional", "frames"])
def style(request, monkeypatch):
    """Loops and branches as While and If, or as TensorFlow 1's Switch and Merge."""
    if request.param == "frames":
        monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
        monkeypatch.setattr("tests.support.oracle.trace", SessionFunction)


@pytest.mark.parametrize("unknown", [(), (0,)])
@pytest.mark.parametrize("sign", [1, -1])
def test_nested_branches(style, unknown, sign):
    def function(x):
        def then():
            shared = tf.tanh(x)
            return shared + 1, tf.cond(x[0, 0] > 0.5, lambda: shared, lambda: shared[:1] @ WEIGHTS)

        first, second = tf.cond(tf.reduce_sum(x) > 0, then, lambda: (x, tf.zeros([4, 3])))
        return tf.cond(tf.reduce_sum(x) > 0, lambda: first * 2, lambda: first - 2), second

    check(function, sign * np.abs(floats(2, 3)), unknown=unknown)


def test_constant_and_decidable_conditions_leave_no_branch(style):
    def function(x):
        y = tf.cond(tf.constant(False), lambda: unsupported(x), lambda: -x)
        return tf.cond(tf.shape(y)[0] < tf.shape(x)[0] + 1, lambda: tf.abs(y), lambda: unsupported(y))

    assert "IF" not in op_names(check(function, floats(2, 3), unknown=(0,)))


def test_a_pinned_predicate_chooses_its_branch(style):
    def function(x):
        training = tf.identity(tf.compat.v1.placeholder_with_default(True, []), "training")
        return tf.cond(training, lambda: unsupported(x), lambda: -x)

    assert op_names(check(function, floats(3), constants={"training": False}, reference=tf.negative)) == ["NEG"]


def test_a_case_on_the_device_takes_the_branch_for_a_cpu():
    def function(x):
        return tf.switch_case(tf.raw_ops.DeviceIndex(device_names=["GPU", "CPU"]), [lambda: x, lambda: -x, lambda: x])

    assert op_names(check(function, floats(3), reference=tf.negative)) == ["NEG"]


@pytest.mark.parametrize("index", [-1, 0, 1, 2, 7])
def test_case(index):
    check(lambda i, x: tf.switch_case(i, [lambda: x, lambda: x + 1, lambda: x * x]), np.int32(index), floats(3))


@pytest.mark.parametrize("unknown", [(), (0,)])
@pytest.mark.parametrize("count", [0, 4])
def test_nested_loops_with_a_branch(style, unknown, count):
    def function(n, x):
        def body(i, y):
            y = tf.while_loop(lambda j, z: j < i, lambda j, z: (j + 1, tf.tanh(z @ weights) + x), [0, y])[1]
            return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: y * 2, lambda: y - x)

        weights = tf.constant(WEIGHTS)
        return tf.while_loop(lambda i, y: i < n, body, [0, x])[1]

    assert "FULLY_CONNECTED" in op_names(check(function, np.int32(count), floats(2, 3), unknown=unknown))


def test_a_loop_in_a_branch_changes_a_shape(style):
    def function(n, x):
        def grow():
            shapes = [tf.TensorShape([]), tf.TensorShape([None])]
            return tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, tf.concat([y, x], 0)), [0, x], shapes)[1]

        return tf.cond(n > 0, grow, lambda: x)

    check(function, np.int32(3), floats(2))


@pytest.mark.parametrize(("rows", "change"), [(0, lambda y, x: tf.concat([y, x], 0)), (1, lambda y, x: y[1:])])
def test_a_variable_goes_between_no_rows_and_one(rows, change):
    def function(n, x):
        shapes = [tf.TensorShape([]), tf.TensorShape([None, 3])]
        return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, change(y, x)), [0, tf.ones([rows, 3])], shapes)[1]

    check(function, np.int32(3), floats(1, 3))


def test_a_sequence_may_be_empty():
    def function(xs):
        return tf.scan(lambda h, x: tf.tanh(h + x @ floats(3, 99)), xs, tf.zeros([1, 99]))

    check(function, floats(0, 1, 3), unknown=(0,))


def test_complex_numbers_pass_through_a_loop():
    def function(n, x):
        start = tf.cast(x, tf.complex64)
        return tf.math.imag(tf.while_loop(lambda i, z: i < n, lambda i, z: (i + 1, z * (1 + 2j)), [0, start])[1])

    check(function, np.int32(3), floats(2))


def test_a_failure_in_a_body_counts_only_if_it_is_needed(style):
    def loop(n, x):
        return tf.while_loop(lambda i, *_: i < n, lambda i, a, b: (i + 1, a + 1, unsupported(b)), [0, x, x])

    check(lambda n, x: loop(n, x)[1], np.int32(2), floats(3))
    with pytest.raises(ConversionError, match="StaticRegexReplace"):
        convert_function(lambda n, x: loop(n, x)[2], np.int32(2), floats(3))


def test_assertions_vanish(style):
    def function(x):
        with tf.control_dependencies([tf.debugging.assert_less(unsupported(x), 99.0)]):
            return -x

    assert op_names(check(function, floats(3))) == ["NEG"]


def test_each_step_draws_new_random_numbers():
    def function(x):
        return tf.map_fn(lambda row: row + tf.random.uniform([], seed=1), x)

    [drawn] = run(convert_function(function, np.zeros(4, np.float32)), np.zeros(4, np.float32))
    assert len(set(drawn)) == 4


def test_a_result_of_two_ranks_is_refused():
    with pytest.raises(ConversionError, match="one type and rank"):
        convert_function(lambda x: tf.cond(x[0] > 0, lambda: x, lambda: x[0]), floats(3))


@pytest.mark.parametrize("unknown", [(), (1,), (0, 1)])
@pytest.mark.parametrize("reverse", [False, True])
def test_scan_and_map(style, unknown, reverse):
    def function(xs):
        states = tf.scan(lambda h, x: tf.tanh(h + x @ WEIGHTS), xs, tf.zeros_like(xs[0]), reverse=reverse)
        return states, tf.map_fn(lambda x: tf.reduce_sum(x, 1), xs)

    check(function, floats(5, 2, 3), unknown=unknown)


def filled(n, element, **options):
    array = tf.TensorArray(tf.float32, **options)
    return tf.while_loop(lambda i, _: i < n, lambda i, array: (i + 1, array.write(i, element(i))), [0, array])[1]


@pytest.mark.parametrize("unknown", [(), (0,)])
def test_a_list_grows(style, unknown):
    def function(n, x):
        array = filled(n, lambda i: x * tf.cast(i, tf.float32), size=0, dynamic_size=True, clear_after_read=False)
        return array.stack(), array.size(), array.read(1), array.concat(), array.gather([2, 0])

    check(function, np.int32(3), floats(2, 3), unknown=unknown)


@pytest.mark.parametrize("grows", [False, True])
def test_elements_may_differ_in_size(style, grows):
    def function(n, x):
        options = {"size": 0 if grows else n, "dynamic_size": grows, "infer_shape": False, "clear_after_read": False}
        array = filled(n, lambda i: x[: (i * 2) % 5], element_shape=[None, 3], **options)
        return array.concat(), array.read(3)

    check(function, np.int32(4), floats(5, 3))


def test_the_shape_of_elements_may_be_known_only_in_the_loop(style):
    check(lambda n, x: filled(n, lambda i: x[x > tf.cast(i * 0, tf.float32)], size=n).stack(), np.int32(3), floats(9))


def test_a_list_is_written_in_one_branch():
    def function(x):
        def body(i, array):
            return i + 1, tf.cond(x[i] > 0, lambda: array.write(array.size(), x[i]), lambda: array)

        array = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        return tf.while_loop(lambda i, _: i < tf.size(x), body, [0, array])[1].stack()

    check(function, floats(9), unknown=True)


def test_scatter_and_split(style):
    def function(x):
        scattered = tf.TensorArray(tf.float32, 4).scatter([2, 0, 3, 1], x)
        return scattered.stack(), tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [1, 3]).read(1)

    check(function, floats(4, 3))


def test_a_list_of_unknown_elements_is_named():
    def function(x):
        items = tf.raw_ops.TensorListReserve(element_shape=-1, num_elements=2, element_dtype=tf.float32, name="memo")
        return x + tf.raw_ops.TensorListStack(input_handle=items, element_shape=-1, element_dtype=tf.float32)

    with pytest.raises(ConversionError, match="the list 'memo'"):
        convert_function(function, floats(2))


@pytest.mark.parametrize("unknown", [(), (0,)])
def test_gradients_of_loops_and_branches(unknown):
    def function(n, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, tf.sin(y @ WEIGHTS)), [0, x])[1]
            y = tf.cond(n > 1, lambda: tf.sin(tf.cos(y)), lambda: tf.exp(y))
        return tape.gradient(y, x)

    check(function, np.int32(3), floats(2, 3), unknown=unknown)


def test_compiled_functions_and_xla_slices():
    @tf.function(jit_compile=True)
    def compiled(x, start):
        return xla.dynamic_update_slice(x, -xla.dynamic_slice(x, start, [2, 2]), start)

    check(lambda x, start: compiled(x, start), floats(4, 3), np.int32([1, 2]))


def test_stablehlo_is_refused():
    with pytest.raises(ConversionError, match="StableHLO"):
        convert_function(lambda x: xla.call_module([x], module="", Tout=[x.dtype], Sout=[x.shape]), floats(2))


@pytest.mark.parametrize("x", [-1.0, 1.0])
def test_branches_that_choose_a_string(x):
    check(lambda x: tf.cond(x > 0, lambda: tf.constant("yes"), lambda: tf.constant("by no means")), np.float32(x))


@pytest.mark.parametrize("index", [-1, 0, 1, 2, 3, 4])
def test_a_frozen_case(index):
    def function(x, index):
        def step(count, x):
            return count + 1, tf.switch_case(count, [lambda: x + 1, lambda: x * x, lambda: -x])

        branches = [lambda: x + 1, lambda: tf.ones([3]), lambda: tf.while_loop(lambda n, _: n < 3, step, [0, x])[1]]
        return tf.switch_case(index, [*branches, lambda: x * 2])

    inputs = floats(3), np.int32(index)
    traced = trace(function, *inputs)
    frozen = convert_variables_to_constants_v2(traced)
    assert "_SwitchN" in {node.op for node in frozen.graph.as_graph_def().node}
    assert_close(run(convert_traced(frozen), *inputs), [traced(*map(tf.constant, inputs))])


@pytest.mark.parametrize("unknown", [(), (0,)])
def test_lists_of_complex_numbers(unknown):
    def function(x):
        spectra = tf.map_fn(tf.signal.rfft, x, fn_output_signature=tf.complex64)
        return tf.scan(lambda total, row: total * 0.5j + row, spectra)

    check(function, floats(3, 8), unknown=unknown)


@pytest.mark.parametrize("length", [2, 4, 6])
def test_a_branch_that_fits_only_the_sizes_it_is_chosen_for(tmp_path, length):
    def function(x):
        rows = tf.shape(x)[0]
        cut_or_padded = tf.cond(
            rows > 4, lambda: tf.slice(x, [0, 0], [4, 3]), lambda: tf.pad(x, [[0, 4 - rows], [0, 0]])
        )
        return cut_or_padded, tf.cond(tf.equal(rows, 2), lambda: tf.reshape(x * x, [1, 6]), lambda: x)

    model = check(function, floats(length, 3), unknown=(0,), reference=function)
    (tmp_path / "model.tflite").write_bytes(bytes(model))
    assert op_names(tflkit.convert(tmp_path / "model.tflite")).count("ADD") <= op_names(model).count("ADD")


@pytest.mark.parametrize("width", [3, 20])
def test_a_body_that_fits_only_the_sizes_it_runs_on(width):
    def function(x):
        def step(x, total):
            return x[:, ::2], total + tf.reduce_sum(tf.nn.conv1d(x, floats(8, 2, 1), 1, "VALID"))

        shapes = [tf.TensorShape([None, None, 2]), tf.TensorShape([])]
        return tf.while_loop(lambda x, _: tf.shape(x)[1] >= 8, step, [x, 0.0], shapes)

    check(function, floats(1, width, 2), unknown=(1,))


@pytest.mark.parametrize("threshold", [-9, 9])
def test_a_branch_that_needs_something_to_be_found(threshold):
    def function(x):
        is_found = x[:, 0] > threshold
        found = x[is_found]
        first = tf.cond(tf.reduce_any(is_found), lambda: tf.reshape(found[:1], [1, 3]) @ WEIGHTS, lambda: x[:1])
        return first, *tf.unstack(found, axis=1)

    check(function, floats(4, 3), reference=function)


def test_a_branch_that_tests_no_size_stays_plain():
    def function(x):
        return tf.cond(tf.reduce_max(x) > 0, lambda: x @ WEIGHTS, lambda: -x)

    assert "SHAPE" not in op_names(check(function, floats(4, 3), unknown=(0,)))


def test_a_slice_whose_stop_turns_out_to_be_zero():
    def function(x):
        def step(count, x):
            return count + 1, tf.concat([x, x[:, :count]], 1)

        shapes = [tf.TensorShape([]), tf.TensorShape([None, None])]
        return tf.while_loop(lambda count, _: count < 3, step, [0, x], shapes)[1]

    check(function, floats(2, 3), unknown=True)
