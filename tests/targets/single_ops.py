"""One small use of each op, in float and in int8, to hold the targets' tables against the real back ends."""

import numpy as np

from tests.support.graphs import build, floats
from tflkit import Model, emit, ops
from tflkit.ir import Const, Quantization, Type, Value
from tflkit.ir.dtypes import FLOAT32, INT8, INT32
from tflkit.ir.op import FixedRange

IMAGE = np.abs(floats(1, 4, 4, 8)) + 0.5
SLIDE = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
POOL = {**SLIDE, "filter_height": 2, "filter_width": 2}
UNARY = """ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH L2_NORMALIZATION LOG LOGISTIC LOG_SOFTMAX NEG RELU RELU6
    RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH ZEROS_LIKE"""
BINARY = """ADD DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL MAXIMUM MINIMUM MUL NOT_EQUAL POW
    PRELU SQUARED_DIFFERENCE SUB"""
PADS = [[0, 0], [1, 1], [1, 0], [0, 0]]

USES = {
    **{name: getattr(ops, name) for name in UNARY.split()},
    **{name: lambda x, name=name: getattr(ops, name)(x, np.arange(1, 9, dtype=FLOAT32) / 4) for name in BINARY.split()},
    **{
        name: lambda x, name=name: getattr(ops, name)(x, [1, 2]) for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
    },
    **{name: lambda x, name=name: getattr(ops, name)(x, 3, output_type=INT32) for name in ("ARG_MAX", "ARG_MIN")},
    "ADD_N": lambda x: ops.ADD_N(x, x, x),
    "AVERAGE_POOL_2D": lambda x: ops.AVERAGE_POOL_2D(x, **POOL),
    "BATCH_MATMUL": lambda x: ops.BATCH_MATMUL(x, x, adj_y=True),
    "BROADCAST_TO": lambda x: ops.BROADCAST_TO(x, [2, 4, 4, 8]),
    "CAST": lambda x: emit.cast(x, INT32),
    "CONCATENATION": lambda x: emit.concat([x, x], 3),
    "CONV_2D": lambda x: ops.CONV_2D(x, floats(8, 2, 2, 8), floats(8), **SLIDE),
    "CUMSUM": lambda x: ops.CUMSUM(x, 3),
    "DEPTHWISE_CONV_2D": lambda x: ops.DEPTHWISE_CONV_2D(x, floats(1, 2, 2, 8), floats(8), **SLIDE, depth_multiplier=1),
    "DEPTH_TO_SPACE": lambda x: ops.DEPTH_TO_SPACE(x, block_size=2),
    "EXPAND_DIMS": lambda x: ops.EXPAND_DIMS(x, 0),
    "FULLY_CONNECTED": lambda x: ops.FULLY_CONNECTED(x, floats(8, 128), floats(8)),
    "GATHER": lambda x: ops.GATHER(x, [2, 0], axis=3),
    "GATHER_ND": lambda x: ops.GATHER_ND(x, [[0, 2], [0, 1]]),
    "LEAKY_RELU": lambda x: ops.LEAKY_RELU(x, alpha=0.1),
    "MAX_POOL_2D": lambda x: ops.MAX_POOL_2D(x, **POOL),
    "MIRROR_PAD": lambda x: ops.MIRROR_PAD(x, PADS),
    "PACK": lambda x: emit.stack([x, x]),
    "PAD": lambda x: ops.PAD(x, PADS),
    "PADV2": lambda x: ops.PADV2(x, PADS, 1.0),
    "RESHAPE": lambda x: ops.RESHAPE(x, [16, 8]),
    "RESIZE_BILINEAR": lambda x: ops.RESIZE_BILINEAR(x, [8, 8]),
    "RESIZE_NEAREST_NEIGHBOR": lambda x: ops.RESIZE_NEAREST_NEIGHBOR(x, [8, 8]),
    "REVERSE_V2": lambda x: ops.REVERSE_V2(x, [1]),
    "SELECT_V2": lambda x: ops.SELECT_V2(IMAGE > 1, x, IMAGE * 2),
    "SLICE": lambda x: x[:, 1:3],
    "SOFTMAX": emit.softmax,
    "SPACE_TO_BATCH_ND": lambda x: ops.SPACE_TO_BATCH_ND(x, [2, 2], [[0, 0], [0, 0]]),
    "SPACE_TO_DEPTH": lambda x: ops.SPACE_TO_DEPTH(x, block_size=2),
    "SPLIT": lambda x: emit.split(x, 2, 3),
    "SPLIT_V": lambda x: emit.split(x, [3, 5], 3),
    "SQUEEZE": lambda x: ops.SQUEEZE(x, squeeze_dims=(0,)),
    "STRIDED_SLICE": lambda x: x[:, ::2],
    "TILE": lambda x: ops.TILE(x, [1, 2, 1, 1]),
    "TRANSPOSE": lambda x: ops.TRANSPOSE(x, [0, 2, 1, 3]),
    "TRANSPOSE_CONV": lambda x: ops.TRANSPOSE_CONV([1, 4, 4, 8], floats(8, 2, 2, 8), x, floats(8), **SLIDE),
    "UNPACK": lambda x: emit.unstack(x, 1),
}

INTEGER_USES = [name for name in USES if ops.BUILTINS[name].scaling or name.startswith("ARG")]
SCALE = 1 / 16


def single(name, integer=False):
    return side_by_side([name], integer)


def side_by_side(names, integer=False, then=()):
    """A model in which each op reads the one input, and that input. The ops of `then` follow the last result."""

    def function(x):
        results = [USES[name](x) for name in names]
        for op in then:
            results[-1] = op(results[-1])
        return [part for result in results for part in ([result] if isinstance(result, Value) else result)]

    module = build(function, IMAGE)
    if not integer:
        return Model(module), IMAGE
    [graph] = module.roots
    for node in graph.nodes:
        bias = node.inputs[-1] if node.op.weight_axis is not None else None
        node.set_inputs([_quantized(x, x is bias) if isinstance(x, Const) and x.is_float else x for x in node.inputs])
        for value in (*node.inputs, *node.outputs):
            fixed = node.op.scaling if value.node is node and isinstance(node.op.scaling, FixedRange) else (SCALE, 0)
            if value.is_float:
                value.type = Type(INT8, value.shape, Quantization((fixed[0],), (fixed[1],)))
    return Model(module), _quantized(Const(IMAGE), False).array


def _quantized(constant, is_bias):
    scale = SCALE**2 if is_bias else SCALE
    return Const(np.rint(constant.array / scale).astype(INT32 if is_bias else INT8), "", Quantization((scale,), (0,)))
