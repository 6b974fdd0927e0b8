"""LiteRT's GPU accelerator."""

from tflkit import ops
from tflkit.ir import DType, Node, State, Value, dims
from tflkit.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, UINT16, UINT32
from tflkit.targets.gpu_faults import FAULTS
from tflkit.targets.gpu_merges import lost_input
from tflkit.targets.target import (
    NOT_EMPTY,
    Limit,
    Target,
    constant,
    data,
    each,
    is_constant,
    is_stored,
    numbers,
    option_in,
    rank_up_to,
    tensors,
    types,
)

MOST_AXES = 4

_SHAPE_INPUTS = {"BROADCAST_TO": 1, "FILL": 0, "RESHAPE": 1, "TILE": 1, "TRANSPOSE_CONV": 0}

_REAL = (FLOAT32, FLOAT16, INT8, UINT8)  # it computes 8-bit models in float
_NUMBERS = (*_REAL, INT16, INT32)
_ANY = (*_NUMBERS, UINT16, UINT32, BOOL)


def _computes(*dtypes: DType) -> Limit:
    return types(*dtypes, of=lambda node: [value for value in tensors(node) if not is_stored(value)])


def _selects_whole_tensors(node: Node) -> bool:
    return all(x.shape in ((), (1,), node.output.shape) for x in node.inputs[1:])


def _has_equal_batches(node: Node) -> bool:
    x, y = node.inputs
    return dims.product(x.shape[:-2]) == dims.product(y.shape[:-2]) == dims.product(node.output.shape[:-2]) or (
        y.rank == 2 and is_constant(y)
    )


def _reads_its_constant(node: Node) -> bool:
    return not _is_binary(node) or all(x.dtype in (*_REAL, INT32) for x in node.inputs if is_stored(x))


def _is_binary(node: Node) -> bool:
    return len(node.inputs) == 2 and ops.BUILTINS.get(node.op.name, node.op).elementwise


def is_widened_half(value: Value) -> bool:
    return value.op is ops.DEQUANTIZE and value.inputs[0].dtype == FLOAT16


def _slope_fits(node: Node) -> bool:
    x, slope = node.inputs
    return x.rank > 1 and (slope.size == slope.shape[-1] == x.shape[-1] or slope.shape[-3:] == x.shape[-3:])


def _is_forward_slice(node: Node) -> bool:
    masked = any(node.options.get(mask) for mask in ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask"))
    return not masked and all(step > 0 for step in numbers(node.inputs[3]))


def _starts_inside(node: Node) -> bool:
    sizes = map(dims.smallest, node.inputs[0].shape)
    return all(start >= -size for start, size in zip(numbers(node.inputs[1]), sizes, strict=False))


def _broadcasts_no_scalar(node: Node) -> bool:
    computed_ranks = {value.rank for value in node.inputs if not is_stored(value)}
    return not (_is_binary(node) and 0 in computed_ranks and len(computed_ranks) > 1)


def _has_foreseeable_shapes(node: Node) -> bool:
    if node.op.name in _SHAPE_INPUTS:
        return all(is_stored(shape) and shape.size for shape in node.inputs[_SHAPE_INPUTS[node.op.name] :][:1])
    return all(value.is_static for value in node.outputs) or not all(value.is_static for value in node.inputs)


_FLOATS, _INTEGERS_TOO, _ANYTHING = _computes(*_REAL), _computes(*_NUMBERS), _computes(*_ANY)
_COMPUTED = Limit(lambda node: not all(map(is_stored, data(node))), "its input may not be constant")
_DISTINCT = Limit(lambda node: node.inputs[0] is not node.inputs[1], "its two inputs may not be the same tensor")
_IMAGE_LIKE = Limit(lambda node: node.inputs[0].rank in (3, 4), "its input must have 3 or 4 axes")
_PARAMETER = (constant("parameters", 1), types(INT32, of=lambda node: node.inputs[1:2]))

_OPS = {
    **each("CEIL ELU EXP FLOOR GELU HARD_SWISH LOG LOGISTIC ROUND RSQRT SQRT SQUARE TANH", _FLOATS, _COMPUTED),
    **each("RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 LEAKY_RELU QUANTIZE", _FLOATS, _COMPUTED),
    **each("AVERAGE_POOL_2D MAX_POOL_2D DEPTH_TO_SPACE SPACE_TO_DEPTH", _FLOATS, _COMPUTED),
    **each("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LSTM", _FLOATS, _COMPUTED),
    **each("Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D Resampler", _FLOATS),
    **each("ABS COS NEG SIGN SIN", _INTEGERS_TOO, _COMPUTED),
    **each("ADD MUL", _INTEGERS_TOO, _COMPUTED),
    "DEQUANTIZE": [
        _FLOATS,
        Limit(lambda node: is_stored(node.inputs[0]) or node.inputs[0].quantization, "it widens only stored float16"),
    ],
    **each("ATAN2 DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM RIGHT_SHIFT SUB", _INTEGERS_TOO, _COMPUTED, _DISTINCT),
    **each("POW SQUARED_DIFFERENCE", _FLOATS, _COMPUTED, _DISTINCT),
    **each("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL", _ANYTHING, _COMPUTED, _DISTINCT),
    **each("LOGICAL_AND LOGICAL_OR", _computes(BOOL), _COMPUTED, _DISTINCT),
    **each("BITCAST CAST LOGICAL_NOT", _ANYTHING, _COMPUTED),
    **each("CONCATENATION PACK", _ANYTHING),
    **each("MEAN CUMSUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", _FLOATS, _COMPUTED, *_PARAMETER),
    **each("SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD TILE", _INTEGERS_TOO, _COMPUTED, *_PARAMETER),
    **each("REDUCE_ALL REDUCE_ANY REVERSE_V2 TRANSPOSE", _ANYTHING, _COMPUTED, *_PARAMETER),
    **each("PAD PADV2", _ANYTHING, _COMPUTED, _IMAGE_LIKE, *_PARAMETER, constant("filler", 2)),
    **each("SELECT SELECT_V2", _ANYTHING, Limit(_selects_whole_tensors, "it broadcasts only the condition")),
    **each("UNPACK", _FLOATS),
    "ADD_N": [_FLOATS, Limit(lambda node: len(node.inputs) == 2, "it adds only two tensors")],
    "ARG_MAX": [types(*_REAL, INT32, BOOL), types(INT32, of=lambda node: node.outputs), constant("axis", 1)],
    "BATCH_MATMUL": [
        _FLOATS,
        Limit(lambda node: not is_stored(node.inputs[0]), "its first input may not be constant"),
        Limit(_has_equal_batches, "it does not broadcast batches"),
    ],
    "DYNAMIC_UPDATE_SLICE": [
        _ANYTHING,
        Limit(lambda node: not is_stored(node.inputs[2]), "its start must be computed"),
    ],
    "EMBEDDING_LOOKUP": [_computes(*_REAL, INT32)],
    "GATHER": [
        _ANYTHING,
        types(INT32, of=lambda node: node.inputs[1:]),
        Limit(lambda node: node.inputs[1].rank == 1, "its indices must have one axis"),
        Limit(lambda node: not is_widened_half(node.inputs[0]), "it takes no table that is stored as float16"),
    ],
    "MIRROR_PAD": [_FLOATS, _IMAGE_LIKE, *_PARAMETER, option_in("mode", (None, "REFLECT"), "it only reflects")],
    "ONE_HOT": [
        types(FLOAT32, of=lambda node: node.outputs),
        types(INT32, of=lambda node: node.inputs[:1]),
        option_in("axis", [-1], "it adds only a last axis"),
    ],
    "PRELU": [_FLOATS, constant("slope", 1), Limit(_slope_fits, "it needs a slope for each channel or element")],
    "RESHAPE": [_ANYTHING, _COMPUTED, constant("shape", 1)],
    "SLICE": [_ANYTHING, _COMPUTED, *_PARAMETER, constant("bounds", 2)],
    "SOFTMAX": [_FLOATS, _COMPUTED, option_in("beta", [1], "its beta must be 1")],
    "SPLIT": [_FLOATS, constant("axis", 0)],
    "SPLIT_V": [_FLOATS, constant("sizes and axis", 1, 2)],
    "STRIDED_SLICE": [
        _ANYTHING,
        constant("bounds", 1, 2, 3),
        Limit(_is_forward_slice, "it only steps forwards, and keeps the rank"),
        Limit(_starts_inside, "it takes no start that lies outside the tensor"),
        _IMAGE_LIKE,
    ],
    "TOPK_V2": [types(*_REAL), _COMPUTED, constant("count", 1)],
    "TRANSPOSE_CONV": [_FLOATS, constant("shape", 0)],
}

_NEWEST_VERSIONS = {
    **dict.fromkeys(["CUMSUM", "ONE_HOT", "PRELU", "RESHAPE", "SELECT", "SELECT_V2", "TOPK_V2"], 1),
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "QUANTIZE", "STRIDED_SLICE", "SUB", "DIV", "RSQRT"], 2),
    **dict.fromkeys(["RELU", "RELU6", "LOGISTIC", "TANH", "EQUAL", "NOT_EQUAL", "LESS", "GREATER_EQUAL"], 2),
    **dict.fromkeys(["DEQUANTIZE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "TRANSPOSE_CONV"], 3),
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D"], 6),
}

_GENERAL = [
    Limit(_reads_its_constant, "it cannot read a constant of this type"),
    rank_up_to(MOST_AXES),
    Limit(_broadcasts_no_scalar, "it does not broadcast a computed scalar"),
]
_VITAL = [
    NOT_EMPTY,
    Limit(_has_foreseeable_shapes, "its result's shape is known only at run time"),
    Limit(lambda node: not any(isinstance(x, State) for x in node.inputs), "it takes no tensors that hold state"),
    Limit(lambda node: all(x.dtype.name != "bfloat16" for x in node.outputs), "it takes no bfloat16"),
]

TARGET = Target(
    "gpu",
    "the GPU",
    _OPS,
    _GENERAL,
    _NEWEST_VERSIONS,
    _VITAL,
    FAULTS,
    lost_input,
    takes="largest",
    half_precision=True,
    int16=False,
)
