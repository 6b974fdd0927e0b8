"""Shapes, slices, and other ops that move elements about."""

from collections.abc import Sequence
from typing import Any

from tflkit import emit, ops
from tflkit.ir import Const, Dim, DType, Value, as_value, builder, dims
from tflkit.ir.dtypes import INT32
from tflkit.legalize.axes import for_axis
from tflkit.legalize.operands import Lowered
from tflkit.legalize.rules import lowers
from tflkit.readers.records import DeclaredShape

IGNORE = "IGNORE"
"""The `bad_indices_policy` under which an index out of range is no error."""


@lowers("Shape", "ShapeN", "VariableShape")
def shape_of(*tensors: Value, out_type: DType = INT32) -> list[Value]:
    return [as_value(x.shape, out_type) for x in tensors]


@lowers("Size")
def size(x: Value, *, out_type: DType = INT32) -> Value:
    return as_value(x.size, out_type)


@lowers("Rank")
def rank(x: Value) -> Value:
    return as_value(x.rank)


@lowers("EnsureShape")
def ensure_shape(x: Value, *, shape: DeclaredShape = None) -> Value:
    if shape is None:
        return x
    return emit.reshape(
        x, [own if size is None else dims.unify([own, size]) for own, size in zip(x.shape, shape, strict=True)]
    )


@lowers("Reshape")
def reshape(x: Value, shape: Value) -> Value:
    return emit.reshape(x, emit.reshape(shape, [-1]))


@lowers("ExpandDims")
def expand_dims(x: Value, axis: Value) -> Value:
    if isinstance(axis, Const):
        return emit.expand_dims(x, axis.item())
    at, axes = emit.reshape(emit.int32(axis), []) % (x.rank + 1), emit.arange(x.rank + 1)
    sources = emit.where(axes < at, axes, emit.where(axes > at, axes - 1, x.rank))
    return ops.RESHAPE(x, emit.gather(as_value([*x.shape, 1]), sources))


@lowers("Squeeze")
def squeeze(x: Value, *, squeeze_dims: Sequence[int] = ()) -> Lowered:
    y = emit.squeeze(x, *(squeeze_dims or [axis for axis, size in enumerate(x.shape) if size == 1]))
    if squeeze_dims or y.is_static:
        return y
    from tflkit.legalize.tf.squeezed import Squeezed  # and with it, the rules that take one

    return Squeezed(y)


@lowers("Transpose")
def transpose(x: Value, permutation: Value) -> Value:
    if isinstance(permutation, Const):
        return emit.transpose(x, permutation.ints())
    return ops.TRANSPOSE(x, emit.int32(permutation))


@lowers("ConcatV2")
def concat_v2(*parts_and_axis: Value) -> Value:
    return concat(parts_and_axis[-1], *parts_and_axis[:-1])


@lowers("Concat")
def concat(axis: Value, *parts: Value) -> Value:
    columns = zip(*(part.shape for part in parts), strict=False)
    uneven = [at for at, sizes in enumerate(columns) if len({size for size in sizes if isinstance(size, int)}) > 1]
    return for_axis(axis, parts[0].rank, lambda at: emit.concat(parts, at), uneven or None)


@lowers("Pack")
def pack(*parts: Value, axis: int = 0) -> Value:
    return emit.stack(parts, axis)


@lowers("Unpack")
def unpack(x: Value, *, num: int, axis: int = 0) -> Sequence[Value]:
    if _may_be_empty(x):  # UNPACK fails then, as on the boxes of an image that shows nothing
        return [emit.squeeze(part, axis) for part in emit.split(x, num, axis)]
    return emit.unstack(x, axis, num)


def _may_be_empty(x: Value) -> bool:
    """Some size is neither fixed nor one of the model's inputs', so a filter may have made it 0."""
    outermost = builder.current()
    while outermost.parent:
        outermost = outermost.parent
    given = {size for value in outermost.graph.inputs for size in value.shape}
    return any(isinstance(size, Dim) and size not in given for size in x.shape)


@lowers("Split")
def split(axis: Value, x: Value, *, num_split: int) -> Sequence[Value]:
    if isinstance(axis, Const):
        return emit.split(x, num_split, axis.item())
    return ops.SPLIT.results(axis, x, num_splits=num_split)


@lowers("SplitV")
def split_v(x: Value, sizes: Value, axis: Value, *, num_split: int) -> Sequence[Value]:
    if isinstance(axis, Const):
        return emit.split(x, sizes, axis.item())
    return ops.SPLIT_V.results(x, emit.int32(sizes), axis, num_splits=num_split)


@lowers("Slice")
def slice_block(x: Value, begin: Value, size: Value) -> Value:
    return emit.window(x, begin, size)


def slice_index(
    begin: Value, end: Value, strides: Value, begin_mask: int, end_mask: int, ellipsis: int, new_axis: int, shrink: int
) -> tuple[Any, ...]:
    """The index, as NumPy would spell it, that StridedSlice and its kin describe."""
    index: list[Any] = []
    for position, bounds in enumerate(zip(*map(emit.elements, (begin, end, strides)), strict=True)):
        start, stop, step = bounds
        bit = 1 << position
        if ellipsis & bit:
            index.append(...)
        elif new_axis & bit:
            index.append(None)
        elif shrink & bit:
            index.append(start)
        else:
            index.append(slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step))
    return tuple(index)


@lowers("StridedSlice")
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    return x[slice_index(begin, end, strides, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)]


@lowers("Gather", "GatherV2")
def gather(x: Value, indices: Value, axis: Value | None = None, *, batch_dims: int = 0) -> Value:
    batch_dims += indices.rank * (batch_dims < 0)
    possible = range(batch_dims, x.rank)
    return for_axis(axis or as_value(0), x.rank, lambda at: emit.gather(x, indices, at, batch_dims), possible)


@lowers("GatherNd", "ResourceGatherNd")
def gather_nd(x: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    if indices.shape[-1] == 0:
        return emit.broadcast_to(x, [*indices.shape[:-1], *x.shape])
    if bad_indices_policy != IGNORE:
        return ops.GATHER_ND(x, indices)
    is_good = within(indices, emit.shape_of(x))
    return _zeroed_unless(is_good, ops.GATHER_ND(x, _zeroed_unless(is_good, indices)))


@lowers("ScatterNd")
def scatter_nd(indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str = "") -> Value:
    if indices.rank == 1:
        indices = emit.expand_dims(indices, 1)
    if bad_indices_policy == IGNORE:
        is_good = within(indices, shape)
        indices, updates = _zeroed_unless(is_good, indices), _zeroed_unless(is_good, updates)
    if updates.size == 0:
        return emit.zeros(shape, updates.dtype)
    return ops.SCATTER_ND(emit.int32(indices), updates, emit.int32(shape))


def within(indices: Value, shape: Value) -> Value:
    """Whether each tuple along the last axis of `indices` lies in a tensor of this shape."""
    limits = emit.cast(shape[: indices.static_size(-1)], indices.dtype)
    return emit.reduce(ops.REDUCE_ALL, (indices >= 0) & (indices < limits), -1)


def _zeroed_unless(is_good: Value, x: Value) -> Value:
    return emit.where(emit.expand_dims(is_good, *range(is_good.rank, x.rank)), x, emit.zeros([], x.dtype))


@lowers("OneHot")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1) -> Value:
    return ops.ONE_HOT(indices if indices.dtype.itemsize >= 4 else emit.int32(indices), depth, on, off, axis=axis)


@lowers("Where")
def where(condition: Value) -> Value:
    return ops.WHERE(condition)


@lowers("Fill")
def fill(shape: Value, value: Value) -> Value:
    return emit.full(shape, value)


@lowers("ZerosLike")
def zeros_like(x: Value) -> Value:
    return emit.zeros(x.shape, x.dtype)


@lowers("OnesLike")
def ones_like(x: Value) -> Value:
    return emit.full(x.shape, 1, x.dtype)


@lowers("Range")
def range_between(start: Value, limit: Value, delta: Value) -> Value:
    return ops.RANGE(*(emit.reshape(bound, []) for bound in (start, limit, delta)))


@lowers("Tile")
def tile(x: Value, multiples: Value) -> Value:
    return emit.tile(x, multiples)


@lowers("BroadcastTo")
def broadcast_to(x: Value, shape: Value) -> Value:
    return emit.broadcast_to(x, shape)


@lowers("Pad", "PadV2")
def pad(x: Value, paddings: Value, value: Value | None = None) -> Value:
    return emit.pad(x, paddings, value or 0)


@lowers("MirrorPad")
def mirror_pad(x: Value, paddings: Value, *, mode: str) -> Value:
    return emit.pad(x, paddings, mode=mode)


@lowers("ReverseV2")
def reverse(x: Value, axes: Value) -> Value:
    if isinstance(axes, Const):
        return emit.flip(x, *axes.ints())
    is_listed = ops.EQUAL(emit.expand_dims(emit.int32(axes) % x.rank, 1), emit.arange(x.rank))
    return reverse_where(x, emit.reduce(ops.REDUCE_ANY, is_listed, 0))


def reverse_where(x: Value, is_reversed: Value) -> Value:
    """`is_reversed` has a flag for each axis."""
    steps = emit.elements(emit.where(is_reversed, -1, 1))
    return emit.reshape(x[tuple(slice(None, None, step) for step in steps)], x.shape)
