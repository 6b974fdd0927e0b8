"""Exact forms of the ops whose kernels lack int64, or integers altogether."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from tflkit import emit, ops
from tflkit.ir import Const, Node, Op, Value
from tflkit.ir.dtypes import FLOAT32, INT32, INT64
from tflkit.ir.rewrite import Replacement

_OVERESTIMATE = 1 + 2.0**-21  # outweighs four roundings to float32
_ESTIMATES = 3  # each settles 20 bits of a quotient


def power(x: Value, exponent: Value, bits: int) -> Value:
    """By repeated squaring, for exponents of at most `bits` bits."""
    if isinstance(exponent, Const):
        bits = max(int(exponent.array.max(initial=0)).bit_length(), 1)
    factors = []
    for bit in range(bits):
        is_set = exponent % (2 << bit) >= 1 << bit
        if not (isinstance(is_set, Const) and is_set.rank == 0):
            factors.append(emit.where(is_set, x, 1))
        elif is_set.item():
            factors.append(x)
        x = x * x
    return reduce(operator.mul, factors) if factors else emit.full(x.shape, 1, x.dtype)


def _power(x: Value, exponent: Value) -> Value:
    # Past 63, only the powers of 0, 1 and -1 fit, and those depend on the exponent's parity alone.
    return power(x, emit.minimum(exponent, exponent % 2 + 62), bits=6)


def _quotient(x: Value, y: Value, *, floor: bool) -> Value:
    """Long division, where float32 estimates each group of digits. They err towards zero, so nothing overflows."""
    if (narrow_x := _as_int32(x)) and (narrow_y := _as_int32(y)):
        return emit.cast((ops.FLOOR_DIV if floor else ops.DIV)(narrow_x, narrow_y), INT64)
    divisor = emit.cast(y, FLOAT32)
    cautious_divisor = divisor * _OVERESTIMATE
    parts = []
    for _ in range(_ESTIMATES):
        parts.append(emit.cast(emit.cast(x, FLOAT32) / cautious_divisor, INT64))
        x = x - parts[-1] * y
    remainder = x % y
    last = emit.cast(ops.ROUND((emit.cast(x, FLOAT32) - emit.cast(remainder, FLOAT32)) / divisor), INT64)
    if not floor:
        last = last + emit.cast((last < 0) & ops.NOT_EQUAL(remainder, 0), INT64)
    return reduce(operator.add, parts, last)


def _as_int32(x: Value) -> Value | None:
    """`x` as int32, if that is sure to hold it. A constant -1 does not count, since dividing by it can overflow."""
    if isinstance(x, Const):
        return emit.cast(x, INT32) if ((x.array.astype(INT32) == x.array) & (x.array != -1)).all() else None
    return x.inputs[0] if x.op is ops.CAST and x.inputs[0].dtype == INT32 else None


def _shift_right(x: Value, count: Value) -> Value:
    shifted = x // _power(Const(np.array(2, INT64)), emit.minimum(count, 62))
    return emit.where(count < 63, shifted, -emit.cast(x < 0, INT64))


def _exclusive_or(x: Value, y: Value) -> Value:
    return ops.BITCAST(ops.BITWISE_XOR(ops.BITCAST(x, dtype=INT32), ops.BITCAST(y, dtype=INT32)), dtype=INT64)


def _position_of(extreme: Op) -> Callable[[Node], Value]:
    def form(node: Node) -> Value:
        x, axis = node.inputs
        return ops.ARG_MAX(ops.EQUAL(x, extreme(x, axis, keep_dims=True)), axis, **node.options)

    return form


def split_by_sizes(node: Node) -> Sequence[Value]:
    axis, x = node.inputs
    length = emit.gather(emit.shape_of(x), emit.reshape(axis, []) % x.rank) // len(node.outputs)
    return ops.SPLIT_V.results(x, emit.int32([length] * len(node.outputs)), axis, **node.options)


def _unpack(node: Node) -> Sequence[Value]:
    [x], axis = node.inputs, node.options["axis"]
    parts = ops.SPLIT_V.results(x, [1] * len(node.outputs), x.axis(axis), num_splits=len(node.outputs))
    return [emit.squeeze(part, axis) for part in parts]


def _matrix_product(node: Node) -> Value:
    x, y = node.inputs
    return emit.matmul(x, y, node.options["adj_x"], node.options["adj_y"])


def _on_inputs(form: Callable[..., Value]) -> Callable[[Node], Value]:
    return lambda node: form(*node.inputs)


FORMS: dict[Op, Callable[[Node], Replacement]] = {
    ops.ABS: _on_inputs(lambda x: emit.maximum(x, -x)),
    ops.ADD_N: lambda node: reduce(operator.add, node.inputs),
    ops.ARG_MAX: _position_of(ops.REDUCE_MAX),
    ops.ARG_MIN: _position_of(ops.REDUCE_MIN),
    ops.BATCH_MATMUL: _matrix_product,
    ops.BITWISE_XOR: _on_inputs(_exclusive_or),
    ops.DIV: _on_inputs(lambda x, y: _quotient(x, y, floor=False)),
    ops.FLOOR_DIV: _on_inputs(lambda x, y: _quotient(x, y, floor=True)),
    ops.POW: _on_inputs(_power),
    ops.RELU: _on_inputs(lambda x: emit.maximum(x, 0)),
    ops.RELU6: _on_inputs(lambda x: emit.clip(x, 0, 6)),
    ops.RIGHT_SHIFT: _on_inputs(_shift_right),
    ops.SIGN: _on_inputs(lambda x: emit.clip(x, -1, 1)),
    ops.SPLIT: split_by_sizes,
    ops.SQUARE: _on_inputs(lambda x: x * x),
    ops.SQUARED_DIFFERENCE: _on_inputs(lambda x, y: ops.SQUARE(x - y)),
    ops.UNPACK: _unpack,
}
