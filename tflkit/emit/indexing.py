"""Slices and gathers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tflkit import ops
from tflkit.emit.shapes import expand_dims, int32, reshape, squeeze
from tflkit.errors import ConversionError
from tflkit.ir import Const, Dim, Operand, Size, Value, as_value
from tflkit.ir.dtypes import INT32, INT64
from tflkit.ir.values import NOTATION

__all__ = ["elements", "gather", "slice_axis", "spelled_out", "subscript", "window"]

_INT32 = np.iinfo(np.int32)


def subscript(x: Value, index: Any) -> Value:
    """NumPy's basic indexing, which `x[...]` calls. A position or a bound may be a `Dim` or a scalar tensor."""
    items = spelled_out(index, x.rank)
    per_axis = [_plain(item) for item in items if item is not None]
    in_result = [item for item in items if item is None or isinstance(item, slice)]
    return expand_dims(_select(x, per_axis), *(axis for axis, item in enumerate(in_result) if item is None))


def spelled_out(index: Any, rank: int) -> list[Any]:
    """The index with an item for every axis, and no ellipsis."""
    items = list(index) if isinstance(index, tuple) else [index]
    at = next((position for position, item in enumerate(items) if item is ...), len(items))
    unnamed_axes = rank - sum(item is not None and item is not ... for item in items)
    if unnamed_axes < 0:
        raise ConversionError(f"it indexes more axes than the {rank} that there are")
    items[at : at + 1] = [slice(None)] * unnamed_axes
    return items


def slice_axis(x: Value, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Value:
    return subscript(x, (*[slice(None)] * x.axis(axis), slice(start, stop, step)))


def window(x: Value, begin: Operand, size: Operand) -> Value:
    """The block of `size` at `begin`, which must lie inside `x`. A size of -1 reaches to the end."""
    starts, lengths = int32(begin), int32(size)
    if isinstance(starts, Const) and None not in lengths.entries():
        items = []
        for whole, start, length in zip(x.shape, starts.ints(), lengths.entries(), strict=True):
            if length in (-1, whole - start):
                items.append(slice(start, None))
            elif isinstance(whole, int) and isinstance(length, int) and start + length <= whole:
                items.append(slice(start, start + length))
        if len(items) == x.rank:
            return subscript(x, tuple(items))
    return ops.SLICE(x, starts, lengths)


def gather(x: Value, indices: Operand, axis: int = 0, batch_dims: int = 0) -> Value:
    indices = as_value(indices)
    if isinstance(indices, Const) and indices.rank == 0 and indices.item() >= 0 and not batch_dims:
        return subscript(x, (*[slice(None)] * x.axis(axis), indices.item()))
    indices = indices if indices.dtype in (INT32, INT64) else int32(indices)
    return ops.GATHER(x, indices, axis=x.axis(axis), batch_dims=batch_dims + indices.rank * (batch_dims < 0))


def elements(parameter: Value) -> list[Any]:
    """Each element of a short integer tensor: a size where that is known, or else a scalar tensor."""
    entries = parameter.entries()
    flat = reshape(parameter, [-1]) if None in entries else parameter
    return [flat[position] if entry is None else entry for position, entry in enumerate(entries)]


def _plain(item: Any) -> Any:
    """Put what is known in the place of scalar tensors."""
    if isinstance(item, slice):
        return slice(_plain(item.start), _plain(item.stop), _plain(item.step))
    if isinstance(item, Value) and (known := item.entries()[0]) is not None:
        item = known
    return min(max(int(item), _INT32.min), _INT32.max) if isinstance(item, int | np.integer) else item


def _select(x: Value, items: Sequence[Any]) -> Value:
    """Index each axis with a slice or a position. Delegates take unit-stride slices that drop no axis."""
    dropped = [axis for axis, item in enumerate(items) if not isinstance(item, slice)]
    spans = [_span(item, size) for item, size in zip(items, x.shape, strict=True)]
    kept: list[Size] = [size for axis, size in enumerate(x.shape) if axis not in dropped]
    if None in spans or (dropped and not x.is_float and not x.quantization):
        return _strided(x, items)
    if all(span == slice(None) for span in spans):
        return reshape(x, kept)
    if not x.is_static:
        return squeeze(_strided(x, spans), *dropped)
    ranges = [range(size)[span] for size, span in zip(x.static_shape, spans, strict=True) if span]
    return squeeze(ops.SLICE(x, [part.start for part in ranges], [len(part) for part in ranges]), *dropped)


def _span(item: Any, size: Size) -> slice | None:
    """The item as a slice with plain bounds and a step of 1, if it is that simple."""
    if isinstance(item, slice) and item.step in (None, 1):
        if item.start in (None, 0) and item.stop in (None, size, _INT32.max):
            return slice(None)
        if isinstance(size, int) and not any(isinstance(bound, Value | Dim) for bound in (item.start, item.stop)):
            part = range(size)[item]
            return slice(None) if len(part) == size else slice(part.start, part.start + len(part))
    if isinstance(item, int) and isinstance(size, int):
        if not -size <= item < size:
            raise ConversionError(f"index {item} is out of range for a size of {size}")
        return slice(None) if size == 1 else slice(item % size, item % size + 1)
    return None


def _strided(x: Value, items: Sequence[Any]) -> Value:
    begin, end, strides = [], [], []
    masks = {"begin_mask": 0, "end_mask": 0, "shrink_axis_mask": 0}
    for axis, item in enumerate(items):
        if not isinstance(item, slice):
            masks["shrink_axis_mask"] |= 1 << axis
            item = slice(item, item + 1 if isinstance(item, int) else 0)
        elif item.stop == 0 and item.step in (None, 1):
            item = slice(1, 1)  # as empty, but XNNPACK takes a stop of 0 for an open end
        masks["begin_mask"] |= (item.start is None) << axis
        masks["end_mask"] |= (item.stop is None) << axis
        begin.append(0 if item.start is None else item.start)
        end.append(0 if item.stop is None else item.stop)
        strides.append(1 if item.step is None else item.step)
    return ops.STRIDED_SLICE(x, int32(begin), int32(end), int32(strides), **masks)


NOTATION["[]"] = subscript
