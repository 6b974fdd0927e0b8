"""The less common elementwise functions."""

import math
from collections.abc import Callable

import numpy as np

from tflkit import emit, ops
from tflkit.emit import series, special
from tflkit.errors import ConversionError
from tflkit.ir import DType, Value
from tflkit.ir.dtypes import FLOAT32, INT32
from tflkit.legalize.rules import lowers


def _unless_zero(factor: Value, result: Value) -> Value:
    return emit.where(ops.EQUAL(factor, 0), 0, result)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "Acos": special.acos,
    "Acosh": special.acosh,
    "Asin": special.asin,
    "Asinh": special.asinh,
    "Atan": special.atan,
    "Atan2": lambda y, x: ops.ATAN2(y, x),
    "Atanh": special.atanh,
    "BesselI0": lambda x: special.scaled_bessel_i(x, 0) * ops.EXP(ops.ABS(x)),
    "BesselI0e": lambda x: special.scaled_bessel_i(x, 0),
    "BesselI1": lambda x: special.scaled_bessel_i(x, 1) * ops.EXP(ops.ABS(x)),
    "BesselI1e": lambda x: special.scaled_bessel_i(x, 1),
    "Betainc": series.incomplete_beta,
    "Cosh": special.cosh,
    "Digamma": special.digamma,
    "Erfinv": special.erfinv,
    "Igamma": lambda a, x: series.incomplete_gamma(a, x, upper=False),
    "Igammac": lambda a, x: series.incomplete_gamma(a, x, upper=True),
    "IsFinite": lambda x: ops.ABS(x) < _overflow_of(x),
    "IsInf": lambda x: ops.ABS(x) >= _overflow_of(x),
    "IsNan": lambda x: ops.NOT_EQUAL(x, x),
    "Lgamma": special.lgamma,
    "MulNoNan": lambda x, y: _unless_zero(y, x * y),
    "Ndtri": special.normal_quantile,
    "Polygamma": series.polygamma,
    "Sinh": special.sinh,
    "Tan": special.tan,
    "Xdivy": lambda x, y: _unless_zero(x, x / y),
    "Xlog1py": lambda x, y: _unless_zero(x, x * emit.log1p(y)),
    "Xlogy": lambda x, y: _unless_zero(x, x * ops.LOG(y)),
    "Zeta": series.zeta,
}

for _name, _function in _FUNCTIONS.items():
    lowers(_name)(_function)


def _overflow_of(x: Value) -> float:
    """What an infinity looks like in `x`. A kernel that can fuse an activation clamps it to the largest float."""
    while x.node and not x.node.op.fuses_activation and len(x.node.data_inputs) == 1:
        [x] = x.node.data_inputs
    return float(np.finfo(np.float32).max) if x.node and x.node.op.fuses_activation else math.inf


@lowers("ApproximateEqual")
def approximately_equal(x: Value, y: Value, *, tolerance: float = 1e-5) -> Value:
    return ops.ABS(x - y) < tolerance


@lowers("TruncateDiv")
def truncated_quotient(x: Value, y: Value) -> Value:
    quotient = x / y
    return emit.where(quotient < 0, ops.CEIL(quotient), ops.FLOOR(quotient)) if x.is_float else quotient


@lowers("Mod", "TruncateMod")
def truncated_remainder(x: Value, y: Value) -> Value:
    """It has the sign of `x`, where the builtin's has that of `y`."""
    if x.is_float:  # the builtin is exact only for equal signs
        magnitude = ops.ABS(x) % ops.ABS(y)
        return emit.where(x < 0, -magnitude, magnitude)
    floored = x % y
    return emit.where(ops.NOT_EQUAL(floored, 0) & ops.NOT_EQUAL(x < 0, y < 0), floored - y, floored)


@lowers("NextAfter")
def next_after(x: Value, goal: Value, *, T: DType = FLOAT32) -> Value:
    """Floats of one sign are in the order of their bits, so a neighbour is 1 away as an integer."""
    if T != FLOAT32:
        raise ConversionError("its step is lost in float32, which is all that the kernels compute in")
    is_rising = goal > x
    bits = ops.BITCAST(x, dtype=INT32) + emit.where(ops.EQUAL(is_rising, x > 0), 1, -1)
    bits = emit.where(ops.EQUAL(x, 0), emit.where(is_rising, 1, np.iinfo(INT32).min + 1), bits)
    stays = emit.where(ops.EQUAL(x, goal), goal, math.nan)
    return emit.where(is_rising | (goal < x), ops.BITCAST(bits, dtype=FLOAT32), stays)
