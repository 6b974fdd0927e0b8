"""Arithmetic identities. None may lose a NaN or an infinity, so `x * 0` and `x - x` stay."""

import numpy as np

from tflkit import emit, ops
from tflkit.ir import Array, Const, Node, Value, dims, rewrites
from tflkit.ir.dtypes import FLOAT32, INT32, INT64
from tflkit.passes.facts import feeds_a_step, fits_within, has_constant_form, is_nonnegative, scalar

_BINARY = [op for op in ops.BUILTINS.values() if op.elementwise and op.max_rank and op is not ops.ATAN2]
_FLOAT32 = np.finfo(np.float32)


@rewrites(*(op for op in ops.BUILTINS.values() if op.commutative))
def constant_to_the_right(node: Node) -> Value | None:
    x, y = node.inputs
    return node.rebuilt(y, x) if isinstance(x, Const) and not isinstance(y, Const) else None


@rewrites(ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.POW)
def drop_neutral_operand(node: Node) -> Value | None:
    x, k = node.inputs
    neutral = 0 if node.op in (ops.ADD, ops.SUB) else 1
    return x if isinstance(k, Const) and fits_within(k, x) and k.is_all(neutral) else None


@rewrites(ops.SUB)
def subtract_constant(node: Node) -> Value | None:
    """x - k  becomes  x + -k, so that other rules need know only addition."""
    x, k = node.inputs
    return x + -k if isinstance(k, Const) and k.is_float else None


@rewrites(ops.DIV)
def divide_by_constant(node: Node) -> Value | None:
    """x / k  becomes  x * (1 / k), unless the last bit matters, as it does in floor(49 / 49)."""
    x, k = node.inputs
    if isinstance(k, Const) and k.dtype == FLOAT32 and _is_moderate(k.array) and not feeds_a_step(node.output):
        return x * (1 / k)
    return None


@rewrites(ops.MUL)
def merge_factors(node: Node) -> Value | None:
    """(x * a) * b  becomes  x * (a * b)."""
    match node.inputs:
        case [Value(ops.NEG, [x]) as y, Const() as b] if y.used_once and y.is_float:
            return x * -b
        case [Value(ops.MUL, [x, Const() as a]) as y, Const() as b] if y.used_once and _merge_small(a, b):
            factors = (a.array[a.array != 0], b.array[b.array != 0])
            if all(_is_moderate(factor) for factor in factors) and not feeds_a_step(node.output):
                return x * (a * b)
    return None


@rewrites(ops.ADD)
def merge_addends(node: Node) -> Value | None:
    """(x + a) + b  becomes  x + (a + b), unless one swamps or cancels the other, as in log(1 - p + 1e-12)."""
    match node.inputs:
        case [Value(ops.ADD, [x, Const() as a]) as y, Const() as b] if y.used_once and _merge_small(a, b):
            magnitudes = [float(np.abs(array).max()) for array in (a.array, b.array, a.array + b.array)]
            if min(magnitudes) > max(magnitudes) / 64 and not feeds_a_step(node.output):
                return x + (a + b)
    return None


@rewrites(ops.MUL)
def square_product(node: Node) -> Value | None:
    x, y = node.inputs
    return ops.SQUARE(x) if x is y and x.dtype == FLOAT32 else None


@rewrites(ops.POW)
def expand_small_power(node: Node) -> Value | None:
    """No delegate takes POW."""
    x, exponent = node.inputs
    if x.dtype != FLOAT32 or not fits_within(exponent, x) or scalar(exponent) not in (2, 3):
        return None
    return ops.SQUARE(x) if scalar(exponent) == 2 else ops.SQUARE(x) * x


@rewrites(ops.NEG, ops.LOGICAL_NOT)
def drop_double_negation(node: Node) -> Value | None:
    [y] = node.inputs
    return y.inputs[0] if y.op is node.op else None


@rewrites(ops.MAXIMUM, ops.RELU)
def drop_idle_floor(node: Node) -> Value | None:
    if node.op is ops.RELU:
        return node.inputs[0] if is_nonnegative(node.inputs[0]) else None
    for x, floor in (node.inputs, node.inputs[::-1]):
        if scalar(floor) == 0 and x.is_float and fits_within(floor, x) and is_nonnegative(x):
            return x
    return None


@rewrites(ops.SOFTMAX, ops.LOG_SOFTMAX)
def drop_shift_before_softmax(node: Node) -> Value | None:
    match node.inputs:
        case [Value(ops.ADD, [x, k])] if (shift := scalar(k)) and abs(shift) <= 1 and fits_within(k, x):
            return node.rebuilt(x)
    return None


@rewrites(ops.CAST)
def drop_lossless_cast(node: Node) -> Value | None:
    """A cast to the same type, or there and back through a wider one."""
    [y] = node.inputs
    if y.dtype == node.output.dtype:
        return y
    match y:
        case Value(ops.CAST, [x]) if x.dtype == node.output.dtype and not x.quantization:
            exact = x.dtype.kind == "b" or (x.dtype.itemsize < y.dtype.itemsize and np.can_cast(x.dtype, y.dtype))
            return x if exact else None
    return None


@rewrites(ops.GATHER, ops.GATHER_ND, quantized=True)
def narrow_indices(node: Node) -> Value | None:
    table, indices = node.inputs
    match indices:
        case Value(ops.CAST, [narrow]) if narrow.dtype == INT32 and indices.dtype == INT64:
            return node.rebuilt(table, narrow)
        case Const() if indices.dtype == INT64 and np.abs(indices.array).max(initial=0) < 1 << 31:
            return node.rebuilt(table, emit.cast(indices, INT32))
    return None


@rewrites(*_BINARY)
def leave_broadcast_to_the_op(node: Node) -> Value | None:
    """op(x, broadcast(y))  becomes  op(x, y), where `x` has the whole shape."""
    if node.output.rank > 4 or node.op is ops.PRELU:
        return None  # the kernels broadcast fewer axes than they take
    for index, operand in enumerate(node.inputs):
        others = node.inputs[:index] + node.inputs[index + 1 :]
        if any(other.shape == node.output.shape for other in others) and (source := _unbroadcast(operand)):
            return node.rebuilt(*others[:index], source, *others[index:])
    return None


@rewrites(*_BINARY)
def add_axes_afterwards(node: Node) -> Value | None:
    """op(x, [[k]])  becomes  reshape(op(x, k)). XNNPACK takes such a constant for a scalar, and may lose its axes."""
    if any(x.rank == node.output.rank and not isinstance(x, Const) for x in node.inputs):
        return None
    operands = [emit.reshape(x, []) if isinstance(x, Const) and x.size == 1 else x for x in node.inputs]
    if max(x.rank for x in operands) < node.output.rank:
        return emit.reshape(node.rebuilt(*operands), node.output.shape)
    return None


def _unbroadcast(value: Value) -> Value | None:
    match value:
        case Value(ops.BROADCAST_TO, [x, _]) | Value(ops.FILL, [_, x]):
            return x
        case Value(ops.TILE, [x, _]) if fits_within(x, value):
            return x
        case Const() if value.size not in (0, 1, *value.shape[-1:]) and has_constant_form(value.shape):
            array = value.array
            for axis in range(array.ndim):
                first = array[(slice(None),) * axis + (slice(1),)]
                array = first if first.flat[0] == array.take(-1, axis).flat[0] and (array == first).all() else array
            return Const(array.copy(), value.name) if array.shape != value.shape else None
    return None


def _merge_small(a: Const, b: Const) -> bool:
    """Two float constants whose combination is no larger than the larger."""
    size = dims.product(dims.broadcast(a.shape, b.shape))
    return a.dtype == FLOAT32 and size in (a.size, b.size) and size != 0


def _is_moderate(array: Array) -> bool:
    """Products and reciprocals of such numbers neither overflow nor vanish."""
    return bool(((np.abs(array) > np.sqrt(_FLOAT32.tiny)) & (np.abs(array) < np.sqrt(_FLOAT32.max))).all())


RULES = (
    constant_to_the_right,
    drop_neutral_operand,
    subtract_constant,
    divide_by_constant,
    leave_broadcast_to_the_op,
    add_axes_afterwards,
    merge_factors,
    merge_addends,
    square_product,
    expand_small_power,
    drop_double_negation,
    drop_idle_floor,
    drop_shift_before_softmax,
    drop_lossless_cast,
    narrow_indices,
)
