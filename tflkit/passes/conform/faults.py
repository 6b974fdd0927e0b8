"""Steering clear of forms that some runtime accepts but gets wrong."""

from contextlib import suppress

from tflkit import emit, ops
from tflkit.emit.windows import with_holes
from tflkit.ir import Node, Value, as_value, rewrites
from tflkit.ir.builder import UnavailableSize
from tflkit.passes.conform.limits import DILATIONS, FAULTS, axes_stopped_at_zero, computes_nothing, spans_and_strides


@rewrites(ops.CONV_2D, ops.DEPTHWISE_CONV_2D)
def pad_beforehand(node: Node) -> Value | None:
    if not FAULTS[node.op](node):
        return None
    x, *parameters = node.inputs
    margins = []
    for size, (span, stride) in zip(x.shape[1:-1], spans_and_strides(node), strict=True):
        if isinstance(size, int) or span == 1 or span >= stride:
            margins.append(emit.int32(emit.same_padding(size, span, stride)))
        else:
            amount = emit.maximum(as_value(span - 1 - (size - 1) % stride), 0)
            margins.append(emit.int32([amount // 2, amount - amount // 2]))
    none = as_value([0, 0])
    return node.rebuilt(emit.pad(x, emit.stack([none, *margins, none])), *parameters, padding="VALID")


@rewrites(ops.CONV_3D)
def dilate_beforehand(node: Node) -> Value | None:
    if not FAULTS[node.op](node):
        return None
    x, weights, *bias = node.inputs
    for axis, name in enumerate(DILATIONS):
        weights = with_holes(weights, axis, node.options[name])
    return node.rebuilt(x, weights, *bias, **dict.fromkeys(DILATIONS, 1))


@rewrites(ops.BATCH_MATMUL)
def transpose_beforehand(node: Node) -> Value | None:
    x, y = node.inputs
    return node.rebuilt(emit.move_axis(x, -1, -2), y, adj_x=False) if FAULTS[node.op](node) else None


@rewrites(ops.MAXIMUM, ops.MINIMUM)
def broadcast_beforehand(node: Node) -> Value | None:
    if not FAULTS[node.op](node):
        return None
    return node.rebuilt(*(emit.broadcast_to(x, node.output.shape) for x in node.inputs))


@rewrites(ops.PAD, ops.PADV2)
def fill_with_padding(node: Node) -> Value | None:
    filler = node.inputs[2] if node.op is ops.PADV2 else 0
    return emit.full(node.output.shape, filler, node.output.dtype) if FAULTS[node.op](node) else None


@rewrites(ops.STRIDED_SLICE)
def start_where_it_stops(node: Node) -> Value | None:
    if not (axes := axes_stopped_at_zero(node)):
        return None
    x, begin, end, strides = node.inputs
    is_empty = as_value([axis in axes for axis in range(end.static_size(0))])
    begin_mask = node.options["begin_mask"] & ~sum(1 << axis for axis in axes)
    return node.rebuilt(x, emit.where(is_empty, 1, begin), emit.where(is_empty, 1, end), strides, begin_mask=begin_mask)


@rewrites(*ops.BUILTINS.values())
def fill_with_nothing(node: Node) -> list[Value] | None:
    if computes_nothing(node):
        with suppress(UnavailableSize):  # only the kernel can learn such a size
            return [emit.zeros(value.shape, value.dtype) for value in node.outputs]
    return None


RULES = (
    fill_with_nothing,
    fill_with_padding,
    pad_beforehand,
    dilate_beforehand,
    transpose_beforehand,
    broadcast_beforehand,
    start_where_it_stops,
)
