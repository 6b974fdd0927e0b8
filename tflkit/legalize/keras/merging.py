"""Layers that combine several tensors, and their masks."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tflkit import emit, ops
from tflkit.ir import Value, as_value
from tflkit.ir.dtypes import BOOL, FLOAT32
from tflkit.legalize.keras.norms import unit_length
from tflkit.legalize.keras.rules import lowers_layer
from tflkit.legalize.keras.walker import Site, Tensor
from tflkit.legalize.keras.windows import PerAxis, per_axis
from tflkit.legalize.operands import narrowed

type Masks = Sequence[Value | None] | None

_COMBINATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "Add": operator.add,
    "Average": operator.add,
    "Maximum": emit.maximum,
    "Minimum": emit.minimum,
    "Multiply": operator.mul,
    "Subtract": operator.sub,
}


def promoted(*operands: Any) -> list[Value]:
    """Tensors of one type, by the rules of Keras: floats win, and Python's numbers do not widen a tensor."""
    values = [narrowed(as_value(operand)) for operand in operands]
    if all(value.dtype == values[0].dtype for value in values):
        return values
    types = [operand.dtype for operand in operands if isinstance(operand, Value) and operand.dtype != BOOL]
    dtype = (
        FLOAT32
        if any(value.is_float for value in values)
        else np.result_type(*types or [value.dtype for value in values])
    )
    return [emit.cast(value, dtype) for value in values]


def passes_on_masks_of_lists(site: Site) -> bool:
    return site.saved_before(3) or not site.saved_before(3, 4)


@lowers_layer(*_COMBINATIONS)
def merge(inputs: Any, *, site: Site, mask: Any = None) -> Tensor:
    kind = site.layer.kind
    terms = promoted(*inputs) if isinstance(inputs, list | tuple) else [inputs]
    masks = mask if isinstance(mask, list | tuple) else [mask] * len(terms)
    rank = max(term.rank for term in terms)
    terms = [emit.expand_dims(term, *range(1, 1 + rank - term.rank)) if term.rank else term for term in terms]
    present = [emit.cast(mask, BOOL) for mask in masks if mask]
    if not passes_on_masks_of_lists(site):
        joint = None
    elif site.saved_before(3):
        joint = reduce(operator.and_, present) if present else None
    else:
        joint = reduce(operator.or_, present) if len(present) == len(terms) else None
        if present and kind in ("Maximum", "Minimum", "Multiply"):
            return Tensor(_skipping_masked(kind, terms, masks, joint), joint)
    y = reduce(_COMBINATIONS[kind], terms)
    return Tensor(emit.cast(y, FLOAT32) * (1 / len(terms)) if kind == "Average" else y, joint)


def _skipping_masked(kind: str, terms: Sequence[Value], masks: Sequence[Value | None], joint: Value | None) -> Value:
    """Since 3.4, Keras leaves a term out wherever it is masked."""
    kept = [mask and emit.expand_dims(emit.cast(mask, BOOL), -1) for mask in masks]
    if kind == "Multiply":
        y = reduce(operator.mul, (emit.where(keep, x, 1) if keep else x for x, keep in zip(terms, kept, strict=True)))
        return emit.where(emit.expand_dims(joint, -1), y, 0) if joint else y
    y, any_kept = terms[0], kept[0]
    for x, keep in zip(terms[1:], kept[1:], strict=True):
        x = emit.where(keep, x, y) if keep else x
        y = _COMBINATIONS[kind](emit.where(any_kept, y, x) if any_kept else y, x)
        any_kept = any_kept and keep and any_kept | keep
    return y


@lowers_layer("Concatenate")
def concatenate(inputs: Any, *, site: Site, axis: int = -1, mask: Masks = None) -> Tensor:
    if isinstance(inputs, Value):
        return Tensor(inputs, mask if isinstance(mask, Value) else None)
    y = emit.concat(promoted(*inputs), axis)
    if not mask or not any(mask) or not passes_on_masks_of_lists(site):
        return Tensor(y)
    masks = [
        emit.cast(own, BOOL) if own else emit.full(x.shape[:-1], True, BOOL)
        for x, own in zip(inputs, mask, strict=True)
    ]
    if y.axis(axis) == y.rank - 1:
        return Tensor(y, reduce(operator.and_ if site.saved_before(3) else operator.or_, masks))
    return Tensor(y, emit.concat(masks, y.axis(axis)))


@lowers_layer("Dot", floating=True)
def dot(inputs: Sequence[Value], *, site: Site, axes: PerAxis, normalize: bool = False) -> Value:
    x, y = inputs
    x_axis, y_axis = (tensor.axis(axis) for tensor, axis in zip(inputs, per_axis(axes, 2), strict=True))
    if normalize:
        least_square = 1e-12 if site.saved_before(3) else 1e-14
        x, y = unit_length(x, x_axis, least_square), unit_length(y, y_axis, least_square)
    if x.rank == y.rank == 2:
        return emit.total(ops.MUL(x, y), 1, keep_dims=True)
    x_free, y_free = "cdefgh"[: x.rank - 2], "stuvwx"[: y.rank - 2]
    left, right = (f"b{free[: axis - 1]}k{free[axis - 1 :]}" for free, axis in ((x_free, x_axis), (y_free, y_axis)))
    return emit.einsum(f"{left},{right}->b{x_free}{y_free}", x, y)


@lowers_layer("CustomScaleLayer", floating=True)  # of keras.applications
def scaled_residual(inputs: Sequence[Value], *, scale: float) -> Value:
    return inputs[0] + inputs[1] * scale
