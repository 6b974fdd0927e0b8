"""Ragged tensors, which ops take as their values and a partition into rows for each level."""

from collections.abc import Sequence
from typing import Any

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import DType, Value
from tflkit.ir.dtypes import INT64
from tflkit.legalize.rules import lowers


@lowers("RaggedTensorToTensor")
def ragged_to_dense(
    shape: Value, values: Value, default: Value, *partitions: Value, row_partition_types: Sequence[str]
) -> Value:
    """Follows each row of each level to its place in the result, or to -1 if it is cut off."""
    height, levels = _ragged_levels(row_partition_types, partitions)
    asked = emit.elements(emit.int32(shape)) if shape.rank else [-1] * (len(levels) + values.rank)
    inner = asked[len(levels) + 1 :]
    if any(size not in (-1, own) for size, own in zip(inner, values.shape[1:], strict=True)):
        raise ConversionError("it pads or cuts the axes that are not ragged")
    sizes = [emit.size_or(asked[0], height)]
    places = emit.arange(height)
    places = emit.where(places < emit.int32(sizes[0]), places, -1)
    for rows, size in zip(levels, asked[1:], strict=False):
        numbers = emit.arange(rows.shape[0])
        starts = emit.by_segment(ops.UNSORTED_SEGMENT_MIN, numbers, rows, places.shape[0])
        columns, row_places = numbers - emit.gather(starts, rows), emit.gather(places, rows)
        sizes.append(emit.size_or(size, emit.segment_count(columns)))
        width = emit.int32(sizes[-1])
        places = emit.where((row_places >= 0) & (columns < width), row_places * width + columns, -1)
    return emit.reshape(emit.place(values, places, emit.volume(sizes), default), [*sizes, *values.shape[1:]])


def _ragged_levels(kinds: Sequence[str], partitions: Sequence[Value]) -> tuple[Any, list[Value]]:
    """The number of outermost rows, and for each level the row that each of its members lies in."""
    pairs = list(zip(kinds, partitions, strict=True))
    if kinds[0] == "FIRST_DIM_SIZE":
        [height] = emit.elements(emit.int32(pairs.pop(0)[1]))
    else:
        height = partitions[0].shape[0] - 1
    if not {kind for kind, _ in pairs} <= {"ROW_SPLITS", "VALUE_ROWIDS"}:
        raise ConversionError(f"the row partitions {list(kinds)} are not supported")
    levels = [_rows_of(partition) if kind == "ROW_SPLITS" else emit.int32(partition) for kind, partition in pairs]
    return height, levels


def _rows_of(splits: Value) -> Value:
    return emit.row_ids(splits, emit.int32(splits)[-1])


def _columns_of(splits: Value, rows: Value) -> Value:
    return emit.arange(rows.shape[0]) - emit.gather(emit.int32(splits), rows)


def _splits_of(lengths: Value) -> Value:
    return ops.CUMSUM(emit.pad(lengths, [(1, 0)]), 0)


@lowers("RaggedTensorToSparse")
def ragged_to_sparse(*operands: Value) -> list[Value]:
    *levels, values = operands
    if values.rank != 1:
        raise ConversionError("its values have axes that are not ragged")
    indices = emit.expand_dims(emit.arange(levels[0].shape[0] - 1), 1)
    sizes: list[emit.Count] = [indices.shape[0]]
    for splits in levels:
        rows = _rows_of(splits)
        columns = _columns_of(splits, rows)
        indices = emit.concat([emit.gather(indices, rows), emit.expand_dims(columns, 1)], 1)
        sizes.append(emit.segment_count(columns))
    return [emit.cast(indices, INT64), values, emit.cast(emit.int32(sizes), INT64)]


@lowers("RaggedGather")
def ragged_gather(*operands: Value) -> list[Value]:
    *levels, values, indices = operands
    if indices.rank != 1:
        raise ConversionError("its indices are no vector")
    chosen, results = emit.int32(indices), []
    for splits in levels:
        starts = emit.gather(emit.int32(splits), chosen)
        new_splits = _splits_of(emit.gather(emit.int32(splits), chosen + 1) - starts)
        rows = _rows_of(new_splits)
        chosen = emit.gather(starts, rows) + _columns_of(new_splits, rows)
        results.append(emit.cast(new_splits, splits.dtype))
    return [*results, emit.gather(values, chosen)]


@lowers("RaggedRange")
def ragged_range(starts: Value, limits: Value, deltas: Value, *, Tsplits: DType = INT64) -> list[Value]:
    if starts.is_float:
        raise ConversionError("it counts in floats, whose rounding builtins cannot follow")
    lengths = emit.reshape(emit.maximum(-((starts - limits) // deltas), 0), [-1])
    splits = _splits_of(emit.int32(lengths))
    rows = _rows_of(splits)
    first, step = (emit.gather(emit.broadcast_to(x, lengths.shape), rows) for x in (starts, deltas))
    return [emit.cast(splits, Tsplits), first + step * emit.cast(_columns_of(splits, rows), step.dtype)]
