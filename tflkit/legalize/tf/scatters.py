"""Copies of a tensor with some parts changed."""

from collections.abc import Callable

from tflkit import emit, ops
from tflkit.emit.segments import by_segment, merge_leading
from tflkit.ir import Op, Value, as_value, dims
from tflkit.legalize.rules import lowers
from tflkit.legalize.tf.arrays import IGNORE, scatter_nd, slice_index, within
from tflkit.ops.registry import require

Merge = Callable[[Value, Value, Value], Value]
"""From a tensor's rows, the rows that updates go to, and the updates, to the new rows. A negative row drops out."""


def _combining(op: Op) -> Merge:
    def merge(rows: Value, targets: Value, updates: Value) -> Value:
        ids = emit.concat([emit.arange(rows.shape[0]), targets])
        return by_segment(op, emit.concat([rows, updates]), ids, rows.shape[0])

    return merge


def _replacing(rows: Value, targets: Value, updates: Value) -> Value:
    """Of the updates that meet, the last wins."""
    count = rows.shape[0]
    ids = emit.concat([emit.arange(count), targets])
    sources = by_segment(ops.UNSORTED_SEGMENT_MAX, emit.arange(count + targets.size), ids, count)
    return emit.gather(emit.concat([rows, updates]), sources)


def _scattered(merge: Merge, x: Value, indices: Value, updates: Value, bad_indices_policy: str = "") -> Value:
    if indices.rank == 1:
        indices = emit.expand_dims(indices, 1)
    depth = indices.static_size(-1)
    require(depth <= x.rank, f"its indices have {depth} coordinates, too many for {x.type}")
    places = merge_leading(indices, indices.rank - 1)
    strides = as_value([dims.product(x.shape[axis + 1 : depth]) for axis in range(depth)])
    targets = emit.total(emit.int32(places) * strides, 1)
    if bad_indices_policy == IGNORE:
        targets = emit.where(within(places, emit.shape_of(x)), targets, -1)
    rows = merge_leading(x, depth)
    return emit.reshape(merge(rows, targets, emit.reshape(updates, [places.shape[0], *rows.shape[1:]])), x.shape)


def _lower_scatter(name: str, merge: Merge) -> None:
    @lowers(name)
    def scatter(x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = "") -> Value:
        return _scattered(merge, x, indices, updates, bad_indices_policy)


_lower_scatter("TensorScatterUpdate", _replacing)
_lower_scatter("TensorScatterMax", _combining(ops.UNSORTED_SEGMENT_MAX))
_lower_scatter("TensorScatterMin", _combining(ops.UNSORTED_SEGMENT_MIN))


@lowers("TensorScatterAdd", "ScatterNdNonAliasingAdd")
def scatter_add(x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = "") -> Value:
    return x + scatter_nd(indices, updates, emit.shape_of(x), bad_indices_policy=bad_indices_policy)


@lowers("TensorScatterSub")
def scatter_subtract(x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = "") -> Value:
    return x - scatter_nd(indices, updates, emit.shape_of(x), bad_indices_policy=bad_indices_policy)


def _lower_row_update(name: str, update: Callable[[Value, Value, Value], Value]) -> None:
    @lowers(name)
    def row_update(x: Value, rows: Value, updates: Value) -> Value:
        return update(x, emit.expand_dims(rows % as_value(x.shape[0]), 1), updates)


_lower_row_update("InplaceUpdate", lambda x, indices, updates: _scattered(_replacing, x, indices, updates))
_lower_row_update("InplaceAdd", scatter_add)
_lower_row_update("InplaceSub", scatter_subtract)


@lowers("TensorStridedSliceUpdate")
def update_strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    update: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    index = slice_index(begin, end, strides, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    targets = emit.reshape(emit.arange(x.size), x.shape)[index]
    updates = emit.broadcast_to(update, targets.shape)
    flat = (merge_leading(value, value.rank) for value in (x, targets, updates))
    return emit.reshape(_replacing(*flat), x.shape)


@lowers("InvertPermutation")
def invert_permutation(permutation: Value) -> Value:
    places = emit.arange(permutation.size, permutation.dtype)
    return scatter_nd(emit.expand_dims(permutation, 1), places, emit.shape_of(permutation))
