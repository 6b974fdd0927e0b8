"""Ways into the one shape or layout in which an accelerator takes an op."""

import numpy as np

from tflkit import emit, ops
from tflkit.ir import Const, Node, Value, dims, rewrites
from tflkit.ir.dtypes import INT32
from tflkit.passes.delegable import computed_weights_as_product
from tflkit.targets.gpu import MOST_AXES, is_widened_half
from tflkit.targets.gpu_faults import has_leading_integers, leading_paddings
from tflkit.targets.target import is_constant, is_padded, strides

COMBINING = [op for op in ops.BUILTINS.values() if op.elementwise and op.data != slice(1)]


def with_rank(x: Value, rank: int) -> Value:
    return emit.reshape(x, (1,) * (rank - x.rank) + x.static_shape)


@rewrites(ops.SOFTMAX, ops.FULLY_CONNECTED, ops.PRELU, quantized=True)
def vector_as_row(node: Node) -> Value | None:
    x, *parameters = node.inputs
    return emit.reshape(node.rebuilt(with_rank(x, 2), *parameters), node.output.shape) if x.rank == 1 else None


@rewrites(ops.CUMSUM)
def plain_sums_over_image(node: Node) -> Value | None:
    x, axis = node.inputs[0], node.inputs[0].axis(node.inputs[1].item())
    if node.inputs[1].item() < 0:
        return node.rebuilt(x, axis)
    if x.shape[axis] == 1:
        return emit.zeros(x.shape, x.dtype) if node.options["exclusive"] else x
    if node.options["reverse"]:
        return emit.flip(node.rebuilt(emit.flip(x, axis), axis, reverse=False), axis)
    if node.options["exclusive"]:
        shifted = emit.pad(emit.slice_axis(x, axis, 0, -1), [(int(at == axis), 0) for at in range(x.rank)])
        return node.rebuilt(shifted, axis, exclusive=False)
    added = MOST_AXES - x.rank
    return emit.reshape(node.rebuilt(with_rank(x, MOST_AXES), axis + added), x.shape) if added > 0 else None


@rewrites(ops.DYNAMIC_UPDATE_SLICE, quantized=True)
def update_image(node: Node) -> Value | None:
    x, update, start = node.inputs
    if x.rank >= MOST_AXES:
        return None
    corner = emit.concat([emit.zeros([MOST_AXES - x.rank], start.dtype), start])
    return emit.reshape(node.rebuilt(with_rank(x, MOST_AXES), with_rank(update, MOST_AXES), corner), x.shape)


@rewrites(ops.ONE_HOT)
def one_hot_of_list(node: Node) -> Value | None:
    indices, *parameters = node.inputs
    axis = node.output.axis(node.options["axis"])
    if (indices.rank, node.options["axis"], indices.dtype) == (1, -1, INT32):
        return None
    rows = node.rebuilt(emit.reshape(emit.cast(indices, INT32), [indices.size]), *parameters, axis=-1)
    return emit.move_axis(emit.reshape(rows, (*indices.shape, rows.shape[-1])), -1, axis)


@rewrites(*COMBINING, quantized=True)
def align_operands(node: Node) -> Value | None:
    rank = node.output.rank
    short = [x for x in node.inputs if x.rank < rank <= MOST_AXES and not x.is_float and x.rank]
    return node.rebuilt(*(with_rank(x, rank) if x in short else x for x in node.inputs)) if short else None


@rewrites(*COMBINING)
def compute_leading_integers(node: Node) -> Value | None:
    if len(node.inputs) != 2 or not has_leading_integers(node) or node.op.commutative:
        return None
    constant, x = node.inputs
    return node.rebuilt(x * 0 + constant, x)


@rewrites(ops.GATHER)
def widen_table(node: Node) -> Value | None:
    table, indices = node.inputs
    return node.rebuilt(table.inputs[0].array.astype(table.dtype), indices) if is_widened_half(table) else None


@rewrites(ops.REVERSE_V2, quantized=True)
def reverse_by_gathering(node: Node) -> Value:
    x, axes = node.inputs
    for axis in map(x.axis, axes.ints()):
        x = ops.GATHER(x, np.arange(x.static_size(axis), dtype=INT32)[::-1], axis=axis)
    return x


@rewrites(ops.TRANSPOSE_CONV, quantized=True)
def crop_in_place_of_padding(node: Node) -> Value | None:
    _, weights, x, *bias = node.inputs
    if not is_padded(node) or all(true == assumed for true, assumed in leading_paddings(node)):
        return None
    sizes = zip(x.static_shape[1:3], weights.static_shape[1:3], strides(node), strict=True)
    batch, *_, depth = shape = node.output.static_shape
    whole = [batch, *(size * stride + max(window - stride, 0) for size, window, stride in sizes), depth]
    corner = [0, *(true for true, _ in leading_paddings(node)), 0]
    return emit.window(node.rebuilt(whole, weights, x, *bias, padding="VALID"), corner, shape)


@rewrites(ops.BATCH_MATMUL, quantized=True)
def multiply_equal_batches(node: Node) -> Value | None:
    x, y = node.inputs
    batch = node.output.shape[:-2]
    if x.shape[:-2] == y.shape[:-2]:
        return None
    if dims.product(y.shape[:-2]) == 1 and not node.options["adj_x"]:  # all rows meet the same matrix
        rows = emit.reshape(x, [-1, x.shape[-1]])
        return emit.reshape(node.rebuilt(rows, emit.reshape(y, y.shape[-2:])), node.output.shape)
    return node.rebuilt(*(emit.broadcast_to(each, (*batch, *each.shape[-2:])) for each in node.inputs))


@rewrites(ops.ADD, ops.MUL, quantized=True)
def broadcast_first(node: Node) -> Value | None:
    computed = [x for x in node.inputs if not is_constant(x)]
    if len(computed) != 1 or computed[0].size == node.output.size or node.output.rank > MOST_AXES:
        return None
    return node.rebuilt(*(emit.broadcast_to(x, node.output.shape) if x in computed else x for x in node.inputs))


@rewrites(ops.RESHAPE)
def scalar_by_reduction(node: Node) -> Value | None:
    """An empty shape has no buffer, so the runtime takes it for a computed one."""
    x = node.inputs[0]
    if node.output.rank or x.dtype.kind not in "fi" or isinstance(x, Const):
        return None
    return ops.REDUCE_MAX(x, list(range(x.rank))) if x.rank else x * 1


FORMS = (
    vector_as_row,
    computed_weights_as_product,
    plain_sums_over_image,
    update_image,
    one_hot_of_list,
    widen_table,
    align_operands,
    compute_leading_integers,
    reverse_by_gathering,
    crop_in_place_of_padding,
    multiply_equal_batches,
    broadcast_first,
    scalar_by_reduction,
)
