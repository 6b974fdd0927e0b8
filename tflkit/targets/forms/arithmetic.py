"""Functions in terms of simpler ops."""

import math
from functools import reduce

import numpy as np

from tflkit import emit, ops
from tflkit.emit.scans import running
from tflkit.ir import Const, Node, Value, rewrites
from tflkit.ir.dtypes import BOOL, FLOAT32, INT32
from tflkit.passes.facts import fits_within, scalar

_HIGHEST_POWER = 8
_SMALLEST_NORM = 1e-6  # as in the kernel


@rewrites(ops.GELU)
def expand_gelu(node: Node) -> Value:
    [x] = node.inputs
    if node.options["approximate"]:
        slope = 2 * math.sqrt(2 / math.pi)
        return x * ops.LOGISTIC(x * (x * x * (0.044715 * slope) + slope))
    return x * 0.5 * emit.erfc_series(x * -math.sqrt(0.5))


@rewrites(ops.HARD_SWISH)
def expand_hard_swish(node: Node) -> Value:
    [x] = node.inputs
    return x * (ops.ADD(x, 3, fused_activation_function="RELU6") * (1 / 6))


@rewrites(ops.RELU_0_TO_1, ops.RELU_N1_TO_1)
def clamp_by_extremes(node: Node) -> Value:
    return emit.clip(node.inputs[0], 0 if node.op is ops.RELU_0_TO_1 else -1, 1)


@rewrites(ops.LEAKY_RELU)
def expand_leaky_relu(node: Node) -> Value:
    [x] = node.inputs
    return ops.RELU(x) + emit.minimum(x, 0) * float(node.options["alpha"])


@rewrites(ops.SQUARE)
def square_as_product(node: Node) -> Value:
    return node.inputs[0] * node.inputs[0]


@rewrites(ops.SQUARED_DIFFERENCE)
def expand_squared_difference(node: Node) -> Value:
    difference = node.inputs[0] - node.inputs[1]
    return difference * difference


@rewrites(ops.NEG)
def negate_by_product(node: Node) -> Value:
    return node.inputs[0] * -1


@rewrites(ops.ABS)
def magnitude_as_maximum(node: Node) -> Value:
    return emit.maximum(node.inputs[0], node.inputs[0] * -1)


@rewrites(ops.SIGN)
def sign_by_comparison(node: Node) -> Value:
    [x] = node.inputs
    return emit.where(x < 0, -1, emit.where(x > 0, 1, x))


@rewrites(ops.POW)
def power_by_products(node: Node) -> Value | None:
    x, power = node.inputs
    exponent = scalar(power) if fits_within(power, x) else None
    if exponent is not None and exponent.is_integer() and 1 <= abs(exponent) <= _HIGHEST_POWER:
        product = reduce(ops.MUL, [x] * int(abs(exponent)))
        return product if exponent > 0 else 1 / product if x.is_float else None
    if exponent is not None and not exponent.is_integer() and x.is_float:  # a negative base gives NaN either way
        return ops.EXP(ops.LOG(x) * exponent)
    if isinstance(x, Const) and x.is_float and (x.array > 0).all():
        return ops.EXP(power * np.log(x.array))
    return None


@rewrites(ops.ADD_N)
def add_in_pairs(node: Node) -> Value:
    return reduce(ops.ADD, node.inputs)


@rewrites(ops.CUMSUM)
def integer_sums_by_doubling(node: Node) -> Value | None:
    """Floats would round, above 2,048 in half precision."""
    x, axis = node.inputs
    return running(ops.ADD, 0, x, x.axis(axis.item()), **node.options) if x.dtype == INT32 else None


@rewrites(ops.SUM)
def integer_total_by_doubling(node: Node) -> Value | None:
    x, axes = node.inputs
    if x.dtype != INT32:
        return None
    for axis in set(map(x.axis, axes.ints())):
        x = emit.slice_axis(running(ops.ADD, 0, x, axis, exclusive=False, reverse=False), axis, -1, None)
    return emit.reshape(x, node.output.shape)


@rewrites(ops.LOG_SOFTMAX)
def expand_log_softmax(node: Node) -> Value:
    [x] = node.inputs
    shifted = x - emit.reduce(ops.REDUCE_MAX, x, -1, keep_dims=True)
    return shifted - ops.LOG(emit.total(ops.EXP(shifted), -1, keep_dims=True))


@rewrites(ops.L2_NORMALIZATION)
def expand_l2_normalization(node: Node) -> Value:
    [x] = node.inputs
    return x * ops.RSQRT(emit.maximum(emit.total(ops.SQUARE(x), -1, keep_dims=True), _SMALLEST_NORM**2))


@rewrites(ops.ARG_MIN)
def smallest_as_largest(node: Node) -> Value | None:
    x, axis = node.inputs
    return ops.ARG_MAX(-x, axis, **node.options) if x.is_float else None


@rewrites(ops.REDUCE_ANY)
def any_by_all(node: Node) -> Value:
    return ~ops.REDUCE_ALL(~node.inputs[0], node.inputs[1], **node.options)


@rewrites(ops.REDUCE_ALL, ops.REDUCE_ANY)
def logic_by_extremes(node: Node) -> Value:
    extreme = ops.REDUCE_MIN if node.op is ops.REDUCE_ALL else ops.REDUCE_MAX
    return extreme(emit.cast(node.inputs[0], FLOAT32), node.inputs[1], **node.options) > 0


@rewrites(ops.ONE_HOT)
def one_hot_by_comparison(node: Node) -> Value | None:
    indices, depth, on, off = node.inputs
    if not isinstance(depth, Const) or indices.dtype != INT32:
        return None
    axis = node.output.axis(node.options["axis"])
    hot = ops.EQUAL(emit.expand_dims(indices, axis), emit.along(emit.arange(depth), axis, node.output.rank))
    return emit.cast(hot, on.dtype) if (scalar(on), scalar(off)) == (1, 0) else emit.where(hot, on, off)


@rewrites(ops.CAST)
def truth_by_comparison(node: Node) -> Value | None:
    return (
        ops.NOT_EQUAL(node.inputs[0], 0)
        if node.output.dtype == BOOL and node.inputs[0].dtype in (FLOAT32, INT32)
        else None
    )


@rewrites(ops.ZEROS_LIKE)
def constant_zeros(node: Node) -> Value | None:
    return emit.zeros(node.output.shape, node.output.dtype) if node.output.is_static else None


FORMS = (
    expand_gelu,
    expand_hard_swish,
    clamp_by_extremes,
    expand_leaky_relu,
    square_as_product,
    expand_squared_difference,
    negate_by_product,
    magnitude_as_maximum,
    sign_by_comparison,
    power_by_products,
    add_in_pairs,
    integer_sums_by_doubling,
    integer_total_by_doubling,
    expand_log_softmax,
    expand_l2_normalization,
    smallest_as_largest,
    any_by_all,
    logic_by_extremes,
    one_hot_by_comparison,
    truth_by_comparison,
    constant_zeros,
)
