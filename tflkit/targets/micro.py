"""TFLite Micro, with its reference kernels. Nothing stands behind it, so a refused op keeps the model from loading."""

from tflkit.ir import ABSENT, Node
from tflkit.ir.dtypes import BOOL, FLOAT32, INT8, INT16, INT32, INT64, UINT8, UINT32
from tflkit.ops.registry import input_named, per_axis
from tflkit.targets.target import (
    NOT_EMPTY,
    SAME_SCALES,
    Limit,
    Target,
    constant,
    each,
    is_hybrid,
    option_in,
    optional_input,
    rank_up_to,
    types,
)

MOST_JOINED = 10

CUSTOM_OPS = {
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "ethos-u": "EthosU",
    **{
        f"Signal{name}": name
        for name in (
            *("Delay", "Energy", "FftAutoScale", "FilterBank", "FilterBankLog", "FilterBankSpectralSubtraction"),
            *("FilterBankSquareRoot", "Framer", "Irfft", "OverlapAdd", "PCAN", "Rfft", "Stacker", "Window"),
        )
    },
}
"""The custom ops that come with it, and what its op resolver calls them."""


def is_basic_lstm(node: Node) -> bool:
    """It has an input gate, but no peepholes, projection or normalization."""
    extras = (9, 10, 11, 16, 17, 20, 21, 22, 23)
    return node.inputs[1] is not ABSENT and all(optional_input(node, at) is ABSENT for at in extras)


def _unpacks_its_weights(node: Node) -> bool:
    if not input_named(1, "int4")(node):
        return True
    return node.inputs[0].dtype == INT8 and not (node.op.name == "FULLY_CONNECTED" and per_axis(1)(node))


def _requantizes_uint8(node: Node) -> bool:
    dtypes = {node.inputs[0].dtype, node.output.dtype}
    return UINT8 not in dtypes or dtypes == {UINT8, INT8}


_FLOAT = types(FLOAT32)
_TO_8 = types(FLOAT32, INT8)
_TO_16 = types(FLOAT32, INT8, INT16)
_TO_32 = types(FLOAT32, INT8, INT16, INT32)
_TO_64 = types(FLOAT32, INT8, INT16, INT32, INT64)
_ANY = types(FLOAT32, INT8, INT16, INT32, INT64, BOOL)
_SLICEABLE = types(FLOAT32, INT8, INT16, INT32, BOOL)
_NOT_HYBRID = Limit(lambda node: not is_hybrid(node), "it takes no integer weights with float data")
_PACKED = Limit(_unpacks_its_weights, "it takes int4 weights only with int8 data, and one scale in a product")
_PARAMETER = (constant("parameters", 1), types(INT32, of=lambda node: node.inputs[1:2]))
_INT32_INDICES = types(INT32, of=lambda node: node.inputs[1:])
BASIC_LSTM = Limit(is_basic_lstm, "it takes only an LSTM with four gates and no extras")

_OPS = {
    **each("CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE", _FLOAT),
    **each("ADD_N CUMSUM DEPTH_TO_SPACE ELU HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX SPACE_TO_DEPTH", _TO_8),
    **each("BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND RESIZE_BILINEAR MIRROR_PAD", _TO_8, constant("parameters", 1)),
    **each("ABS AVERAGE_POOL_2D LEAKY_RELU LOGISTIC MAX_POOL_2D PRELU RELU RELU6 RSQRT SOFTMAX TANH", _TO_16),
    **each("SELECT_V2 SVDF", _TO_16),
    **each("BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV", _TO_16, _NOT_HYBRID, _PACKED),
    **each("EXPAND_DIMS MEAN SUM RESIZE_NEAREST_NEIGHBOR TRANSPOSE", _TO_16, *_PARAMETER),
    **each("REDUCE_MAX REDUCE_MIN", _TO_8, SAME_SCALES, *_PARAMETER),
    **each("ARG_MAX ARG_MIN", _TO_8, *_PARAMETER, types(INT32, of=lambda node: node.outputs)),
    **each("ADD SUB MUL DYNAMIC_UPDATE_SLICE SQUARED_DIFFERENCE UNPACK", _TO_32),
    **each("PAD PADV2", _TO_32, *_PARAMETER),
    **each("MAXIMUM MINIMUM PACK", _TO_64),
    **each("GREATER_EQUAL LESS LESS_EQUAL", types(FLOAT32, INT8, INT32, INT64), rank_up_to(4)),
    **each("EQUAL NOT_EQUAL", types(FLOAT32, INT8, INT32, INT64, BOOL), rank_up_to(4)),
    "DIV": [types(FLOAT32, INT8, INT32)],
    "GREATER": [_TO_64, rank_up_to(4)],
    "ZEROS_LIKE": [types(FLOAT32, INT8, INT32, INT64)],
    **each("GATHER GATHER_ND", _TO_8, _INT32_INDICES),
    "SLICE": [_SLICEABLE],
    "STRIDED_SLICE": [_SLICEABLE, constant("bounds", 1, 2, 3)],
    **each("LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL", types(BOOL)),
    **each("BROADCAST_TO REVERSE_V2", constant("parameters", 1)),
    **each("ASSIGN_VARIABLE BROADCAST_ARGS CALL_ONCE EMBEDDING_LOOKUP IF READ_VARIABLE SHAPE SQUEEZE VAR_HANDLE WHILE"),
    **each(" ".join(CUSTOM_OPS)),
    "RESHAPE": [],  # it goes by the stored shape of the result
    "CAST": [
        types(FLOAT32, INT8, INT16, INT32, UINT32, BOOL),
        types(FLOAT32, INT8, INT16, INT32, UINT32, of=lambda node: node.outputs),
    ],
    "CONCATENATION": [
        _ANY,
        Limit(lambda node: len(node.inputs) <= MOST_JOINED, f"it joins at most {MOST_JOINED} tensors"),
        option_in("fused_activation_function", [None], "it fuses no activation here"),
    ],
    "DEQUANTIZE": [types(INT8, INT16, UINT8), Limit(lambda node: not per_axis(0)(node), "it takes only one scale")],
    "FILL": [types(FLOAT32, INT8, INT32), constant("shape", 0)],
    "QUANTIZE": [
        types(FLOAT32, INT8, INT16, INT32, UINT8),
        Limit(_requantizes_uint8, "it turns uint8 only into int8, and back"),
    ],
    "SPLIT": [_TO_32, constant("axis", 0)],
    "SPLIT_V": [_TO_32, constant("axis", 2)],
    "UNIDIRECTIONAL_SEQUENCE_LSTM": [_TO_16, BASIC_LSTM, _NOT_HYBRID],
}

_MOST_AXES = {"BROADCAST_TO": 5, "L2_NORMALIZATION": 4, "PRELU": 4, "SLICE": 5, "STRIDED_SLICE": 4, "TRANSPOSE": 5}
_OPS |= {name: [*_OPS[name], rank_up_to(most)] for name, most in _MOST_AXES.items()}

_FIXED = Limit(lambda node: all(value.is_static for value in node.outputs), "the shape of its result must be fixed")

TARGET = Target("micro", "TFLite Micro", _OPS, [rank_up_to(6), _FIXED, NOT_EMPTY], host=None, hybrid=False)
