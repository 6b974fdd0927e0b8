"""The Edge TPU, from its documentation alone: its compiler is closed."""

import math

from tflkit.ir import Node
from tflkit.ir.dtypes import INT8, UINT8
from tflkit.targets.target import UNGROUPED, Limit, Target, constant, data, dilations, each, numbers, types


def _has_three_real_axes(node: Node) -> bool:
    values = (*data(node), *node.outputs)
    return all(value.is_static and math.prod(value.static_shape[:-3]) == 1 for value in values)


def _spares_the_batch(node: Node) -> bool:
    return all(axis % node.inputs[0].rank for axis in numbers(node.inputs[1]))


_WEIGHTS = constant("weights and bias", 1, 2)
_PARAMETERS = constant("parameters", 1, 2, 3)
_EVEN_DILATION = Limit(lambda node: len(set(dilations(node))) == 1, "it dilates rows and columns alike")
_NO_ACTIVATION = Limit(lambda node: not node.activation, "it fuses no activation here")

_OPS = {
    **each("ADD SUB MUL MAXIMUM MINIMUM SQUARED_DIFFERENCE CONCATENATION PACK SPLIT SQUEEZE QUANTIZE"),
    **each("L2_NORMALIZATION LOGISTIC RELU RELU6 RELU_N1_TO_1 RSQRT SOFTMAX TANH SPACE_TO_DEPTH"),
    **each("AVERAGE_POOL_2D MAX_POOL_2D", _NO_ACTIVATION),
    **each("EXPAND_DIMS PAD PRELU RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE TRANSPOSE", _PARAMETERS),
    **each("MEAN SUM REDUCE_MAX REDUCE_MIN", _PARAMETERS, Limit(_spares_the_batch, "it does not reduce the batch")),
    "CONV_2D": [_WEIGHTS, _EVEN_DILATION, UNGROUPED],
    "DEPTHWISE_CONV_2D": [_WEIGHTS, _EVEN_DILATION],
    "FULLY_CONNECTED": [
        _WEIGHTS,
        Limit(lambda node: node.output.size == node.output.shape[-1], "it takes one row at a time"),
    ],
    "STRIDED_SLICE": [_PARAMETERS, Limit(lambda node: set(numbers(node.inputs[3])) == {1}, "it takes only steps of 1")],
    "TRANSPOSE_CONV": [constant("shape, weights and bias", 0, 1, 3)],
    "UNIDIRECTIONAL_SEQUENCE_LSTM": [],
    "edgetpu-custom-op": [],
}

_GENERAL = [
    types(INT8, UINT8, of=lambda node: [*data(node), *node.outputs]),
    Limit(_has_three_real_axes, "its shapes must be fixed, with only the last three sizes above 1"),
]

TARGET = Target("edgetpu", "the Edge TPU", _OPS, _GENERAL, takes="first", integer=True, int16=False, hybrid=False)
