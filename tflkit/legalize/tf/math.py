"""Arithmetic, reductions and matrix products."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from tflkit import emit, ops
from tflkit.ir import Const, DType, Op, Value, as_value, dims, note
from tflkit.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, dtype_name
from tflkit.legalize.operands import Lowered, carried
from tflkit.legalize.rules import lowers

_ELEMENTWISE: dict[str, Callable[..., Value]] = {
    "Abs": ops.ABS,
    "Add": ops.ADD,
    "AddV2": ops.ADD,
    "Ceil": ops.CEIL,
    "ClipByValue": emit.clip,
    "Cos": ops.COS,
    "Div": ops.DIV,
    "Erf": ops.ERF,
    "Erfc": ops.ERFC,
    "Exp": ops.EXP,
    "Expm1": emit.expm1,
    "Floor": ops.FLOOR,
    "FloorDiv": emit.floor_divide,
    "FloorMod": ops.FLOOR_MOD,
    "Greater": ops.GREATER,
    "GreaterEqual": ops.GREATER_EQUAL,
    "Less": ops.LESS,
    "LessEqual": ops.LESS_EQUAL,
    "Log": ops.LOG,
    "Log1p": emit.log1p,
    "LogicalAnd": ops.LOGICAL_AND,
    "LogicalNot": ops.LOGICAL_NOT,
    "LogicalOr": ops.LOGICAL_OR,
    "Maximum": emit.maximum,
    "Minimum": emit.minimum,
    "Mul": ops.MUL,
    "Neg": ops.NEG,
    "Pow": ops.POW,
    "RealDiv": ops.DIV,
    "SelectV2": emit.where,
    "Sigmoid": ops.LOGISTIC,
    "Sign": ops.SIGN,
    "Sin": ops.SIN,
    "Sqrt": ops.SQRT,
    "SquaredDifference": ops.SQUARED_DIFFERENCE,
    "Sub": ops.SUB,
    "Tanh": ops.TANH,
}

_SMALLEST_NORMAL = 2.0**-126  # XNNPACK takes smaller floats for zero
_BITS_FEWER_THAN_FLOAT32 = {"float16": 13, "bfloat16": 16}  # in the significand

_REDUCTIONS = {
    "All": ops.REDUCE_ALL,
    "Any": ops.REDUCE_ANY,
    "Max": ops.REDUCE_MAX,
    "Mean": ops.MEAN,
    "Min": ops.REDUCE_MIN,
    "Prod": ops.REDUCE_PROD,
    "Sum": ops.SUM,
}


def _lower_elementwise(name: str, build: Callable[..., Value]) -> None:
    @lowers(name)
    def elementwise(*operands: Value) -> Value:
        return build(*operands)


def _lower_reduction(name: str, op: Op) -> None:
    @lowers(name)
    def reduction(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        if isinstance(axes, Const):
            return emit.reduce(op, x, axes.ints(), keep_dims)
        return op(x, emit.int32(axes), keep_dims=keep_dims)


def _lower_equality(name: str, op: Op) -> None:
    @lowers(name)
    def equality(x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
        columns = zip(reversed(x.shape), reversed(y.shape), strict=False)
        if incompatible_shape_error or all(1 in sizes or dims.may_equal(*sizes) for sizes in columns):
            return op(x, y)
        return as_value(op is ops.NOT_EQUAL)


_lower_equality("Equal", ops.EQUAL)
_lower_equality("NotEqual", ops.NOT_EQUAL)
for _name, _build in _ELEMENTWISE.items():
    _lower_elementwise(_name, _build)
for _name, _op in _REDUCTIONS.items():
    _lower_reduction(_name, _op)


@lowers("Cast")
def cast(x: Value, *, DstT: DType, Truncate: bool = False) -> Lowered:
    if DstT == FLOAT64 and not isinstance(x, Const):
        note("The model casts to float64, but the kernels compute in float32.")
        return emit.cast(x, FLOAT32)
    if Truncate and x.is_float and dtype_name(DstT) in _BITS_FEWER_THAN_FLOAT32:
        bits = ops.BITCAST(emit.cast(x, FLOAT32), dtype=INT32)
        x = ops.BITCAST(bits - bits % (1 << _BITS_FEWER_THAN_FLOAT32[dtype_name(DstT)]), dtype=FLOAT32)
    return carried(emit.cast(x, DstT))  # a narrow float is widened again, but keeps its rounding


@lowers("AddN", "AccumulateNV2")
def add_n(*terms: Value) -> Value:
    return reduce(operator.add, terms)


@lowers("Rsqrt")
def reciprocal_square_root(x: Value) -> Value:
    """XNNPACK's RSQRT of zero is NaN, so it serves only where an epsilon keeps zero away, as in a norm."""
    is_guarded = x.op in (ops.ADD, ops.MAXIMUM) and any(map(_is_epsilon, x.inputs))
    return ops.RSQRT(x) if is_guarded or isinstance(x, Const) else 1.0 / ops.SQRT(x)


def _is_epsilon(x: Value) -> bool:
    return isinstance(x, Const) and bool((x.array >= _SMALLEST_NORMAL).all())


@lowers("Square")
def square(x: Value) -> Value:
    return ops.SQUARE(x) if x.is_float else x * x


@lowers("Round", "Rint")
def round_half_to_even(x: Value) -> Value:
    return ops.ROUND(x) if x.is_float else x


@lowers("Reciprocal", "Inv")
def reciprocal(x: Value) -> Value:
    return 1 / x


@lowers("DivNoNan")
def divide_no_nan(x: Value, y: Value) -> Value:
    return emit.where(ops.EQUAL(y, 0), 0, x / y)


@lowers("Select")
def select(condition: Value, x: Value, y: Value) -> Value:
    """A vector chooses whole rows."""
    return emit.where(emit.along(condition, 0, x.rank) if condition.rank == 1 else condition, x, y)


@lowers("ArgMax")
def arg_max(x: Value, axis: Value, *, output_type: DType = INT64) -> Value:
    return _position(ops.ARG_MAX, x, axis, output_type)


@lowers("ArgMin")
def arg_min(x: Value, axis: Value, *, output_type: DType = INT64) -> Value:
    return _position(ops.ARG_MIN, x, axis, output_type)


def _position(op: Op, x: Value, axis: Value, dtype: DType) -> Value:
    return emit.cast(op(x, emit.int32(axis), output_type=INT64 if dtype == INT64 else INT32), dtype)


@lowers("Cumsum")
def cumsum(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return ops.CUMSUM(x, emit.int32(axis), exclusive=exclusive, reverse=reverse)


@lowers("TopKV2")
def top_k(x: Value, k: Value, *, index_type: DType = INT32) -> Sequence[Value]:
    values, indices = ops.TOPK_V2.results(x, emit.int32(k))
    return values, emit.cast(indices, index_type)


@lowers("MatMul", "SparseMatMul")
def matmul(x: Value, y: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    return emit.matmul(x, y, transpose_a, transpose_b)


@lowers("BatchMatMul", "BatchMatMulV2")
def batch_matmul(x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    return emit.matmul(x, y, adj_x, adj_y)


@lowers("Einsum", "XlaEinsum")
def einsum(*operands: Value, equation: str) -> Value:
    return emit.einsum(equation, *operands)
