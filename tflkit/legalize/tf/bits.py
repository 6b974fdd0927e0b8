"""Ops on the bits of numbers. The builtins have only an exclusive or, a right shift and a bit cast."""

from collections.abc import Callable

import numpy as np

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Const, DType, Value, as_value, note
from tflkit.ir.dtypes import FLOAT64, INT32, INT64, UINT8, UINT64
from tflkit.legalize.operands import Lowered, carried, restored
from tflkit.legalize.rules import lowers


def _in_words(combine: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    """Apply a function of int32 bits to integers of any width."""
    if x.dtype.itemsize > INT32.itemsize:
        return ops.BITCAST(combine(ops.BITCAST(x, dtype=INT32), ops.BITCAST(y, dtype=INT32)), dtype=x.dtype)
    return emit.cast(combine(emit.cast(x, INT32), emit.cast(y, INT32)), x.dtype)


def _both(x: Value, y: Value) -> Value:
    """A sum less the exclusive or leaves the carries, one place up. So this halves first, and redoes the last bit."""
    half_x, half_y = ops.RIGHT_SHIFT(x, 1), ops.RIGHT_SHIFT(y, 1)
    return half_x + half_y - ops.BITWISE_XOR(half_x, half_y) + (x % 2) * (y % 2)


@lowers("BitwiseAnd")
def bitwise_and(x: Value, y: Value) -> Value:
    for number, mask in ((x, y), (y, x)):
        if isinstance(mask, Const) and mask.rank == 0 and mask.dtype.kind == "i":
            modulus = int(mask.item()) + 1
            if modulus.bit_count() == 1 and 0 < modulus < np.iinfo(mask.dtype).max:
                return number % modulus
    return _in_words(_both, x, y)


@lowers("BitwiseOr")
def bitwise_or(x: Value, y: Value) -> Value:
    return _in_words(lambda x, y: ops.BITWISE_XOR(x, y) + _both(x, y), x, y)


@lowers("BitwiseXor")
def bitwise_xor(x: Value, y: Value) -> Value:
    return ops.BITWISE_XOR(x, y)


@lowers("Invert")
def invert(x: Value) -> Value:
    return ops.BITWISE_XOR(x, ~np.zeros((), x.dtype))


@lowers("LeftShift")
def shift_left(x: Value, count: Value) -> Value:
    powers = np.ones((), x.dtype) << np.arange(8 * x.dtype.itemsize, dtype=x.dtype)
    return x * emit.gather(Const(powers), _clamped(count))


@lowers("RightShift")
def shift_right(x: Value, count: Value) -> Value:
    if x.dtype != UINT64:
        return ops.RIGHT_SHIFT(x, _clamped(count))
    signed, count = emit.cast(x, INT64), emit.cast(_clamped(count), INT64)
    copies_of_sign = emit.where(signed < 0, shift_left(as_value(-2, INT64), 63 - count), 0)
    return emit.cast(ops.RIGHT_SHIFT(signed, count) - copies_of_sign, UINT64)


def _clamped(count: Value) -> Value:
    return emit.clip(count, 0, 8 * count.dtype.itemsize - 1)


@lowers("PopulationCount")
def count_ones(x: Value) -> Value:
    table = as_value([byte.bit_count() for byte in range(256)])
    counts = emit.gather(table, ops.BITCAST(x, dtype=UINT8))
    return emit.cast(emit.total(counts, range(x.rank, counts.rank)), UINT8)


@lowers("Bitcast")
def bitcast(x: Value, *, T: DType, type: DType) -> Lowered:
    if x.dtype == T:
        source = x
    elif x.op is ops.CAST and x.inputs[0].dtype == T:
        source = x.inputs[0]  # as it was before it became float32
    elif T == FLOAT64:
        raise ConversionError("it reads the bits of a float64, which the kernels computed in float32")
    else:
        source = restored(x, T)
    if type == FLOAT64:
        note("A Bitcast makes float64 numbers, but the kernels compute in float32.")
    return carried(source if type == T else ops.BITCAST(source, dtype=type))
