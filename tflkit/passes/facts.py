"""Questions that rules ask about values.

No rule needs to look for a fused activation: they are split off before the rules run, and fused again after.
"""

import math

import numpy as np

from tflkit import ops
from tflkit.ir import Const, Dim, Shape, Value, dims

_FURTHEST_STEP = 16


def scalar(value: Value) -> float | None:
    """The number that a one-element constant holds."""
    if isinstance(value, Const) and value.size == 1 and not value.quantization and value.dtype.kind in "fiu":
        return float(value.item())
    return None


def near(number: float | None, target: float) -> bool:
    """Equal, up to how many digits people type."""
    return number is not None and math.isclose(number, target, rel_tol=2e-6)


def is_finite(constant: Const) -> bool:
    return bool(np.isfinite(constant.array).all())


def fits_within(operand: Value, x: Value) -> bool:
    """Broadcasting `operand` against `x` does not enlarge `x`."""
    pairs = zip(reversed(operand.shape), reversed(x.shape), strict=False)
    return operand.rank <= x.rank and all(size in (1, whole) for size, whole in pairs)


def per_channel(constant: Value, x: Value) -> bool:
    """A constant with one element in all, or one for each index along the last axis of `x`."""
    return isinstance(constant, Const) and dims.product(constant.shape[:-1]) == 1 and fits_within(constant, x)


def has_constant_form(shape: Shape) -> bool:
    """A reshape to `shape` needs no sizes at run time."""
    return sum(isinstance(size, Dim) for size in shape) <= (0 if 0 in shape else 1)


def is_nonnegative(value: Value) -> bool:
    while value.op in (ops.MEAN, ops.SUM):
        value = value.inputs[0]
    return value.op in (ops.SQUARE, ops.SQUARED_DIFFERENCE, ops.ABS, ops.RELU, ops.RELU6, ops.RELU_0_TO_1)


def feeds_a_step(value: Value) -> bool:
    """Whether a change in the last bit of `value` could soon be rounded or compared into a large one."""
    reached = [value]
    for each in reached:
        for user in each.users:
            if user.op.elementwise or user.op.moves_data:
                if user.op in (ops.FLOOR, ops.CEIL, ops.ROUND, ops.SIGN, ops.FLOOR_MOD) or not user.output.is_float:
                    return True
                reached.extend(user.outputs if len(reached) < _FURTHEST_STEP else ())
    return False


def unscaled(value: Value) -> tuple[Value, float]:
    """`value` as some tensor times a number."""
    match value:
        case Value(ops.MUL, [x, k]) if (factor := scalar(k)) and fits_within(k, x):
            return x, factor
        case Value(ops.DIV, [x, k]) if (divisor := scalar(k)) and fits_within(k, x):
            return x, 1 / divisor
        case Value(ops.NEG, [x]):
            return x, -1.0
    return value, 1.0


def polynomial_in(x: Value, value: Value, depth: int = 6) -> list[float] | None:
    """The coefficients of `value` as a polynomial in `x`, with the constant term first."""
    if value is x:
        return [0.0, 1.0]
    if (number := scalar(value)) is not None:
        return [number] if value.rank <= x.rank else None
    if not depth or value.op not in (ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.NEG, ops.SQUARE):
        return None
    operands = []
    for operand in value.inputs:
        if (coefficients := polynomial_in(x, operand, depth - 1)) is None:
            return None
        operands.append(coefficients)
    first, last = operands[0], operands[-1]
    if value.op in (ops.MUL, ops.SQUARE):
        return [float(coefficient) for coefficient in np.convolve(first, last)]
    if value.op is ops.DIV:
        return [coefficient / last[0] for coefficient in first] if len(last) == 1 and last[0] else None
    sign = 1 if value.op is ops.ADD else -1
    first = [] if value.op is ops.NEG else first
    return [sum(first[n : n + 1]) + sign * sum(last[n : n + 1]) for n in range(max(len(first), len(last)))]


def is_polynomial(value: Value, x: Value, *coefficients: float) -> bool:
    found = polynomial_in(x, value)
    return found is not None and len(found) == len(coefficients) and all(map(near, found, coefficients, strict=True))
