"""Finding activation functions that were spelled out in smaller ops."""

import math

from tflkit import emit, ops
from tflkit.ir import Const, Node, Value, rewrites
from tflkit.ir.dtypes import FLOAT32
from tflkit.passes.facts import (
    fits_within,
    is_finite,
    is_polynomial,
    near,
    per_channel,
    polynomial_in,
    scalar,
    unscaled,
)

_CLAMPS = {(0.0, math.inf): ops.RELU, (0.0, 6.0): ops.RELU6, (-1.0, 1.0): ops.RELU_N1_TO_1}
_BOUNDS = {op: bounds for bounds, op in _CLAMPS.items()}
_GELU_SLOPE = math.sqrt(2 / math.pi)


@rewrites(ops.MAXIMUM, ops.MINIMUM, *_BOUNDS)
def find_clamp(node: Node) -> Value | None:
    """One or two bounds that a ReLU has."""
    if node.output.dtype != FLOAT32 or not (outer := _clamp_of(node.output)):
        return None
    y, low, high = outer
    if inner := _clamp_of(y):
        x, inner_low, inner_high = inner
        if op := _CLAMPS.get((max(low, inner_low), min(high, inner_high))):
            return op(x)
    return ops.RELU(y) if node.op is ops.MAXIMUM and low == 0 else None


def _clamp_of(value: Value) -> tuple[Value, float, float] | None:
    if value.op in _BOUNDS:
        return value.inputs[0], *_BOUNDS[value.op]
    if value.op in (ops.MAXIMUM, ops.MINIMUM):
        for x, k in (value.inputs, value.inputs[::-1]):
            if (bound := scalar(k)) is not None and not math.isnan(bound) and fits_within(k, x):
                return (x, bound, math.inf) if value.op is ops.MAXIMUM else (x, -math.inf, bound)
    return None


@rewrites(ops.MUL)
def find_gated_activation(node: Node) -> Value | None:
    """x * gate(x), with constant factors anywhere, becomes GELU or HARD_SWISH."""
    if isinstance(node.inputs[1], Const) or node.output.dtype != FLOAT32:
        return None
    for factor, scaled_gate in (node.inputs, node.inputs[::-1]):
        gate, gate_scale = unscaled(scaled_gate)
        if not gate.used_once:
            continue  # it would be computed twice, and rounded in two ways
        for x, x_scale in dict.fromkeys([(factor, 1.0), unscaled(factor)]):
            if x.shape == node.output.shape and (found := _hard_swish(x, gate) or _gelu(x, gate)):
                result, scale = found[0], found[1] * x_scale * gate_scale
                return result if near(scale, 1) else result * scale
    return None


def _hard_swish(x: Value, gate: Value) -> tuple[Value, float] | None:
    """The activation, and the factor that makes `x * gate` of it."""
    if gate.op is ops.RELU6 and is_polynomial(gate.inputs[0], x, 3, 1):
        return ops.HARD_SWISH(x), 6
    if (outer := _clamp_of(gate)) and (inner := _clamp_of(outer[0])):
        bounds = max(outer[1], inner[1]), min(outer[2], inner[2])
        if bounds == (0, 1) and is_polynomial(inner[0], x, 1 / 2, 1 / 6):
            return ops.HARD_SWISH(x), 1
    return None


def _gelu(x: Value, gate: Value) -> tuple[Value, float] | None:
    if gate.op is ops.ERFC:
        return (ops.GELU(x), 2) if is_polynomial(gate.inputs[0], x, 0, -math.sqrt(0.5)) else None
    if gate.op is not ops.ADD:
        return None
    curve = unscaled(gate.inputs[0])[0]
    exact = curve.op is ops.ERF and is_polynomial(curve.inputs[0], x, 0, math.sqrt(0.5))
    if exact or (curve.op is ops.TANH and is_polynomial(curve.inputs[0], x, 0, _GELU_SLOPE, 0, _GELU_SLOPE * 0.044715)):
        match polynomial_in(curve, gate):
            case [shift, scale] if near(shift, scale):
                return ops.GELU(x, approximate=not exact), 2 * scale
    return None


@rewrites(ops.ADD, ops.SUB)
def find_prelu_as_sum(node: Node) -> Value | None:
    """relu(x) + slope * min(x, 0), where the second term may be spelled -slope * relu(-x)."""
    for positive, negative in (node.inputs, node.inputs[::-1])[: 2 if node.op is ops.ADD else 1]:
        match positive, negative:
            case Value(ops.RELU, [x]), Value(ops.MUL, [part, Const() as slope]) if clamp := _clamp_of(part):
                if clamp == (x, -math.inf, 0):
                    return _prelu(x, slope if node.op is ops.ADD else -slope)
                if clamp[1:] == (0, math.inf) and unscaled(clamp[0]) == (x, -1):
                    return _prelu(x, -slope if node.op is ops.ADD else slope)
    return None


@rewrites(ops.SELECT_V2)
def find_prelu_as_choice(node: Node) -> Value | None:
    match node.inputs:
        case [Value(ops.GREATER | ops.GREATER_EQUAL, [x, zero]), kept, Value(ops.MUL, [scaled, Const() as slope])] | [
            Value(ops.LESS | ops.LESS_EQUAL, [x, zero]),
            Value(ops.MUL, [scaled, Const() as slope]),
            kept,
        ] if x is kept is scaled and scalar(zero) == 0 and fits_within(zero, x):
            product = node.inputs[2] if node.inputs[1] is x else node.inputs[1]
            return _prelu(x, slope) if product.used_once else None
    return None


@rewrites(ops.MAXIMUM)
def find_leaky_relu(node: Node) -> Value | None:
    for x, scaled in (node.inputs, node.inputs[::-1]):
        source, slope = unscaled(scaled)
        if source is x and 0 < slope < 1 and x.dtype == FLOAT32:
            return ops.LEAKY_RELU(x, alpha=slope)
    return None


def _prelu(x: Value, slope: Value) -> Value | None:
    if not (isinstance(slope, Const) and x.dtype == FLOAT32 and x.rank and fits_within(slope, x) and is_finite(slope)):
        return None
    if (alpha := scalar(slope)) is not None:
        return ops.LEAKY_RELU(x, alpha=alpha)
    return ops.PRELU(x, emit.reshape(slope, [-1]) if per_channel(slope, x) else slope)


RULES = (find_clamp, find_gated_activation, find_prelu_as_sum, find_prelu_as_choice, find_leaky_relu)
