"""An estimate of the time that XNNPACK needs, in nanoseconds on one desktop core.

Only ratios matter. An estimate, unlike a timing, gives the same model on every machine and on every run.
"""

import math

from tflkit import ops
from tflkit.ir import Const, Module, Node, Value, dims
from tflkit.ir.dtypes import FLOAT32, INT8, INT16
from tflkit.quantize.policy import Plan, Precision

_PER_PRODUCT = {Precision.INT4: 0.006, Precision.INT8: 0.003, Precision.INT16: 0.1, Precision.DYNAMIC: 0.003}
_PER_FLOAT_PRODUCT = 0.009
_PER_UNDELEGATED_PRODUCT = 0.1
_PER_WEIGHT_BYTE = 0.02
_PER_ELEMENT = {INT8: 0.05, INT16: 2.0, FLOAT32: 0.08}
_PER_CONVERTED_ELEMENT = 0.08

# XNNPACK runs these in float only. The figures are for an element on the builtin int8 kernel.
_SLOW_IN_INT8 = {
    ops.ABS: 2.5,
    ops.AVERAGE_POOL_2D: 1.0,
    ops.EXP: 0.3,
    ops.GELU: 0.3,
    ops.HARD_SWISH: 2.0,
    ops.MAXIMUM: 1.0,
    ops.MINIMUM: 1.0,
    ops.PRELU: 4.0,
    ops.RELU: 4.0,
    ops.RELU6: 4.0,
    ops.RELU_0_TO_1: 4.0,
    ops.RELU_N1_TO_1: 4.0,
    ops.RSQRT: 25.0,
    ops.SOFTMAX: 1.5,
    ops.SQUARED_DIFFERENCE: 7.0,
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
    if precision is Precision.INT8 and node.op is ops.BATCH_MATMUL:
        return _products(node) * _PER_UNDELEGATED_PRODUCT
    per_element = _PER_ELEMENT[precision.dtype] + _PER_CONVERTED_ELEMENT * (precision is Precision.DYNAMIC)
    weights = 0 if node.op.weight_axis is None else _elements(node.inputs[1])
    fetching = weights * _PER_WEIGHT_BYTE * (1 if precision in _PER_PRODUCT else FLOAT32.itemsize)
    return elements * per_element + fetching + _products(node) * _PER_PRODUCT.get(precision, _PER_FLOAT_PRODUCT)


def is_slow_in_int8(node: Node) -> bool:
    """Whether it would be faster in float, even with conversions on both sides."""
    converted = sum(_elements(value) for value in (*node.inputs, *node.outputs) if value.graph)
    return node_cost(node, Precision.INT8) > node_cost(node, Precision.FLOAT32) + converted * _PER_CONVERTED_ELEMENT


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
