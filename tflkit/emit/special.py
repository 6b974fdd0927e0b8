"""Transcendental functions that few models use. They are no part of `tflkit.emit`'s namespace, so they load late."""

import math
from functools import reduce
from operator import add, mul

from tflkit import ops
from tflkit.emit.arithmetic import minimum, where
from tflkit.emit.functions import log1p, polynomial
from tflkit.ir import Value

_LOG_2 = math.log(2)
_HUGE = 1e9  # its square is finite, and adding 1 to that changes nothing
_STEPS_UP = 6  # from there on, three terms of Stirling's series are enough

# Giles, "Approximating the erfinv function", 2010.
_ERFINV_MIDDLE = (
    *(1.50140941, 0.246640727, -0.00417768164, -0.00125372503, 0.00021858087),
    *(-4.39150654e-06, -3.5233877e-06, 3.43273939e-07, 2.81022636e-08),
)
_ERFINV_ENDS = (
    *(2.83297682, 1.00167406, 0.00943887047, -0.0076224613, 0.00573950773),
    *(-0.00367342844, 0.00134934322, 0.000100950558, -0.000200214257),
)

# Acklam's rational fit to the normal quantile, for probabilities below the first number.
_QUANTILE_TAIL = 0.02425
_QUANTILE_NUMERATOR = (2.938163983, 4.374664141, -2.549732539, -2.400758277, -0.3223964580, -0.007784894002)
_QUANTILE_DENOMINATOR = (1.0, 3.754408662, 2.445134137, 0.3224671291, 0.007784695709)

# Abramowitz and Stegun, 9.8.1 to 9.8.4: for each order, the fits below and above the first number.
_BESSEL_SEAM = 3.75
_BESSEL_NEAR = (
    (1.0, 3.5156229, 3.0899424, 1.2067492, 0.2659732, 0.0360768, 0.0045813),
    (0.5, 0.87890594, 0.51498869, 0.15084934, 0.02658733, 0.00301532, 0.00032411),
)
_BESSEL_FAR = (
    (0.39894228, 0.01328592, 0.00225319, -0.00157565, 0.00916281, -0.02057706, 0.02635537, -0.01647633, 0.00392377),
    (0.39894228, -0.03988024, -0.00362018, 0.00163801, -0.01031555, 0.02282967, -0.02895312, 0.01787654, -0.00420059),
)


def tan(x: Value) -> Value:
    return ops.SIN(x) / ops.COS(x)


def atan(x: Value) -> Value:
    return ops.ATAN2(x, 1)


def asin(x: Value) -> Value:
    return ops.ATAN2(x, _other_leg(x))


def acos(x: Value) -> Value:
    return ops.ATAN2(_other_leg(x), x)


def _other_leg(x: Value) -> Value:
    return ops.SQRT((1 - x) * (1 + x))


def sinh(x: Value) -> Value:
    near_zero = x * polynomial(ops.SQUARE(x), [1 / math.factorial(n) for n in range(1, 11, 2)])
    return where(ops.ABS(x) < 1, near_zero, ops.EXP(x - _LOG_2) - ops.EXP(-_LOG_2 - x))


def cosh(x: Value) -> Value:
    return ops.EXP(x - _LOG_2) + ops.EXP(-_LOG_2 - x)


def asinh(x: Value) -> Value:
    magnitude, square = ops.ABS(x), ops.SQUARE(x)
    moderate = log1p(magnitude + square / (ops.SQRT(square + 1) + 1))
    return _with_sign_of(x, where(magnitude > _HUGE, ops.LOG(magnitude) + _LOG_2, moderate))


def acosh(x: Value) -> Value:
    excess = x - 1
    return where(x > _HUGE, ops.LOG(x) + _LOG_2, log1p(excess + ops.SQRT(excess) * ops.SQRT(x + 1)))


def atanh(x: Value) -> Value:
    return where(ops.EQUAL(ops.ABS(x), 1), _infinity_like(x), (log1p(x) - log1p(-x)) * 0.5)


def lgamma(x: Value) -> Value:
    is_reflected = x < 0
    positive = where(is_reflected, 1 - x, x)
    is_small = positive < _STEPS_UP
    z = where(is_small, positive + _STEPS_UP, positive)
    inverse = 1 / z
    series = inverse * polynomial(ops.SQUARE(inverse), (1 / 12, -1 / 360, 1 / 1260))
    stirling = (z - 0.5) * (ops.LOG(z) - 1) + (series + (math.log(2 * math.pi) - 1) / 2)
    rising = reduce(mul, (positive + step for step in range(1, _STEPS_UP)), positive)
    direct = where(is_small, stirling - ops.LOG(rising), stirling)
    reflected = math.log(math.pi) - ops.LOG(ops.ABS(ops.SIN(_half_turns(x)))) - direct
    return where(_is_pole(x), math.inf, where(is_reflected, reflected, direct))


def digamma(x: Value) -> Value:
    is_reflected = x < 0
    positive = where(is_reflected, 1 - x, x)
    z = positive + _STEPS_UP
    inverse = 1 / z
    series = polynomial(inverse, (0, 1 / 2, 1 / 12, 0, -1 / 120, 0, 1 / 252))
    direct = ops.LOG(z) - reduce(add, (1 / (positive + step) for step in range(_STEPS_UP)), series)
    at_pole = where(x < 0, math.nan, -math.inf)
    return where(_is_pole(x), at_pole, where(is_reflected, direct - math.pi / tan(_half_turns(x)), direct))


def _half_turns(x: Value) -> Value:
    """Pi times `x`, less the whole multiples that would cost it digits."""
    return (x - ops.ROUND(x)) * math.pi


def _is_pole(x: Value) -> Value:
    return (x <= 0) & ops.EQUAL(x, ops.FLOOR(x))


def erfinv(x: Value) -> Value:
    w = -ops.LOG((1 - x) * (1 + x))
    factor = where(w < 5, polynomial(w - 2.5, _ERFINV_MIDDLE), polynomial(ops.SQRT(w) - 3, _ERFINV_ENDS))
    return where(ops.EQUAL(ops.ABS(x), 1), _infinity_like(x), x * factor)


def normal_quantile(p: Value) -> Value:
    centered, tail = 2 * p - 1, minimum(p, 1 - p)
    root = ops.SQRT(-2 * ops.LOG(tail))
    far = _with_sign_of(centered, -polynomial(root, _QUANTILE_NUMERATOR) / polynomial(root, _QUANTILE_DENOMINATOR))
    inside = where(tail < _QUANTILE_TAIL, far, erfinv(centered) * math.sqrt(2))
    return where(ops.EQUAL(tail, 0), _infinity_like(centered), inside)


def scaled_bessel_i(x: Value, order: int) -> Value:
    """The modified Bessel function of order 0 or 1, divided by exp(|x|)."""
    magnitude = ops.ABS(x)
    near = polynomial(ops.SQUARE(x / _BESSEL_SEAM), _BESSEL_NEAR[order]) * ops.EXP(-magnitude)
    far = polynomial(_BESSEL_SEAM / magnitude, _BESSEL_FAR[order]) * ops.RSQRT(magnitude)
    return where(magnitude < _BESSEL_SEAM, near * x if order else near, _with_sign_of(x, far) if order else far)


def log_add_exp(x: Value, y: Value) -> Value:
    is_first_larger = x > y
    larger, smaller = where(is_first_larger, x, y), where(is_first_larger, y, x)
    return where(smaller <= -math.inf, larger, larger + log1p(ops.EXP(smaller - larger)))


def _with_sign_of(x: Value, magnitude: Value) -> Value:
    return where(x < 0, -magnitude, magnitude)


def _infinity_like(x: Value) -> Value:
    """Chosen, not computed: the builtin arithmetic kernels turn an infinity into the largest finite number."""
    return where(x < 0, -math.inf, math.inf)
