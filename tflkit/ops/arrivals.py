"""What kernels learnt without a new version. An earlier runtime accepts such a node, and then fails or is wrong."""

from collections.abc import Callable, Mapping

from tflkit.ir import Node
from tflkit.ir.dtypes import BOOL, FLOAT32, INT8, INT16, INT32, INT64
from tflkit.ops.registry import both, input_is, input_named, per_axis, rank_above

CHANNEL_SCALES_SINCE = "2.10"
"""Before this, an integer FULLY_CONNECTED gets weights with several scales wrong."""


def _broadcasts(node: Node) -> bool:
    return len({value.shape for value in node.inputs}) > 1


def _broadcasts_widely(node: Node) -> bool:
    return node.output.rank > 4 and _broadcasts(node)


def _is_scaled(node: Node) -> bool:
    return bool(node.output.quantization)


def _has_one_weight_scale(node: Node) -> bool:
    return bool(node.inputs[1].quantization) and not per_axis(1)(node)


def _keeps_16_bit_batches(node: Node) -> bool:
    return node.output.dtype == INT16 and node.output.rank > 2


def _has_nested_ids(node: Node) -> bool:
    return node.inputs[1].rank > 1


_INT4_WEIGHTS = input_named(1, "int4")
_FLOAT_BY_INT4 = both(input_is(0, FLOAT32), _INT4_WEIGHTS)
_INT8_BY_INT4 = both(input_is(0, INT8), _INT4_WEIGHTS)

ARRIVALS: Mapping[str, Mapping[str, Callable[[Node], object]]] = {
    "ADD": {"2.5": both(input_is(0, INT16), _broadcasts), "2.13": _broadcasts_widely},
    "BATCH_MATMUL": {"2.10": lambda node: node.output.rank > 4},
    "CAST": {"2.5": lambda node: INT16 in (node.inputs[0].dtype, node.output.dtype)},
    "CONCATENATION": {"2.4": input_is(0, BOOL)},
    "CONV_2D": {"2.19": both(_INT4_WEIGHTS, input_is(0, FLOAT32, INT16))},
    "ELU": {"2.4": _is_scaled},
    "FULLY_CONNECTED": {
        "2.8": _keeps_16_bit_batches,
        "2.9": both(input_is(0, INT16), lambda node: node.inputs[-1].dtype == INT32),
        CHANNEL_SCALES_SINCE: both(_is_scaled, per_axis(1)),
        "2.14": _FLOAT_BY_INT4,
        "2.19": both(per_axis(1), lambda node: _keeps_16_bit_batches(node) or _INT8_BY_INT4(node)),
        "2.20": both(_FLOAT_BY_INT4, _has_one_weight_scale),
    },
    "QUANTIZE": {"2.22": lambda node: (node.inputs[0].dtype, node.output.dtype) == (INT8, INT16)},
    "SCATTER_ND": {"2.10": input_is(1, BOOL)},
    "SELECT_V2": {"2.10": _broadcasts_widely},
    "SOFTMAX": {"2.22": both(input_is(0, INT16), rank_above(4))},
    "SUB": {"2.8": both(_is_scaled, _broadcasts_widely)},
    "SUM": {"2.14": both(_is_scaled, lambda node: node.inputs[0].quantization == node.output.quantization)},
    "TRANSPOSE_CONV": {
        "2.5": both(input_is(2, INT8, INT16), _has_one_weight_scale),
        "2.17": both(input_is(2, FLOAT32), per_axis(1)),
        "2.19": both(input_is(2, FLOAT32), _has_one_weight_scale),
    },
    **{name: {"2.14": input_is(1, INT64)} for name in ("PAD", "PADV2")},
    **{f"UNSORTED_SEGMENT_{name}": {"2.11": _has_nested_ids} for name in ("SUM", "PROD", "MAX")},
}
"""By op, the first release from which such nodes are right. Each was found by running it on every release from 2.3."""
