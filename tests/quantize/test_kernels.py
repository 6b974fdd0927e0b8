"""The `scaling` traits, against the kernels of every runtime."""

import numpy as np
import pytest

from tests.support.graphs import floats
from tests.support.quantization import float_ops, quantized, worst_snr
from tflkit import emit, ops
from tflkit.ir.dtypes import INT8, INT16, INT32

X = floats(6, 2, 4, 4, 8)
WINDOW = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
POOL = {**WINDOW, "filter_height": 2, "filter_width": 2}
PADDINGS = [[0, 0], [1, 1], [1, 2], [0, 0]]
MASK = floats(2, 4, 4, 8) > 0
BIAS = floats(8)


def other(x):
    return ops.ADD(x * 0.5, floats(8, seed=1))


def positive(x):
    return x * 0.25 + 2.0


def flag(condition):
    return emit.cast(condition, INT32)


USES = {
    "ARG_MAX": lambda x: ops.ARG_MAX(x + 20 * np.eye(8, dtype=np.float32)[5], 3, output_type=INT32),
    "ARG_MIN": lambda x: ops.ARG_MIN(x - 20 * np.eye(8, dtype=np.float32)[5], 3, output_type=INT32),
    "AVERAGE_POOL_2D": lambda x: ops.AVERAGE_POOL_2D(x, **POOL),
    "BATCH_MATMUL": lambda x: ops.BATCH_MATMUL(x, other(x), adj_y=True),
    "BATCH_TO_SPACE_ND": lambda x: ops.BATCH_TO_SPACE_ND(x, [2, 1], [[0, 0], [0, 1]]),
    "BROADCAST_TO": lambda x: ops.BROADCAST_TO(x, [3, 2, 4, 4, 8]),
    "CONCATENATION": lambda x: ops.CONCATENATION(x, other(x), X[1], axis=3),
    "CONV_2D": lambda x: ops.CONV_2D(x, floats(8, 3, 3, 8), BIAS, **WINDOW, fused_activation_function="RELU"),
    "DEPTHWISE_CONV_2D": lambda x: ops.DEPTHWISE_CONV_2D(
        x, floats(1, 3, 3, 16), floats(16), **WINDOW, depth_multiplier=2
    ),
    "DEPTH_TO_SPACE": lambda x: ops.DEPTH_TO_SPACE(x, block_size=2),
    "DYNAMIC_UPDATE_SLICE": lambda x: ops.DYNAMIC_UPDATE_SLICE(x, other(x)[:1], [1, 0, 0, 0]),
    "EXP": lambda x: ops.EXP(x * 0.25),
    "EXPAND_DIMS": lambda x: ops.EXPAND_DIMS(x, 1),
    "FILL": lambda x: ops.FILL(ops.SHAPE(x), 0.5) + x,
    "FULLY_CONNECTED": lambda x: ops.FULLY_CONNECTED(x, floats(8, 8), BIAS, keep_num_dims=True),
    "GATHER": lambda x: ops.GATHER(x, [3, 0], axis=1),
    "GATHER_ND": lambda x: ops.GATHER_ND(x, [[1, 2], [0, 3]]),
    "LEAKY_RELU": lambda x: ops.LEAKY_RELU(x, alpha=0.2),
    "LOG": lambda x: ops.LOG(positive(x)),
    "MAX_POOL_2D": lambda x: ops.MAX_POOL_2D(x, **POOL),
    "MIRROR_PAD": lambda x: ops.MIRROR_PAD(x, PADDINGS),
    "PACK": lambda x: ops.PACK(x, other(x), values_count=2),
    "PAD": lambda x: ops.PAD(x + 1.0, PADDINGS),
    "PADV2": lambda x: ops.PADV2(x, PADDINGS, 1.5),
    "PRELU": lambda x: ops.PRELU(x, BIAS),
    "RESHAPE": lambda x: ops.RESHAPE(x, [8, 32]),
    "RESIZE_BILINEAR": lambda x: ops.RESIZE_BILINEAR(x, [7, 8], half_pixel_centers=True),
    "RESIZE_NEAREST_NEIGHBOR": lambda x: ops.RESIZE_NEAREST_NEIGHBOR(x, [7, 8]),
    "REVERSE_V2": lambda x: ops.REVERSE_V2(x, [1]),
    "RSQRT": lambda x: ops.RSQRT(positive(x)),
    "SELECT": lambda x: ops.SELECT(MASK, x, other(x)),
    "SELECT_V2": lambda x: ops.SELECT_V2(MASK, x, 0.5),
    "SLICE": lambda x: ops.SLICE(x, [0, 1, 1, 0], [2, 2, 2, 8]),
    "SOFTMAX": lambda x: ops.SOFTMAX(x, beta=1.0),
    "SPACE_TO_BATCH_ND": lambda x: ops.SPACE_TO_BATCH_ND(x + 1.0, [2, 2], [[1, 1], [0, 0]]),
    "SPACE_TO_DEPTH": lambda x: ops.SPACE_TO_DEPTH(x, block_size=2),
    "SPLIT": lambda x: ops.SPLIT.results(3, x, num_splits=2),
    "SPLIT_V": lambda x: ops.SPLIT_V.results(x, [3, 5], 3, num_splits=2),
    "SQRT": lambda x: ops.SQRT(positive(x)),
    "SQUEEZE": lambda x: ops.SQUEEZE(x[:1], squeeze_dims=(0,)),
    "STRIDED_SLICE": lambda x: ops.STRIDED_SLICE(x, [0, 0, 0, 0], [2, 4, 4, 8], [1, 2, 1, 3]),
    "TILE": lambda x: ops.TILE(x, [1, 2, 1, 1]),
    "TRANSPOSE": lambda x: ops.TRANSPOSE(x, [0, 3, 1, 2]),
    "TRANSPOSE_CONV": lambda x: ops.TRANSPOSE_CONV([2, 4, 4, 8], floats(8, 3, 3, 8), x, BIAS, **WINDOW),
    "UNPACK": lambda x: ops.UNPACK.results(x, num=2),
}
for name in ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"):
    USES[name] = lambda x, op=ops.BUILTINS[name]: [op(x, other(x)), op(x, BIAS)]
for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"):
    USES[name] = lambda x, op=ops.BUILTINS[name]: [op(x, [1, 2], keep_dims=True), op(x, [3])]
for name in ("LESS", "GREATER_EQUAL"):
    USES[name] = lambda x, op=ops.BUILTINS[name]: flag(op(x + np.where(MASK, 9, -9).astype(np.float32), 0.5))

SCALED = [(op, dtype) for op in ops.BUILTINS.values() if op.scaling for dtype in op.scaled_dtypes]
SCALED += [(ops.LESS, INT8), (ops.GREATER_EQUAL, INT16)]


@pytest.mark.parametrize(("op", "dtype"), SCALED, ids=str)
def test_each_integer_kernel_follows_the_float_one(op, dtype):
    use = USES.get(op.name, op)
    model = quantized(use, X, scheme="int8" if dtype == INT8 else "int16x8", integer_only=True, min_snr=-99)
    assert not float_ops(model)
    assert worst_snr(model, use, X[0]) > (38 if dtype == INT16 else 25)
