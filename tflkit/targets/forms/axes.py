"""Running ops on fewer axes. The reshapes around them meet and cancel, which leaves no tensor of high rank."""

import math
from collections.abc import Sequence

from tflkit import emit, ops
from tflkit.ir import Const, Node, Value, rewrites
from tflkit.passes.conform.ranks import at_rank
from tflkit.targets.gpu import MOST_AXES

_ELEMENTWISE = [op for op in ops.BUILTINS.values() if op.elementwise and op not in (ops.QUANTIZE, ops.DEQUANTIZE)]
_REDUCTIONS = [op for op in ops.BUILTINS.values() if "keep_dims" in op.parameters]


def _has_many_axes(node: Node) -> bool:
    values = (*node.inputs, *node.outputs)
    return any(value.rank > MOST_AXES for value in values) and all(value.is_static for value in values)


def _around(x: Value, first: int, last: int) -> Value:
    """Three axes: all before `first`, all from there to `last`, and the rest."""
    shape = x.static_shape
    return emit.reshape(x, [math.prod(part) for part in (shape[:first], shape[first : last + 1], shape[last + 1 :])])


@rewrites(
    *_ELEMENTWISE, ops.BATCH_MATMUL, ops.PAD, ops.PADV2, ops.SLICE, ops.STRIDED_SLICE, ops.TRANSPOSE, quantized=True
)
def merge_axes(node: Node) -> Value | None:
    return at_rank(node, MOST_AXES) if _has_many_axes(node) else None


@rewrites(ops.CONCATENATION, quantized=True)
def concatenate_in_3d(node: Node) -> Value | None:
    if not _has_many_axes(node):
        return None
    axis = node.output.axis(node.options["axis"])
    return emit.reshape(node.rebuilt(*(_around(part, axis, axis) for part in node.inputs), axis=1), node.output.shape)


@rewrites(ops.SOFTMAX, ops.LOG_SOFTMAX, ops.L2_NORMALIZATION, ops.FULLY_CONNECTED, quantized=True)
def by_rows(node: Node) -> Value | None:
    x, *parameters = node.inputs
    if not _has_many_axes(node):
        return None
    depth = parameters[0].shape[1] if parameters else x.shape[-1]
    return emit.reshape(node.rebuilt(emit.reshape(x, [-1, depth]), *parameters), node.output.shape)


@rewrites(*_REDUCTIONS)
def reduce_in_3d(node: Node) -> Value | None:
    x, axes = node.inputs
    if not _has_many_axes(node) or not isinstance(axes, Const):
        return None
    runs = _runs(sorted({x.axis(axis) for axis in axes.ints()}))
    if node.op is ops.MEAN and len(runs) > 1 and not x.is_float:  # each round would drop a remainder
        return None
    for first, last in reversed(runs):
        x = emit.reshape(node.rebuilt(_around(x, first, last), [1]), (*x.shape[:first], *x.shape[last + 1 :]))
    return emit.reshape(x, node.output.shape)


def _runs(axes: Sequence[int]) -> list[tuple[int, int]]:
    firsts = [axis for axis in axes if axis - 1 not in axes]
    return list(zip(firsts, [axis for axis in axes if axis + 1 not in axes], strict=True))


@rewrites(ops.ARG_MAX, ops.ARG_MIN, ops.CUMSUM, ops.REVERSE_V2, ops.GATHER, quantized=True)
def along_the_middle_axis(node: Node) -> Value | None:
    x, parameter = node.inputs
    if not _has_many_axes(node) or node.options.get("batch_dims"):
        return None
    if node.op is ops.GATHER:
        axis = x.axis(node.options["axis"])
        return (
            emit.reshape(node.rebuilt(_around(x, axis, axis), parameter, axis=1), node.output.shape)
            if parameter.rank == 1
            else None
        )
    if not isinstance(parameter, Const) or parameter.size != 1:
        return None
    axis = x.axis(parameter.item())
    return emit.reshape(node.rebuilt(_around(x, axis, axis), emit.full(parameter.shape, 1)), node.output.shape)


@rewrites(*_ELEMENTWISE, quantized=True)
def scalars_as_vectors(node: Node) -> Value | None:
    scalars = [x for x in node.inputs if x.graph and not x.rank]
    if not scalars or not node.output.rank:
        return None
    return node.rebuilt(*(emit.reshape(x, [1] * node.output.rank) if x in scalars else x for x in node.inputs))


FORMS = (merge_axes, concatenate_in_3d, by_rows, reduce_in_3d, along_the_middle_axis, scalars_as_vectors)
