"""Ranking, searching, and finding equal elements."""

import math
from collections.abc import Sequence

from tflkit import emit, ops
from tflkit.emit.segments import by_segment, merge_leading, true_positions
from tflkit.errors import ConversionError
from tflkit.ir import DType, Op, Value, as_value
from tflkit.ir.dtypes import INT32, STRING
from tflkit.legalize.rules import lowers

_LONGEST_COMPARED_AT_ONCE = 32


@lowers("TopK")
def top_k(x: Value, *, k: int) -> Sequence[Value]:
    return ops.TOPK_V2.results(x, k)


@lowers("ApproxTopK")
def top_k_along(
    x: Value, *, k: int, reduction_dimension: int = -1, is_max_k: bool = True, aggregate_to_topk: bool = True
) -> Sequence[Value]:
    """The exact answer meets any target for recall."""
    if not aggregate_to_topk:
        raise ConversionError("without aggregate_to_topk, its result depends on the device")
    rows = emit.move_axis(x, reduction_dimension, -1)
    values, indices = ops.TOPK_V2.results(rows if is_max_k else -rows, k)
    return [emit.move_axis(result, -1, reduction_dimension) for result in (values if is_max_k else -values, indices)]


@lowers("NthElement")
def nth_element(x: Value, n: Value, *, reverse: bool = False) -> Value:
    return ops.TOPK_V2.results(x, n + 1 if reverse else as_value(x.shape[-1]) - n)[0][..., -1]


@lowers("InTopK")
def in_fixed_top_k(predictions: Value, targets: Value, *, k: int) -> Value:
    return in_top_k(predictions, targets, as_value(k))


@lowers("InTopKV2")
def in_top_k(predictions: Value, targets: Value, k: Value) -> Value:
    """False for a target that is no class, and for a row with a prediction that is not finite."""
    classes = emit.clip(targets, 0, as_value(predictions.shape[1] - 1, targets.dtype))
    own = emit.gather(predictions, emit.expand_dims(classes, 1), axis=1, batch_dims=1)
    better = emit.total(emit.cast(predictions > own, k.dtype), 1)
    is_sound = emit.reduce(ops.REDUCE_ALL, ops.ABS(predictions) < math.inf, 1)
    return (better < k) & is_sound & ops.EQUAL(classes, targets)


@lowers("Bucketize")
def bucketize(x: Value, *, boundaries: Sequence[float]) -> Value:
    return ops.BUCKETIZE(x, boundaries=tuple(boundaries)) if boundaries else emit.zeros(x.shape, INT32)


def _lower_bound_search(name: str, precedes: Op) -> None:
    @lowers(name)
    def search(rows: Value, values: Value, *, out_type: DType = INT32) -> Value:
        """How many elements of its sorted row precede each value."""
        length = rows.shape[1]
        if not isinstance(length, int) or length <= _LONGEST_COMPARED_AT_ONCE:
            return emit.total(emit.cast(precedes(emit.expand_dims(rows, 1), emit.expand_dims(values, 2)), out_type), 2)
        count = emit.zeros(values.shape, INT32)
        for bit in reversed(range(length.bit_length())):
            more = emit.minimum(count + (1 << bit), length)
            count = emit.where(precedes(emit.gather(rows, more - 1, axis=1, batch_dims=1), values), more, count)
        return emit.cast(count, out_type)


_lower_bound_search("LowerBound", ops.LESS)
_lower_bound_search("UpperBound", ops.LESS_EQUAL)


@lowers("Unique", "UniqueV2")
def unique(x: Value, axis: Value | None = None, *, out_idx: DType = INT32) -> Sequence[Value]:
    if x.rank == 1 and x.dtype != STRING:
        return ops.UNIQUE.results(x, idx_out_type=out_idx)
    along = axis.item() if axis and axis.size else 0
    rows = emit.reshape(emit.move_axis(x, along, 0), [x.shape[along], -1])
    matches = emit.reduce(ops.REDUCE_ALL, ops.EQUAL(emit.expand_dims(rows, 1), rows), 2)
    own = emit.arange(x.shape[along])
    first = emit.reduce(ops.REDUCE_MIN, emit.where(matches, own, emit.expand_dims(own, 1)), 1)
    kept, indices = ops.UNIQUE.results(first, idx_out_type=out_idx)
    return emit.gather(x, kept, along), indices


@lowers("UniqueWithCounts", "UniqueWithCountsV2")
def unique_with_counts(x: Value, axis: Value | None = None, *, out_idx: DType = INT32) -> Sequence[Value]:
    kept, indices = unique(x, axis, out_idx=out_idx)
    count = kept.shape[axis.item() if axis and axis.size else 0]
    counts = by_segment(ops.UNSORTED_SEGMENT_SUM, emit.full(indices.shape, 1), indices, count)
    return kept, indices, emit.cast(counts, out_idx)


@lowers("ListDiff")
def list_difference(x: Value, removed: Value, *, out_idx: DType = INT32) -> Sequence[Value]:
    matches = ops.EQUAL(emit.expand_dims(x, 1), merge_leading(removed, 1))
    positions = true_positions(~emit.reduce(ops.REDUCE_ANY, matches, 1))
    return emit.gather(x, positions), emit.cast(positions, out_idx)
