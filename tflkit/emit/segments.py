"""Sending the rows of a tensor to computed places. A count is a size or a scalar tensor."""

from collections.abc import Iterable

import numpy as np

from tflkit import ops
from tflkit.emit.arithmetic import maximum, where
from tflkit.emit.indexing import gather, slice_axis, window
from tflkit.emit.reductions import reduce
from tflkit.emit.shapes import arange, broadcast_to, concat, expand_dims, full, int32, move_axis, reshape, squeeze
from tflkit.ir import Const, Op, Size, Value, as_value, dims
from tflkit.ir.dtypes import INT32, INT64

__all__ = [
    "Count",
    "ascending_order",
    "by_segment",
    "merge_leading",
    "place",
    "row_ids",
    "scatter_add",
    "segment_count",
    "size_or",
    "true_positions",
    "volume",
]

type Count = Size | Value


def volume(sizes: Iterable[Count]) -> Count:
    total: Count = 1
    for size in sizes:
        total = size if total == 1 else size * total
    return total


def size_or(size: Count, otherwise: Count) -> Count:
    """`size`, unless it is -1."""
    if isinstance(size, Value):
        return where(size < 0, otherwise, size)
    return otherwise if size == -1 else size


def ascending_order(keys: Value) -> Value:
    """The positions that sort a vector. Equal keys keep their order."""
    return ops.TOPK_V2.results(-keys, int32(keys.shape[0]))[1]


def merge_leading(x: Value, axes: int) -> Value:
    """Make one axis of the first few, or of none."""
    return reshape(x, [dims.product(x.shape[:axes]), *x.shape[axes:]])


def true_positions(mask: Value) -> Value:
    """Where a vector is true, as int32."""
    if isinstance(mask, Const):
        return Const(np.flatnonzero(mask.array).astype(INT32))
    return int32(squeeze(ops.WHERE(mask), 1))


def segment_count(ids: Value) -> Value:
    """One more than the largest id, and 0 if there is none."""
    flat = int32(merge_leading(ids, ids.rank))
    if isinstance(flat.size, dims.Dim) or flat.size == 0:
        flat = concat([flat, as_value([-1])])
    return reduce(ops.REDUCE_MAX, flat) + 1


def scatter_add(x: Value, positions: Value, size: Count, axis: int = 0) -> Value:
    """The transpose of a gather: add each slice of `x` into zeros, at a position that must be in range."""
    rows = move_axis(x, axis, 0)
    summed = ops.SCATTER_ND(expand_dims(int32(positions), 1), rows, int32([size, *rows.shape[1:]]))
    return move_axis(summed, 0, axis)


def by_segment(op: Op, x: Value, ids: Value, count: Count) -> Value:
    """Apply an op such as `ops.UNSORTED_SEGMENT_SUM`. `ids` spans the first axes of `x`; a negative one drops a row."""
    rows, ids = merge_leading(x, ids.rank), int32(merge_leading(ids, ids.rank))
    if op is ops.UNSORTED_SEGMENT_SUM and x.dtype == INT64:  # only a scatter adds in 64 bits
        return slice_axis(scatter_add(rows, maximum(ids + 1, 0), count + 1), 0, 1)
    return op(rows, ids, reshape(int32(count), []))


def place(rows: Value, positions: Value, count: Count, filler: Value) -> Value:
    """Put each row at its position, and `filler` elsewhere. Of rows that meet the last wins; negative ones drop out."""
    sources = by_segment(ops.UNSORTED_SEGMENT_MAX, arange(rows.shape[0]), positions, count)
    if isinstance(sources, Const) and (sources.array >= 0).all():
        return gather(rows, sources)
    return gather(concat([broadcast_to(filler, [1, *rows.shape[1:]]), rows]), maximum(sources, -1) + 1)


def row_ids(splits: Value, length: Count) -> Value:
    """The row that each of `length` values lies in, given where the rows start and where the last one ends."""
    ends = slice_axis(splits, 0, 1)
    rows_ending = scatter_add(full(ends.shape, 1), ends, length + 1)
    return window(ops.CUMSUM(rows_ending, 0), [0], [length])
