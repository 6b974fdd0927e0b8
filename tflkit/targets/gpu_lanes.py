"""The GPU accelerator keeps channels in fours, and computes on the spare lanes of the last four as well.

Layers multiply those lanes by zero, which spoils the result if they hold an infinity or a NaN.
"""

import numpy as np

from tflkit import ops
from tflkit.ir import Array, Const, Node, Value, dims
from tflkit.targets.target import data, is_constant, numbers

_LANES = 4
_MOST_STEPS = 256  # of the ops before a layer; beyond that, lanes count as spoilt
_MOST_NUMBERS = 64
_ZERO, _SPOILT = np.zeros(1, np.float32), np.full(1, np.nan, np.float32)
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
_KEEPING_LANES = {
    *("AVERAGE_POOL_2D", "CONCATENATION", "CUMSUM", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "MIRROR_PAD", "PAD", "PADV2"),
    *("RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SPLIT", "SPLIT_V", "STRIDED_SLICE"),
    *("GATHER", "TRANSPOSE", *_REDUCTIONS),
}


def depth(x: Value) -> int:
    """A vector lies along the batch."""
    return dims.smallest(x.shape[-1]) if x.rank > 1 else 1


def has_spare_lanes(x: Value) -> bool:
    return depth(x) % _LANES != 0


def works_across_lanes(node: Node) -> bool:
    """For an op whose second input names axes: whether one is the channels, and they have spare lanes."""
    x, axes = node.inputs
    return x.rank > 1 and has_spare_lanes(x) and any(axis % x.rank == x.rank - 1 for axis in numbers(axes))


def has_spoilt_lanes(x: Value) -> bool:
    if not has_spare_lanes(x) or not x.is_float:
        return False
    with np.errstate(all="ignore"):
        return not np.isfinite(_spare_lane(x, {})).all()


def _spare_lane(x: Value, known: dict[Value, Array]) -> Array:
    """The numbers that it may hold."""
    if x not in known:
        known[x] = _SPOILT
        if len(known) <= _MOST_STEPS:
            held = _computed_lane(x.node, known) if x.node and not is_constant(x) else _ZERO
            distinct = np.unique(held.astype(np.float16)).astype(np.float32)
            known[x] = distinct if len(distinct) <= _MOST_NUMBERS else _SPOILT
    return known[x]


def _computed_lane(node: Node, known: dict[Value, Array]) -> Array:
    def operand(x: Value) -> Array:
        if isinstance(x, Const) and x.size == 1:
            return x.array.reshape(1).astype(np.float16).astype(np.float32)
        is_broadcast = depth(x) != depth(node.output) and not is_constant(x)
        return _ZERO + 1 if is_broadcast else _spare_lane(x, known)  # all lanes get its one channel

    op = ops.BUILTINS.get(node.op.name, node.op)
    if op.elementwise and op.kernel and all(x.is_float for x in (*node.inputs, *node.outputs)):
        options = {name: node.options[name] for name in op.parameters & node.options.keys()}
        return np.ravel(op.kernel(*np.meshgrid(*map(operand, node.inputs)), **options))
    may_keep = op.elementwise or op.name in _KEEPING_LANES
    kept = [x for x in data(node) if x.is_float and depth(x) == depth(node.outputs[0])] if may_keep else []
    return np.concatenate([_ZERO, *(_spare_lane(x, known) for x in kept)])
