"""One use of each builtin, for any element type and rank."""

import numpy as np

from tests.support.graphs import integers
from tflkit import ops
from tflkit.ir.dtypes import INT32, STRING

_SIZES = (2, 3, 2, 2, 3, 2, 2, 2, 2)


def elements(shape, dtype, seed=0):
    """Small positive numbers, which every type holds and every op accepts."""
    numbers = integers(*shape, low=1, high=5, seed=seed)
    if dtype == STRING:
        return np.array(numbers.astype("S"), object)
    return np.asarray(numbers > 2 if dtype == np.bool_ else numbers.astype(dtype))


def _unary(op, **options):
    return lambda x, y: op(x, **options)


def _along_last(op, **options):
    return lambda x, y: op(x, np.array([x.rank - 1], INT32), **options)


def _first(x):
    return elements((), x.dtype, seed=3)


def _pads(x):
    return [[axis % 2, 1] for axis in range(x.rank)]


_POOL = {"padding": "SAME", "stride_h": 1, "stride_w": 1, "filter_height": 2, "filter_width": 2}
_PLAIN = "ABS NEG SIGN FLOOR CEIL ROUND SQUARE SQRT RSQRT EXP LOG SIN COS ZEROS_LIKE RELU RELU6 RELU_N1_TO_1"
_PLAIN += " RELU_0_TO_1 ELU HARD_SWISH LOGISTIC TANH GELU LOGICAL_NOT LOG_SOFTMAX L2_NORMALIZATION WHERE"
_BINARY = "ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD POW ATAN2 SQUARED_DIFFERENCE PRELU MAXIMUM MINIMUM EQUAL NOT_EQUAL LESS"
_BINARY += " LESS_EQUAL GREATER GREATER_EQUAL LOGICAL_AND LOGICAL_OR BITWISE_XOR RIGHT_SHIFT"
_REDUCTIONS = "SUM MEAN REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL REVERSE_V2"

SAMPLES = {
    **{op: _unary(op) for op in map(ops.BUILTINS.get, _PLAIN.split())},
    **{op: op for op in map(ops.BUILTINS.get, _BINARY.split())},
    **{op: _along_last(op) for op in map(ops.BUILTINS.get, _REDUCTIONS.split())},
    ops.LEAKY_RELU: _unary(ops.LEAKY_RELU, alpha=0.5),
    ops.SOFTMAX: _unary(ops.SOFTMAX, beta=1.0),
    ops.ARG_MAX: _along_last(ops.ARG_MAX, output_type=INT32),
    ops.ARG_MIN: _along_last(ops.ARG_MIN, output_type=INT32),
    ops.ADD_N: lambda x, y: ops.ADD_N(x, x, x),
    ops.SELECT_V2: lambda x, y: ops.SELECT_V2(elements(_SIZES[1 : x.rank], np.bool_), x, y),
    ops.SELECT: lambda x, y: ops.SELECT(elements(x.shape, np.bool_), x, elements(x.shape, x.dtype, seed=3)),
    ops.CUMSUM: lambda x, y: ops.CUMSUM(x, 0),
    ops.TOPK_V2: lambda x, y: ops.TOPK_V2.results(x, 2),
    ops.RESHAPE: lambda x, y: ops.RESHAPE(x, [-1]),
    ops.EXPAND_DIMS: lambda x, y: ops.EXPAND_DIMS(x, 0),
    ops.SQUEEZE: lambda x, y: ops.SQUEEZE(y, squeeze_dims=(1,)),
    ops.TRANSPOSE: lambda x, y: ops.TRANSPOSE(x, list(range(x.rank))[::-1]),
    ops.CONCATENATION: lambda x, y: ops.CONCATENATION(x, elements(_SIZES[: x.rank], x.dtype, seed=3), axis=x.rank - 1),
    ops.PACK: lambda x, y: ops.PACK(x, elements(_SIZES[: x.rank], x.dtype, seed=3), values_count=2, axis=x.rank),
    ops.UNPACK: lambda x, y: ops.UNPACK.results(x, num=x.shape[-1], axis=x.rank - 1),
    ops.SPLIT: lambda x, y: ops.SPLIT.results(x.rank - 1, x, num_splits=x.shape[-1]),
    ops.SPLIT_V: lambda x, y: ops.SPLIT_V.results(x, [1, -1], x.rank - 1, num_splits=2),
    ops.TILE: lambda x, y: ops.TILE(x, [1 + axis % 2 for axis in range(x.rank)]),
    ops.BROADCAST_TO: lambda x, y: ops.BROADCAST_TO(y, x.shape),
    ops.FILL: lambda x, y: ops.FILL([2, 3], x),
    ops.RANGE: lambda x, y: ops.RANGE(x, 20, y),
    ops.PAD: lambda x, y: ops.PAD(x, _pads(x)),
    ops.PADV2: lambda x, y: ops.PADV2(x, _pads(x), _first(x)),
    ops.MIRROR_PAD: lambda x, y: ops.MIRROR_PAD(x, _pads(x), mode="REFLECT"),
    ops.SLICE: lambda x, y: ops.SLICE(x, [axis % 2 for axis in range(x.rank)], [1] * (x.rank - 1) + [-1]),
    ops.STRIDED_SLICE: lambda x, y: ops.STRIDED_SLICE(x, [1] * x.rank, [0] * x.rank, [-1] * x.rank, end_mask=0x155),
    ops.GATHER: lambda x, y: ops.GATHER(x, [1, 0, 1], axis=x.rank - 1),
    ops.GATHER_ND: lambda x, y: ops.GATHER_ND(x, [[1], [0], [1]]),
    ops.SCATTER_ND: lambda x, y: ops.SCATTER_ND([[2], [0]], x, [3, *x.shape[1:]]),
    ops.DYNAMIC_UPDATE_SLICE: lambda x, y: ops.DYNAMIC_UPDATE_SLICE(x, y, [axis % 2 for axis in range(x.rank)]),
    ops.ONE_HOT: lambda x, y: ops.ONE_HOT([2, 0], 3, x, _first(x), axis=-1),
    ops.BATCH_MATMUL: lambda x, y: ops.BATCH_MATMUL(x, x, adj_y=True),
    ops.FULLY_CONNECTED: lambda x, y: ops.FULLY_CONNECTED(x, elements((4, x.shape[-1]), x.dtype), keep_num_dims=True),
    ops.MAX_POOL_2D: _unary(ops.MAX_POOL_2D, **_POOL),
    ops.AVERAGE_POOL_2D: _unary(ops.AVERAGE_POOL_2D, **_POOL),
    ops.SPACE_TO_DEPTH: lambda x, y: ops.SPACE_TO_DEPTH(x, block_size=1),
    ops.DEPTH_TO_SPACE: lambda x, y: ops.DEPTH_TO_SPACE(x, block_size=1),
    ops.SPACE_TO_BATCH_ND: lambda x, y: ops.SPACE_TO_BATCH_ND(x, [2, 2], [[1, 0], [0, 0]]),
    ops.BATCH_TO_SPACE_ND: lambda x, y: ops.BATCH_TO_SPACE_ND(x, [2, 1], [[1, 0], [0, 0]]),
    ops.RESIZE_NEAREST_NEIGHBOR: lambda x, y: ops.RESIZE_NEAREST_NEIGHBOR(x, [5, 3]),
}
"""Functions of `x` and of a `y` that broadcasts to it."""

ONLY_RANK = {
    **dict.fromkeys([ops.FILL, ops.RANGE, ops.ONE_HOT], 0),
    **dict.fromkeys([ops.MAX_POOL_2D, ops.AVERAGE_POOL_2D, ops.RESIZE_NEAREST_NEIGHBOR], 4),
    **dict.fromkeys([ops.SPACE_TO_DEPTH, ops.DEPTH_TO_SPACE, ops.SPACE_TO_BATCH_ND, ops.BATCH_TO_SPACE_ND], 4),
}


def operands(op, dtype, rank=2):
    """The `x` and `y` for a sample."""
    shape = _SIZES[: ONLY_RANK.get(op, rank)]
    narrow = [1 if axis % 2 else size for axis, size in enumerate(shape)]
    return elements(shape, dtype), elements(narrow, dtype, seed=1)
