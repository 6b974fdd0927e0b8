"""Ops that work element by element."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tflkit.ir import Array, DType, Node, Op, Type, Value, dims
from tflkit.ir.dtypes import (
    BOOL,
    COMPLEX64,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    STRING,
    UINT8,
    UINT32,
    dtype_name,
)
from tflkit.ir.op import FixedRange
from tflkit.ops.registry import (
    ALL_INPUTS,
    FREE_SCALE,
    ONLY_INT8,
    SHARED_SCALE,
    both,
    builtin,
    common_dtype,
    define,
    input_is,
    input_named,
    per_axis,
    rank_above,
)

_FLOAT = (FLOAT32,)
_NUMBERS = (FLOAT32, INT32, INT64)


def _unary(name: str, kernel: Callable[[Array], Any], since: str, **traits: Any) -> Op:
    def infer(x: Value) -> Type:
        return Type(x.dtype, x.shape)

    return define(name, infer, kernel=kernel, since=since, elementwise=True, **{"dtypes": _FLOAT, **traits})


def _binary(name: str, kernel: Callable[..., Any], since: str, result: DType | None = None, **traits: Any) -> Op:
    def infer(x: Value, y: Value) -> Type:
        dtype = common_dtype([x, y])
        return Type(dtype if result is None else result, dims.broadcast(x.shape, y.shape))

    traits = {"dtypes": _NUMBERS, "max_rank": 4, **traits}
    return define(name, infer, kernel=kernel, since=since, elementwise=True, data=ALL_INPUTS, **traits)


def _plain_int16(node: Node) -> bool:
    return node.inputs[0].dtype == INT16 and not node.inputs[0].quantization


def _freely_scaled_int16(node: Node) -> bool:
    return node.inputs[0].dtype == INT16 and node.options.get("pot_scale_int16") is False


def _broadcasts_above_rank_4(node: Node) -> bool:
    return node.output.rank > 4 and node.inputs[0].shape != node.inputs[1].shape


def _scales_up(node: Node) -> bool:
    x, y, product = (value.quantization for value in (*node.inputs, node.output))
    return bool(x and y and product and x.scales[0] * y.scales[0] >= product.scales[0])


def _divide(x: Array, y: Array) -> Array:
    return np.asarray((x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y)  # integers truncate


def _gelu(x: Array, *, approximate: bool) -> Array:
    if approximate:
        return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
    return np.asarray(x / 2 * np.vectorize(math.erfc, otypes=[x.dtype])(-x / math.sqrt(2)))


def _cast(x: Array, *, out_data_type: DType) -> Array:
    if x.dtype == object:
        return x  # sizes, which fit in either integer type
    return (x.real if out_data_type.kind != "c" else x).astype(out_data_type)


def _casts(*names: str) -> Callable[[Node], bool]:
    return lambda node: dtype_name(node.inputs[0].dtype) in names or dtype_name(node.output.dtype) in names


# fmt: off
ADD = _binary(
    "ADD", np.add, "1.5", options="AddOptions", max_rank=6,
    commutative=True, on_sizes=True, fuses_activation=True, scaling=FREE_SCALE,
    versions={2: ("1.14", INT8), 3: ("2.4", _freely_scaled_int16), 4: ("2.6", INT64), 5: ("2.13", _plain_int16),
              6: ("2.23", FLOAT16)},
)
SUB = _binary(
    "SUB", np.subtract, "1.6", options="SubOptions", max_rank=5,
    on_sizes=True, fuses_activation=True, scaling=FREE_SCALE,
    versions={2: ("1.14", INT8), 3: ("2.3", _broadcasts_above_rank_4), 4: ("2.4", INT64),
              5: ("2.4", _freely_scaled_int16)},
)
MUL = _binary(
    "MUL", np.multiply, "1.5", options="MulOptions", dtypes=(*_NUMBERS, UINT32, COMPLEX64),
    commutative=True, on_sizes=True, fuses_activation=True, scaling=FREE_SCALE,
    versions={2: ("1.14", INT8), 3: ("1.15", _scales_up), 4: ("2.3", INT16), 5: ("2.6", INT64), 6: ("2.11", COMPLEX64),
              7: ("2.13", lambda node: _plain_int16(node) or node.output.dtype == UINT32), 8: ("2.23", FLOAT16)},
)
DIV = _binary(
    "DIV", _divide, "1.6", options="DivOptions", dtypes=(FLOAT32, INT32), max_rank=5, fuses_activation=True,
    versions={2: ("2.3", _broadcasts_above_rank_4)},
)
FLOOR_DIV = _binary(
    "FLOOR_DIV", np.floor_divide, "1.14", dtypes=(FLOAT32, INT32), on_sizes=True,
    versions={2: ("1.14", FLOAT32), 3: ("2.13", (INT8, INT16))},
)
FLOOR_MOD = _binary("FLOOR_MOD", np.mod, "1.13", on_sizes=True, versions={2: ("2.13", (INT8, INT16))})
POW = _binary("POW", np.power, "1.10", dtypes=(FLOAT32, INT32))
ATAN2 = _binary("ATAN2", np.arctan2, "2.10", dtypes=(FLOAT32, FLOAT64), max_rank=0)  # the kernel does not broadcast
SQUARED_DIFFERENCE = _binary(
    "SQUARED_DIFFERENCE", lambda x, y: np.square(x - y), "1.13.1", dtypes=(FLOAT32, INT32),
    commutative=True, scaling=FREE_SCALE, scaled_dtypes=ONLY_INT8, versions={2: ("2.5", INT8)},
)
PRELU = _binary(
    "PRELU", lambda x, slope: np.where(x >= 0, x, x * slope), "1.8", dtypes=_FLOAT,
    scaling=FREE_SCALE, scaled_dtypes=ONLY_INT8,
)

# These two do not commute: the kernels pass on a NaN only from the second operand.
_EXTREMUM: dict[str, Any] = {
    "max_rank": 5, "dtypes": (*_NUMBERS, INT8, UINT8, INT16), "scaling": SHARED_SCALE,
    "versions": {2: ("1.14", INT8), 3: ("2.3", _broadcasts_above_rank_4), 4: ("2.3", INT16)},
}
MAXIMUM = _binary("MAXIMUM", np.maximum, "1.14", **_EXTREMUM)
MINIMUM = _binary("MINIMUM", np.minimum, "1.14", **_EXTREMUM)

EQUAL = _binary(
    "EQUAL", np.equal, "1.14", BOOL, dtypes=(*_NUMBERS, BOOL, STRING), commutative=True,
    versions={2: ("1.14", INT8), 3: ("2.3", STRING), 5: ("2.21", INT16)},
)
NOT_EQUAL = _binary(
    "NOT_EQUAL", np.not_equal, "1.14", BOOL, dtypes=(*_NUMBERS, BOOL, STRING), commutative=True,
    versions={2: ("1.14", INT8), 3: ("2.3", STRING), 4: ("2.21", INT16)},
)
LESS = _binary("LESS", np.less, "1.14", BOOL, versions={2: ("1.14", INT8), 3: ("2.13", INT16)})
LESS_EQUAL = _binary("LESS_EQUAL", np.less_equal, "1.14", BOOL, versions={2: ("1.14", INT8)})
GREATER = _binary("GREATER", np.greater, "1.14", BOOL, versions={2: ("1.14", INT8)})
GREATER_EQUAL = _binary("GREATER_EQUAL", np.greater_equal, "1.14", BOOL, versions=LESS.versions)

LOGICAL_AND = _binary("LOGICAL_AND", np.logical_and, "1.11", dtypes=(BOOL,), commutative=True)
LOGICAL_OR = _binary("LOGICAL_OR", np.logical_or, "1.11", dtypes=(BOOL,), commutative=True)
LOGICAL_NOT = _unary("LOGICAL_NOT", np.logical_not, "1.11", dtypes=(BOOL,))

_BITS = (INT8, UINT8, INT16, INT32, UINT32)
BITWISE_XOR = _binary("BITWISE_XOR", np.bitwise_xor, "2.13", dtypes=_BITS, commutative=True)
RIGHT_SHIFT = _binary("RIGHT_SHIFT", np.right_shift, "2.13", dtypes=_BITS)

ABS = _unary(
    "ABS", np.abs, "1.13", dtypes=(FLOAT32, INT32), scaling=FREE_SCALE,
    versions={2: ("2.4", (INT8, UINT8)), 3: ("2.5", INT16), 4: ("2.6", _plain_int16), 5: ("2.12", INT32)},
)
NEG = _unary("NEG", np.negative, "1.9", dtypes=_NUMBERS, on_sizes=True)
SIGN = _unary("SIGN", np.sign, "2.11", dtypes=(FLOAT32, FLOAT64, INT32), versions={2: ("2.12", INT32)})
FLOOR = _unary("FLOOR", np.floor, "1.9")
CEIL = _unary("CEIL", np.ceil, "1.14")
ROUND = _unary("ROUND", np.rint, "1.14")
SQUARE = _unary("SQUARE", np.square, "1.12")
SQRT = _unary("SQRT", np.sqrt, "1.10", scaling=FREE_SCALE, versions={2: ("2.21", (INT8, INT16))})
RSQRT = _unary(
    "RSQRT", lambda x: 1 / np.sqrt(x), "1.10", scaling=FREE_SCALE, versions={2: ("2.5", INT8), 3: ("2.15", INT16)},
)
EXP = _unary("EXP", np.exp, "1.7", scaling=FREE_SCALE, versions={2: ("2.13", (INT8, INT16))})
LOG = _unary("LOG", np.log, "1.14", scaling=FREE_SCALE, versions={2: ("2.15", (INT8, INT16))})
SIN = _unary("SIN", np.sin, "1.9", versions={2: ("2.23", FLOAT16)})
COS = _unary("COS", np.cos, "1.14", versions=SIN.versions)
ZEROS_LIKE = _unary("ZEROS_LIKE", np.zeros_like, "1.12", dtypes=_NUMBERS)

RELU = _unary(
    "RELU", lambda x: np.maximum(x, 0), "1.5", scaling=FREE_SCALE,
    versions={2: ("2.1", (INT8, UINT8)), 3: ("2.5", INT16)},
)
RELU6 = _unary(
    "RELU6", lambda x: np.clip(x, 0, 6), "1.5", scaling=FREE_SCALE, versions={2: ("1.14", INT8), 3: ("2.5", INT16)},
)
RELU_N1_TO_1 = _unary("RELU_N1_TO_1", lambda x: np.clip(x, -1, 1), "1.5", scaling=FREE_SCALE, scaled_dtypes=ONLY_INT8)
RELU_0_TO_1 = _unary("RELU_0_TO_1", lambda x: np.clip(x, 0, 1), "2.10", scaling=FREE_SCALE, scaled_dtypes=ONLY_INT8)
ELU = _unary("ELU", lambda x: np.where(x > 0, x, np.expm1(x)), "1.14", scaling=FREE_SCALE, scaled_dtypes=ONLY_INT8)
HARD_SWISH = _unary(
    "HARD_SWISH", lambda x: x * np.clip(x + 3, 0, 6) / 6, "1.15", scaling=FREE_SCALE, scaled_dtypes=ONLY_INT8,
)
LOGISTIC = _unary(
    "LOGISTIC", lambda x: 1 / (1 + np.exp(-x)), "1.14", scaling=FixedRange(1 / 256, -128),
    versions={2: ("1.14", INT8), 3: ("2.3", INT16)},
)
TANH = _unary("TANH", np.tanh, "1.14", scaling=FixedRange(1 / 128, 0), versions=LOGISTIC.versions)


@builtin(
    kernel=lambda x, *, alpha: np.where(x > 0, x, x * alpha), options="LeakyReluOptions", since="1.13.1",
    dtypes=_FLOAT, elementwise=True, scaling=FREE_SCALE, versions={2: ("2.3", INT16)},
)
def LEAKY_RELU(x: Value, *, alpha: float) -> Type:
    return Type(x.dtype, x.shape)


@builtin(
    kernel=_gelu, options="GeluOptions", since="2.9", dtypes=_FLOAT, elementwise=True, scaling=FREE_SCALE,
    versions={2: ("2.9", (INT8, UINT8)), 3: ("2.23", (FLOAT16, INT16))},  # int16 came without a version of its own
)
def GELU(x: Value, *, approximate: bool = False) -> Type:
    return Type(x.dtype, x.shape)


@builtin(
    kernel=np.where, since="2.2", dtypes=(*_NUMBERS, BOOL, INT8, UINT8, INT16, UINT32), max_rank=5,
    data=slice(1, 3), elementwise=True, scaling=SHARED_SCALE, versions={2: ("2.14", UINT32)},
)
def SELECT_V2(condition: Value, x: Value, y: Value) -> Type:
    return Type(common_dtype([x, y]), dims.broadcast(condition.shape, x.shape, y.shape), x.quantization)


@builtin(
    kernel=_cast, options="CastOptions", elementwise=True, on_sizes=True,
    versions={2: ("2.7", _casts("uint32")), 3: ("2.8", _casts("int8")), 4: ("2.9", _casts("uint16")),
              5: ("2.13", _casts("float16", "float64")), 6: ("2.15", _casts("int4")), 7: ("2.19", _casts("bfloat16")),
              8: ("2.21", _casts("int2", "uint4")), 9: ("2.23", _casts("float8_e4m3fn", "float8_e5m2"))},
)
def CAST(x: Value, *, out_data_type: DType) -> Type:
    return Type(out_data_type, x.shape)


@builtin(
    since="1.14", elementwise=True,
    versions={2: ("1.15", lambda node: node.output.dtype == INT16),
              3: ("2.7", lambda node: node.output.quantization and node.output.quantization.per_axis),
              4: ("2.21", _casts("int4")), 5: ("2.22", _casts("uint4"))},
)
def QUANTIZE(x: Value) -> Type:
    """The result's type and scale are the caller's choice, so it passes them to the builder."""
    return Type(x.dtype, x.shape)


@builtin(
    since="1.13.1", elementwise=True,
    versions={2: ("1.14", INT8), 3: ("1.15", (INT16, FLOAT16)), 5: ("2.7", both(input_is(0, INT8), per_axis(0))),
              6: ("2.18", input_named(0, "int4")), 7: ("2.21", input_named(0, "int2")),
              8: ("2.22", input_named(0, "uint4")), 9: ("2.23", input_named(0, "float8_e4m3fn", "float8_e5m2"))},
)
def DEQUANTIZE(x: Value) -> Type:
    """It has no kernel on purpose: folding it would undo the saving that it stands for."""
    return Type(FLOAT32, x.shape)


@builtin(
    since="1.14", dtypes=SELECT_V2.dtypes, data=slice(1, 3), scaling=SHARED_SCALE,
    versions={2: ("1.14", INT8), 3: ("2.12", rank_above(4)), 4: ("2.14", UINT32)},
)
def SELECT(condition: Value, x: Value, y: Value) -> Type:
    """The condition is a scalar, has the full shape, or lies along the first axis."""
    return x.type


@builtin(kernel=lambda *terms: sum(terms), since="1.14", dtypes=(FLOAT32, INT32), data=ALL_INPUTS, elementwise=True)
def ADD_N(*terms: Value) -> Type:
    return terms[0].type
# fmt: on
