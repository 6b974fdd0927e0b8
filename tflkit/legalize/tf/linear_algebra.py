"""Factorizations and solvers for small matrices, unrolled column by column over a flat batch.

Where TensorFlow fails on a matrix that is singular or not positive definite, these give infinities or NaNs.
"""

import numpy as np

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Const, Shape, Value
from tflkit.ir.dtypes import FLOAT32, INT32
from tflkit.legalize.operands import narrowed
from tflkit.legalize.rules import lowers

_MOST_STEPS = 64


def _steps(count: int) -> range:
    if count > _MOST_STEPS:
        raise ConversionError(f"its matrix has {count} columns, and at most {_MOST_STEPS} are unrolled")
    return range(count)


def _batched(x: Value) -> Value:
    return emit.merge_leading(narrowed(x), x.rank - 2)


def _unbatched(x: Value, batch: Shape) -> Value:
    return emit.reshape(x, [*batch, *x.shape[1:]])


def _transposed(x: Value) -> Value:
    return emit.move_axis(x, -1, -2)


def _identities(like: Value, columns: int) -> Value:
    rows = like.static_size(1)
    return emit.broadcast_to(emit.eye(rows, columns, FLOAT32), [like.shape[0], rows, columns])


def _row_numbers(x: Value) -> Value:
    return Const(np.arange(x.static_size(1), dtype=INT32)[:, None])


def _nonzero(x: Value) -> Value:
    return emit.where(ops.EQUAL(x, 0), 1, x)


def _eliminate(x: Value) -> tuple[Value, Value]:
    """Gauss-Jordan elimination with partial pivoting. Also returns factors whose product is the determinant."""
    numbers, factors = _row_numbers(x), []
    for step in _steps(x.static_size(1)):
        best = ops.ARG_MAX(ops.ABS(x[:, step:, :1]), 1, output_type=INT32) + step
        row = emit.gather(x, best, axis=1, batch_dims=1)
        x = emit.where(ops.EQUAL(numbers, emit.expand_dims(best, 1)), x[:, step : step + 1], x)
        pivot = row[:, :, :1]
        factors.append(emit.where(ops.EQUAL(best, step), pivot[:, 0], -pivot[:, 0]))
        if x.shape[2] != 1:  # each step leaves its column behind
            row = row[:, :, 1:] / pivot
            x = emit.where(
                ops.EQUAL(numbers, step), row, x[:, :, 1:] - x[:, :, :1] * emit.where(ops.EQUAL(pivot, 0), 0, row)
            )
    return x, emit.concat(factors or [emit.full([x.shape[0], 1], 1.0)], 1)


def _solve(matrix: Value, right: Value) -> Value:
    return _eliminate(emit.concat([matrix, right], 2))[0]


@lowers("MatrixDeterminant", "BatchMatrixDeterminant")
def determinant(x: Value) -> Value:
    return _unbatched(emit.reduce(ops.REDUCE_PROD, _eliminate(_batched(x))[1], 1), x.shape[:-2])


@lowers("LogMatrixDeterminant")
def log_determinant(x: Value) -> list[Value]:
    factors = _eliminate(_batched(x))[1]
    sign, logarithm = emit.reduce(ops.REDUCE_PROD, ops.SIGN(factors), 1), emit.total(ops.LOG(ops.ABS(factors)), 1)
    return [_unbatched(sign, x.shape[:-2]), _unbatched(logarithm, x.shape[:-2])]


@lowers("MatrixInverse", "BatchMatrixInverse")
def inverse(x: Value, *, adjoint: bool = False) -> Value:
    matrix = _batched(_transposed(x) if adjoint else x)
    return _unbatched(_solve(matrix, _identities(matrix, x.static_size(-1))), x.shape[:-2])


@lowers("MatrixSolve", "BatchMatrixSolve")
def solve(x: Value, right: Value, *, adjoint: bool = False) -> Value:
    return _unbatched(_solve(_batched(_transposed(x) if adjoint else x), _batched(right)), x.shape[:-2])


@lowers("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def triangular_solve(x: Value, right: Value, *, lower: bool = True, adjoint: bool = False) -> Value:
    """Substitution, which reads one triangle alone. The batches broadcast."""
    matrix, rest = narrowed(_transposed(x) if adjoint else x), narrowed(right)
    if lower == adjoint:
        return emit.flip(triangular_solve(emit.flip(matrix, -1, -2), emit.flip(rest, -2)), -2)
    solved: list[Value] = []
    for step in _steps(x.static_size(-1)):
        if solved:
            rest = rest[..., 1:, :] - matrix[..., step:, step - 1 : step] * solved[-1]
        solved.append(rest[..., :1, :] / matrix[..., step : step + 1, step : step + 1])
    return emit.concat(solved, -2)


@lowers("MatrixSolveLs", "BatchMatrixSolveLs")
def least_squares(x: Value, right: Value, regularizer: Value, *, fast: bool = True) -> Value:
    """The normal equations, in the smaller of their two forms."""
    if not fast:
        raise ConversionError("with fast=False it needs a decomposition that reveals the rank")
    height, width = x.static_size(-2), x.static_size(-1)
    x, right = narrowed(x), narrowed(right)
    ridge = emit.eye(min(height, width), min(height, width), FLOAT32) * narrowed(regularizer)
    if height >= width:
        return solve(emit.matmul(x, x, transpose_x=True) + ridge, emit.matmul(x, right, transpose_x=True))
    return emit.matmul(x, solve(emit.matmul(x, x, transpose_y=True) + ridge, right), transpose_x=True)


@lowers("Cholesky", "BatchCholesky")
def cholesky(x: Value) -> Value:
    """Reads the lower triangle alone."""
    rest, columns = _batched(x), []
    for step in _steps(x.static_size(-1)):
        column = rest[:, :, :1] / ops.SQRT(rest[:, :1, :1])
        columns.append(emit.pad(column, [(0, 0), (step, 0), (0, 0)]))
        if rest.shape[1] != 1:
            rest = rest[:, 1:, 1:] - column[:, 1:] * _transposed(column[:, 1:])
    return _unbatched(emit.concat(columns, 2), x.shape[:-2])


@lowers("Qr")
def qr(x: Value, *, full_matrices: bool = False) -> list[Value]:
    """Householder reflections, with TensorFlow's choice of signs."""
    r = _batched(x)
    height, width = x.static_size(-2), x.static_size(-1)
    numbers, reflections = _row_numbers(r), []
    for step in _steps(min(height - 1, width)):
        head, tail = r[:, step : step + 1, step : step + 1], emit.where(numbers > step, r[:, :, step : step + 1], 0)
        tail_norm = emit.total(ops.SQUARE(tail), 1, keep_dims=True)
        length = ops.SQRT(ops.SQUARE(head) + tail_norm)
        target = emit.where(head < 0, length, -length)
        normal = emit.where(ops.EQUAL(numbers, step), 1, tail / _nonzero(head - target))
        weight = emit.where(tail_norm > np.finfo(FLOAT32).tiny, (target - head) / target, 0)
        reflections.append((normal, weight))
        r = _reflected(r, normal, weight)
    kept = height if full_matrices else min(height, width)
    q = _identities(r, kept)
    for reflection in reversed(reflections):
        q = _reflected(q, *reflection)
    return [_unbatched(q, x.shape[:-2]), _unbatched(emit.band_part(r[:, :kept], 0, -1), x.shape[:-2])]


def _reflected(x: Value, normal: Value, weight: Value) -> Value:
    return x - normal * weight * emit.total(normal * x, 1, keep_dims=True)


@lowers("Cross")
def cross(a: Value, b: Value) -> Value:
    def rolled(x: Value, steps: int) -> Value:
        return emit.gather(x, np.roll(np.arange(3, dtype=INT32), -steps), -1)

    return rolled(a, 1) * rolled(b, 2) - rolled(a, 2) * rolled(b, 1)
