"""The memory that TFLite Micro's reference kernels ask for, with 64-bit pointers. Smaller pointers need less."""

from collections.abc import Sequence

from tflkit.flatbuffer import ALIGNMENT
from tflkit.flatbuffer.footprints import element_count, tensor_bytes
from tflkit.flatbuffer.operators import stored_options
from tflkit.flatbuffer.options import type_name
from tflkit.flatbuffer.records import OperatorRecord, TensorRecord

_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL")

_POINTER = 8
_INT = 4
_SOFTMAX_TABLE = 2 * 513
_TRANSPOSED_COPY = 64  # its description
_CHANNEL_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "TRANSPOSE_CONV": 0}
_CUSTOM_OP = 256

# An op's parsed options and its kernel's own record, by size. The tests hold these against the real interpreter.
_RECORDS = {
    4: "ARG_MAX ARG_MIN RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SHAPE SPLIT SPLIT_V",
    8: "CAST PACK UNPACK",
    16: "GATHER_ND LOGISTIC RELU6 SELECT_V2 SPACE_TO_BATCH_ND TANH",
    20: "L2_NORMALIZATION CALL_ONCE ASSIGN_VARIABLE",
    24: "IF WHILE",
    32: """ABS DEQUANTIZE EQUAL GREATER GREATER_EQUAL HARD_SWISH LESS LESS_EQUAL NOT_EQUAL PRELU QUANTIZE RELU RSQRT
        VAR_HANDLE""",
    36: "DEPTH_TO_SPACE DIV LEAKY_RELU RESHAPE SPACE_TO_DEPTH SQUEEZE",
    40: "GATHER L2_POOL_2D",
    48: "EMBEDDING_LOOKUP LOG_SOFTMAX",
    52: "CUMSUM MIRROR_PAD MUL",
    64: "ADD_N PAD PADV2",
    72: "ADD AVERAGE_POOL_2D MAX_POOL_2D SUB",
    76: "MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM SVDF",
    88: "CONCATENATION SOFTMAX",
    100: "BATCH_MATMUL",
    108: "CONV_2D DEPTHWISE_CONV_2D",
    112: "FULLY_CONNECTED SQUARED_DIFFERENCE",
    124: "STRIDED_SLICE TRANSPOSE_CONV",
    256: "ELU",
    736: "UNIDIRECTIONAL_SEQUENCE_LSTM",
}
_RECORD_BYTES = {name: size for size, names in _RECORDS.items() for name in names.split()} | {"CUSTOM": _CUSTOM_OP}


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def record_bytes(operator: OperatorRecord) -> int:
    """What the op holds in the arena's tail from the start."""
    return _RECORD_BYTES.get(operator.op, 0)


def consulted_tensors(operator: OperatorRecord) -> list[int]:
    """The tensors whose full descriptions the op asks for while it is prepared. Some kernels ask twice."""
    again = operator.op in ("CONV_2D", "DEPTHWISE_CONV_2D", *_REDUCTIONS)
    listed = [*operator.inputs, *operator.outputs, *([*operator.inputs[:2], *operator.outputs] if again else [])]
    return [at for at in listed if at >= 0]


def prepared_bytes(operator: OperatorRecord, tensors: Sequence[TensorRecord]) -> int:
    """What the op adds to the tail while it is prepared."""
    inputs = [tensors[at] for at in operator.inputs if at >= 0]
    extra = 0
    match operator.op, inputs:
        case name, [_, weights, *_] if name in _CHANNEL_AXES and len(weights.shape) == 4:
            extra = 2 * aligned(_INT * weights.shape[_CHANNEL_AXES[name]])  # a multiplier and a shift
        case "FULLY_CONNECTED", [_, weights, *_] if len(weights.quantization.scales) > 1:
            extra = 2 * aligned(_INT * len(weights.quantization.scales))
        case "SOFTMAX", [x] if type_name(x.type_code) == "int16":
            extra = 2 * aligned(_SOFTMAX_TABLE)
        case "BATCH_MATMUL", [x, y]:
            options = stored_options(operator)
            copied = [x] * bool(options.get("adj_x")) + [y] * (not options.get("adj_y"))
            extra = sum(_TRANSPOSED_COPY + aligned(tensor_bytes(tensor)) for tensor in copied)
    return extra


def scratch_sizes(operator: OperatorRecord, tensors: Sequence[TensorRecord]) -> list[int]:
    """The buffers that the op needs in the arena's head while it runs."""
    inputs = [tensors[at] for at in operator.inputs if at >= 0]
    if not operator.outputs:
        return []
    result = tensors[operator.outputs[0]]
    accumulator = {"int8": 4, "int16": 8}.get(type_name(result.type_code), 0)
    match operator.op, inputs:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED", [_, weights, *_]:
            return [element_count(weights)] if type_name(weights.type_code) == "int4" else []
        case "TRANSPOSE_CONV", _ if accumulator:
            return [accumulator * element_count(result)]
        case name, [x, axes] if name in _REDUCTIONS:
            sums = [_INT * element_count(result)] if accumulator and operator.op in ("MEAN", "SUM") else []
            return [*sums, _INT * len(x.shape), _INT * element_count(axes)]
        case "MIRROR_PAD", [x, _]:
            return [_INT * len(x.shape)] * 2
        case "ADD_N", _:
            return [_POINTER * len(inputs)]
        case "SVDF", [x, features, *_] if x.shape and features.shape:
            return [_INT * x.shape[0] * features.shape[0], *([_INT * element_count(result)] if accumulator else [])]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM", _:
            return [tensor_bytes(tensor) for tensor in inputs if tensor.is_variable][-1:] * 4  # like the cell state
    return []
