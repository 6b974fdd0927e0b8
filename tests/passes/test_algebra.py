import numpy as np
import pytest

from tests.support.graphs import floats, integers, optimized_ops
from tflkit import emit, ops
from tflkit.ir import Const
from tflkit.ir.dtypes import FLOAT32, INT8, INT32, INT64

X = floats(2, 3, 4)
ROW = Const(floats(4) + 3)


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: ops.TANH(1 * (x + 0) / 1 - 0), ["TANH"]),
        (lambda x: x + np.zeros((1, 1, 1, 1), np.float32), ["RESHAPE"]),
        (lambda x: 2 * (-x * ROW) / 3, ["MUL"]),
        (lambda x: (x * 1e30) * 1e-30, ["MUL", "MUL"]),
        (lambda x: (x * ROW) * Const(floats(3, 1)), ["MUL", "MUL"]),
        (lambda x: (x + 2) - ROW, ["ADD"]),
        (lambda x: (x + 12582912.0) - 12582912.0, ["ADD", "ADD"]),
        (lambda x: (x + 1) + 1e-12, ["ADD", "ADD"]),
        (lambda x: ROW - x, ["SUB"]),
        (lambda x: x * x, ["SQUARE"]),
        (lambda x: ops.POW(x, 3), ["SQUARE", "MUL"]),
        (lambda x: ops.POW(ops.ABS(x), 2.5), ["ABS", "POW"]),
        (lambda x: ops.TANH(ops.NEG(-x)), ["TANH"]),
        (lambda x: emit.maximum(emit.mean(ops.SQUARE(x), 1), 0), ["SQUARE", "MEAN"]),
        (lambda x: ops.RELU(ops.ABS(x)), ["ABS"]),
        (lambda x: emit.maximum(emit.mean(x, 1), 0), ["MEAN", "RELU"]),
        (lambda x: emit.softmax(x + 1e-9), ["SOFTMAX"]),
        (lambda x: emit.softmax(x + ROW), ["ADD", "SOFTMAX"]),
        (lambda x: ops.TANH(x) + ops.TANH(x), ["TANH", "ADD"]),
        (lambda x: x - emit.broadcast_to(x[:, :1], x.shape), ["SLICE", "SUB"]),
        (lambda x: x[:1] - emit.tile(x[:, :1], [1, 3, 1]), ["SLICE", "SLICE", "TILE", "SUB"]),
    ],
)
def test_identities(function, left):
    assert optimized_ops(function, X) == left


@pytest.mark.parametrize("function", [lambda x: x * 0, lambda x: x - x])
def test_nan_survives(function):
    assert len(optimized_ops(function, np.array([np.nan, 1, 2], np.float32))) == 1


def test_division_stays_exact_before_rounding():
    multiples = np.arange(1, 200, dtype=np.float32) * 41
    assert optimized_ops(lambda x: ops.FLOOR(x / 41), multiples) == ["DIV", "FLOOR"]
    assert optimized_ops(lambda x: ops.TANH(x / 41), multiples) == ["MUL", "TANH"]


@pytest.mark.parametrize(("through", "left"), [(INT64, ["NEG"]), (FLOAT32, None), (INT8, None)])
def test_only_a_lossless_round_trip_goes(through, left):
    x = np.array([3, (1 << 24) + 1], np.int32)
    assert optimized_ops(lambda x: -emit.cast(emit.cast(x, through), INT32), x) == (left or ["CAST", "CAST", "NEG"])


def test_indices_are_not_widened():
    indices = integers(5, low=0, high=2)
    assert optimized_ops(lambda x, i: emit.gather(x, emit.cast(i, INT64)), X, indices) == ["GATHER"]
    assert optimized_ops(lambda x, i: emit.gather(x, emit.cast(i, INT64)), X, indices / np.float32(1)) == [
        "CAST",
        "GATHER",
    ]
