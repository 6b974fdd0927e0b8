"""Ways around what the GPU accelerator computes wrongly, or takes only in one shape."""

from collections.abc import Sequence

import numpy as np

from tflkit import emit, ops
from tflkit.ir import Const, Node, Value, dims, rewrites
from tflkit.ir.dtypes import BOOL, FLOAT32, INT8, INT32, UINT8
from tflkit.ops.registry import replaced
from tflkit.passes.delegable import computed_weights_as_product
from tflkit.passes.facts import scalar
from tflkit.targets.gpu import MOST_AXES, TARGET, is_widened_half
from tflkit.targets.gpu_faults import (
    can_pad,
    can_raise,
    has_bare_bytes,
    has_leading_integers,
    is_pointwise_multiplier,
    leading_paddings,
)
from tflkit.targets.gpu_lanes import has_spoilt_lanes, works_across_lanes
from tflkit.targets.gpu_merges import LAYERS, POOLS, computed_input, keeps_its_input, keeps_its_padding
from tflkit.targets.target import is_constant, is_padded, strides

_COMBINING = [op for op in ops.BUILTINS.values() if op.elementwise and op.data != slice(1)]


def _with_rank(x: Value, rank: int) -> Value:
    return emit.reshape(x, (1,) * (rank - x.rank) + x.static_shape)


@rewrites(ops.SOFTMAX, ops.FULLY_CONNECTED, ops.PRELU, quantized=True)
def vector_as_row(node: Node) -> Value | None:
    x, *parameters = node.inputs
    return emit.reshape(node.rebuilt(_with_rank(x, 2), *parameters), node.output.shape) if x.rank == 1 else None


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
    return emit.reshape(node.rebuilt(_with_rank(x, MOST_AXES), axis + added), x.shape) if added > 0 else None


@rewrites(ops.DYNAMIC_UPDATE_SLICE, quantized=True)
def update_image(node: Node) -> Value | None:
    x, update, start = node.inputs
    if x.rank >= MOST_AXES:
        return None
    corner = emit.concat([emit.zeros([MOST_AXES - x.rank], start.dtype), start])
    return emit.reshape(node.rebuilt(_with_rank(x, MOST_AXES), _with_rank(update, MOST_AXES), corner), x.shape)


@rewrites(ops.ONE_HOT)
def one_hot_of_list(node: Node) -> Value | None:
    indices, *parameters = node.inputs
    axis = node.output.axis(node.options["axis"])
    if (indices.rank, node.options["axis"], indices.dtype) == (1, -1, INT32):
        return None
    rows = node.rebuilt(emit.reshape(emit.cast(indices, INT32), [indices.size]), *parameters, axis=-1)
    return emit.move_axis(emit.reshape(rows, (*indices.shape, rows.shape[-1])), -1, axis)


@rewrites(*_COMBINING, ops.BATCH_MATMUL, quantized=True)
def copy_repeated_operand(node: Node) -> Value | None:
    inputs = node.inputs
    if len(set(inputs)) == len(inputs) or node.op in (ops.ADD, ops.MUL):
        return None
    return node.rebuilt(*(_another(x) if x in inputs[:at] else x for at, x in enumerate(inputs)))


def _another(x: Value) -> Value:
    return ~~x if x.dtype == BOOL else _copy(x) if x.quantization else x * 1


def _copy(x: Value) -> Value:
    """The accelerator merges this with nothing, and fills its spare lanes from the real ones."""
    return ops.TILE(x, [1] * x.rank)


@rewrites(*(ops.BUILTINS[name] for name in ("ADD", "MUL", *LAYERS, *POOLS)), quantized=True)
def keep_from_merging(node: Node) -> Value | None:
    x = computed_input(node)
    if not x or not x.rank or (keeps_its_padding(node) and keeps_its_input(node, TARGET.refusal)):
        return None
    return node.rebuilt(*(_copy(x) if each is x else each for each in node.inputs))


@rewrites(ops.BATCH_MATMUL, ops.CONV_2D, ops.FULLY_CONNECTED, ops.TRANSPOSE_CONV, ops.MEAN, ops.SUM)
def clear_spare_lanes(node: Node) -> Value | None:
    spoilt = [x for x in node.data_inputs if has_spoilt_lanes(x)]
    return node.rebuilt(*(_copy(x) if x in spoilt else x for x in node.inputs)) if spoilt else None


@rewrites(ops.ARG_MAX, quantized=True)
def search_along_a_middle_axis(node: Node) -> Value | None:
    x, axis = node.inputs
    if x.dtype == BOOL:
        return node.rebuilt(emit.cast(x, FLOAT32), axis)
    if not works_across_lanes(node):
        return None
    return emit.reshape(node.rebuilt(emit.reshape(x, [-1, x.shape[-1], 1]), 1), node.output.shape)


@rewrites(ops.PAD, ops.PADV2)
def pad_by_joining(node: Node) -> Value | None:
    x, amounts, *filler = node.inputs
    if can_pad(node):
        return None
    for axis, margins in enumerate(amounts.array.tolist()):
        shapes = [replaced(x.static_shape, axis, margin) for margin in margins]
        before, after = (Const(np.full(shape, filler[0].item() if filler else 0, x.dtype)) for shape in shapes)
        x = emit.concat([before, x, after], axis)
    return x


@rewrites(ops.POW)
def raise_the_magnitude(node: Node) -> Value | None:
    x, power = node.inputs
    if not x.is_float or can_raise(node):
        return None
    if scalar(power) == 0:
        return x * 0 + emit.full(node.output.shape, 1.0)
    size = ops.POW(ops.ABS(x), power) if scalar(x) is None else ops.EXP(power * ops.LOG(ops.ABS(x)))
    sign = emit.cast(x < 0, x.dtype) * (ops.FLOOR_MOD(power, 2.0) * -2) + 1
    return size * sign if scalar(power) is not None else emit.where(ops.EQUAL(power, 0.0), 1.0, size * sign)


@rewrites(ops.DEPTHWISE_CONV_2D, quantized=True)
def repeat_channels_first(node: Node) -> Value | None:
    x, weights, *bias = node.inputs
    if not is_pointwise_multiplier(node):
        return None
    sources = np.arange(weights.static_size(3), dtype=INT32) // (weights.static_size(3) // x.static_size(3))
    return node.rebuilt(ops.GATHER(x, sources, axis=3), weights, *bias, depth_multiplier=1)


@rewrites(ops.CAST)
def wrap_by_remainder(node: Node) -> Value | None:
    [x], dtype = node.inputs, node.output.dtype
    if dtype not in (INT8, UINT8) or x.dtype not in (INT8, UINT8, INT32):
        return None
    lowest = int(np.iinfo(dtype).min)
    return emit.cast(emit.cast(ops.FLOOR_MOD(emit.cast(x, INT32) - lowest, 256) + lowest, FLOAT32), dtype)


@rewrites(ops.CONCATENATION, ops.MAXIMUM, ops.MINIMUM, ops.PACK, ops.SELECT, ops.SELECT_V2)
def bytes_as_floats(node: Node) -> Value | None:
    if not has_bare_bytes(node):
        return None
    dtype = node.output.dtype
    return emit.cast(node.rebuilt(*(emit.cast(x, FLOAT32) if x.dtype == dtype else x for x in node.inputs)), dtype)


@rewrites(*_COMBINING, quantized=True)
def align_operands(node: Node) -> Value | None:
    rank = node.output.rank
    short = [x for x in node.inputs if x.rank < rank <= MOST_AXES and not x.is_float and x.rank]
    return node.rebuilt(*(_with_rank(x, rank) if x in short else x for x in node.inputs)) if short else None


@rewrites(*_COMBINING)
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


@rewrites(ops.TOPK_V2)
def fill_the_last_four(node: Node) -> Sequence[Value] | None:
    x, count = node.inputs
    length = x.static_size(-1)
    if not x.is_float or x.size != length or length % 4 == 0:
        return None
    lowest = Const(np.full(replaced(x.static_shape, x.rank - 1, -length % 4), -np.inf, x.dtype))
    return ops.TOPK_V2.results(emit.concat([x, lowest], -1), count)


@rewrites(ops.TOPK_V2, quantized=True)
def sort_on_the_cpu(node: Node) -> Sequence[Value] | None:
    """With five axes the accelerator leaves the op alone."""
    x, count = node.inputs
    if x.rank > MOST_AXES:
        return None
    return [emit.reshape(y, node.output.shape) for y in ops.TOPK_V2.results(_with_rank(x, MOST_AXES + 1), count)]


FORMS = (
    vector_as_row,
    computed_weights_as_product,
    plain_sums_over_image,
    update_image,
    one_hot_of_list,
    copy_repeated_operand,
    keep_from_merging,
    clear_spare_lanes,
    search_along_a_middle_axis,
    pad_by_joining,
    raise_the_magnitude,
    repeat_channels_first,
    wrap_by_remainder,
    bytes_as_floats,
    widen_table,
    align_operands,
    compute_leading_integers,
    reverse_by_gathering,
    crop_in_place_of_padding,
    multiply_equal_batches,
    broadcast_first,
    scalar_by_reduction,
    fill_the_last_four,
    sort_on_the_cpu,
)
