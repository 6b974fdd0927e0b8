"""Respelling ops that XNNPACK refuses as ones that it takes, since each refusal splits the delegated graph."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate

from tflkit import emit, ops
from tflkit.ir import ABSENT, Const, Node, Value, rewrites
from tflkit.ir.dtypes import FLOAT32, INT32
from tflkit.passes.facts import has_constant_form, scalar

_MOST_JOINED = 5
_MOST_SPLIT = 4
_MOST_PARTS_WORTH_RESPELLING = 16  # past this, the added ops cost more than a break does


def _is_delegable(node: Node) -> bool:
    """The delegate takes the node's type, and moving its elements in other steps leaves them as they are."""
    values = [*node.data_inputs, *node.outputs]
    first = values[0]
    if first.dtype != FLOAT32 and not (first.quantization and not first.quantization.per_axis):
        return False
    alike = all(value.quantization == first.quantization and has_constant_form(value.shape) for value in values)
    return alike and len(values) <= _MOST_PARTS_WORTH_RESPELLING + 1 and not node.activation


@rewrites(ops.PACK, quantized=True)
def pack_as_concatenation(node: Node) -> Value | None:
    if not _is_delegable(node) or not node.inputs[0].rank:
        return None
    axis = node.output.axis(node.options["axis"])
    parts = node.inputs if axis < node.inputs[0].rank else [emit.expand_dims(part, axis) for part in node.inputs]
    return emit.reshape(emit.concat(parts, axis), node.output.shape)


@rewrites(ops.UNPACK, quantized=True)
def unpack_as_split(node: Node) -> Sequence[Value] | None:
    [x] = node.inputs
    axis = x.axis(node.options["axis"])
    if not _is_delegable(node) or x.rank == 1 or not isinstance(x.shape[axis], int):
        return None
    if axis + 1 < x.rank and isinstance(x.shape[axis + 1], int):  # one reshape then serves all the parts
        x = emit.reshape(x, [*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]])
    return [emit.reshape(part, node.output.shape) for part in emit.split(x, len(node.outputs), axis)]


@rewrites(ops.SPLIT, ops.SPLIT_V, quantized=True)
def split_as_slices(node: Node) -> Sequence[Value] | None:
    [x], axis = node.data_inputs, node.inputs[0 if node.op is ops.SPLIT else 2]
    if (node.op is ops.SPLIT and 2 <= len(node.outputs) <= _MOST_SPLIT) or not isinstance(axis, Const):
        return None
    lengths = [part.shape[axis.item()] for part in node.outputs]
    if not _is_delegable(node) or not all(isinstance(length, int) for length in (*lengths, x.shape[axis.item()])):
        return None
    ends = accumulate(lengths)
    return [emit.slice_axis(x, axis.item(), end - length, end) for length, end in zip(lengths, ends, strict=True)]


@rewrites(ops.CONCATENATION, quantized=True)
def concatenation_as_tree(node: Node) -> Value | None:
    parts, axis = node.inputs, node.options["axis"]
    if 2 <= len(parts) <= _MOST_JOINED or not _is_delegable(node):
        return None
    excess = min(len(parts) - _MOST_JOINED + 1, _MOST_JOINED) if len(parts) > 1 else 1
    start = min(range(len(parts) - excess + 1), key=lambda at: sum(part.nbytes for part in parts[at : at + excess]))
    return emit.concat(
        [*parts[:start], emit.concat(parts[start : start + excess], axis), *parts[start + excess :]], axis
    )


@rewrites(ops.STRIDED_SLICE, quantized=True)
def strided_slice_as_slice(node: Node) -> Value | None:
    x, *bounds = node.inputs
    if not all(isinstance(bound, Const) for bound in bounds) or not x.is_static or not _is_delegable(node):
        return None
    if set(bounds[2].ints()) != {1}:
        return None
    begin_mask, end_mask, shrink = (node.options[name] for name in ("begin_mask", "end_mask", "shrink_axis_mask"))
    index: list[slice] = []
    for axis, (start, stop) in enumerate(zip(bounds[0].ints(), bounds[1].ints(), strict=True)):
        start = 0 if begin_mask >> axis & 1 else start
        if shrink >> axis & 1:
            index.append(slice(start, start + 1 or None))
        else:
            index.append(slice(start, None if end_mask >> axis & 1 else stop))
    return emit.reshape(x[tuple(index)], node.output.shape)


@rewrites(ops.SLICE, quantized=True)
def slice_with_explicit_sizes(node: Node) -> Value | None:
    x, begin, size = node.inputs
    if isinstance(begin, Const) and isinstance(size, Const) and _is_delegable(node):
        if (-1 in size.ints() and x.is_static) or node.output.shape == x.shape:
            return emit.window(x, begin, size)
    return None


@rewrites(ops.GATHER, quantized=True)
def gather_as_slice(node: Node) -> Value | None:
    x, indices = node.inputs
    axis = x.axis(node.options["axis"])
    if not isinstance(indices, Const) or node.options["batch_dims"] or not _is_delegable(node) or not indices.size:
        return None
    positions, size = indices.array.ravel(), x.shape[axis]
    first, end = int(positions[0]), int(positions[0]) + len(positions)
    if isinstance(size, int) and first >= 0 and end <= size and (positions[1:] - positions[:-1] == 1).all():
        return emit.reshape(emit.slice_axis(x, axis, first, end), node.output.shape)
    return None


@rewrites(ops.PAD, ops.PADV2)
def plain_pad(node: Node) -> Value | None:
    x, amounts, *filler = node.inputs
    if isinstance(amounts, Const) and x.is_float and (scalar(filler[0]) == 0 if filler else amounts.dtype != INT32):
        return emit.pad(x, amounts)
    return None


@rewrites(ops.SOFTMAX)
def softmax_without_beta(node: Node) -> Value | None:
    beta = node.options["beta"]
    return emit.softmax(node.inputs[0] * beta) if beta != 1 else None


@rewrites(ops.ADD_N)
def sum_in_pairs(node: Node) -> Value | None:
    return reduce(ops.ADD, node.inputs) if _is_delegable(node) else None


@rewrites(ops.FULLY_CONNECTED)
def computed_weights_as_product(node: Node) -> Value | None:
    x, weights, bias = (*node.inputs, ABSENT)[:3]
    made_from_constant = weights.op and (weights.op is ops.DEQUANTIZE or not weights.op.infer)
    if isinstance(weights, Const) or made_from_constant or (*x.shape[:-1], weights.shape[0]) != node.output.shape:
        return None
    product = emit.matmul(x, weights, transpose_y=True) if x.rank > 1 else None
    return product if not product or bias is ABSENT else product + bias


RULES = (
    pack_as_concatenation,
    unpack_as_split,
    split_as_slices,
    concatenation_as_tree,
    strided_slice_as_slice,
    slice_with_explicit_sizes,
    gather_as_slice,
    plain_pad,
    softmax_without_beta,
    sum_in_pairs,
    computed_weights_as_product,
)
