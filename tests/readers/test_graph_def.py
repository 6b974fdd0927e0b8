import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework import types_pb2
from tensorflow.python.framework import function, function_def_to_graph

from tflkit.errors import SourceError
from tflkit.ir.data import Deferred, load
from tflkit.ir.dtypes import FLOAT32, INT32, RESOURCE, STRING, VARIANT, dtype_named
from tflkit.readers import read_program
from tflkit.readers.records import Port
from tflkit.readers.tensors import decode_dtype

tf1 = tf.compat.v1


@pytest.fixture(params=["binary", "text"])
def read(request, tmp_path):
    def write_and_read(graph_def):
        path = tf.io.write_graph(graph_def, str(tmp_path), "graph", as_text=request.param == "text")
        return read_program(tmp_path / path)

    return write_and_read


@pytest.fixture
def constant(read):
    def decode(tensor):
        graph_def = tf1.GraphDef()
        target = graph_def.node.add(name="c", op="Const").attr["value"].tensor
        text_format.Parse(tensor, target) if isinstance(tensor, str) else target.CopyFrom(tensor)
        return read(graph_def).graph.records["c"].attrs["value"]

    return decode


def test_edges_and_attributes(read):
    with tf.Graph().as_default() as graph:
        x = tf1.placeholder(tf.float32, [None, 4, 4, 2], name="x")
        tf1.placeholder(tf.string, name="anything")
        _, second = tf.split(x, 2, axis=3, name="halves")
        with tf.control_dependencies([tf.no_op(name="first")]):
            tf.nn.max_pool2d(second, 2, 1, "SAME", name="pool")
        tf.nn.leaky_relu(x, 0.25, name="leaky")
        tf1.assign(tf1.Variable(1, name="counter", use_resource=False), 2, name="set")
    program = read(graph.as_graph_def(add_shapes=True))
    records = program.graph.records

    assert list(records) == [op.name for op in graph.get_operations()]
    assert program.producer == graph.graph_def_versions.producer
    assert (records["pool"].inputs, records["pool"].after) == ([Port("halves", 1)], ["first"])
    assert dict(records["pool"].attrs) == {
        "T": FLOAT32,
        "_output_shapes": ((None, 4, 4, 1),),
        "data_format": "NHWC",
        "explicit_paddings": (),
        "ksize": (1, 2, 2, 1),
        "padding": "SAME",
        "strides": (1, 1, 1, 1),
    }
    assert records["anything"].attrs["shape"] is None
    assert records["leaky"].attrs["alpha"] == 0.25
    assert records["set"].attrs["validate_shape"] is True
    assert records["leaky"].attrs.get("absent") is None
    assert "absent" not in records["leaky"].attrs


def test_functions_are_wired_as_tensorflow_wires_them(read):
    counter = tf.Variable(0)

    @tf.function
    def inner(x, examples):
        counter.assign_add(1)
        features = {"a": tf.io.VarLenFeature(tf.int64), "b": tf.io.VarLenFeature(tf.float32)}
        parsed = tf.io.parse_example(examples, {**features, "c": tf.io.FixedLenFeature([], tf.float32)})
        return tf.unique_with_counts(x).count, tf.unstack(x)[2], parsed["b"].values, parsed["c"], x

    outer = tf.function(inner.__call__).get_concrete_function(tf.TensorSpec([3]), tf.TensorSpec([1], tf.string))
    graph_def = outer.graph.as_graph_def()
    program = read(graph_def)

    [call] = [record for record in program.graph.records.values() if record.op == "StatefulPartitionedCall"]
    assert call.attrs["Tin"] == (FLOAT32, STRING, RESOURCE)
    ours = program.functions[call.attrs["f"]]
    theirs = function_def_to_graph.function_def_to_graph(graph_def.library.function[0])

    def ports(tensors):
        return [Port(tensor.op.name, tensor.value_index) for tensor in tensors]

    assert ours.parameters == [tensor.op.name for tensor in theirs.inputs]
    assert ours.results == ports(theirs.outputs)
    assert ours.effects == [op.name for op in theirs.control_outputs] == ["AssignAddVariableOp"]
    for name, record in ours.records.items():
        assert record.inputs == ports(theirs.get_operation_by_name(name).inputs)
    assert max(port.result for record in ours.records.values() for port in record.inputs) == 6


def test_a_function_used_as_an_op_is_a_call(read):
    with tf.Graph().as_default() as graph:
        pair = function.Defun(tf.float32, func_name="Pair")(lambda x: (x + 1, x - 1))
        second = function.Defun(tf.float32, func_name="Second")(lambda x: pair(x)[1])
        second(tf1.placeholder(tf.float32), name="call")
    program = read(graph.as_graph_def())
    call = program.graph.records["call"]
    assert (call.op, call.attrs["f"]) == ("StatefulPartitionedCall", "Second")
    assert program.functions["Second"].results == [Port("Pair", 1)]


def test_every_element_type_is_known():
    for name, number in types_pb2.DataType.items()[1:]:
        official = tf.as_dtype(number % 100)
        if official.is_quantized:
            assert decode_dtype(number) == np.dtype(official.as_numpy_dtype)[0], name
        else:
            assert decode_dtype(number) == dtype_named(official.name), name
    assert decode_dtype(types_pb2.DT_VARIANT) == VARIANT
    with pytest.raises(SourceError, match="number 99"):
        decode_dtype(99)


TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 complex128"


@pytest.mark.parametrize("name", [*TYPES.split(), "float8_e4m3fn", "int4"])
def test_constants_of_every_type(constant, name):
    dtype = dtype_named(name)
    values = (np.array([[-3, 0, 2], [7, -1, 1]]) * (1 + 2j if dtype.kind == "c" else 1)).astype(dtype)
    for array, shape in [(values, None), (values[0, 0], None), (values[0, 0], [2, 2]), (values[:0], None)]:
        tensor = tf.make_tensor_proto(array, shape=shape)
        decoded = constant(tensor)
        assert decoded.dtype == dtype
        expected = tf.io.parse_tensor(tensor.SerializeToString(), name).numpy()
        np.testing.assert_array_equal(decoded, np.asarray(expected, dtype), strict=True)


def test_string_constants(constant):
    strings = [[b"", b"\xff\x00"], [b"x" * 300, "é".encode()]]
    assert constant(tf.make_tensor_proto(strings)).tolist() == strings
    assert constant(tf.make_tensor_proto(b"one")).item() == b"one"
    assert constant("dtype: DT_STRING tensor_shape {dim {size: 2}}").tolist() == [b"", b""]
    packed = r'dtype: DT_STRING tensor_shape {dim {size: 2}} tensor_content: "\001\002abc"'
    assert constant(packed).tolist() == [b"a", b"bc"]


def test_a_short_list_repeats_its_last_value(constant):
    assert constant("dtype: DT_INT32 tensor_shape {dim {size: 4}} int_val: [5, 6]").tolist() == [5, 6, 6, 6]
    assert constant("dtype: DT_INT32 tensor_shape {dim {size: 2}}").tolist() == [0, 0]


def test_large_constants_take_no_memory(constant):
    values = np.arange(5000, dtype=np.int32)
    deferred = constant(tf.make_tensor_proto(values))
    assert isinstance(deferred, Deferred)
    assert (deferred.dtype, deferred.shape) == (INT32, (5000,))
    np.testing.assert_array_equal(deferred.load(), values)
    splat = constant("dtype: DT_FLOAT tensor_shape {dim {size: 10000} dim {size: 10000}} float_val: 2")
    assert (splat.shape, splat.strides, splat[-1, -1]) == ((10000, 10000), (0, 0), 2)


@pytest.mark.parametrize(
    "tensor",
    [
        "dtype: DT_FLOAT tensor_shape {dim {size: -1}}",
        "dtype: DT_FLOAT tensor_shape {unknown_rank: true}",
        "dtype: DT_FLOAT tensor_shape {dim {size: 0} dim {size: 4000000000000} dim {size: 4000000000000}}",
        "dtype: DT_FLOAT tensor_shape {dim {size: 10000000000}} float_val: [1, 2]",
        "dtype: DT_FLOAT tensor_shape {" + "dim {size: 1}" * 100 + "}",
        "dtype: DT_FLOAT tensor_shape {dim {size: 2}} tensor_content: 'abc'",
        "dtype: DT_FLOAT tensor_shape {dim {size: 20000}} tensor_content: 'abcd'",
        "dtype: DT_STRING tensor_shape {dim {size: 2000000000}} tensor_content: 'abc'",
        "dtype: DT_COMPLEX64 scomplex_val: 1",
        "dtype: DT_VARIANT",
        "float_val: 1",
    ],
    ids=lambda tensor: tensor[:70],
)
def test_absurd_constants_are_refused(constant, tensor):
    with pytest.raises(SourceError):
        load(constant(tensor))


@pytest.mark.parametrize("edge", ["missing", "^missing", "a:b", "a:-1", "a:1:2:3", "a:" + "9" * 5000], ids=len)
def test_a_dangling_edge_spoils_only_its_own_node(read, edge):
    graph_def = tf1.GraphDef(node=[{"name": "a", "op": "NoOp"}, {"name": "b", "op": "Neg", "input": [edge]}])
    records = read(graph_def).graph.records
    assert records["a"].op == "NoOp"
    with pytest.raises(SourceError, match="not in its graph"):
        records["b"]


def test_nodes_must_have_distinct_names(read):
    with pytest.raises(SourceError, match="same name"):
        read(tf1.GraphDef(node=[{"name": "a", "op": "NoOp"}] * 2))


def test_the_order_of_an_unknown_ops_outputs_is_not_guessed(read):
    graph_def = tf1.GraphDef()
    graph_def.node.add(name="x", op="Placeholder")
    body = graph_def.library.function.add()
    body.signature.name = "f"
    body.node_def.add(name="detect", op="AcmeDetect")
    for output in ("boxes", "scores"):
        body.signature.output_arg.add(name=output)
        body.ret[output] = f"detect:{output}:0"
    with pytest.raises(SourceError, match="in which order"):
        read(graph_def).functions["f"]
