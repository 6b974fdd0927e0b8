"""Functions of several arguments, which are summed in a loop until they converge."""

import math
from collections.abc import Callable, Sequence

from tflkit import ops
from tflkit.emit.arithmetic import cast, where
from tflkit.emit.control import while_loop
from tflkit.emit.functions import log1p
from tflkit.emit.reductions import reduce
from tflkit.emit.shapes import broadcast_to, full
from tflkit.emit.special import digamma, lgamma
from tflkit.ir import Value, dims
from tflkit.ir.dtypes import FLOAT32

_MOST_TERMS = 2000
_CLOSE_ENOUGH = 2e-7
_TINY = 1e-30
_ZETA_TERMS = 9  # are added one by one, after which the Euler-Maclaurin formula gives the rest
_BERNOULLI_OVER_FACTORIAL = (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160)


def zeta(x: Value, q: Value) -> Value:
    """Hurwitz's zeta function."""
    x, q = _broadcast(x, q)
    is_pole = (q <= 0) & _is_whole(q)

    def add_term(count: Value, base: Value, total: Value) -> list[Value]:
        return [count + 1, base + 1, total + ops.POW(base, -x)]

    def goes_on(count: Value, base: Value, total: Value) -> Value:
        return (count < _ZETA_TERMS) | reduce(ops.REDUCE_ANY, base < _ZETA_TERMS)

    _, base, total = while_loop(goes_on, add_term, [0, where(is_pole, 1, q), full(x.shape, 0.0)])
    rest, factor = base / (x - 1) + 0.5, x / base
    for index, coefficient in enumerate(_BERNOULLI_OVER_FACTORIAL):
        rest = rest + factor * coefficient
        factor = factor * ((x + (2 * index + 1)) / base) * ((x + (2 * index + 2)) / base)
    result = where(is_pole, where(_is_whole(x * 0.5), math.inf, math.nan), total + ops.POW(base, -x) * rest)
    return where(x > 1, result, where(ops.EQUAL(x, 1), math.inf, math.nan))


def polygamma(order: Value, x: Value) -> Value:
    sign = where(_is_whole(order * 0.5), -1.0, 1.0)
    result = where(ops.EQUAL(order, 0), digamma(x), zeta(order + 1, x) * (sign * ops.EXP(lgamma(order + 1))))
    return where((order >= 0) & _is_whole(order), result, math.nan)


def incomplete_gamma(a: Value, x: Value, *, upper: bool) -> Value:
    """The regularized function. A series gives the lower part below `a + 1`, and a fraction the upper one above."""
    a, x = _broadcast(a, x)
    is_low = x < a + 1
    low_x, high_x = where(is_low, x, 0), where(is_low, a + 1, x)

    def add_term(n: Value, total: Value, term: Value) -> tuple[Value, list[Value]]:
        term = term * low_x / (a + n)
        return term / total, [total + term, term]

    series = _converged(add_term, [1 / a, 1 / a])
    fraction = _continued_fraction(high_x + 1 - a, lambda n: [(n * (a - n), high_x + (2 * n + 1) - a)])
    part = ops.EXP(a * ops.LOG(x) - x - lgamma(a)) * where(is_low, series, 1 / fraction)
    part = where((x > 0) & (x < math.inf), part, 0)
    result = where(is_low, 1 - part, part) if upper else where(is_low, part, 1 - part)
    return where((a > 0) & (x >= 0), result, math.nan)


def incomplete_beta(a: Value, b: Value, x: Value) -> Value:
    """The regularized function. Its fraction converges fast on one side of the mean; symmetry gives the other."""
    a, b, x = _broadcast(a, b, x)
    is_mirrored = x > (a + 1) / (a + b + 2)
    p, q, t = where(is_mirrored, b, a), where(is_mirrored, a, b), where(is_mirrored, 1 - x, x)

    def levels(n: Value) -> list[tuple[Value, Value | float]]:
        odd = -(p + n - 1) * (p + q + n - 1) * t / ((p + 2 * n - 2) * (p + 2 * n - 1))
        return [(odd, 1), (n * (q - n) * t / ((p + 2 * n - 1) * (p + 2 * n)), 1)]

    scale = ops.EXP(p * ops.LOG(t) + q * log1p(-t) + lgamma(p + q) - lgamma(p) - lgamma(q)) / p
    part = where(t > 0, scale / _continued_fraction(full(x.shape, 1.0), levels), 0)
    return where((a > 0) & (b > 0) & (t >= 0), where(is_mirrored, 1 - part, part), math.nan)


def _continued_fraction(first: Value, levels: Callable[[Value], Sequence[tuple[Value, Value | float]]]) -> Value:
    """Lentz's method for `first + a / (b + ...)`. `levels` gives the next pairs (a, b) for each n from 1."""

    def deepen(n: Value, result: Value, above: Value, below: Value) -> tuple[Value, list[Value]]:
        before = result
        for numerator, addend in levels(n):
            above, below = _off_zero(numerator / above + addend), 1 / _off_zero(numerator * below + addend)
            result = result * (above * below)
        return result / before - 1, [result, above, below]

    return _converged(deepen, [first, first, full(first.shape, 0.0)])


def _converged(step: Callable[..., tuple[Value, list[Value]]], initial: Sequence[Value]) -> Value:
    """The first tensor of the state, once the relative change that `step` reports is small everywhere."""

    def body(count: Value, _: Value, *state: Value) -> list[Value]:
        change, following = step(cast(count, FLOAT32), *state)
        return [count + 1, reduce(ops.REDUCE_ANY, ops.ABS(change) > _CLOSE_ENOUGH), *following]

    return while_loop(lambda count, moves, *_: moves & (count < _MOST_TERMS), body, [1, True, *initial])[2]


def _broadcast(*operands: Value) -> list[Value]:
    shape = dims.broadcast(*(operand.shape for operand in operands))
    return [broadcast_to(cast(operand, FLOAT32), shape) for operand in operands]


def _is_whole(x: Value) -> Value:
    return ops.EQUAL(x, ops.FLOOR(x))


def _off_zero(x: Value) -> Value:
    return where(ops.ABS(x) < _TINY, _TINY, x)
