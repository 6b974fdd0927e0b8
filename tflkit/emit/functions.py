"""Functions that have no builtin, in forms that keep their accuracy over the whole range of float32."""

import math
from collections.abc import Sequence

from tflkit import ops
from tflkit.emit.arithmetic import clip, where
from tflkit.ir import Operand, Value

__all__ = ["erf_series", "erfc_series", "expm1", "log1p", "normalize", "polynomial", "selu", "softplus", "softsign"]

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805

# The Chebyshev fit to erfc in Press et al., Numerical Recipes, section 6.2. Its relative error is below 1.2e-7.
_ERFC_FIT = (
    *(-1.26551223, 1.00002368, 0.37409196, 0.09678418, -0.18628806),
    *(0.27886807, -1.13520398, 1.48851587, -0.82215223, 0.17087277),
)
_ERF_TAYLOR = tuple(2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    result = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        result = (result + coefficient) * x
    return result + coefficients[0]


def log1p(x: Value) -> Value:
    ratio = x / (x + 2)
    near_zero = ratio * polynomial(ops.SQUARE(ratio), (2, 2 / 3, 2 / 5))
    return where(ops.ABS(x) < 0.1, near_zero, ops.LOG(x + 1))


def expm1(x: Value) -> Value:
    return where(ops.ABS(x) < 0.1, x * polynomial(x, [1 / math.factorial(n) for n in range(1, 7)]), ops.EXP(x) - 1)


def softplus(x: Value) -> Value:
    small = ops.EXP(-ops.ABS(x))
    # Rounding `1 + small` loses the tail. Two tight bounds on its logarithm restore it, with ops that delegates take.
    return ops.RELU(x) + clip(ops.LOG(small + 1), 2 * small / (small + 2), small * ops.RSQRT(small + 1))


def softsign(x: Value) -> Value:
    return x / (ops.ABS(x) + 1)


def selu(x: Value) -> Value:
    return ops.LEAKY_RELU(ops.ELU(x), alpha=SELU_ALPHA) * SELU_SCALE


def erf_series(x: Value) -> Value:
    """What `ops.ERF` expands to."""
    near_zero = x * polynomial(ops.SQUARE(x), _ERF_TAYLOR)
    return where(ops.ABS(x) < 0.5, near_zero, 1 - erfc_series(x))


def erfc_series(x: Value) -> Value:
    """What `ops.ERFC` expands to."""
    t = 2 / (ops.ABS(x) + 2)
    tail = t * ops.EXP(polynomial(t, _ERFC_FIT) - ops.SQUARE(x))
    return where(x < 0, 2 - tail, tail)


def normalize(x: Value, mean: Value, variance: Value, epsilon: float, scale: Operand, offset: Operand) -> Value:
    """Standardize, scale and shift, in the order that leaves the least work when the statistics are constants."""
    factor = ops.RSQRT(variance + epsilon)
    if factor.node:
        return (x - mean) * factor * scale + offset
    factor = factor * scale
    return x * factor + (offset - mean * factor)
