"""Bands and diagonals of the last two axes."""

from tflkit import ops
from tflkit.emit.arithmetic import cast, where
from tflkit.emit.shapes import arange, expand_dims, int32, zeros
from tflkit.ir import Const, DType, Operand, Size, Value

__all__ = ["band_part", "diagonal_numbers", "eye"]


def diagonal_numbers(rows: Size | Value, columns: Size | Value) -> Value:
    """Which diagonal each element of a matrix lies on: 0 is the main one, and those above it are positive."""
    return arange(columns) - expand_dims(arange(rows), 1)


def eye(rows: Size, columns: Size, dtype: DType) -> Value:
    return cast(ops.EQUAL(diagonal_numbers(rows, columns), 0), dtype)


def band_part(x: Value, below: Operand, above: Operand) -> Value:
    """Keep the main diagonal and so many on each side of it, and zero the rest. A negative count keeps all."""
    rows, columns = expand_dims(arange(x.shape[-2]), 1), arange(x.shape[-1])
    kept = None
    for near, far, count in ((columns, rows, int32(below)), (rows, columns, int32(above))):
        if isinstance(count, Const) and count.item() < 0:
            continue
        within = far - count <= near if isinstance(count, Const) else (far - count <= near) | (count < 0)
        kept = within if kept is None else kept & within
    return x if kept is None else where(kept, x, zeros([], x.dtype))
