"""Elementwise operations, and the operators on tensors."""

from tflkit import ops
from tflkit.ir import Const, DType, Op, Operand, Value, as_value
from tflkit.ir.dtypes import BOOL
from tflkit.ir.values import NOTATION

__all__ = ["cast", "clip", "floor_divide", "maximum", "minimum", "where"]


def cast(x: Operand, dtype: DType) -> Value:
    x = as_value(x, dtype)
    return x if x.dtype == dtype else ops.CAST(x, out_data_type=dtype)


def where(condition: Value, x: Operand, y: Operand) -> Value:
    return ops.SELECT_V2(cast(condition, BOOL), x, y)


def maximum(x: Operand, y: Operand) -> Value:
    return _extremum(ops.MAXIMUM, x, y)


def minimum(x: Operand, y: Operand) -> Value:
    return _extremum(ops.MINIMUM, x, y)


def clip(x: Value, low: Operand, high: Operand) -> Value:
    return maximum(minimum(x, high), low)


def floor_divide(x: Operand, y: Operand) -> Value:
    if any(isinstance(operand, Value) and operand.is_float for operand in (x, y)):
        return ops.FLOOR(ops.DIV(x, y))  # FLOOR_DIV fails on a zero divisor, even for floats
    return ops.FLOOR_DIV(x, y)


def _extremum(op: Op, x: Operand, y: Operand) -> Value:
    """The kernels pass on a NaN only from the second operand, so a constant goes first."""
    return op(x, y) if isinstance(y, Value) and not isinstance(y, Const) else op(y, x)


NOTATION.update({"+": ops.ADD, "-": ops.SUB, "*": ops.MUL, "/": ops.DIV, "//": floor_divide, "%": ops.FLOOR_MOD})
NOTATION.update({"<": ops.LESS, "<=": ops.LESS_EQUAL, ">": ops.GREATER, ">=": ops.GREATER_EQUAL})
NOTATION.update({"&": ops.LOGICAL_AND, "|": ops.LOGICAL_OR, "~": ops.LOGICAL_NOT, "neg": ops.NEG})
