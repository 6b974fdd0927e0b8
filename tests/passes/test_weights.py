import numpy as np
import pytest

import tflkit
from tests.support.graphs import build, finished, floats, integers, optimized_ops
from tests.support.runtimes import assert_close, run
from tflkit import emit, ops, passes
from tflkit.ir import Const, builder
from tflkit.ir.dtypes import FLOAT32

IMAGE = floats(2, 6, 6, 4)
K = Const(floats(4) + 3)
DENSE = Const(floats(4, 4))
LAYERS = {
    "FULLY_CONNECTED": lambda x: emit.matmul(x, DENSE),
    "CONV_2D": lambda x: emit.convolve(x, Const(floats(3, 3, 4, 4)), (1, 1), (1, 1), "SAME"),
    "DEPTHWISE_CONV_2D": lambda x: emit.convolve_depthwise(x, Const(floats(3, 3, 4, 1)), (1, 1), (1, 1), "VALID"),
    "TRANSPOSE_CONV": lambda x: emit.convolve_transposed(
        x, Const(floats(3, 3, 4, 4)), (12, 12), (2, 2), (1, 1), "SAME"
    ),
}
dense, conv, depthwise, _ = LAYERS.values()
NORM = ["MEAN", "SUB", "SQUARE", "MEAN", "ADD", "RSQRT", "MUL"]


def layer_norm(x):
    """As Keras spells it."""
    mean = emit.mean(x, -1, keep_dims=True)
    spread = emit.mean(ops.SQUARE(x - mean), -1, keep_dims=True) - ops.SQUARE(emit.mean(x - mean, -1, keep_dims=True))
    factor = ops.RSQRT(emit.maximum(spread, 0) + 1e-3) * K
    return x * factor + (K - mean * factor)


@pytest.mark.parametrize("name", LAYERS)
def test_batch_norm_and_activation_fold(name):
    assert optimized_ops(lambda x: ops.RELU((LAYERS[name](x) + K) * K - 2), IMAGE) == [name]


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: dense(x) * Const(floats(6, 1)), ["MUL"]),
        (lambda x: dense(x) + Const(floats(6, 4)), ["ADD"]),
        (lambda x: dense(x) + Const(floats(1, 1, 1, 1, 4)), ["ADD"]),
        (lambda x: ops.RELU(dense(x)) * -2, ["MUL"]),
        (lambda x: ((y := dense(x)) * K, y), ["MUL"]),
        (lambda x: dense(x) * 1e30, ["MUL"]),
    ],
)
def test_what_must_stay_after_a_layer(function, left):
    assert optimized_ops(function, IMAGE) == ["FULLY_CONNECTED", *left]


@pytest.mark.parametrize("layer", [dense, conv, depthwise])
def test_scale_before_a_layer(layer):
    assert len(optimized_ops(lambda x: layer(x * K), IMAGE)) == 1
    assert len(optimized_ops(lambda x: (layer(y := x * K), ops.TANH(y)), IMAGE)) == 3
    assert len(optimized_ops(lambda x: layer(x * K), IMAGE[..., :1])) == 2


def test_layer_norm_is_minimal():
    assert optimized_ops(layer_norm, IMAGE, unknown=(0,)) == [*NORM, "MUL", "ADD"]


def test_tensorflow_style_norm_is_minimal():
    def norm(x):
        mean = emit.mean(x, (1, 2), keep_dims=True)
        factor = ops.RSQRT(emit.mean(ops.SQUARED_DIFFERENCE(x, mean), (1, 2), keep_dims=True) + 1e-3)
        return x * factor + -mean * factor

    assert optimized_ops(norm, IMAGE) == NORM


def test_a_mean_over_other_axes_is_not_zero():
    def spread(x):
        centered = x - emit.mean(x, 1, keep_dims=True)
        return emit.mean(ops.SQUARE(centered), 2) - ops.SQUARE(emit.mean(centered, 2))

    assert optimized_ops(spread, IMAGE).count("MEAN") == 3


def test_a_norm_folds_into_layers_that_do_not_pad():
    assert optimized_ops(lambda x: dense(layer_norm(x)), IMAGE) == [*NORM, "FULLY_CONNECTED"]
    assert optimized_ops(lambda x: depthwise(layer_norm(x)), IMAGE) == [*NORM, "DEPTHWISE_CONV_2D"]
    assert optimized_ops(lambda x: conv(layer_norm(x)), IMAGE) == [*NORM, "MUL", "ADD", "CONV_2D"]


def test_a_large_offset_is_not_folded():
    assert optimized_ops(lambda x: dense(x - 1e6), IMAGE + 1e6) == ["ADD", "FULLY_CONNECTED"]


def test_attention_scale():
    def scores(x, share=False):
        queries = emit.transpose(dense(x), (0, 2, 1, 3))
        return emit.matmul(queries, x, transpose_y=True) / 8, queries if share else x

    assert "MUL" not in optimized_ops(scores, IMAGE)
    assert "MUL" in optimized_ops(lambda x: scores(x, share=True), IMAGE)


def test_channels_first_flatten():
    weights = Const(floats(144, 3))

    def head(x):
        return emit.matmul(emit.reshape(emit.move_axis(x, -1, 1), [-1, 144]), weights)

    assert optimized_ops(head, IMAGE, unknown=(0,)) == ["RESHAPE", "FULLY_CONNECTED"]
    assert "TRANSPOSE" in optimized_ops(lambda x: head(emit.move_axis(x, 0, 1)), IMAGE)


def test_constant_matrix_becomes_weights():
    assert optimized_ops(lambda x: ops.BATCH_MATMUL(x, DENSE) + K, IMAGE) == ["FULLY_CONNECTED"]
    assert optimized_ops(lambda x: ops.BATCH_MATMUL(x, floats(6, 4, 4)), IMAGE) == ["BATCH_MATMUL"]


@pytest.mark.parametrize(
    ("function", "multiplies"),
    [
        (lambda x, w: (emit.matmul(x, w) * 2, emit.matmul(-x, w)), 1),
        (lambda x, w: (emit.matmul(x, w) * 2, emit.matmul(ops.TANH(x), w) * 2), 0),
        (lambda x, w: emit.matmul(ops.TANH(emit.matmul(x, w)), w, transpose_y=True), 0),
        (lambda x, w: emit.matmul(emit.gather(w, emit.cast(x > 0, np.dtype("int32"))), w), 0),
    ],
)
def test_shared_weights_are_stored_once(function, multiplies):
    weights, x = floats(128, 128) / 8, floats(2, 128)
    assert optimized_ops(lambda x: function(x, Const(weights)), x).count("MUL") == multiplies
    model = finished(build(lambda x: function(x, Const(weights)), x), *passes.OPTIMIZATIONS)
    assert len(bytes(model)) < 1.1 * weights.nbytes


def test_a_fold_does_not_grow_the_file():
    def masked(x):
        return x * emit.cast(emit.arange(300)[:, None] < emit.arange(300), x.dtype)

    assert "LESS" in optimized_ops(masked, floats(300, 300))
    assert len(bytes(finished(build(masked, floats(300, 300))))) < 5000
    assert optimized_ops(lambda x: x + emit.full([300, 300], 2.0), floats(300, 300)) == ["ADD"]


def test_tensors_of_a_file_that_share_a_buffer_stay_shared(tmp_path):
    weights = floats(128, 128)

    def tied(x):
        return ops.FULLY_CONNECTED(x * 3, Const(weights), None) + Const(weights.reshape(1, 128, 128))

    finished(build(tied, floats(128, 128))).save(tmp_path / "tied.tflite")
    assert len(bytes(tflkit.convert(tmp_path / "tied.tflite"))) < 1.1 * weights.nbytes


@pytest.mark.parametrize(
    "unpack",
    [
        lambda packed: emit.cast(emit.concat([packed] * 4), FLOAT32),
        lambda packed: emit.tile(emit.cast(packed, FLOAT32) * floats(256), [4, 1]),
    ],
)
def test_packed_weights_stay_packed(unpack):
    packed, x = integers(128, 256, dtype=np.int8), floats(2, 512)
    steps = [*passes.OPTIMIZATIONS, passes.WholeModule(passes.narrow_constants, {"thorough": False})]
    model = finished(build(lambda x: emit.matmul(x, unpack(Const(packed))), x), *steps)
    assert len(bytes(model)) < 1.1 * packed.nbytes
    assert_close(run(model, x), [x @ unpack_with_folding(unpack, packed)])


def unpack_with_folding(unpack, packed):
    return build(lambda: unpack(Const(packed))).roots[0].outputs[0].array


def test_a_layer_keeps_its_name_through_fusion():
    def block(x):
        builder.current().source_name = "conv"
        y = conv(x)
        builder.current().source_name = "norm"
        return ops.RELU(y * K + K)

    [node] = finished(build(block, IMAGE), *passes.OPTIMIZATIONS).module.roots[0].nodes
    assert node.name == "conv"
