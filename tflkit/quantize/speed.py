"""An estimate of the time that XNNPACK needs, in nanoseconds on one desktop core.

Only ratios matter. An estimate, unlike a timing, gives the same model on every machine and on every run.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from tflkit import ops
from tflkit.ir import Const, Module, Node, Value, dims
from tflkit.ir.dtypes import FLOAT32, INT8, INT16
from tflkit.quantize.policy import Precision

if TYPE_CHECKING:
    from tflkit.quantize.policy import Plan

_PER_PRODUCT = {Precision.INT4: 0.006, Precision.INT8: 0.003, Precision.INT16: 0.5, Precision.DYNAMIC: 0.0035}
_PER_FLOAT_PRODUCT = 0.01
_PER_ELEMENT = {INT8: 0.05, INT16: 2.0, FLOAT32: 0.1}
_PER_CONVERTED_ELEMENT = 0.1

# XNNPACK runs these in float only. The figures are for an element on the builtin int8 kernel.
_SLOW_IN_INT8 = {
    ops.ABS: 3.0,
    ops.AVERAGE_POOL_2D: 0.3,
    ops.EXP: 0.5,
    ops.GELU: 0.5,
    ops.HARD_SWISH: 3.0,
    ops.MAXIMUM: 1.0,
    ops.MINIMUM: 1.0,
    ops.PRELU: 3.0,
    ops.RELU: 2.0,
    ops.RELU6: 2.0,
    ops.RSQRT: 10.0,
    ops.SOFTMAX: 3.0,
    ops.SQUARED_DIFFERENCE: 5.0,
}


def cost_of_float(module: Module) -> float:
    return sum(node_cost(node, Precision.FLOAT32) for graph in module.graphs() for node in graph.nodes)


def plan_cost(plan: Plan) -> float:
    conversions = {
        (value, precision.dtype)
        for node, precision in plan.items()
        for value in node.inputs
        if value.dtype == FLOAT32 and value.node in plan and plan[value.producer].dtype != precision.dtype
    }
    converting = sum(_elements(value) for value, _ in conversions) * _PER_CONVERTED_ELEMENT
    return converting + sum(node_cost(node, precision) for node, precision in plan.items())


def node_cost(node: Node, precision: Precision) -> float:
    elements = max((_elements(value) for value in (*node.inputs, *node.outputs) if value.graph), default=0)
    if precision is Precision.INT8 and node.op in _SLOW_IN_INT8:
        return elements * _SLOW_IN_INT8[node.op]
    per_element = _PER_ELEMENT[precision.dtype] + _PER_CONVERTED_ELEMENT * (precision is Precision.DYNAMIC)
    return elements * per_element + _products(node) * _PER_PRODUCT.get(precision, _PER_FLOAT_PRODUCT)


def is_slow_in_int8(node: Node) -> bool:
    as_float = node_cost(node, Precision.FLOAT32) + 2 * _elements(node.inputs[0]) * _PER_CONVERTED_ELEMENT
    return node.op in _SLOW_IN_INT8 and node_cost(node, Precision.INT8) > as_float


def weight_bytes(node: Node) -> int:
    return sum(value.nbytes for value in node.inputs if isinstance(value, Const))


def _products(node: Node) -> int:
    if node.op is ops.BATCH_MATMUL:
        return _elements(node.output) * dims.smallest(node.inputs[0].shape[-1 - bool(node.options["adj_x"])])
    if node.op.weight_axis is None:
        return 0
    weights = node.inputs[1]
    return _elements(node.output) * _elements(weights) // max(dims.smallest(weights.shape[node.op.weight_axis]), 1)


def _elements(value: Value) -> int:
    return math.prod(max(dims.smallest(size), 1) for size in value.shape)
