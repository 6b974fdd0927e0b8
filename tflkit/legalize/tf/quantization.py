"""Ops that quantize, or that imitate quantization while a model trains."""

import math

import numpy as np

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Const, DType, Value
from tflkit.ir.dtypes import FLOAT32, INT32, bit_width
from tflkit.legalize.rules import lowers

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


@lowers("FakeQuantWithMinMaxArgs")
def fake_quant_args(
    x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    return emit.fake_quant(x, min, max, num_bits, narrow_range)


@lowers("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant_vars(x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False) -> Value:
    return emit.fake_quant(x, low, high, num_bits, narrow_range)


@lowers("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def round_trip(
    x: Value,
    low: Value,
    high: Value,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    if range_given:
        low, high = _per_channel(low, axis, x), _per_channel(high, axis, x)
    else:
        others = [other for other in range(x.rank) if other != axis]
        low, high = (emit.reduce(op, x, others, keep_dims=axis >= 0) for op in (ops.REDUCE_MIN, ops.REDUCE_MAX))
    lowest, highest = _levels(num_bits, signed_input, narrow_range)
    step = emit.maximum(high / highest, low / lowest if lowest else 0.0)
    step = emit.maximum(step, np.finfo(np.float32).tiny)
    return emit.snap(x, step, lowest, highest, half_to_even=round_mode == "HALF_TO_EVEN")


@lowers("QuantizeAndDequantizeV3")
def round_trip_v3(
    x: Value,
    low: Value,
    high: Value,
    bits: Value,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    return round_trip(
        x, low, high, signed_input=signed_input, num_bits=bits.item(), range_given=range_given,
        narrow_range=narrow_range, axis=axis,
    )  # fmt: skip


@lowers("QuantizeV2")
def quantize(
    x: Value,
    low: Value,
    high: Value,
    *,
    T: DType,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    axis: int = -1,
    ensure_minimum_range: float = 0.01,
) -> list[Value]:
    if bit_width(T) > 16:
        raise ConversionError("float32 cannot tell 32-bit levels apart; quantize to 8 or 16 bits")
    margin = emit.maximum(emit.maximum(ops.ABS(low), ops.ABS(high)), 1.0) * ensure_minimum_range
    low = emit.minimum(low, 0.0)
    high = emit.maximum(emit.maximum(high, low + margin), 0.0)
    lowest, highest = _levels(bit_width(T), T.kind == "i", narrow_range and mode == "SCALED")
    if mode == "SCALED":
        factor = emit.where(high > 0, highest / high, _LARGEST_FLOAT)
        factor = emit.minimum(factor, emit.where(low < 0, lowest / low, _LARGEST_FLOAT)) if lowest else factor
        low, high = lowest / factor, highest / factor
        steps = x * _per_channel(factor, axis, x)
    else:
        factor, start = _per_channel((highest - lowest) / (high - low), axis, x), _per_channel(low, axis, x)
        if mode == "MIN_FIRST":
            steps = emit.round_half_up(x * factor - _rounded(start * factor)) + lowest
        else:
            steps = (x - start) * factor + lowest
    steps = emit.clip(steps, lowest, highest)
    levels = ops.ROUND(steps) if round_mode == "HALF_TO_EVEN" else _rounded(steps)
    return [emit.cast(levels, T), low, high]


@lowers("Dequantize")
def dequantize(
    levels: Value, low: Value, high: Value, *, mode: str = "MIN_COMBINED", narrow_range: bool = False, axis: int = -1
) -> Value:
    low, high = _per_channel(low, axis, levels), _per_channel(high, axis, levels)
    lowest, highest = _levels(bit_width(levels.dtype), levels.dtype.kind == "i", narrow_range and mode == "SCALED")
    if mode == "SCALED":
        step = emit.maximum(high / highest, low / lowest) if lowest else high / highest
        return _as_pair(levels, step) or emit.cast(levels, FLOAT32) * step
    step = (high - low) / float(highest - lowest)
    start = _rounded(low / step) * step if mode == "MIN_FIRST" else low
    return (emit.cast(levels, FLOAT32) - float(lowest)) * step + start


def _as_pair(levels: Value, step: Value) -> Value | None:
    """If `levels` comes straight from `quantize` with this very step, the two in the form that keeps their range."""
    match levels:
        case Value(ops.CAST, [Value(ops.ROUND, [steps])]):
            half_to_even = True
        case Value(ops.CAST, [Value(ops.CAST, [Value(ops.CAST, [Value(ops.ADD, [steps, _])])])]):
            half_to_even = False
        case _:
            return None
    match steps:
        case Value(ops.MAXIMUM, [Const() as lowest, Value(ops.MINIMUM, [Const() as highest, Value(ops.MUL, [x, k])])]):
            is_fixed = all(isinstance(value, Const) and value.size == 1 for value in (k, step))
            if is_fixed and bit_width(levels.dtype) == 8 and math.isclose(k.item() * step.item(), 1, rel_tol=1e-6):
                return emit.snap(x, step, lowest, highest, half_to_even)
    return None


def _levels(bits: int, signed: bool, narrow_range: bool) -> tuple[int, int]:
    emit.require_bits(bits)
    if signed:
        return -(2 ** (bits - 1)) + narrow_range, 2 ** (bits - 1) - 1
    return 0, 2**bits - 1


def _rounded(x: Value) -> Value:
    """Halves go away from zero, since a cast cuts off towards it."""
    return emit.cast(emit.cast(x + emit.where(x < 0, -0.5, 0.5), INT32), FLOAT32)


def _per_channel(bound: Value, axis: int, x: Value) -> Value:
    """An axis of -1 stands for none."""
    return emit.along(bound, axis, x.rank) if axis >= 0 else emit.reshape(bound, [])
