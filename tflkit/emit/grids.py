"""Rounding floats to the evenly spaced values that quantized integers stand for."""

import numpy as np

from tflkit import ops
from tflkit.emit.arithmetic import clip, maximum, where
from tflkit.emit.shapes import along
from tflkit.ir import Const, Operand, Quantization, Type, Value, as_value, builder
from tflkit.ir.dtypes import FLOAT32, INT8
from tflkit.ops.registry import require

__all__ = ["fake_quant", "require_bits", "round_half_up", "snap"]

_INT8_STEPS = 255


def require_bits(bits: int) -> None:
    require(0 < bits < 64, f"it cannot round to {bits} bits")


def fake_quant(
    x: Value, low: Operand, high: Operand, bits: int = 8, narrow_range: bool = False, axis: int = -1
) -> Value:
    """Round `x` to 2**bits levels between `low` and `high`, which move so that zero is a level.

    The bounds are scalars, or vectors along `axis`. A narrow range has one level fewer.
    """
    low, high = (_per_channel(as_value(bound, FLOAT32), axis, x.rank) for bound in (low, high))
    require_bits(bits)
    first, last = int(narrow_range), 2**bits - 1
    step = (high - low) / (last - first)
    is_empty = step <= 0
    step = where(is_empty, 1.0, step)
    zero = clip(round_half_up(first - low / step), first, last)
    return snap(x, step, where(is_empty, 0.0, first - zero), where(is_empty, 0.0, last - zero))


def snap(x: Value, step: Value, lowest: Operand, highest: Operand, half_to_even: bool = False) -> Value:
    """The nearest multiple of `step`, from `lowest` to `highest` steps.

    Where int8 can hold those, this is a QUANTIZE and a DEQUANTIZE, which tell the quantizer the tensor's scale.
    Constants are simply rounded: their steps can be read off them whatever passes do to them meanwhile.
    """
    lowest, highest = as_value(lowest, FLOAT32), as_value(highest, FLOAT32)
    is_fixed = all(isinstance(value, Const) and value.size == 1 for value in (step, lowest, highest))
    if is_fixed and not isinstance(x, Const) and 0 < highest.item() - lowest.item() <= _INT8_STEPS:
        return _through_int8(x, step.item(), int(lowest.item()), int(highest.item()))
    steps = x * (1 / step)
    return clip(ops.ROUND(steps) if half_to_even else round_half_up(steps), lowest, highest) * step


def round_half_up(x: Value) -> Value:
    return ops.FLOOR(x + 0.5)


def _through_int8(x: Value, step: float, lowest: int, highest: int) -> Value:
    # The top of int8 is the top of the range, so that at most the bottom needs a clamp. A RELU often is that clamp.
    zero_point = 127 - highest
    if highest - lowest < _INT8_STEPS and (lowest or x.op not in (ops.RELU, ops.RELU6)):
        x = maximum(x, np.float32(lowest * step))
    quantized = Type(INT8, x.shape, Quantization((step,), (zero_point,)))
    [integers] = builder.current().add(ops.QUANTIZE, [x], {}, types=[quantized])
    return ops.DEQUANTIZE(integers)


def _per_channel(bound: Value, axis: int, rank: int) -> Value:
    return along(bound, axis, rank) if bound.rank and rank else bound
