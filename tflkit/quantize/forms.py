"""Rewriting float ops into equal forms that can be quantized."""

from collections.abc import Iterable

import numpy as np

from tflkit import ops
from tflkit.ir import Const, Graph, Node, Rule, Value, dims, rewrite, rewrites
from tflkit.ir.data import Deferred
from tflkit.ir.dtypes import FLOAT16, FLOAT32
from tflkit.quantize.settings import Settings


def prepare(graph: Graph, settings: Settings) -> None:
    rules: list[Rule] = [widen_float16]
    if settings.is_integer:
        rules += [multiply_for_division, multiply_for_negation, multiply_for_square, add_in_pairs]
    if settings.integer_only or settings.scheme == "int16x8":
        rules += [multiply_for_squared_difference, average_for_sum]
    rewrite(graph, rules, merge_and_fold=False)


def _of_floats(values: Iterable[Value]) -> bool:
    return all(value.dtype == FLOAT32 for value in values)


@rewrites(ops.DEQUANTIZE)
def widen_float16(node: Node) -> Value | None:
    """The source's own float16 weights are quantized like any others."""
    [half] = node.inputs
    if not isinstance(half, Const) or half.dtype != FLOAT16:
        return None
    return Const(Deferred(FLOAT32, half.data.shape, lambda: half.array.astype(np.float32)), half.name)


@rewrites(ops.DIV)
def multiply_for_division(node: Node) -> Value | None:
    match node.inputs:
        case [x, Const() as divisor] if _of_floats([x]) and divisor.array.all():
            return ops.MUL(x, 1 / divisor, fused_activation_function=node.activation)
        case [x, Value(ops.SQRT, [square])]:
            return ops.MUL(x, ops.RSQRT(square), fused_activation_function=node.activation)
    return None


@rewrites(ops.NEG)
def multiply_for_negation(node: Node) -> Value | None:
    return node.inputs[0] * -1.0 if _of_floats(node.inputs) else None


@rewrites(ops.ADD_N)
def add_in_pairs(node: Node) -> Value | None:
    return sum(node.inputs[1:], node.inputs[0]) if _of_floats(node.inputs) else None


@rewrites(ops.SUM)
def average_for_sum(node: Node) -> Value | None:
    """Only MEAN has a 16-bit kernel everywhere."""
    x, axes = node.inputs
    if not _of_floats([x]) or not isinstance(axes, Const):
        return None
    count = dims.product(x.shape[axis] for axis in {x.axis(axis) for axis in axes.ints()})
    return ops.MEAN(x, axes, **node.options) * float(count) if isinstance(count, int) and count else None


@rewrites(ops.SQUARE)
def multiply_for_square(node: Node) -> Value | None:
    [x] = node.inputs
    return x * x if _of_floats([x]) else None


@rewrites(ops.SQUARED_DIFFERENCE)
def multiply_for_squared_difference(node: Node) -> Value | None:
    if not _of_floats(node.inputs):
        return None
    difference = ops.SUB(*node.inputs)
    return difference * difference
