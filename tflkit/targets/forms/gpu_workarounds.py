"""Ways around faults of the GPU accelerator. They would only add work on any other target."""

from collections.abc import Mapping, Sequence

import numpy as np

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Const, Node, Rule, Value, rewrites
from tflkit.ir.dtypes import BOOL, FLOAT32, INT8, INT32, UINT8
from tflkit.ops.registry import replaced
from tflkit.passes.facts import scalar
from tflkit.targets.forms.detours import COMBINING, with_rank
from tflkit.targets.gpu import MOST_AXES, TARGET
from tflkit.targets.gpu_faults import (
    can_pad,
    can_raise,
    has_bare_bytes,
    is_pointwise_multiplier,
)
from tflkit.targets.gpu_lanes import has_spoilt_lanes, works_across_lanes
from tflkit.targets.gpu_merges import LAYERS, POOLS, computed_input, keeps_its_padding


@rewrites(*COMBINING, ops.BATCH_MATMUL, quantized=True)
def copy_repeated_operand(node: Node) -> Value | None:
    inputs = node.inputs
    if len(set(inputs)) == len(inputs) or node.op in (ops.ADD, ops.MUL):
        return None
    return node.rebuilt(*(_another(x) if x in inputs[:at] else x for at, x in enumerate(inputs)))


def _another(x: Value) -> Value:
    return ~~x if x.dtype == BOOL else _copy(x) if x.quantization else x * 1


def _copy(x: Value) -> Value:
    """The accelerator merges this with nothing, and fills its spare lanes from the real ones."""
    copy = ops.TILE(x, [1] * x.rank)
    if copy.node and (reason := TARGET.refusal(copy.node)):  # another form would take it out again, without end
        raise ConversionError(reason)
    return copy


def _on_a_copy(node: Node, x: Value | None) -> Value | None:
    """`node`, kept from merging with what makes its input `x`."""
    return node.rebuilt(*(_copy(x) if each is x else each for each in node.inputs)) if x and x.rank else None


def keeping_inputs(losses: Mapping[Node, Value]) -> Rule:
    """The rule that makes each of these nodes read a copy of the input that it would lose."""

    @rewrites(*{node.op for node in losses}, quantized=True)
    def keep_input(node: Node) -> Value | None:
        return _on_a_copy(node, losses.get(node))

    return keep_input


@rewrites(*(ops.BUILTINS[name] for name in (*LAYERS, *POOLS)), quantized=True)
def keep_the_padding_apart(node: Node) -> Value | None:
    return None if keeps_its_padding(node) else _on_a_copy(node, computed_input(node))


@rewrites(ops.BATCH_MATMUL, ops.CONV_2D, ops.FULLY_CONNECTED, ops.TRANSPOSE_CONV, ops.MEAN, ops.SUM)
def clear_spare_lanes(node: Node) -> Value | None:
    spoilt = [x for x in node.data_inputs if has_spoilt_lanes(x)]
    return node.rebuilt(*(_copy(x) if x in spoilt else x for x in node.inputs)) if spoilt else None


@rewrites(ops.ARG_MAX, quantized=True)
def search_along_a_middle_axis(node: Node) -> Value | None:
    x, axis = node.inputs
    if x.dtype == BOOL:
        return node.rebuilt(emit.cast(x, FLOAT32), axis)
    if not works_across_lanes(node):
        return None
    return emit.reshape(node.rebuilt(emit.reshape(x, [-1, x.shape[-1], 1]), 1), node.output.shape)


@rewrites(ops.PAD, ops.PADV2)
def pad_by_joining(node: Node) -> Value | None:
    x, amounts, *filler = node.inputs
    if can_pad(node):
        return None
    for axis, margins in enumerate(amounts.array.tolist()):
        shapes = [replaced(x.static_shape, axis, margin) for margin in margins]
        before, after = (Const(np.full(shape, filler[0].item() if filler else 0, x.dtype)) for shape in shapes)
        x = emit.concat([before, x, after], axis)
    return x


@rewrites(ops.POW)
def raise_the_magnitude(node: Node) -> Value | None:
    x, power = node.inputs
    if not x.is_float or can_raise(node):
        return None
    if scalar(power) == 0:
        return x * 0 + emit.full(node.output.shape, 1.0)
    size = ops.POW(ops.ABS(x), power) if scalar(x) is None else ops.EXP(power * ops.LOG(ops.ABS(x)))
    sign = emit.cast(x < 0, x.dtype) * (ops.FLOOR_MOD(power, 2.0) * -2) + 1
    return size * sign if scalar(power) is not None else emit.where(ops.EQUAL(power, 0.0), 1.0, size * sign)


@rewrites(ops.DEPTHWISE_CONV_2D, quantized=True)
def repeat_channels_first(node: Node) -> Value | None:
    x, weights, *bias = node.inputs
    if not is_pointwise_multiplier(node):
        return None
    sources = np.arange(weights.static_size(3), dtype=INT32) // (weights.static_size(3) // x.static_size(3))
    return node.rebuilt(ops.GATHER(x, sources, axis=3), weights, *bias, depth_multiplier=1)


@rewrites(ops.CAST)
def wrap_by_remainder(node: Node) -> Value | None:
    [x], dtype = node.inputs, node.output.dtype
    if dtype not in (INT8, UINT8) or x.dtype not in (INT8, UINT8, INT32):
        return None
    lowest = int(np.iinfo(dtype).min)
    return emit.cast(emit.cast(ops.FLOOR_MOD(emit.cast(x, INT32) - lowest, 256) + lowest, FLOAT32), dtype)


@rewrites(ops.CONCATENATION, ops.MAXIMUM, ops.MINIMUM, ops.PACK, ops.SELECT, ops.SELECT_V2)
def bytes_as_floats(node: Node) -> Value | None:
    if not has_bare_bytes(node):
        return None
    dtype = node.output.dtype
    return emit.cast(node.rebuilt(*(emit.cast(x, FLOAT32) if x.dtype == dtype else x for x in node.inputs)), dtype)


@rewrites(ops.TOPK_V2)
def fill_the_last_four(node: Node) -> Sequence[Value] | None:
    x, count = node.inputs
    length = x.static_size(-1)
    if not x.is_float or x.size != length or length % 4 == 0:
        return None
    lowest = Const(np.full(replaced(x.static_shape, x.rank - 1, -length % 4), -np.inf, x.dtype))
    return ops.TOPK_V2.results(emit.concat([x, lowest], -1), count)


@rewrites(ops.TOPK_V2, quantized=True)
def sort_on_the_cpu(node: Node) -> Sequence[Value] | None:
    """With five axes the accelerator leaves the op alone."""
    x, count = node.inputs
    if x.rank > MOST_AXES:
        return None
    return [emit.reshape(y, node.output.shape) for y in ops.TOPK_V2.results(with_rank(x, MOST_AXES + 1), count)]


FORMS = (
    copy_repeated_operand,
    keep_the_padding_apart,
    clear_spare_lanes,
    search_along_a_middle_axis,
    pad_by_joining,
    raise_the_magnitude,
    repeat_channels_first,
    wrap_by_remainder,
    bytes_as_floats,
    fill_the_last_four,
    sort_on_the_cpu,
)
