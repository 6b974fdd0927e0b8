"""Sparse and ragged tensors, which TensorFlow's ops take as several plain ones."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Const, Value
from tflkit.ir.dtypes import FLOAT32, INT32, INT64
from tflkit.legalize.rules import lowers


def _flat_positions(indices: Value, sizes: Sequence[Any]) -> Value:
    """Row-major positions, in the type of the indices."""
    positions = indices[:, 0]
    for axis, size in enumerate(sizes[1:], 1):
        positions = positions * emit.cast(size, indices.dtype) + indices[:, axis]
    return positions


def _volume(sizes: Sequence[Any]) -> Any:
    return reduce(operator.mul, sizes, 1)


@lowers("SparseToDense")
def to_dense(indices: Value, shape: Value, values: Value, default: Value, *, validate_indices: bool = True) -> Value:
    """The builtin of this name is no use, since it writes out of bounds if an index is."""
    sizes = emit.elements(emit.int32(shape))
    indices = emit.reshape(emit.int32(indices), [indices.shape[0] if indices.rank else 1, len(sizes)])
    values = emit.broadcast_to(values, indices.shape[:1]) if values.rank == 0 else values
    if (
        validate_indices
        and values.dtype in (FLOAT32, INT32, INT64)
        and isinstance(default, Const)
        and default.is_all(0)
    ):
        return ops.SCATTER_ND(indices, values, emit.int32(shape))  # no two indices are equal
    return emit.reshape(emit.place(values, _flat_positions(indices, sizes), _volume(sizes), default), shape)


@lowers("SparseReshape")
def reshape(indices: Value, shape: Value, new_shape: Value) -> list[Value]:
    old, new = emit.elements(shape), emit.elements(new_shape)
    if -1 in new or None in new_shape.entries():
        given = [ops.ABS(size) if isinstance(size, Value) else 1 if size == -1 else size for size in new]
        rest = _volume(old) // (_volume(given) if None not in new_shape.entries() else emit.maximum(_volume(given), 1))
        new = [_filled_in(size, rest) for size in new]
    result_shape = emit.stack([emit.cast(size, INT64) for size in new])
    if old == new:
        return [indices, result_shape]
    positions, columns = _flat_positions(indices, old), []
    for size in reversed(new[1:]):
        divisor = emit.cast(size, INT64)
        columns.append(positions % divisor)
        positions = positions // divisor
    return [emit.stack([positions, *reversed(columns)], 1), result_shape]


def _filled_in(size: Any, rest: Any) -> Any:
    if isinstance(size, Value):
        return emit.where(size < 0, rest, size)
    return rest if size == -1 else size


@lowers("SparseReorder")
def reorder(indices: Value, values: Value, shape: Value) -> list[Value]:
    order = emit.ascending_order(_flat_positions(indices, emit.elements(shape)))
    return [emit.gather(indices, order), emit.gather(values, order)]


@lowers("SparseFillEmptyRows")
def fill_empty_rows(indices: Value, values: Value, shape: Value, default: Value) -> list[Value]:
    rows, height = emit.int32(indices[:, 0]), emit.elements(emit.int32(shape))[0]
    is_empty = ops.EQUAL(emit.scatter_add(emit.full(rows.shape, 1), rows, height), 0)
    empty_rows = emit.true_positions(is_empty)
    order = emit.ascending_order(emit.concat([rows, empty_rows]))
    added = emit.pad(emit.expand_dims(emit.cast(empty_rows, INT64), 1), [(0, 0), (0, shape.static_size(0) - 1)])
    new_places = emit.scatter_add(emit.arange(order.shape[0], INT64), order, order.shape[0])
    return [
        emit.gather(emit.concat([indices, added]), order),
        emit.gather(emit.concat([values, emit.full(empty_rows.shape, default)]), order),
        is_empty,
        emit.window(new_places, [0], rows.shape),
    ]


@lowers("SparseTensorDenseMatMul")
def matmul(
    indices: Value, values: Value, shape: Value, dense: Value, *, adjoint_a: bool = False, adjoint_b: bool = False
) -> Value:
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    terms = emit.gather(emit.transpose(dense, [1, 0]) if adjoint_b else dense, indices[:, inner])
    height = emit.elements(emit.int32(shape))[outer]
    return emit.scatter_add(terms * emit.expand_dims(values, 1), indices[:, outer], height)


@lowers("SparseTensorDenseAdd")
def add_to_dense(indices: Value, values: Value, shape: Value, dense: Value) -> Value:
    return dense + ops.SCATTER_ND(emit.int32(indices), values, emit.shape_of(dense))


def _lower_with_dense(name: str, combine: Callable[[Value, Value], Value]) -> None:
    @lowers(name)
    def with_dense(indices: Value, values: Value, shape: Value, dense: Value) -> Value:
        if dense.rank == 0:
            return combine(values, dense)
        last_cell = emit.cast(emit.shape_of(dense) - 1, indices.dtype)  # the one that an axis of size 1 repeats
        return combine(values, ops.GATHER_ND(dense, emit.minimum(indices[:, -dense.rank :], last_cell)))


_lower_with_dense("SparseDenseCwiseAdd", ops.ADD)
_lower_with_dense("SparseDenseCwiseDiv", ops.DIV)
_lower_with_dense("SparseDenseCwiseMul", ops.MUL)


@lowers("SparseReduceSum")
def reduce_sum(indices: Value, values: Value, shape: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    sizes = emit.elements(emit.int32(shape))
    reduced = {axis % len(sizes) for axis in axes.ints()}
    kept = [axis for axis in range(len(sizes)) if axis not in reduced]
    if kept:
        places = emit.int32(emit.gather(indices, kept, axis=1))
        sums = ops.SCATTER_ND(places, values, emit.int32([sizes[axis] for axis in kept]))
    else:
        sums = emit.total(values)
    return emit.expand_dims(sums, *reduced) if keep_dims else sums


@lowers("RaggedTensorToTensor")
def ragged_to_dense(
    shape: Value, values: Value, default: Value, *partitions: Value, row_partition_types: Sequence[str]
) -> Value:
    """Follows each row of each level to its place in the result, or to -1 if it is cut off."""
    height, levels = _ragged_levels(row_partition_types, partitions, values)
    asked = emit.elements(emit.int32(shape)) if shape.rank else [-1] * (len(levels) + values.rank)
    inner = asked[len(levels) + 1 :]
    if any(size not in (-1, own) for size, own in zip(inner, values.shape[1:], strict=True)):
        raise ConversionError("it pads or cuts the axes that are not ragged")
    sizes = [_filled_in(asked[0], height)]
    places = emit.arange(height)
    places = emit.where(places < emit.int32(sizes[0]), places, -1)
    for rows, size in zip(levels, asked[1:], strict=False):
        numbers = emit.arange(rows.shape[0])
        starts = emit.by_segment(ops.UNSORTED_SEGMENT_MIN, numbers, rows, places.shape[0])
        columns, row_places = numbers - emit.gather(starts, rows), emit.gather(places, rows)
        sizes.append(_filled_in(size, emit.segment_count(columns)))
        width = emit.int32(sizes[-1])
        places = emit.where((row_places >= 0) & (columns < width), row_places * width + columns, -1)
    return emit.reshape(emit.place(values, places, _volume(sizes), default), [*sizes, *values.shape[1:]])


def _ragged_levels(kinds: Sequence[str], partitions: Sequence[Value], values: Value) -> tuple[Any, list[Value]]:
    """The number of outermost rows, and for each level the row that each of its members lies in."""
    pairs = list(zip(kinds, partitions, strict=True))
    if kinds[0] == "FIRST_DIM_SIZE":
        [height] = emit.elements(emit.int32(pairs.pop(0)[1]))
    else:
        height = partitions[0].shape[0] - 1
    if not {kind for kind, _ in pairs} <= {"ROW_SPLITS", "VALUE_ROWIDS"}:
        raise ConversionError(f"the row partitions {list(kinds)} are not supported")
    levels = [
        emit.row_ids(partition, emit.int32(partition[-1])) if kind == "ROW_SPLITS" else emit.int32(partition)
        for kind, partition in pairs
    ]
    return height, levels
