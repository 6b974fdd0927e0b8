"""Sparse tensors, which ops take as three plain ones: indices, values and a shape."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tflkit import emit, ops
from tflkit.ir import Const, Op, Value
from tflkit.ir.dtypes import FLOAT32, INT32, INT64
from tflkit.legalize.rules import lowers


def _flat_positions(indices: Value, sizes: Sequence[Any]) -> Value:
    """Row-major positions, in the type of the indices."""
    positions = indices[:, 0]
    for axis, size in enumerate(sizes[1:], 1):
        positions = positions * emit.cast(size, indices.dtype) + indices[:, axis]
    return positions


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
    return emit.reshape(emit.place(values, _flat_positions(indices, sizes), emit.volume(sizes), default), shape)


@lowers("SparseReshape")
def reshape(indices: Value, shape: Value, new_shape: Value) -> list[Value]:
    old, new = emit.elements(shape), emit.elements(new_shape)
    if -1 in new or None in new_shape.entries():
        given = [ops.ABS(size) if isinstance(size, Value) else 1 if size == -1 else size for size in new]
        rest = emit.volume(old) // (
            emit.volume(given) if None not in new_shape.entries() else emit.maximum(emit.volume(given), 1)
        )
        new = [emit.size_or(size, rest) for size in new]
    result_shape = emit.stack([emit.cast(size, INT64) for size in new])
    if old == new:
        return [indices, result_shape]
    positions, columns = _flat_positions(indices, old), []
    for size in reversed(new[1:]):
        divisor = emit.cast(size, INT64)
        columns.append(positions % divisor)
        positions = positions // divisor
    return [emit.stack([positions, *reversed(columns)], 1), result_shape]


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


def _grouped(indices: Value, sizes: Sequence[Any], kept: Sequence[int]) -> tuple[Value, list[Any]]:
    """Where each entry lands if only some axes are kept, and the sizes of those."""
    if not kept:
        return emit.zeros(indices.shape[:1], INT32), []
    kept_sizes = [sizes[axis] for axis in kept]
    return _flat_positions(emit.gather(emit.int32(indices), list(kept), axis=1), kept_sizes), kept_sizes


def _lower_reduction(name: str, op: Op) -> None:
    @lowers(name)
    def reduction(indices: Value, values: Value, shape: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        sizes = emit.elements(emit.int32(shape))
        reduced = {axis % len(sizes) for axis in axes.ints()}
        groups, kept_sizes = _grouped(indices, sizes, [axis for axis in range(len(sizes)) if axis not in reduced])
        combined = emit.by_segment(op, values, groups, emit.volume(kept_sizes))
        if op is not ops.UNSORTED_SEGMENT_SUM:  # a group without entries is 0
            counts = emit.scatter_add(emit.full(groups.shape, 1), groups, combined.shape[0])
            combined = emit.where(counts > 0, combined, 0)
        result = emit.reshape(combined, kept_sizes)
        return emit.expand_dims(result, *reduced) if keep_dims else result


_lower_reduction("SparseReduceMax", ops.UNSORTED_SEGMENT_MAX)
_lower_reduction("SparseReduceSum", ops.UNSORTED_SEGMENT_SUM)


@lowers("SparseSoftmax")
def softmax(indices: Value, values: Value, shape: Value) -> Value:
    """TensorFlow gives the values in the order of sorted indices."""
    indices, values = reorder(indices, values, shape)
    sizes = emit.elements(emit.int32(shape))
    rows, row_sizes = _grouped(indices, sizes, range(len(sizes) - 1))

    def of_own_row(op: Op, x: Value) -> Value:
        return emit.gather(emit.by_segment(op, x, rows, emit.volume(row_sizes)), rows)

    powers = ops.EXP(values - of_own_row(ops.UNSORTED_SEGMENT_MAX, values))
    return powers / of_own_row(ops.UNSORTED_SEGMENT_SUM, powers)


@lowers("SparseConcat")
def concat(*operands: Value, concat_dim: int, N: int) -> list[Value]:
    indices, values, shapes = operands[:N], operands[N : 2 * N], operands[2 * N :]
    on_axis = np.eye(shapes[0].static_size(0), dtype=INT64)[concat_dim]
    shape, shifted = shapes[0], [indices[0]]
    for own_indices, own_shape in zip(indices[1:], shapes[1:], strict=True):
        shifted.append(own_indices + shape * on_axis)
        shape = shape + own_shape * on_axis
    return [*reorder(emit.concat(shifted), emit.concat(values), shape), shape]


@lowers("SparseSlice")
def slice_block(indices: Value, values: Value, shape: Value, start: Value, size: Value) -> list[Value]:
    shifted = indices - start
    kept = emit.true_positions(emit.reduce(ops.REDUCE_ALL, (shifted >= 0) & (shifted < size), 1))
    return [emit.gather(shifted, kept), emit.gather(values, kept), emit.clip(shape - start, 0, size)]


@lowers("SparseAdd")
def add(*operands: Value) -> list[Value]:
    """Where both have an entry, a sum below the threshold is dropped."""
    first_indices, first_values, shape, second_indices, second_values, _, threshold = operands
    joined = emit.concat([first_indices, second_indices]), emit.concat([first_values, second_values])
    indices, values = reorder(*joined, shape)
    cells, groups = ops.UNIQUE.results(_flat_positions(indices, emit.elements(shape)), idx_out_type=INT32)
    sums, counts = (emit.scatter_add(x, groups, cells.shape[0]) for x in (values, emit.full(groups.shape, 1)))
    kept = emit.true_positions((counts < 2) | (ops.ABS(sums) >= threshold))
    last_members = ops.CUMSUM(counts, 0) - 1
    return [emit.gather(indices, emit.gather(last_members, kept)), emit.gather(sums, kept), shape]
