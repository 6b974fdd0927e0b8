"""Reductions by segment, counts, and partitions."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tflkit import emit, ops
from tflkit.ir import DType, Op, Value, dims
from tflkit.ir.dtypes import FLOAT32, FLOAT64, INT32
from tflkit.legalize.rules import lowers
from tflkit.ops.registry import require_few_parts

_COMBINATIONS = {
    "Max": ops.UNSORTED_SEGMENT_MAX,
    "Min": ops.UNSORTED_SEGMENT_MIN,
    "Prod": ops.UNSORTED_SEGMENT_PROD,
    "Sum": ops.UNSORTED_SEGMENT_SUM,  # SEGMENT_SUM fails on ids with gaps
}

_sum_by_segment = partial(emit.by_segment, ops.UNSORTED_SEGMENT_SUM)


def _lengths(ids: Value, like: Value) -> Value:
    """The number of rows in each segment, to go with the result `like`."""
    lengths = _sum_by_segment(emit.full(ids.shape, 1, INT32), ids, like.shape[0])
    return emit.along(lengths, 0, like.rank)


def _lower_combination(name: str, op: Op) -> None:
    @lowers(f"UnsortedSegment{name}", f"Segment{name}V2")
    def unsorted_segments(x: Value, ids: Value, count: Value, *, T: DType = FLOAT32) -> Value:
        combined = emit.by_segment(op, x, ids, *emit.elements(emit.int32(count)))
        if name in ("Sum", "Prod") or T in (FLOAT32, FLOAT64, INT32):
            return combined
        import ml_dtypes

        # The kernel would fill an empty segment with a limit of its own type.
        limits = ml_dtypes.finfo(T) if x.is_float else np.iinfo(T)  # type: ignore[no-untyped-call]
        return emit.where(_lengths(ids, combined) > 0, combined, limits.min if name == "Max" else limits.max)

    @lowers(f"Segment{name}")
    def sorted_segments(x: Value, ids: Value) -> Value:
        if name == "Sum" and (looked_up := _weighted_lookup(x, ids)):
            return looked_up
        count = emit.segment_count(ids)
        combined = emit.by_segment(op, x, ids, count)
        if name in ("Sum", "Prod"):
            return combined
        return emit.where(_lengths(ids, combined) > 0, combined, 0)


for _name, _op in _COMBINATIONS.items():
    _lower_combination(_name, _op)


def _divided(sums: Value, ids: Value, combiner: str) -> Value:
    if combiner == "SUM":
        return sums
    lengths = emit.cast(emit.maximum(_lengths(ids, sums), 1), sums.dtype)
    return sums / (lengths if combiner == "MEAN" else ops.SQRT(lengths))


@lowers("SegmentMean")
def segment_mean(x: Value, ids: Value) -> Value:
    count = emit.segment_count(ids)
    return _divided(_sum_by_segment(x, ids, count), ids, "MEAN")


def _look_up(combiner: str, table: Value, rows: Value, ids: Value, count: Value | None = None) -> Value:
    if table.dtype == FLOAT32 and table.rank > 1 and ids.size != 0:
        return _embedding_lookup(combiner, table, rows, emit.full(ids.shape, 1.0), ids, count)
    size = emit.segment_count(ids) if count is None else emit.elements(emit.int32(count))[0]
    return _divided(_sum_by_segment(emit.gather(table, rows), ids, size), ids, combiner)


def _embedding_lookup(
    combiner: str, table: Value, rows: Value, weights: Value, ids: Value, count: Value | None
) -> Value:
    size = emit.segment_count(ids) if count is None else emit.elements(emit.int32(count))[0]
    indices = emit.pad(emit.expand_dims(emit.int32(ids), 1), [(0, 0), (0, 1)])

    def look_up(height: emit.Count) -> Value:
        shape = emit.int32([height, 1])
        return ops.EMBEDDING_LOOKUP_SPARSE(emit.int32(rows), indices, shape, weights, table, combiner=combiner)

    if isinstance(ids.size, int) or isinstance(size, int):
        return look_up(size)
    # The kernel fails on an empty result, so one that may be empty gets a spare row.
    return emit.window(look_up(size + 1), [0] * table.rank, [size, *table.shape[1:]])


def _weighted_lookup(x: Value, ids: Value) -> Value | None:
    """The sum by segment of `table[rows] * weights`, which is how TensorFlow spells a weighted lookup.

    Its mean and its sqrtn divide afterwards, since they give 0 where the weights cancel and the kernel does not.
    """
    match x:
        case Value(ops.MUL, [Value(ops.GATHER, [table, rows]) as gathered, weights]) if (
            (gathered.producer.options["axis"], rows.rank, x.dtype) == (0, 1, FLOAT32)
            and x.rank == table.rank == weights.rank > 1
            and dims.product(weights.shape[1:]) == 1
        ):
            rows, weights = (emit.broadcast_to(emit.reshape(part, [-1]), ids.shape) for part in (rows, weights))
            return _embedding_lookup("SUM", table, rows, weights, ids, None)
    return None


def _look_up_gradient(combiner: str, dy: Value, rows: Value, ids: Value, table_length: Value) -> Value:
    shares = emit.gather(_divided(dy, ids, combiner), ids)
    return _sum_by_segment(shares, rows, *emit.elements(table_length))


def _with_combiner(rule: Callable[..., Value], combiner: str) -> Callable[..., Value]:
    return lambda *operands: rule(combiner, *operands)


for _name in ("Sum", "Mean", "SqrtN"):
    lowers(f"SparseSegment{_name}", f"SparseSegment{_name}WithNumSegments")(_with_combiner(_look_up, _name.upper()))
    lowers(f"SparseSegment{_name}Grad")(_with_combiner(_look_up_gradient, _name.upper()))


def _count_bins(
    values: Value, size: Value, weights: Value, binary: bool, rows: Value | None, height: emit.Count
) -> Value:
    """With `rows`, which broadcasts against the values, each of `height` rows has bins of its own."""
    [width] = emit.elements(emit.int32(size))
    bins = emit.int32(values) if rows is None else emit.int32(values) + emit.int32(rows) * emit.int32(width)
    bins = emit.where(values < emit.cast(emit.int32(width), values.dtype), bins, -1)
    amounts = emit.full(values.shape, 1, weights.dtype) if binary or weights.size == 0 else weights
    counts = _sum_by_segment(amounts, bins, width if rows is None else height * width)
    counts = emit.minimum(counts, 1) if binary else counts
    return counts if rows is None else emit.reshape(counts, [height, width])


@lowers("Bincount")
def bincount(values: Value, size: Value, weights: Value) -> Value:
    return _count_bins(values, size, weights, False, None, 1)


@lowers("DenseBincount")
def dense_bincount(values: Value, size: Value, weights: Value, *, binary_output: bool = False) -> Value:
    if values.rank < 2:
        return _count_bins(values, size, weights, binary_output, None, 1)
    rows = emit.expand_dims(emit.arange(values.shape[0]), 1)
    return _count_bins(values, size, weights, binary_output, rows, values.shape[0])


@lowers("SparseBincount")
def sparse_bincount(
    indices: Value, values: Value, shape: Value, size: Value, weights: Value, *, binary_output: bool = False
) -> Value:
    rows = indices[:, 0] if shape.static_size(0) > 1 else None
    return _count_bins(values, size, weights, binary_output, rows, emit.elements(emit.int32(shape))[0])


@lowers("RaggedBincount")
def ragged_bincount(splits: Value, values: Value, size: Value, weights: Value, *, binary_output: bool = False) -> Value:
    rows = emit.row_ids(splits, values.shape[0])
    return _count_bins(values, size, weights, binary_output, rows, splits.shape[0] - 1)


@lowers("DynamicPartition")
def partition(x: Value, partitions: Value, *, num_partitions: int) -> Sequence[Value]:
    require_few_parts(num_partitions)
    rows, ids = emit.merge_leading(x, partitions.rank), emit.merge_leading(partitions, partitions.rank)
    return [emit.gather(rows, emit.true_positions(ops.EQUAL(ids, number))) for number in range(num_partitions)]


@lowers("DynamicStitch", "ParallelDynamicStitch")
def stitch(*operands: Value) -> Value:
    indices, parts = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    positions = emit.concat([emit.merge_leading(ids, ids.rank) for ids in indices])
    rows = emit.concat([emit.merge_leading(part, ids.rank) for ids, part in zip(indices, parts, strict=True)])
    return emit.place(rows, positions, emit.segment_count(positions), emit.zeros([], rows.dtype))
