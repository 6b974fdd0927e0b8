"""Telling which nodes a kernel would refuse, or get wrong."""

from collections.abc import Callable

from tflkit import ops
from tflkit.ir import Const, Node, Op
from tflkit.ir.dtypes import FLOAT16, FLOAT32, STRING, UINT64, dtype_name

DILATIONS = ("dilation_d_factor", "dilation_h_factor", "dilation_w_factor")


def is_unfit(node: Node) -> bool:
    is_faulty = node.op in FAULTS and FAULTS[node.op](node)
    return (
        is_faulty or computes_nothing(node) or has_unfit_type(node) or has_unfit_rank(node)
    ) and not node.is_quantized


def computes_nothing(node: Node) -> bool:
    """Every result is empty, whatever its unknown sizes are. Many kernels then divide by zero."""
    if not node.outputs or not all(0 in value.shape for value in node.outputs):
        return False
    return not (node.op.reshapes or node.op.stateful or node.op in (ops.FILL, ops.CAST, ops.BITCAST))


def has_unfit_type(node: Node) -> bool:
    op = node.op
    if op is ops.CAST:
        names = {dtype_name(node.inputs[0].dtype), dtype_name(node.output.dtype)}
        return widens_half(node) or UINT64.name in names or ("bfloat16" in names and FLOAT32.name not in names)
    if op.dtypes is None or not (data := node.inputs[op.data]):
        return False
    if op is ops.GATHER and data[0].dtype == STRING:
        return data[0].rank > 1
    return data[0].dtype not in op.dtypes


def widens_half(cast: Node) -> bool:
    """Runtime 2.14 also loses the input of such a CAST when it takes a delegate back, as it does to resize."""
    [x] = cast.inputs
    return (isinstance(x, Const) or x.used_once) and x.dtype == FLOAT16 and cast.output.dtype == FLOAT32


def has_unfit_rank(node: Node) -> bool:
    op = node.op
    if op.max_rank is None:
        return False
    if op is ops.SPACE_TO_BATCH_ND or op is ops.BATCH_TO_SPACE_ND:
        x, block, _ = node.inputs
        return (x.rank, block.size) not in ((3, 1), (4, 2))
    if op.elementwise:
        return node.output.rank > op.max_rank and len({value.shape for value in node.inputs}) > 1
    if op.options == "ReducerOptions" and not isinstance(node.inputs[1], Const):
        return False  # the limit is XNNPACK's, which leaves such a node alone
    return any(value.rank > op.max_rank for value in node.inputs[op.data])


def spans_and_strides(convolution: Node) -> list[tuple[int, int]]:
    """For each spatial axis, the width of the filter with its holes, and the stride."""
    weights, options = convolution.inputs[1], convolution.options
    return [
        ((weights.static_size(axis) - 1) * options[f"dilation_{name}_factor"] + 1, options[f"stride_{name}"])
        for axis, name in enumerate("hw", 1)
    ]


def _pads_less_than_nothing(convolution: Node) -> bool:
    """XNNPACK lets SAME padding go negative where a filter is narrower than its stride, unless it is 1 by 1."""
    if convolution.options["padding"] != "SAME" or not convolution.inputs[1].is_static:
        return False
    axes = spans_and_strides(convolution)
    return any(span > 1 for span, _ in axes) and any(span < stride for span, stride in axes)


def _is_dilated(convolution: Node) -> bool:
    """The three-dimensional kernel then gets some of its results wrong."""
    return any(convolution.options[name] > 1 for name in DILATIONS)


def _transposes_merged_batch(product: Node) -> bool:
    """The kernel takes a batch of matrices that share their right factor for one tall matrix, even if transposed."""
    x, y = product.inputs
    is_shared = x.rank > 2 and y.rank > 2 and x.shape[-3] not in (1, y.shape[-3])
    return is_shared and product.options["adj_x"]


def axes_stopped_at_zero(cut: Node) -> list[int]:
    """XNNPACK takes such a stop for an open end."""
    _, _, end, strides = cut.inputs
    if not (isinstance(end, Const) and isinstance(strides, Const) and strides.is_all(1)):
        return []
    if any(cut.options.get(name) for name in ("shrink_axis_mask", "ellipsis_mask", "new_axis_mask", "offset")):
        return []
    return [axis for axis, stop in enumerate(end.ints()) if stop == 0 and not cut.options["end_mask"] >> axis & 1]


def _is_widened_by_zeros(extremum: Node) -> bool:
    """XNNPACK takes `x * 0` for a scalar bound, and forgets that it broadcasts the other operand."""
    for bound, other in (extremum.inputs, extremum.inputs[::-1]):
        while bound.op and bound.op.reshapes:
            bound = bound.inputs[0]
        is_zeros = bound.op is ops.MUL and any(isinstance(k, Const) and k.is_all(0) for k in bound.inputs)
        if is_zeros and other.shape != extremum.output.shape and not isinstance(other, Const):
            return True
    return False


def _pads_nothing(pad: Node) -> bool:
    """Around an empty tensor, the old kernel leaves its result unset."""
    return 0 in pad.inputs[0].shape and None not in pad.inputs[1].entries()


FAULTS: dict[Op, Callable[[Node], bool]] = {
    ops.BATCH_MATMUL: _transposes_merged_batch,
    ops.CONV_2D: _pads_less_than_nothing,
    ops.CONV_3D: _is_dilated,
    ops.DEPTHWISE_CONV_2D: _pads_less_than_nothing,
    ops.MAXIMUM: _is_widened_by_zeros,
    ops.MINIMUM: _is_widened_by_zeros,
    ops.PAD: _pads_nothing,
    ops.PADV2: _pads_nothing,
    ops.STRIDED_SLICE: lambda cut: bool(axes_stopped_at_zero(cut)),
}
"""Tests for the nodes that some runtime runs, with wrong results."""
