import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import floats, optimized_ops
from tests.support.oracle import check
from tests.support.runtimes import op_names
from tflkit import emit, ops
from tflkit.ir import Const

IMAGE = floats(2, 8, 8, 4)


def conv(x, window=3, stride=1, padding="SAME", seed=0):
    return emit.convolve(x, Const(floats(window, window, 4, 4, seed=seed) / 4), (stride, stride), (1, 1), padding)


@pytest.mark.parametrize(
    ("amounts", "stride", "folds"), [((1, 1), 1, True), ((0, 1), 2, True), ((1, 1), 2, False), ((2, 0), 1, False)]
)
def test_pad_into_convolution(amounts, stride, folds):
    names = optimized_ops(lambda x: conv(x, 3, stride, [amounts, amounts]), IMAGE, unknown=(0,))
    assert names == (["CONV_2D"] if folds else ["PAD", "CONV_2D"])


@pytest.mark.parametrize(
    ("op", "before", "filler", "folds"),
    [
        (ops.MAX_POOL_2D, ops.TANH, -np.inf, True),
        (ops.MAX_POOL_2D, ops.RELU, 0, True),
        (ops.MAX_POOL_2D, ops.TANH, 0, False),
        (ops.AVERAGE_POOL_2D, ops.RELU, 0, False),
    ],
)
def test_pad_into_pool(op, before, filler, folds):
    def pooled(x):
        return emit.pool(op, emit.pad(before(x), [(0, 0), (1, 1), (1, 1), (0, 0)], filler), (3, 3), (1, 1), "VALID")

    assert len(optimized_ops(pooled, IMAGE)) == (2 if folds else 3)


@pytest.mark.parametrize("unknown", [(), (0,), (0, 1)])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("spatial", [1, 2])
def test_dilated_convolution(spatial, padding, unknown):
    filters = floats(*[3] * spatial, 4, 5)

    def dilated(x):
        convolve = lambda x, _, padding: tf.nn.convolution(x, filters, padding=padding)  # noqa: E731
        return tf.nn.with_space_to_batch(x, [2] * spatial, padding, convolve, filter_shape=filters.shape)

    names = op_names(check(dilated, floats(2, *[9] * spatial, 4), unknown=unknown))
    assert not {"SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "PAD", "SHAPE"} & set(names)


def test_a_padded_convolution_between_batch_moves_is_not_dilated():
    def moved(x):
        return ops.BATCH_TO_SPACE_ND(conv(ops.SPACE_TO_BATCH_ND(x, [2, 2], [[0, 0]] * 2)), [2, 2], [[1, 1]] * 2)

    assert len(optimized_ops(moved, IMAGE)) == 3


@pytest.mark.parametrize(("depth", "name"), [(1, "DEPTHWISE_CONV_2D"), (2, "CONV_2D")])
def test_grouped_convolution(depth, name):
    def grouped(x):
        return ops.CONV_2D(x, floats(8, 3, 3, depth), floats(8), padding="SAME", stride_h=1, stride_w=2)

    assert optimized_ops(grouped, IMAGE) == [name]


@pytest.mark.parametrize("size", [7, 8])
def test_stride_moves_up_through_a_residual_block(size):
    def stage(x, keep=False):
        y = ops.RELU(x + conv(ops.RELU(conv(x)), 1))
        return conv(y, 1, 2, seed=1), conv(y, 1, 2, seed=2), y if keep else x

    image = floats(1, size, size, 4)
    assert "DEPTHWISE_CONV_2D" in optimized_ops(stage, image)
    assert "DEPTHWISE_CONV_2D" not in optimized_ops(lambda x: stage(x, keep=True), image)
