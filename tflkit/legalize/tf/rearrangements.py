"""The less common ops that make tensors, move elements about, or compute with shapes."""

from tflkit import emit, ops
from tflkit.ir import Const, Dim, DType, Value, as_value, dims
from tflkit.ir.dtypes import INT32
from tflkit.legalize.operands import Lowered, carried
from tflkit.legalize.rules import lowers
from tflkit.legalize.tf.arrays import reverse_where


@lowers("Empty")
def empty(shape: Value, *, dtype: DType) -> Lowered:
    return carried(emit.zeros(shape, dtype))


@lowers("LinSpace")
def evenly_spaced(start: Value, stop: Value, count: Value) -> Value:
    steps = emit.arange(count, start.dtype)
    last = emit.cast(emit.maximum(count - 1, 1), start.dtype)
    return emit.where(steps < last, start + steps * ((stop - start) / last), stop)


@lowers("ParallelConcat")
def parallel_concat(*rows: Value) -> Value:
    return emit.concat(rows)


@lowers("Roll")
def roll(x: Value, shifts: Value, axes: Value) -> Value:
    shifts, axes = emit.reshape(emit.int32(shifts), [-1]), emit.reshape(emit.int32(axes), [-1]) % x.rank
    for axis in sorted(set(axes.ints())) if isinstance(axes, Const) else range(x.rank):
        shift, size = emit.total(emit.where(ops.EQUAL(axes, axis), shifts, 0)), x.shape[axis]
        if isinstance(size, Dim) or not isinstance(shift, Const):
            x = emit.gather(x, (emit.arange(size) - shift) % emit.maximum(as_value(size), 1), axis)
        elif size and (cut := -shift.item() % size):
            x = emit.concat([emit.slice_axis(x, axis, cut), emit.slice_axis(x, axis, stop=cut)], axis)
    return x


lowers("Reverse")(reverse_where)


@lowers("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0) -> Value:
    return ops.REVERSE_SEQUENCE(x, lengths, seq_dim=x.axis(seq_dim), batch_dim=x.axis(batch_dim))


@lowers("SpaceToBatch")
def space_to_batch(x: Value, paddings: Value, *, block_size: int) -> Value:
    return ops.SPACE_TO_BATCH_ND(x, [block_size] * 2, emit.int32(paddings))


@lowers("BatchToSpace")
def batch_to_space(x: Value, crops: Value, *, block_size: int) -> Value:
    return ops.BATCH_TO_SPACE_ND(x, [block_size] * 2, emit.int32(crops))


@lowers("BroadcastArgs")
def broadcast_shape(first: Value, second: Value) -> Value:
    shapes = [tuple(size for size in shape.entries() if size is not None) for shape in (first, second)]
    if [len(shape) for shape in shapes] == [first.size, second.size]:
        return as_value(dims.broadcast(*shapes), first.dtype)
    rank = max(first.static_size(0), second.static_size(0))
    first, second = (emit.pad(shape, [(rank - shape.size, 0)], 1) for shape in (first, second))
    return emit.where(ops.EQUAL(first, 1), second, first)


@lowers("UnravelIndex")
def unravel_index(indices: Value, shape: Value) -> Value:
    coordinates = []
    for size in reversed(emit.unstack(shape)[1:]):
        coordinates.append(indices % size)
        indices = indices // size
    return emit.stack([indices, *reversed(coordinates)])


@lowers("DataFormatDimMap")
def axis_in_format(axis: Value, *, src_format: str = "NHWC", dst_format: str = "NCHW") -> Value:
    return emit.gather(as_value(list(map(dst_format.index, src_format)), axis.dtype), axis % len(src_format))


@lowers("DataFormatVecPermute")
def vector_in_format(rows: Value, *, src_format: str = "NHWC", dst_format: str = "NCHW") -> Value:
    if rows.static_size(0) < len(src_format):  # it has the spatial axes alone
        src_format, dst_format = (text.replace("N", "").replace("C", "") for text in (src_format, dst_format))
    return emit.gather(rows, as_value(list(map(src_format.index, dst_format)), INT32))
