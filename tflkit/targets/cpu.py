"""XNNPACK, the delegate that LiteRT applies by default. The optimizer already aims for its forms."""

from tflkit.ir import ABSENT, Node, Value
from tflkit.ir.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8, bit_width
from tflkit.targets.target import (
    SAME_SCALES,
    Limit,
    Target,
    constant,
    data,
    each,
    is_constant,
    is_hybrid,
    numbers,
    option_in,
    optional_input,
    rank_up_to,
    scale,
    strides,
    types,
    window,
)


def _is_float_or_8_bit(value: Value) -> bool:
    if value.dtype in (INT8, UINT8):
        return bool(value.quantization and not value.quantization.per_axis)
    return value.dtype in (FLOAT32, FLOAT16)


def _scales_within(low: float, high: float) -> Limit:
    def holds(node: Node) -> bool:
        return all(low <= scale(value) / scale(node.output) < high for value in node.inputs)

    return Limit(holds, "the scales of its inputs and its output are too far apart")


def _product_scale_fits(node: Node) -> bool:
    return 2**-16 <= scale(node.inputs[0]) * scale(node.inputs[1]) / scale(node.output) < 2**8


def _requantizes_simply(node: Node) -> bool:
    [x] = node.inputs
    return x.is_float or (x.dtype == node.output.dtype and 2**-8 <= scale(x) / scale(node.output) <= 2**7)


def _unpacks_or_is_8_bit(node: Node) -> bool:
    [x] = node.inputs
    return x.dtype in (FLOAT16, INT8) if is_constant(x) and x.dtype != UINT8 else x.dtype in (INT8, UINT8)


def _slope_fits(node: Node) -> bool:
    alpha, ratio = node.options.get("alpha", 0), scale(node.inputs[0]) / scale(node.output)
    return bool(alpha and (node.output.is_float or all(2**-8 <= abs(each) <= 2**7 for each in (ratio, ratio * alpha))))


def _has_centered_factor(node: Node) -> bool:
    factor = node.inputs[1]
    is_signed_product = node.inputs[0].dtype == factor.dtype == INT8
    return not (is_signed_product and factor.quantization and any(factor.quantization.zero_points))


def _changes_float_width(node: Node) -> bool:
    return {node.inputs[0].dtype, node.output.dtype} == {FLOAT16, FLOAT32}


def _pools_densely(node: Node) -> bool:
    return all(stride <= size for stride, size in zip(strides(node), window(node), strict=True))


def _is_plain_slice(node: Node) -> bool:
    masked = any(node.options.get(mask) for mask in ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask"))
    return not masked and numbers(node.inputs[3]) == [1] * node.inputs[0].rank


_DATA = Limit(
    lambda node: all(map(_is_float_or_8_bit, (*data(node), *node.outputs))),
    "it takes only floats and 8-bit scaled data",
)
_LAYER = Limit(
    lambda node: all(map(_is_float_or_8_bit, (data(node)[0], node.output))),
    "it takes only floats and 8-bit scaled data",
)
_FLOAT = types(FLOAT32, FLOAT16)
_CLAMPED = option_in("fused_activation_function", (None, "RELU", "RELU6", "RELU_N1_TO_1"), "it fuses only ReLUs")
_WEIGHTS = constant("weights and bias", 1, 2)
_BIASED = Limit(lambda node: optional_input(node, 2) is not ABSENT, "it needs a bias")
_INT32_PARAMETER = (constant("parameters", 1), types(INT32, of=lambda node: node.inputs[1:2]))
_WHOLE_BYTES = Limit(lambda node: bit_width(node.inputs[1].dtype) >= 8, "it takes no packed weights here")
_CENTERED = Limit(_has_centered_factor, "its second factor must have a zero point of 0")
_BLOCKS = Limit(lambda node: node.options.get("block_size", 0) > 1, "its blocks must be larger than 1")
_SOME_AXES = Limit(lambda node: node.inputs[1].size != 0, "it needs an axis to reduce")
_POOL = Limit(_pools_densely, "its strides may not exceed its window")

_OPS = {
    **each(
        "ABS CEIL COS EXP FLOOR GELU HARD_SWISH LOG NEG RELU RELU6 RELU_N1_TO_1 ROUND RSQRT SIN SQRT SQUARE", _FLOAT
    ),
    **each("DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE", _FLOAT),
    **each("LOGISTIC TANH", _DATA),
    **each("DEPTH_TO_SPACE SPACE_TO_DEPTH", _DATA, _BLOCKS),
    **each("ADD SUB", _DATA, _scales_within(2**-10, 2**8)),
    **each("MEAN SUM REDUCE_MAX REDUCE_MIN", _DATA, *_INT32_PARAMETER, _SOME_AXES),
    **each("PAD RESIZE_BILINEAR", _DATA, *_INT32_PARAMETER),
    **each("VAR_HANDLE DENSIFY Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D"),
    "READ_VARIABLE": [Limit(lambda node: _is_float_or_8_bit(node.output), _DATA.complaint)],
    "ASSIGN_VARIABLE": [Limit(lambda node: _is_float_or_8_bit(node.inputs[1]), _DATA.complaint)],
    "AVERAGE_POOL_2D": [_FLOAT, _POOL],
    "MAX_POOL_2D": [_DATA, _POOL],
    "BATCH_MATMUL": [_LAYER, _CENTERED],
    "CAST": [Limit(_changes_float_width, "it casts only between float16 and float32")],
    "CONCATENATION": [_DATA, SAME_SCALES, Limit(lambda node: 2 <= len(node.inputs) <= 5, "it joins 2 to 5 tensors")],
    "CONV_2D": [_LAYER, _BIASED, _WEIGHTS, _WHOLE_BYTES],
    "DEPTHWISE_CONV_2D": [
        _LAYER,
        _BIASED,
        _WEIGHTS,
        _WHOLE_BYTES,
        Limit(lambda node: not is_hybrid(node), "it takes no integer weights with float data here"),
    ],
    "DEQUANTIZE": [Limit(_unpacks_or_is_8_bit, "it takes only 8-bit data, and float16 constants")],
    "ELU": [_DATA, types(FLOAT32, FLOAT16, INT8)],
    "FULLY_CONNECTED": [
        _LAYER,
        _CENTERED,
        Limit(lambda node: node.output.is_float or _WEIGHTS.holds(node), _WEIGHTS.complaint),
    ],
    "LEAKY_RELU": [_DATA, Limit(_slope_fits, "its slope is zero, or does not suit its scales")],
    "MUL": [_DATA, Limit(_product_scale_fits, "the scales of its inputs and its output are too far apart")],
    "PRELU": [_FLOAT, constant("slope", 1)],
    "QUANTIZE": [_DATA, Limit(_requantizes_simply, "it changes neither the integer type, nor the scale by much")],
    "RESHAPE": [
        _DATA,
        SAME_SCALES,
        constant("shape", 1),
        Limit(lambda node: numbers(optional_input(node, 1)) != [-1], "it does not take the shape [-1]"),
    ],
    "SLICE": [
        _DATA,
        constant("bounds", 1, 2),
        Limit(lambda node: 0 not in numbers(node.inputs[2]), "its result may not be empty"),
    ],
    "SOFTMAX": [_FLOAT, option_in("beta", [1], "its beta must be 1")],
    "SPLIT": [_DATA, constant("axis", 0), Limit(lambda node: 2 <= len(node.outputs) <= 4, "it makes 2 to 4 parts")],
    "STRIDED_SLICE": [
        _DATA,
        constant("bounds", 1, 2, 3),
        Limit(_is_plain_slice, "it takes only steps of 1 along every axis, and keeps the rank"),
    ],
    "TRANSPOSE": [_DATA, constant("permutation", 1)],
    "TRANSPOSE_CONV": [_LAYER, constant("shape, weights and bias", 0, 1, 3)],
}

TARGET = Target("cpu", "XNNPACK", _OPS, [rank_up_to(6), _CLAMPED], static=False)
