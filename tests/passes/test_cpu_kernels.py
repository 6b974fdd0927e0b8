import pytest

from tests.support.graphs import floats, optimized_ops
from tflkit import emit, ops, passes
from tflkit.ir import Const
from tflkit.passes import cpu_kernels

STEPS = [*passes.OPTIMIZATIONS, passes.suit_cpu_kernels]


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2)])
@pytest.mark.parametrize(("window", "parts"), [((5, 5), 1), ((7, 7), 3), ((9, 9), 4), ((6, 6), 2), ((1, 31), 2)])
def test_large_depthwise(window, parts, stride, dilation, padding):
    def layer(x):
        strides = (min(stride, window[0]), stride)
        return ops.RELU(emit.convolve_depthwise(x, Const(floats(*window, 3, 1)), strides, [dilation] * 2, padding) + 1)

    names = optimized_ops(layer, floats(2, 20, 63, 3), unknown=(0, 1), steps=STEPS)
    assert names.count("DEPTHWISE_CONV_2D") == parts


@pytest.mark.parametrize(("length", "shared", "parts"), [(64, False, 3), (64, True, 1), (32, False, 1)])
def test_long_attention(monkeypatch, length, shared, parts):
    monkeypatch.setattr(cpu_kernels, "_LARGEST_CACHED_SCORES", 40_000)

    def attention(x):
        weights = emit.softmax(emit.matmul(x, ops.TANH(x), transpose_y=True))
        return emit.matmul(weights, -x), weights if shared else x

    assert optimized_ops(attention, floats(1, 6, length, 4), steps=STEPS).count("SOFTMAX") == parts
