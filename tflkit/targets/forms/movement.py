"""Other ways to move elements about. They change no value, so they suit quantized tensors too."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from tflkit import emit, ops
from tflkit.ir import Const, Node, Value, rewrites
from tflkit.ir.dtypes import INT32, INT64
from tflkit.passes.conform import blocks
from tflkit.targets.micro import MOST_JOINED

_MOST_COPIES = 1024
_IMAGE_RANK = 4


def _is_static(node: Node) -> bool:
    return all(value.is_static for value in (*node.inputs, *node.outputs))


@rewrites(ops.SQUEEZE, ops.EXPAND_DIMS, quantized=True)
def as_reshape(node: Node) -> Value | None:
    return emit.reshape(node.inputs[0], node.output.shape) if _is_static(node) else None


@rewrites(ops.BROADCAST_TO, ops.FILL, quantized=True)
def broadcast_as_tile(node: Node) -> Value | None:
    if not _is_static(node):
        return None
    [x], shape = node.data_inputs, node.output.static_shape
    sizes = (1,) * (len(shape) - x.rank) + x.static_shape
    return emit.tile(emit.reshape(x, sizes), [whole // size for whole, size in zip(shape, sizes, strict=True)])


@rewrites(ops.TILE, quantized=True)
def tile_as_concatenation(node: Node) -> Value | None:
    x, multiples = node.inputs
    if not isinstance(multiples, Const) or not all(0 < times <= _MOST_COPIES for times in multiples.ints()):
        return None
    for axis, times in enumerate(multiples.ints()):
        x = emit.concat([x] * times, axis)
    return x


@rewrites(ops.CONCATENATION, quantized=True)
def concatenate_in_rounds(node: Node) -> Value | None:
    parts, axis = node.inputs, node.options["axis"]
    if len(parts) <= MOST_JOINED or len({part.quantization for part in parts}) > 1:
        return None
    return node.rebuilt(*(emit.concat(parts[at : at + MOST_JOINED], axis) for at in range(0, len(parts), MOST_JOINED)))


@rewrites(ops.PACK, quantized=True)
def pack_as_concatenation(node: Node) -> Value | None:
    axis = node.output.axis(node.options["axis"])
    return emit.concat([emit.expand_dims(part, axis) for part in node.inputs], axis) if _is_static(node) else None


@rewrites(ops.SPLIT, ops.SPLIT_V, ops.UNPACK, quantized=True)
def parts_as_slices(node: Node) -> Sequence[Value] | None:
    [x] = node.data_inputs
    if not _is_static(node):
        return None
    if node.op is ops.UNPACK:
        axis, lengths = x.axis(node.options["axis"]), [1] * len(node.outputs)
    else:
        axis = x.axis(node.inputs[0 if node.op is ops.SPLIT else 2].item())
        lengths = [part.static_size(axis) for part in node.outputs]
    spans = zip(node.outputs, lengths, accumulate(lengths), strict=True)
    return [emit.reshape(emit.slice_axis(x, axis, end - length, end), part.shape) for part, length, end in spans]


@rewrites(ops.STRIDED_SLICE, quantized=True)
def plain_strided_slice(node: Node) -> Value | None:
    """Four axes, all kept, and forward steps: the form that every target with this op takes."""
    x, *bounds = node.inputs
    if not _is_static(node) or x.rank > _IMAGE_RANK or not all(isinstance(bound, Const) for bound in bounds):
        return None
    spans = [range(size) for size in x.static_shape]
    for axis, (start, stop, step) in enumerate(zip(*(bound.ints() for bound in bounds), strict=True)):
        shrinks, open_start, open_stop = (
            node.options[f"{name}_mask"] >> axis & 1 for name in ("shrink_axis", "begin", "end")
        )
        span = slice(None if open_start else start, None if open_stop else stop, step)
        spans[axis] = spans[axis][slice(start, start + 1 or None) if shrinks else span]
    backwards = [axis for axis, span in enumerate(spans) if span.step < 0]
    is_plain = not backwards and not node.options["shrink_axis_mask"] and min(bounds[0].ints(), default=0) >= 0
    if x.rank == _IMAGE_RANK and is_plain:
        return None
    forwards = [slice(min(span), max(span) + 1, abs(span.step) if len(span) > 1 else 1) for span in spans]
    added = _IMAGE_RANK - x.rank
    y = emit.reshape(x, (1,) * added + x.shape)[(*[slice(None)] * added, *forwards)]
    return emit.reshape(emit.flip(y, *(added + axis for axis in backwards)), node.output.shape)


@rewrites(ops.PAD, ops.PADV2, ops.MIRROR_PAD, quantized=True)
def pad_as_image(node: Node) -> Value | None:
    x, amounts, *filler = node.inputs
    added = _IMAGE_RANK - x.rank
    if not _is_static(node) or not isinstance(amounts, Const) or (not added and amounts.dtype == INT32) or added < 0:
        return None
    rows = np.pad(amounts.array.astype(INT32), ((added, 0), (0, 0)))
    return emit.reshape(node.rebuilt(emit.reshape(x, (1,) * added + x.shape), rows, *filler), node.output.shape)


@rewrites(ops.MIRROR_PAD, quantized=True)
def mirror_as_slices(node: Node) -> Value | None:
    x, amounts = node.inputs
    if not _is_static(node) or not isinstance(amounts, Const):
        return None
    skipped = int(node.options["mode"] == "REFLECT")
    for axis, (before, after) in enumerate(amounts.array.tolist()):
        end = x.static_size(axis) - skipped
        edges = (emit.slice_axis(x, axis, skipped, skipped + before), emit.slice_axis(x, axis, end - after, end))
        x = emit.concat([emit.flip(edges[0], axis), x, emit.flip(edges[1], axis)], axis)
    return x


@rewrites(ops.GATHER, quantized=True)
def gather_by_int32_list(node: Node) -> Value | None:
    x, indices = node.inputs
    if not _is_static(node) or node.options["batch_dims"] or (indices.rank == 1 and indices.dtype == INT32):
        return None
    listed = emit.reshape(emit.cast(indices, INT32), [indices.size])
    return emit.reshape(node.rebuilt(x, listed), node.output.shape)


@rewrites(ops.GATHER, quantized=True)
def gather_across_batches(node: Node) -> Value | None:
    """With the batch axes merged into the gathered one, each batch's indices need only an offset."""
    x, indices = node.inputs
    axis, batch_dims = x.axis(node.options["axis"]), node.options["batch_dims"]
    if not _is_static(node) or not 0 < batch_dims == axis:
        return None
    batches, length = math.prod(x.static_shape[:axis]), x.static_size(axis)
    rows = emit.reshape(emit.cast(indices, INT32), [batches, -1]) + np.arange(batches, dtype=INT32)[:, None] * length
    return _rows(x, axis + 1, rows, node)


@rewrites(ops.GATHER_ND, quantized=True)
def gather_by_flat_index(node: Node) -> Value | None:
    x, indices = node.inputs
    if not _is_static(node) or not (depth := indices.static_size(-1)):
        return None
    coordinates = emit.reshape(emit.cast(indices, INT32), [-1, depth])
    rows = emit.slice_axis(coordinates, 1, 0, 1)
    for axis in range(1, depth):
        rows = rows * x.static_size(axis) + emit.slice_axis(coordinates, 1, axis, axis + 1)
    return _rows(x, depth, rows, node)


def _rows(x: Value, merged_axes: int, rows: Value, node: Node) -> Value:
    table = emit.reshape(x, [math.prod(x.static_shape[:merged_axes]), -1])
    return emit.reshape(ops.GATHER(table, emit.reshape(rows, [rows.size])), node.output.shape)


@rewrites(ops.ARG_MAX, ops.ARG_MIN, quantized=True)
def find_in_int32(node: Node) -> Value | None:
    return emit.cast(node.rebuilt(*node.inputs, output_type=INT32), INT64) if node.output.dtype == INT64 else None


@rewrites(ops.SPACE_TO_DEPTH, ops.DEPTH_TO_SPACE, quantized=True)
def blocks_as_transpose(node: Node) -> Value | None:
    if not _is_static(node):
        return None
    [x], block = node.inputs, node.options["block_size"]
    batch, rows, columns, depth = (x if node.op is ops.DEPTH_TO_SPACE else node.output).static_shape
    middle = (columns, block) if node.op is ops.DEPTH_TO_SPACE else (block, columns)
    cells = emit.reshape(x, [batch * rows, *middle, depth // block])
    return emit.reshape(emit.transpose(cells, (0, 2, 1, 3)), node.output.shape)


@rewrites(ops.SPACE_TO_BATCH_ND, ops.BATCH_TO_SPACE_ND, quantized=True)
def batches_as_transpose(node: Node) -> Value | None:
    form = blocks.space_to_batch if node.op is ops.SPACE_TO_BATCH_ND else blocks.batch_to_space
    return form(*node.inputs) if _is_static(node) else None


@rewrites(ops.SELECT, quantized=True)
def select_by_broadcasting(node: Node) -> Value | None:
    condition, x, y = node.inputs
    return ops.SELECT_V2(emit.along(condition, 0, x.rank) if condition.rank == 1 else condition, x, y)


@rewrites(ops.SELECT_V2, quantized=True)
def select_whole_tensors(node: Node) -> Value | None:
    """The GPU broadcasts only the condition."""
    condition, *choices = node.inputs
    shape = node.output.shape
    if not _is_static(node) or all(x.shape in ((), shape) for x in choices):
        return None
    return node.rebuilt(
        condition,
        *(emit.reshape(x, []) if x.size == 1 and not x.graph else emit.broadcast_to(x, shape) for x in choices),
    )


FORMS = (
    as_reshape,
    broadcast_as_tile,
    tile_as_concatenation,
    concatenate_in_rounds,
    pack_as_concatenation,
    parts_as_slices,
    plain_strided_slice,
    pad_as_image,
    mirror_as_slices,
    gather_by_int32_list,
    gather_across_batches,
    gather_by_flat_index,
    find_in_int32,
    blocks_as_transpose,
    batches_as_transpose,
    select_by_broadcasting,
    select_whole_tensors,
)
