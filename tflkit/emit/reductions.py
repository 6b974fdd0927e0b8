"""Operations along axes."""

from collections.abc import Callable, Iterable

import numpy as np

from tflkit import ops
from tflkit.emit.shapes import full, move_axis, squeeze
from tflkit.ir import Op, Value

__all__ = ["along_last_axis", "mean", "moments", "reduce", "softmax", "total"]


def reduce(op: Op, x: Value, axes: int | Iterable[int] | None = None, keep_dims: bool = False) -> Value:
    """Apply a reduction such as `ops.REDUCE_MAX`; to all axes if none are given."""
    listed = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    reduced = sorted({x.axis(axis) for axis in listed})
    if all(x.shape[axis] == 1 for axis in reduced):
        return x if keep_dims else squeeze(x, *reduced)
    if 0 not in x.shape:
        return op(x, reduced, keep_dims=keep_dims)
    filled = full([1 if axis in reduced else size for axis, size in enumerate(x.shape)], _of_nothing(op, x), x.dtype)
    return filled if keep_dims else squeeze(filled, *reduced)


def _of_nothing(op: Op, x: Value) -> float:
    if op in (ops.REDUCE_MAX, ops.REDUCE_MIN):
        lowest, highest = (-np.inf, np.inf) if x.is_float else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        return lowest if op is ops.REDUCE_MAX else highest
    return np.nan if op is ops.MEAN and x.is_float else op in (ops.REDUCE_PROD, ops.REDUCE_ALL)


def total(x: Value, axes: int | Iterable[int] | None = None, keep_dims: bool = False) -> Value:
    return reduce(ops.SUM, x, axes, keep_dims)


def mean(x: Value, axes: int | Iterable[int] | None = None, keep_dims: bool = False) -> Value:
    return reduce(ops.MEAN, x, axes, keep_dims)


def moments(x: Value, axes: Iterable[int]) -> tuple[Value, Value]:
    """The mean and the variance, with their axes kept."""
    axes = list(axes)
    center = mean(x, axes, keep_dims=True)
    return center, mean(ops.SQUARE(x - center), axes, keep_dims=True)


def along_last_axis(apply: Callable[[Value], Value], x: Value, axis: int) -> Value:
    """Use an op that knows only the last axis on another."""
    return move_axis(apply(move_axis(x, axis, -1)), -1, axis)


def softmax(x: Value, axis: int = -1) -> Value:
    return along_last_axis(lambda rows: ops.SOFTMAX(rows, beta=1.0), x, axis)
