import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2

from tests.support.graphs import floats, integers
from tests.support.oracle import check


def check_compiled(function, *inputs, **options):
    compiled = tf.function(function, jit_compile=True, autograph=False)
    check(lambda *arguments: compiled(*arguments), *inputs, **options)


@pytest.mark.parametrize("unknown", [(), (0,)])
def test_padding_sorting_and_broadcasting(unknown):
    def function(x):
        return [
            xla.pad(x, 7.0, [1, -1], [-2, 2], [2, 0]),
            xla.sort(x),
            xla.key_value_sort(x, x * x),
            gen_xla_ops.xla_broadcast_helper(x, x[:, 0], [0]),
            xla.optimization_barrier(x, -x),
        ]

    check_compiled(function, floats(4, 5), unknown=unknown)


@pytest.mark.parametrize(("dtype", "result"), [(np.float32, tf.float32), (np.int8, tf.int32)])
def test_dot(dtype, result):
    numbers = xla_data_pb2.DotDimensionNumbers(
        lhs_contracting_dimensions=[0],
        rhs_contracting_dimensions=[3],
        lhs_batch_dimensions=[2],
        rhs_batch_dimensions=[1],
    )
    x, y = (integers(*shape, low=-99, high=99, dtype=dtype) for shape in ((4, 3, 2), (5, 2, 6, 4)))
    check_compiled(lambda x, y: xla.dot_general(x, y, numbers, preferred_element_type=result), x, y)


def test_older_products():
    numbers = xla_data_pb2.DotDimensionNumbers(lhs_contracting_dimensions=[0], rhs_contracting_dimensions=[0])

    def function(x):
        dot = gen_xla_ops.xla_dot(x, -x, numbers.SerializeToString(), b"")
        return dot, gen_xla_ops.xla_einsum(x, gen_xla_ops.xla_sharding(x), "ab,cb->ca")

    check_compiled(function, floats(4, 3))


@pytest.mark.parametrize("groups", [1, 2])
def test_convolution(groups):
    numbers = xla_data_pb2.ConvolutionDimensionNumbers(
        input_batch_dimension=0,
        input_feature_dimension=1,
        input_spatial_dimensions=[3, 2],
        kernel_output_feature_dimension=0,
        kernel_input_feature_dimension=1,
        kernel_spatial_dimensions=[2, 3],
        output_batch_dimension=1,
        output_feature_dimension=2,
        output_spatial_dimensions=[3, 0],
    )
    filters = floats(6, 4 // groups, 3, 2)

    def function(x):
        return xla.conv(x, filters, [2, 1], [[1, 2], [-1, 0]], [2, 1], [1, 2], numbers, groups, use_v2=groups > 1)

    check_compiled(function, floats(2, 4, 7, 5), unknown=(0,))


@pytest.mark.parametrize(
    ("starts", "sizes", "offsets", "collapsed", "indexed", "vector_axis"),
    [
        ((3, 2), [1, 1, 6], [1], [0, 1], [0, 1], 1),
        ((2, 3, 2), [2, 3, 4], [0, 2, 4], [], [2, 0], 0),
        ((3,), [3, 1, 2], [0, 1], [1], [1], 1),
        ((1,), [4, 5, 2], [0, 1, 2], [], [2], 0),
    ],
)
def test_gather(starts, sizes, offsets, collapsed, indexed, vector_axis):
    numbers = xla_data_pb2.GatherDimensionNumbers(
        offset_dims=offsets, collapsed_slice_dims=collapsed, start_index_map=indexed, index_vector_dim=vector_axis
    )
    check_compiled(lambda x, at: xla.gather(x, at, numbers, sizes), floats(4, 5, 6), integers(*starts, low=-1, high=7))
