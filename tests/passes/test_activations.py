import math

import numpy as np
import pytest

from tests.support.graphs import floats, optimized_ops
from tflkit import emit, ops
from tflkit.ir import Const

X = 4 * floats(2, 5, 5, 3)
SLOPES = Const(floats(3))
ROOT_HALF, GELU_SLOPE = math.sqrt(0.5), math.sqrt(2 / math.pi)


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda x: emit.maximum(x, 0), "RELU"),
        (lambda x: emit.clip(x, 0, 6), "RELU6"),
        (lambda x: emit.minimum(ops.RELU(x), 6), "RELU6"),
        (lambda x: emit.clip(x, -1, 1), "RELU_N1_TO_1"),
        (lambda x: 0.5 * x * (1 + ops.ERF(x / math.sqrt(2))), "GELU"),
        (lambda x: x * (0.5 + 0.5 * ops.ERF(x * ROOT_HALF)), "GELU"),
        (lambda x: x * (ops.ERF(x * ROOT_HALF) + 1) * 0.5, "GELU"),
        (lambda x: 0.5 * x * ops.ERFC(-x * ROOT_HALF), "GELU"),
        (lambda x: 0.5 * x * (1 + ops.TANH(GELU_SLOPE * (x + 0.044715 * ops.POW(x, 3)))), "GELU"),
        (lambda x: x * 0.5 * (1 + ops.TANH(x * 0.7978845608 * (1 + 0.044715 * x * x))), "GELU"),
        (lambda x: x * (ops.RELU6(x + 3) / 6), "HARD_SWISH"),
        (lambda x: ops.RELU6(3 + x) * x * (1 / 6), "HARD_SWISH"),
        (lambda x: x * emit.clip(x / 6 + 0.5, 0, 1), "HARD_SWISH"),
        (lambda x: ops.RELU(x) + -SLOPES * ops.RELU(-x), "PRELU"),
        (lambda x: ops.RELU(x) - SLOPES * ops.RELU(-x), "PRELU"),
        (lambda x: emit.minimum(x, 0) * SLOPES + emit.maximum(x, 0), "PRELU"),
        (lambda x: emit.where(x > 0, x, x * SLOPES), "PRELU"),
        (lambda x: emit.where(x < 0, 0.1 * x, x), "LEAKY_RELU"),
        (lambda x: emit.maximum(x, 0.2 * x), "LEAKY_RELU"),
    ],
)
def test_found(function, op):
    assert optimized_ops(function, X) == [op]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: emit.clip(x, 1, 6),
        lambda x: emit.maximum(x, np.zeros((1,) * 5, np.float32)),
        lambda x: 0.5 * x * (1 + ops.ERF(x * 0.7)),
        lambda x: 0.5 * x * (2 + ops.ERF(x * ROOT_HALF)),
        lambda x: 0.5 * x * ops.ERFC(x * ROOT_HALF),
        lambda x: 0.5 * x * (1 + ops.TANH(GELU_SLOPE * (x + 0.05 * ops.POW(x, 3)))),
        lambda x: ops.TANH(x) * ops.RELU6(x + 3),
        lambda x: x * ops.RELU6(x + 2),
        lambda x: x * emit.clip(0.2 * x + 0.5, 0, 1),
        lambda x: SLOPES * ops.RELU(-x) - ops.RELU(x),
        lambda x: emit.where(x > 1, x, x * SLOPES),
        lambda x: emit.maximum(x, 1.5 * x),
    ],
)
def test_lookalikes_stay(function):
    assert not {"GELU", "HARD_SWISH", "PRELU", "LEAKY_RELU", "RELU_N1_TO_1"} & set(optimized_ops(function, X))


@pytest.mark.parametrize("binary", [ops.ADD, ops.SUB, ops.MUL, ops.DIV])
def test_fusion(binary):
    assert optimized_ops(lambda x, y: ops.RELU6(binary(x, y)), X, X[::-1] + 9) == [binary.name]
    assert optimized_ops(lambda x, y: ops.TANH(binary(x, y)), X, X[::-1] + 9) == [binary.name, "TANH"]


def test_no_fusion_when_the_plain_result_is_needed():
    assert optimized_ops(lambda x: (ops.RELU(y := x + SLOPES), y), X) == ["ADD", "RELU"]


@pytest.mark.parametrize("activation", ["RELU", "TANH"])
def test_an_activation_that_came_fused_blocks_merging(activation):
    assert optimized_ops(lambda x: ops.MUL(x, 2, fused_activation_function=activation) * -3, X) == ["MUL", "MUL"]
