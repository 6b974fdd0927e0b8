"""Gradients of elementwise and array ops, and the losses that bring their own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tflkit import emit, ops
from tflkit.emit.functions import SELU_ALPHA, SELU_SCALE
from tflkit.errors import ConversionError
from tflkit.ir import Const, Dim, DType, Value, as_value
from tflkit.ir.dtypes import INT32
from tflkit.legalize.operands import Abstract, Lowered
from tflkit.legalize.rules import lowers
from tflkit.legalize.tf.arrays import slice_index

# `x` is the input of the forward op, `y` its result, and `dy` the gradient of that.
_ELEMENTWISE: dict[str, Callable[[Value, Value], Value]] = {
    "EluGrad": lambda dy, y: dy * (emit.minimum(y, 0) + 1),
    "InvGrad": lambda y, dy: -dy * y * y,
    "ReciprocalGrad": lambda y, dy: -dy * y * y,
    "Relu6Grad": lambda dy, x: dy * emit.cast((x > 0) & (x < 6), dy.dtype),
    "ReluGrad": lambda dy, x: dy * emit.cast(x > 0, dy.dtype),
    "RsqrtGrad": lambda y, dy: dy * y * y * y * -0.5,
    "SeluGrad": lambda dy, y: dy * emit.where(y < 0, y + SELU_SCALE * SELU_ALPHA, SELU_SCALE),
    "SigmoidGrad": lambda y, dy: dy * y * (1 - y),
    "SoftplusGrad": lambda dy, x: dy * ops.LOGISTIC(x),
    "SoftsignGrad": lambda dy, x: dy / ops.SQUARE(ops.ABS(x) + 1),
    "SqrtGrad": lambda y, dy: dy * 0.5 / y,
    "TanhGrad": lambda y, dy: dy * (1 - y * y),
}

for _name, _gradient in _ELEMENTWISE.items():
    lowers(_name)(_gradient)


@lowers("LeakyReluGrad")
def leaky_relu_gradient(dy: Value, x: Value, *, alpha: float = 0.2) -> Value:
    return emit.where(x > 0, dy, dy * alpha)


@lowers("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient")
def fake_quant_gradient(
    dy: Value, x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> list[Value]:
    """The gradient passes straight through, or goes to the bound that clipped the element."""
    span = high - low
    lowest, highest = (emit.fake_quant(far, low, high, num_bits, narrow_range) for far in (span * -2, span * 2))
    below, above = (x < lowest) & (span > 0), (x > highest) & (span > 0)
    shared = range(x.rank - low.rank)
    return [emit.where(below | above, 0, dy), *(emit.total(emit.where(side, dy, 0), shared) for side in (below, above))]


@lowers("FakeQuantWithMinMaxArgsGradient")
def fixed_fake_quant_gradient(
    dy: Value, x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    return fake_quant_gradient(dy, x, as_value(min), as_value(max), num_bits=num_bits, narrow_range=narrow_range)[0]


@lowers("SoftmaxCrossEntropyWithLogits")
def cross_entropy(logits: Value, labels: Value) -> list[Value]:
    if logits.shape != labels.shape:
        logits = logits + emit.zeros(labels.shape, logits.dtype)  # either may broadcast
    return [-emit.total(labels * ops.LOG_SOFTMAX(logits), -1), emit.softmax(logits) - labels]


@lowers("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(logits: Value, labels: Value) -> list[Value]:
    one_hot = emit.cast(ops.ONE_HOT(labels, emit.int32(logits.shape[-1]), 1.0, 0.0, axis=-1), logits.dtype)
    return [-emit.gather(ops.LOG_SOFTMAX(logits), labels, axis=1, batch_dims=1), emit.softmax(logits) - one_hot]


@lowers("SparseFillEmptyRowsGrad")
def fill_empty_rows_gradient(new_places: Value, dy: Value) -> list[Value]:
    is_added = ops.EQUAL(emit.scatter_add(emit.full(new_places.shape, 1), new_places, dy.shape[0]), 0)
    return [emit.gather(dy, new_places), emit.total(emit.where(is_added, dy, 0))]


class BroadcastAxes(Abstract):
    """The axes along which one shape is broadcast against another. Unknown sizes leave even their number open."""

    description = "list of broadcast axes"

    def __init__(self, own: Value, other: Value) -> None:
        self.dtype: DType = own.dtype
        self.rank = max(own.static_size(0), other.static_size(0))
        self.sizes: list[emit.Count] = [*[1] * (self.rank - own.static_size(0)), *emit.elements(emit.int32(own))]
        self._shapes = own, other

    def as_tensor(self) -> Value:
        own, other = self._shapes
        chosen = ops.EQUAL(emit.int32(self.sizes), 1)
        if own.shape == other.shape:  # equal shapes have no such axes, even where they are 1
            chosen = chosen & emit.reduce(ops.REDUCE_ANY, ops.NOT_EQUAL(own, other))
        return emit.cast(emit.true_positions(chosen), self.dtype)


class Unranked(Abstract):
    """A tensor that may have lost axes of size 1, which does not matter to the reshape that follows."""

    description = "tensor whose rank depends on unknown sizes; give shapes with --input"

    def __init__(self, elements: Value) -> None:
        self.elements = elements


@lowers("BroadcastGradientArgs")
def broadcast_gradient_axes(first: Value, second: Value) -> Sequence[Lowered]:
    both = [BroadcastAxes(first, second), BroadcastAxes(second, first)]
    return [axes.as_tensor() for axes in both] if isinstance(first, Const) and isinstance(second, Const) else both


@lowers("Sum", of=BroadcastAxes)
def undo_broadcast(dy: Value, axes: BroadcastAxes, *, keep_dims: bool = False) -> Lowered:
    if dy.rank < axes.rank:
        raise ConversionError(f"{dy.type} is not the result of the broadcast that it sums over")
    sizes = [*axes.sizes, *dy.shape[axes.rank :]]  # a matrix product broadcasts only its batch
    differing = {axis: size for axis, size in enumerate(sizes) if size != dy.shape[axis]}
    summed = emit.total(dy, [axis for axis, size in differing.items() if size == 1], keep_dims=True)
    if undecided := {axis: size for axis, size in differing.items() if not isinstance(size, int)}:
        # An extra axis in front stands in for each that turns out to need no sum.
        listed = emit.where(ops.EQUAL(emit.int32(list(undecided.values())), 1), [axis + 1 for axis in undecided], 0)
        summed = emit.reshape(ops.SUM(emit.expand_dims(summed, 0), listed, keep_dims=True), sizes)
    return summed if keep_dims else Unranked(summed)


@lowers("Reshape", of=Unranked)
def reshape_unranked(x: Unranked, shape: Value) -> Value:
    return emit.reshape(x.elements, shape)


@lowers("ConcatOffset")
def concat_offsets(axis: Value, *shapes: Value) -> list[Value]:
    rank, dtype = shapes[0].static_size(0), shapes[0].dtype
    on_axis = as_value(np.eye(rank)[axis.item()], dtype)
    offsets = [emit.zeros([rank], dtype)]
    for shape in shapes[:-1]:
        offsets.append(offsets[-1] + shape * on_axis)
    return offsets


@lowers("StridedSliceGrad")
def strided_slice_gradient(
    shape: Value,
    begin: Value,
    end: Value,
    strides: Value,
    dy: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    sizes = emit.elements(emit.int32(shape))
    index = slice_index(begin, end, strides, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    items = emit.spelled_out(index, len(sizes))
    in_result = [item for item in items if item is None or isinstance(item, slice)]
    per_axis = [item for item in items if item is not None]
    dy = emit.squeeze(dy, *(axis for axis, item in enumerate(in_result) if item is None))
    dy = emit.expand_dims(dy, *(axis for axis, item in enumerate(per_axis) if not isinstance(item, slice)))
    paddings = np.zeros((len(sizes), 2), INT32)
    for axis, (item, size) in enumerate(zip(per_axis, sizes, strict=True)):
        if (margins := _margins(item, size)) is not None:
            paddings[axis] = margins
        else:
            dy = emit.scatter_add(dy, emit.reshape(emit.arange(size)[item], [-1]), size, axis)
    return emit.pad(dy, paddings)


def _margins(item: Any, size: emit.Count) -> tuple[int, int] | None:
    """How much an index leaves out at each end of an axis, if it takes one known run."""
    if item in (slice(None), slice(None, None, 1)):
        return 0, 0
    bounds = (item.start, item.stop, item.step) if isinstance(item, slice) else (item,)
    if not isinstance(size, int) or any(isinstance(bound, Value | Dim) for bound in bounds):
        return None
    taken = range(size)[item] if isinstance(item, slice) else range(item % size, item % size + 1)
    if not taken:
        return 0, size
    return (taken[0], size - 1 - taken[-1]) if taken.step == 1 else None


@lowers("MirrorPadGrad")
def mirror_pad_gradient(dy: Value, paddings: Value, *, mode: str) -> Value:
    amounts = emit.elements(emit.int32(paddings))
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if (before, after) != (0, 0):
            size = dy.shape[axis] - before - after
            dy = emit.scatter_add(dy, emit.pad(emit.arange(size), [(before, after)], mode=mode), size, axis)
    return dy
