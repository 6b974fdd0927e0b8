"""Transposes, reshapes, and the forms that XNNPACK takes."""

import numpy as np
import pytest

import tflkit
from tests.support.graphs import floats, optimized_ops
from tests.support.oracle import convert_function
from tests.support.runtimes import assert_close, op_names, run
from tflkit import emit, ops
from tflkit.ir import Const

X = floats(2, 3, 4, 6)
WEIGHTS = Const(floats(6, 5))


def first(x):
    return emit.move_axis(x, -1, 1)


def last(x):
    return emit.move_axis(x, 1, -1)


@pytest.mark.parametrize("unknown", [(), (0,)])
@pytest.mark.parametrize(
    "region",
    [
        lambda x: Const(floats(6, 1, 1)) - ops.TANH(x),
        lambda x: Const(floats(4)) / (ops.ABS(x) + 1),
        lambda x: x * ops.LOGISTIC(emit.mean(x, (2, 3), keep_dims=True)),
        lambda x: emit.concat(emit.split(x, 2, 1)[::-1], 2),
        lambda x: emit.pad(x, [(0, 0), (1, 0), (2, 3), (0, 1)], 1.5)[:, 1:, ::2],
        lambda x: emit.softmax(x * 2, 1),
        lambda x: emit.flip(emit.tile(x, [1, 2, 1, 3]), 2),
    ],
)
def test_a_region_changes_layout(region, unknown):
    assert "TRANSPOSE" not in optimized_ops(lambda x: last(region(first(x))), X, unknown=unknown)


def test_a_reduction_swallows_a_transpose():
    assert optimized_ops(lambda x: emit.mean(first(x), (2, 3)), X) == ["MEAN"]


def test_a_transpose_is_not_moved_to_a_larger_tensor():
    assert optimized_ops(lambda x: emit.tile(first(x), [1, 2, 2, 2]), X) == ["TRANSPOSE", "TILE"]
    assert optimized_ops(lambda x: first(emit.tile(x, [1, 2, 2, 2])), X) == ["TRANSPOSE", "TILE"]


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: first(first(x)), ["TRANSPOSE"]),
        (lambda x: ops.TRANSPOSE(x[:, :1], [0, 2, 1, 3]), ["SLICE", "RESHAPE"]),
        (lambda x: emit.matmul(x, emit.move_axis(x, -1, -2)), ["BATCH_MATMUL"]),
        (lambda x: emit.move_axis(emit.matmul(x, -x, transpose_y=True), -1, -2), ["NEG", "BATCH_MATMUL"]),
        (lambda x: emit.move_axis(emit.matmul(x, -x, transpose_y=True), 1, 2), ["NEG", "BATCH_MATMUL", "TRANSPOSE"]),
        (lambda x: emit.reshape(ops.TANH(emit.reshape(x, [-1, 6]) * 2), x.shape), ["MUL", "TANH"]),
        (lambda x: emit.reshape(emit.reshape(x, [-1, 4]) * floats(4), x.shape), ["RESHAPE", "MUL", "RESHAPE"]),
        (lambda x: ops.SQUEEZE(ops.EXPAND_DIMS(emit.reshape(x, [6, -1]), 0)), ["RESHAPE"]),
        (lambda x: emit.reshape(emit.matmul(emit.reshape(x, [-1, 6]), WEIGHTS), [2, 3, 4, 5]), ["FULLY_CONNECTED"]),
        (
            lambda x: emit.reshape(emit.matmul(emit.reshape(x, [-1, 24]), Const(floats(24, 5))), [2, 3, 5]),
            ["RESHAPE", "FULLY_CONNECTED"],
        ),
        (lambda x: emit.reshape(emit.softmax(emit.reshape(x, [6, 4, 6])), x.shape), ["SOFTMAX"]),
        (lambda x: emit.reshape(emit.softmax(emit.reshape(x, [6, 6, 4])), x.shape), ["RESHAPE", "SOFTMAX", "RESHAPE"]),
        (lambda x: emit.expand_dims(emit.mean(x, (1, 2)), 1, 2), ["MEAN"]),
        (lambda x: emit.expand_dims(emit.mean(x, (1, 2)), 2, 3), ["MEAN", "RESHAPE"]),
        (lambda x: -emit.concat(emit.split(x, 3, 1), 1), ["NEG"]),
        (lambda x: emit.concat(emit.split(x, 3, 1), 2), ["SPLIT", "CONCATENATION"]),
        (lambda x: emit.stack([x, -x], 1), ["NEG", "CONCATENATION", "RESHAPE"]),
        (lambda x: emit.stack([x] * 20, 1), ["PACK"]),
        (lambda x: emit.unstack(x, 1), ["RESHAPE", "SPLIT"]),
        (lambda x: emit.split(x, [1, 5], 3), ["SLICE", "SLICE"]),
        (lambda x: emit.concat([x] * 7, 1), ["CONCATENATION"] * 2),
        (lambda x: ops.STRIDED_SLICE(x, [0, -1], [0, 0], [1, 1], end_mask=1, shrink_axis_mask=2), ["SLICE", "RESHAPE"]),
        (lambda x: x[:, ::2], ["STRIDED_SLICE"]),
        (lambda x: -ops.SLICE(x, [0] * 4, [-1] * 4), ["NEG"]),
        (lambda x: emit.gather(x, [1, 2], 2), ["SLICE"]),
        (lambda x: emit.gather(x, [2, 1], 2), ["GATHER"]),
        (lambda x: ops.PADV2(x, [(1, 0)] * 4, 0), ["PAD"]),
        (lambda x: ops.SOFTMAX(x, beta=2.0), ["MUL", "SOFTMAX"]),
        (lambda x: ops.ADD_N(x, x, x), ["ADD", "ADD"]),
        (lambda x: ops.FULLY_CONNECTED(x, x[0, 0], keep_num_dims=True), ["SLICE", "RESHAPE", "BATCH_MATMUL"]),
    ],
)
def test_local_rules(function, left):
    assert optimized_ops(function, X) == left


def test_channels_last_drops_the_edges():
    import tensorflow as tf

    def pooled(x):
        return tf.transpose(tf.nn.max_pool2d(tf.transpose(x, (0, 2, 3, 1)), 2, 1, "SAME"), (0, 3, 1, 2))

    model = convert_function(pooled, X, unknown=(0,), channels_last=["x0", "Identity"])
    assert op_names(model) == ["MAX_POOL_2D"]
    assert_close(run(model, np.moveaxis(X, 1, -1)), [np.moveaxis(pooled(X), 1, -1)])
    with pytest.raises(tflkit.UsageError, match="Did you mean 'x0'"):
        convert_function(pooled, X, channels_last="X0")
