"""The Ethos-U55 and U65, as Vela compiles for them. The U85 takes all that they take. The rest runs on TFLite Micro."""

import math

from tflkit.ir import Node, Value, dims
from tflkit.ir.dtypes import INT8, INT16, INT32, UINT8
from tflkit.targets import micro
from tflkit.targets.target import (
    SAME_SCALES,
    Limit,
    Target,
    constant,
    data,
    dilations,
    each,
    is_padded,
    numbers,
    strides,
    types,
    window,
)


def _feature_maps(node: Node) -> list[Value]:
    return [*data(node), *node.outputs]


def _sizes(value: Value) -> list[int]:
    return [dims.smallest(size) for size in value.shape]


def _strides_fit(node: Node) -> bool:
    steps = zip(strides(node), _sizes(node.output)[1:3], strict=True)
    return all(stride <= 3 or size == 1 for stride, size in steps) or not (is_padded(node) or max(dilations(node)) > 1)


def _window_fits(node: Node) -> bool:
    height, width = window(node)
    if node.op.name == "AVERAGE_POOL_2D" and is_padded(node):
        return max(height, width) <= 8
    return height <= 256 and height * width <= 256 * 256


def _resizes_by_a_power_of_2(node: Node) -> bool:
    old, new = _sizes(node.inputs[0])[1:3], _sizes(node.output)[1:3]
    if old in ([1, 1], new):
        return True
    corner = 1 if node.options.get("align_corners") else 0
    factors = {(b - corner) / (a - corner) if a > corner else 0 for a, b in zip(old, new, strict=True) if b > 1}
    only_doubles = node.op.name == "RESIZE_BILINEAR" and node.options.get("half_pixel_centers")
    return len(factors) == 1 and factors <= ({2} if only_doubles else {2, 4, 8})


def _mean_fits(node: Node) -> bool:
    shape = _sizes(node.inputs[0])
    axes = {axis % len(shape) for axis in numbers(node.inputs[1])}
    over_depth = len(shape) > 2 and len(shape) - 1 in axes and 1 not in shape[-3:]
    return math.prod(shape[:-3]) == 1 and not over_depth and all(shape[axis] <= 4096 for axis in axes)


def _steps_over_the_image(node: Node) -> bool:
    steps = numbers(node.inputs[3])
    return all(step > 0 for step in steps) and {*steps[:-3], *steps[-1:]} == {1}


def _finds_along_depth(node: Node) -> bool:
    shape = _sizes(node.inputs[0])
    return numbers(node.inputs[1])[0] in (-1, len(shape) - 1) and shape[-1] <= 127


_INTEGERS = types(INT8, UINT8, INT16, of=_feature_maps)
_WIDE = types(INT8, UINT8, INT16, INT32, of=_feature_maps)
_SCALED = Limit(
    lambda node: all(x.quantization or x.dtype == INT32 for x in _feature_maps(node)), "its tensors must be quantized"
)
_NARROW = (_INTEGERS, _SCALED)
_PARAMETERS = constant("parameters", 1, 2, 3)
_WEIGHTS = types(INT8, UINT8, of=lambda node: node.inputs[1:2])
_STRIDES = Limit(_strides_fit, "strides above 3 need VALID padding and no dilation")

_OPS = {
    **each("ABS EXP HARD_SWISH LEAKY_RELU LOG LOGISTIC PRELU RSQRT SOFTMAX SQUARED_DIFFERENCE TANH", *_NARROW),
    **each("RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 CONCATENATION PACK UNPACK SPLIT", *_NARROW),
    **each("MEAN", *_NARROW, _PARAMETERS, Limit(_mean_fits, "it needs a batch of 1, and cannot average over depth")),
    **each("REDUCE_MAX REDUCE_MIN REVERSE_V2 SLICE SPLIT_V TILE", *_NARROW, _PARAMETERS),
    **each("ADD SUB MUL NEG SQUEEZE", _WIDE, _SCALED),
    **each("RESHAPE SUM", _WIDE, _SCALED, _PARAMETERS),
    **each("EXPAND_DIMS TRANSPOSE MIRROR_PAD", _WIDE, _PARAMETERS),
    **each("PAD PADV2 QUANTIZE", _INTEGERS, _PARAMETERS),
    **each("ELU GELU BATCH_MATMUL", types(INT8, of=_feature_maps), _SCALED),
    **each("MAXIMUM MINIMUM", *_NARROW, SAME_SCALES),
    **each("AVERAGE_POOL_2D MAX_POOL_2D", *_NARROW, _STRIDES, Limit(_window_fits, "its window is too large")),
    **each(
        "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
        *_NARROW,
        Limit(_resizes_by_a_power_of_2, "it enlarges only by 2, 4 or 8, and bilinearly with half pixels only by 2"),
    ),
    "ethos-u": [],
    "ARG_MAX": [types(INT8, UINT8), _PARAMETERS, Limit(_finds_along_depth, "it searches a last axis of up to 127")],
    "CONV_2D": [*_NARROW, _WEIGHTS, constant("weights and bias", 1, 2), _STRIDES],
    "DEPTHWISE_CONV_2D": [
        *_NARROW,
        _WEIGHTS,
        constant("weights and bias", 1, 2),
        Limit(lambda node: max(strides(node)) <= 3, "it takes strides up to 3"),
    ],
    "FULLY_CONNECTED": [*_NARROW, _WEIGHTS, constant("bias", 2)],
    "STRIDED_SLICE": [
        *_NARROW,
        _PARAMETERS,
        Limit(_steps_over_the_image, "it only steps forwards, over rows and columns"),
    ],
    "TRANSPOSE_CONV": [*_NARROW, _WEIGHTS, Limit(lambda node: max(strides(node)) <= 2, "it takes strides up to 2")],
    "UNIDIRECTIONAL_SEQUENCE_LSTM": [*_NARROW, micro.BASIC_LSTM],
}

_FIXED = Limit(
    lambda node: all(isinstance(size, int) for value in _feature_maps(node) for size in value.shape[1:]),
    "only the batch may be of unknown size",
)

TARGET = Target("ethos-u", "the Ethos-U", _OPS, [_FIXED], host=micro.TARGET, integer=True, hybrid=False)
