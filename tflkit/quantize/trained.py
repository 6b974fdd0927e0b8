"""The scales that a model was trained with, which its QUANTIZE and DEQUANTIZE pairs state."""

import math

import numpy as np

from tflkit import ops
from tflkit.ir import Const, Graph, Module, Node, Quantization, Value, rewrite, rewrites
from tflkit.ir.dtypes import FLOAT32, INT8
from tflkit.ir.op import FixedRange, Scaling
from tflkit.quantize.layers import Layer
from tflkit.quantize.policy import is_conversion
from tflkit.quantize.ranges import Range
from tflkit.quantize.rounding import trained_levels

_ACTIVATIONS = {"RELU": Range(0, math.inf), "RELU6": Range(0, 6), "RELU_N1_TO_1": Range(-1, 1)}
_SELECTIONS = (ops.MAX_POOL_2D, ops.PAD, ops.REDUCE_MAX, ops.REDUCE_MIN, ops.RESIZE_NEAREST_NEIGHBOR)
_CLAMPS = (ops.MAXIMUM, ops.MINIMUM)


def fuse_into_ranges(graph: Graph, *, exactly: bool) -> None:
    """Fuse an activation that follows a trained range into the op before. Unless `exactly`, it narrows the range."""

    @rewrites(ops.RELU, ops.RELU6, ops.RELU_N1_TO_1)
    def fuse(node: Node) -> Value | None:
        match node.inputs:
            case [Value(ops.DEQUANTIZE, [Value(ops.QUANTIZE, [x]) as integers]) as rounded] if _is_int8(integers):
                if not (x.op and x.op.fuses_activation and not x.producer.activation):
                    return None
                if all(value.used_once for value in (x, integers, rounded)) and (node.op is ops.RELU or not exactly):
                    activated = x.producer.rebuilt(*x.inputs, fused_activation_function=node.op.name)
                    return ops.DEQUANTIZE(integers.producer.rebuilt(activated))
        return None

    rewrite(graph, [fuse], merge_and_fold=False)
    for node in () if exactly else graph.nodes:
        if node.op is ops.QUANTIZE and _is_int8(node.output):
            _narrow(node.inputs[0], node.output)


def _narrow(x: Value, integers: Value) -> None:
    if x.node and x.node.activation in _ACTIVATIONS and all(user.op is ops.DEQUANTIZE for user in integers.users):
        trained = Range.covered_by(_scale_of(integers))
        narrowed = trained.within(_ACTIVATIONS[x.node.activation])
        if narrowed.span < trained.span - 2 * _scale_of(integers).scales[0]:
            integers.type = integers.type._replace(quantization=narrowed.quantization(INT8))


def trained_ranges(module: Module, *, exactly: bool) -> dict[Value, Quantization]:
    """The scale of each float tensor that a pair rounds, and of those that follow from them.

    With `exactly`, only tensors that int8 holds without any rounding that the source does not do.
    """
    ranges: dict[Value, Quantization] = {}
    for graph in module.graphs():
        schedule = graph.schedule()
        for node in schedule:
            if node.op is ops.DEQUANTIZE and is_conversion(node) and _is_int8(node.inputs[0]):
                ranges[node.output] = _scale_of(node.inputs[0])
            elif passed_on := _passed_on(node, ranges, exactly):
                ranges.update((value, passed_on) for value in node.outputs if value.dtype == FLOAT32)
        for value in reversed([*graph.inputs, *(value for node in schedule for value in node.outputs)]):
            wanted = {_wanted_by(user, ranges) for user in value.users}
            if value not in ranges and value.dtype == FLOAT32 and len(wanted) == 1 and (scale := wanted.pop()):
                ranges[value] = scale
    return ranges


def has_untrained_weights(node: Node) -> bool:
    """Whether int8 would change the node's weights by more than training did."""
    layer = Layer.of(node)
    return layer is not None and trained_levels(np.moveaxis(layer.weights.array, layer.axis, 0)) is None


def _passed_on(node: Node, ranges: dict[Value, Quantization], exactly: bool) -> Quantization | None:
    scales = {ranges.get(value) for value in node.data_inputs if not (isinstance(value, Const) and not exactly)}
    if not scales or None in scales:
        return None
    if len(scales) == 1 and (_only_selects(node) or node.op is ops.RELU):
        return scales.pop()
    if exactly:
        return None
    if isinstance(node.op.scaling, FixedRange):
        return Quantization((node.op.scaling.scale,), (node.op.scaling.zero_point,))
    if node.op.scaling is Scaling.SHARED or node.op is ops.MEAN or node.op.name in _ACTIVATIONS:
        covered = [Range.covered_by(scale) for scale in scales if scale]
        return Range(min(each.low for each in covered), max(each.high for each in covered)).quantization(INT8)
    return None


def _wanted_by(user: Node, ranges: dict[Value, Quantization]) -> Quantization | None:
    """Rounding may as well come before an op that only picks elements out."""
    if user.op is ops.QUANTIZE:
        return _scale_of(user.output) if is_conversion(user) and _is_int8(user.output) else None
    if len(user.outputs) == 1 and (_only_selects(user) or user.op in _CLAMPS):
        return ranges.get(user.output)
    return None


def _only_selects(node: Node) -> bool:
    return (node.op.moves_data or node.op in _SELECTIONS) and node.activation in (None, "RELU")


def _is_int8(value: Value) -> bool:
    return value.dtype == INT8 and value.quantization is not None and not value.quantization.per_axis


def _scale_of(value: Value) -> Quantization:
    assert value.quantization
    return value.quantization
