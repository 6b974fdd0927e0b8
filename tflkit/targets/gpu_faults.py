"""Nodes that the GPU accelerator takes, but computes wrongly. The tests show each on the real one."""

from tflkit import ops
from tflkit.ir import Node, dims
from tflkit.ir.dtypes import INT32
from tflkit.targets.target import Limit, data, each, is_constant, is_padded, numbers, strides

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


def _spares_the_channels(node: Node) -> bool:
    """It keeps channels in fours."""
    x, axes = node.inputs
    depth = dims.smallest(x.shape[-1]) if x.rank > 1 else 1
    return depth < 4 or depth % 4 == 0 or all(axis % x.rank < x.rank - 1 for axis in numbers(axes))


def _widens_no_layer(node: Node) -> bool:
    """It folds a constant operand into the layer before, whatever the shapes."""
    computed = [x for x in node.inputs if not is_constant(x)]
    if len(computed) != 1 or not (maker := computed[0].op):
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

FAULTS = {
    **each("DYNAMIC_UPDATE_SLICE MIRROR_PAD PAD PADV2", _AS_IMAGE),
    **each("DIV FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL RIGHT_SHIFT SUB", _ALIGNED, _IN_ORDER),
    **each("EQUAL MAXIMUM MINIMUM NOT_EQUAL SQUARED_DIFFERENCE", _ALIGNED),
    **each("ADD MUL", _ALIGNED, Limit(_widens_no_layer, "it does not broadcast a layer's result against a constant")),
    **each("SPLIT SPLIT_V", Limit(_is_not_rejoined, "it ignores how the parts are joined again")),
    **each("SELECT_V2", Limit(lambda node: node.inputs[0].rank in (0, node.output.rank), "it misaligns the condition")),
    "BATCH_MATMUL": [Limit(lambda node: len(set(node.inputs)) == 2, "it aborts on a tensor times itself")],
    "BITCAST": [Limit(lambda node: node.inputs[0].rank == node.output.rank, "it mixes up the parts of an element")],
    "CONV_2D": [
        Limit(
            lambda node: is_constant(node.inputs[1]) or node.inputs[0].shape[3] == node.inputs[1].shape[3],
            "it ignores the groups of computed weights",
        )
    ],
    "CUMSUM": [
        _AS_IMAGE,
        Limit(lambda node: node.output.shape[numbers(node.inputs[1])[0]] != 1, "it mistakes an axis of size 1"),
        Limit(
            lambda node: not (node.options.get("exclusive") or node.options.get("reverse")), "it ignores the options"
        ),
    ],
    "EMBEDDING_LOOKUP": [Limit(_has_no_blocks, "it crashes on a table with scales in blocks")],
    "FULLY_CONNECTED": [_AS_ROWS, Limit(lambda node: is_constant(node.inputs[1]), "it misreads computed weights")],
    "LEAKY_RELU": [Limit(lambda node: 0 <= node.options.get("alpha", 0) <= 1, "it needs a slope from 0 to 1")],
    "ONE_HOT": [Limit(lambda node: node.inputs[0].rank < 3, "it mistakes the axes of the indices")],
    "REVERSE_V2": [Limit(_spares_the_channels, "it scrambles a reversed last axis that is no multiple of 4")],
    "SOFTMAX": [_AS_ROWS],
    "TOPK_V2": [Limit(lambda node: dims.product(node.inputs[0].shape[:-1]) == 1, "it mixes up several rows")],
    "TRANSPOSE_CONV": [Limit(_pads_rightly, "it shifts the result by a pixel")],
}
