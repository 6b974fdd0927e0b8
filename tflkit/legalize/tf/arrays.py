"""Shapes, slices, and other ops that move elements about."""

from collections.abc import Sequence
from typing import Any

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Const, DType, Value, as_value, dims
from tflkit.ir.dtypes import INT32
from tflkit.legalize.rules import lowers
from tflkit.readers.records import DeclaredShape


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
    return emit.expand_dims(x, axis.item())


@lowers("Squeeze")
def squeeze(x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    if not squeeze_dims and not x.is_static:
        raise ConversionError(f"the rank of its result depends on the sizes in {x.type}; give shapes with --input")
    return emit.squeeze(x, *(squeeze_dims or [axis for axis, size in enumerate(x.shape) if size == 1]))


@lowers("Transpose")
def transpose(x: Value, permutation: Value) -> Value:
    if isinstance(permutation, Const):
        return emit.transpose(x, permutation.ints())
    return ops.TRANSPOSE(x, emit.int32(permutation))


@lowers("ConcatV2")
def concat_v2(*parts_and_axis: Value) -> Value:
    return emit.concat(parts_and_axis[:-1], parts_and_axis[-1].item())


@lowers("Concat")
def concat(axis: Value, *parts: Value) -> Value:
    return emit.concat(parts, axis.item())


@lowers("Pack")
def pack(*parts: Value, axis: int = 0) -> Value:
    return emit.stack(parts, axis)


@lowers("Unpack")
def unpack(x: Value, *, num: int, axis: int = 0) -> Sequence[Value]:
    return emit.unstack(x, axis, num)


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
    return emit.gather(x, indices, axis.item() if axis else 0, batch_dims)


@lowers("GatherNd", "ResourceGatherNd")
def gather_nd(x: Value, indices: Value) -> Value:
    return ops.GATHER_ND(x, indices)


@lowers("ScatterNd")
def scatter_nd(indices: Value, updates: Value, shape: Value) -> Value:
    return ops.SCATTER_ND(emit.int32(indices), updates, emit.int32(shape))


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
    return emit.flip(x, *axes.ints())
