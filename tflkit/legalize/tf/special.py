"""The less common elementwise functions."""

import math
from collections.abc import Callable

import numpy as np

from tflkit import emit, ops
from tflkit.emit import special
from tflkit.ir import Value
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
    "Cosh": special.cosh,
    "Digamma": special.digamma,
    "Erfinv": special.erfinv,
    "IsFinite": lambda x: ops.ABS(x) < _overflow_of(x),
    "IsInf": lambda x: ops.ABS(x) >= _overflow_of(x),
    "IsNan": lambda x: ops.NOT_EQUAL(x, x),
    "Lgamma": special.lgamma,
    "MulNoNan": lambda x, y: _unless_zero(y, x * y),
    "Ndtri": special.normal_quantile,
    "Sinh": special.sinh,
    "Tan": special.tan,
    "Xdivy": lambda x, y: _unless_zero(x, x / y),
    "Xlog1py": lambda x, y: _unless_zero(x, x * emit.log1p(y)),
    "Xlogy": lambda x, y: _unless_zero(x, x * ops.LOG(y)),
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
