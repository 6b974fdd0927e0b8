"""Nodes that the GPU accelerator takes, but computes wrongly. The tests show each on the real one."""

from collections.abc import Mapping, Sequence

import numpy as np

from tflkit import ops
from tflkit.ir import Node, dims
from tflkit.ir.dtypes import BOOL, INT8, INT32, UINT8
from tflkit.passes.facts import is_nonnegative, scalar
from tflkit.targets import gpu_merges
from tflkit.targets.gpu_lanes import depth, has_spoilt_lanes, works_across_lanes
from tflkit.targets.gpu_merges import LAYERS, POOLS
from tflkit.targets.target import (
    Limit,
    data,
    each,
    is_constant,
    is_padded,
    is_stored,
    numbers,
    optional_input,
    strides,
)

LARGEST_HALF = float(np.finfo(np.float16).max)

_IMAGE_RANK = 4


def leading_paddings(node: Node) -> list[tuple[int, int]]:
    """For the rows and the columns of a SAME transposed convolution: the true padding, and the accelerator's."""
    shapes = (map(dims.smallest, value.shape[1:3]) for value in (node.inputs[2], node.inputs[1], node.output))
    return [
        (max((size - 1) * stride + window - result, 0) // 2, max(window - 1 - (size - 1) % stride, 0) // 2)
        for size, window, result, stride in zip(*shapes, strides(node), strict=True)
    ]


def _pads_rightly(node: Node) -> bool:
    return not is_padded(node) or all(true == assumed for true, assumed in leading_paddings(node))


def can_pad(node: Node) -> bool:
    """The filler goes into the text of a shader, as a float."""
    x = node.inputs[0]
    return bool(x.quantization) or (x.is_float and abs(scalar(optional_input(node, 2)) or 0) <= LARGEST_HALF)


def can_raise(node: Node) -> bool:
    """It computes powers by logarithms, but for squares and cubes."""
    x, power = node.inputs
    exponent, base = scalar(power), scalar(x)
    if exponent is not None and (exponent in (2, 3) or not exponent.is_integer()):
        return True
    return exponent != 0 and (is_nonnegative(x) or (base is not None and base > 0))


def _needs_no_wrapping(node: Node) -> bool:
    """It clamps an integer that does not fit a narrower type."""
    [x], dtype = node.inputs, node.output.dtype
    if x.dtype.kind not in "iu" or dtype.kind not in "iu" or dtype.itemsize > 2 or np.can_cast(x.dtype, dtype):
        return True
    if x.op is not ops.ARG_MAX:
        return False
    return all(dims.smallest(x.inputs[0].shape[axis]) <= np.iinfo(dtype).max + 1 for axis in numbers(x.inputs[1]))


def has_bare_bytes(node: Node) -> bool:
    return any(is_stored(x) and x.dtype in (INT8, UINT8) and not x.quantization for x in data(node))


def is_pointwise_multiplier(node: Node) -> bool:
    x, weights = node.inputs[:2]
    return weights.shape[1:3] == (1, 1) and 1 != x.shape[3] != weights.shape[3]


def _has_slopes_that_load(node: Node) -> bool:
    x, slope = node.inputs
    return slope.size == slope.shape[-1] or (x.rank == _IMAGE_RANK and dims.smallest(x.shape[0]) == 1)


def _parts_do_not_meet(node: Node) -> bool:
    users = {
        user for part in node.outputs for user in part.users if ops.BUILTINS.get(user.op.name, user.op).elementwise
    }
    return all(len(set(user.inputs) & set(node.outputs)) == 1 for user in users)


def _widens_no_layer(node: Node) -> bool:
    """It folds a constant operand into the layer before, whatever the shapes."""
    computed = [x for x in node.inputs if not is_constant(x)]
    if len(computed) != 1 or not (maker := gpu_merges.aliases(computed[0])[-1].op):
        return True
    return ops.BUILTINS.get(maker.name, maker).weight_axis is None or computed[0].size == node.output.size


def _aligns_integers(node: Node) -> bool:
    constants = [x for x in node.inputs if is_constant(x) and x.dtype == INT32 and x.size != 1]
    quantized = [x for x in node.inputs if x.quantization and not is_constant(x)]
    return all(x.rank == node.output.rank for x in (*constants, *quantized))


def has_leading_integers(node: Node) -> bool:
    first = node.inputs[0]
    return is_constant(first) and first.dtype == INT32 and first.size != 1


def _has_no_blocks(node: Node) -> bool:
    return not any(x.quantization and x.quantization.blocks for x in node.inputs)


def _is_not_rejoined(node: Node) -> bool:
    """It drops a join of a split's parts, whichever they are and along whatever axis."""
    [whole] = data(node)
    users = {user for part in node.outputs for user in part.users if user.op.name == "CONCATENATION"}
    joins = (user for user in users if all(part.node is node for part in user.inputs))
    return all(join.inputs == node.outputs and join.output.shape == whole.shape for join in joins)


_AS_IMAGE = Limit(lambda node: node.output.rank == _IMAGE_RANK, "it mistakes the axes unless there are four")
_ALIGNED = Limit(_aligns_integers, "it misaligns an integer operand that has fewer axes")
_IN_ORDER = Limit(lambda node: not has_leading_integers(node), "it swaps the operands if an integer constant is first")
_AS_ROWS = Limit(lambda node: node.inputs[0].rank > 1, "it takes a vector for a batch of numbers")

_ONCE_EACH = Limit(lambda node: len(set(node.inputs)) == len(node.inputs), "it aborts on a tensor that is given twice")
_NO_BARE_BYTES = Limit(lambda node: not has_bare_bytes(node), "it fails on an 8-bit constant that has no scale")
_SPOILT = "it mixes in a NaN from beyond a last axis that is no multiple of 4"

_TABLES: list[Mapping[str, Sequence[Limit]]] = [
    each("DYNAMIC_UPDATE_SLICE MIRROR_PAD PAD PADV2", _AS_IMAGE),
    each("MIRROR_PAD PAD PADV2", Limit(can_pad, "it pads only floats, and with a number that half precision holds")),
    each("DIV FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL RIGHT_SHIFT SUB", _ALIGNED, _IN_ORDER),
    each("EQUAL MAXIMUM MINIMUM NOT_EQUAL SQUARED_DIFFERENCE", _ALIGNED),
    each("ADD MUL", _ALIGNED, Limit(_widens_no_layer, "it does not broadcast a layer's result against a constant")),
    each("CONCATENATION MAXIMUM MINIMUM PACK SELECT SELECT_V2", _NO_BARE_BYTES),
    each("BATCH_MATMUL PACK SELECT SELECT_V2", _ONCE_EACH),
    each(" ".join((*LAYERS, *POOLS)), Limit(gpu_merges.keeps_its_padding, "it mistakes the padding before it")),
    each(
        "BATCH_MATMUL CONV_2D FULLY_CONNECTED TRANSPOSE_CONV",
        Limit(lambda node: not any(map(has_spoilt_lanes, data(node))), _SPOILT),
    ),
    each("MEAN SUM", Limit(lambda node: not (works_across_lanes(node) and has_spoilt_lanes(node.inputs[0])), _SPOILT)),
    each(
        "SPLIT SPLIT_V",
        Limit(_is_not_rejoined, "it ignores how the parts are joined again"),
        Limit(_parts_do_not_meet, "it fails where two of the parts meet in one op"),
    ),
    {
        "ARG_MAX": [
            Limit(lambda node: node.inputs[0].dtype != BOOL, "it cannot compare truth values"),
            Limit(lambda node: not works_across_lanes(node), "it looks beyond a last axis that is no multiple of 4"),
        ],
        "BITCAST": [
            Limit(lambda node: node.inputs[0].rank == node.output.rank, "it mixes up the parts of an element"),
            Limit(lambda node: not (node.inputs[0].is_float or node.output.is_float), "it loses the bits of a float"),
        ],
        "CAST": [Limit(_needs_no_wrapping, "it clamps an integer that should wrap around")],
        "CONV_2D": [
            Limit(
                lambda node: is_constant(node.inputs[1]) or node.inputs[0].shape[3] == node.inputs[1].shape[3],
                "it ignores the groups of computed weights",
            )
        ],
        "CUMSUM": [
            _AS_IMAGE,
            Limit(lambda node: numbers(node.inputs[1])[0] >= 0, "it crashes on a negative axis"),
            Limit(lambda node: node.output.shape[numbers(node.inputs[1])[0]] != 1, "it mistakes an axis of size 1"),
            Limit(
                lambda node: not (node.options.get("exclusive") or node.options.get("reverse")),
                "it ignores the options",
            ),
        ],
        "DEPTHWISE_CONV_2D": [
            Limit(lambda node: not is_pointwise_multiplier(node), "it mixes up the multiplied channels of a 1x1 filter")
        ],
        "EMBEDDING_LOOKUP": [Limit(_has_no_blocks, "it crashes on a table with scales in blocks")],
        "FULLY_CONNECTED": [_AS_ROWS, Limit(lambda node: is_constant(node.inputs[1]), "it misreads computed weights")],
        "LEAKY_RELU": [Limit(lambda node: 0 <= node.options.get("alpha", 0) <= 1, "it needs a slope from 0 to 1")],
        "ONE_HOT": [Limit(lambda node: node.inputs[0].rank < 3, "it mistakes the axes of the indices")],
        "POW": [Limit(can_raise, "it gives NaN for a negative base")],
        "PRELU": [Limit(_has_slopes_that_load, "it has a slope for each element only in a single image")],
        "REVERSE_V2": [
            Limit(
                lambda node: depth(node.inputs[0]) < 4 or not works_across_lanes(node),
                "it scrambles a reversed last axis that is no multiple of 4",
            )
        ],
        "SELECT_V2": [Limit(lambda node: node.inputs[0].rank in (0, node.output.rank), "it misaligns the condition")],
        "SOFTMAX": [_AS_ROWS],
        "TOPK_V2": [
            Limit(lambda node: dims.product(node.inputs[0].shape[:-1]) == 1, "it mixes up several rows"),
            Limit(lambda node: node.inputs[0].size % 4 == 0, "it misreads a last axis that is no multiple of 4"),
        ],
        "TRANSPOSE_CONV": [Limit(_pads_rightly, "it shifts the result by a pixel")],
    },
]

FAULTS = {name: [limit for table in _TABLES for limit in table.get(name, ())] for table in _TABLES for name in table}
