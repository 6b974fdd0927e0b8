"""Ops that pick out or put in parts of a tensor."""

import numpy as np

from tflkit.ir import Array, DType, Size, Type, Value, dims
from tflkit.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, STRING, UINT8, UINT32
from tflkit.ir.op import AxisRoles
from tflkit.ir.values import normalized_axis
from tflkit.ops.registry import (
    SHARED_SCALE,
    builtin,
    common_dtype,
    in_range,
    input_is,
    input_named,
    may_mean_rest,
    only_input,
    option_set,
    rank_above,
    require,
    sizes_in,
)

_SLICEABLE = (FLOAT32, INT32, INT64, INT8, UINT8, INT16, BOOL, STRING)


def _slice(x: Array, begin: Array, size: Array) -> Array:
    return x[tuple(slice(at, None if length < 0 else at + length) for at, length in zip(begin, size, strict=True))]


def _strided_slice(
    x: Array,
    begin: Array,
    end: Array,
    strides: Array,
    *,
    begin_mask: int,
    end_mask: int,
    shrink_axis_mask: int,
    **_: int,
) -> Array:
    index = [
        begin[axis]
        if shrink_axis_mask >> axis & 1
        else slice(None if begin_mask >> axis & 1 else begin[axis], None if end_mask >> axis & 1 else end[axis], step)
        for axis, step in enumerate(strides)
    ]
    return np.asarray(x[tuple(index)], x.dtype)


def _slice_length(size: Size, start: Size | None, stop: Size | None, step: Size) -> Size:
    """None stands for an open end."""
    if not isinstance(step, int):
        return dims.unknown()
    if isinstance(size, int) and not isinstance(start, dims.Dim) and not isinstance(stop, dims.Dim):
        return len(range(size)[start:stop:step])
    if start is not None and start == stop:
        return 0
    if (start, stop) == (None, None) or (step > 0 and start in (None, 0) and stop in (None, size)):
        return (size + abs(step) - 1) // abs(step)
    return dims.unknown()  # the bounds are clamped to the size


def _gather(x: Array, indices: Array, *, axis: int, batch_dims: int) -> Array:
    if not batch_dims:
        return np.take(x, in_range(indices), axis)
    batch_dims, axis = batch_dims % indices.ndim if batch_dims < 0 else batch_dims, axis % x.ndim
    pairs = zip(x, indices, strict=True)
    return np.stack([_gather(*pair, axis=axis - 1, batch_dims=batch_dims - 1) for pair in pairs])


def _one_hot(indices: Array, depth: Array, on: Array, off: Array, *, axis: int) -> Array:
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth.item()), on, off), -1, axis)


def _scatter(indices: Array, updates: Array, shape: Array) -> Array:
    result = np.zeros(shape, updates.dtype)
    np.add.at(result, tuple(np.moveaxis(in_range(indices), -1, 0)), updates)
    return result


# fmt: off
@builtin(
    kernel=_slice, since="1.14", dtypes=(*_SLICEABLE, UINT32), max_rank=5,
    moves_data=True, layout=AxisRoles(rows=(1, 2)), scaling=SHARED_SCALE,
    versions={2: ("1.14", INT8), 3: ("1.14", STRING), 4: ("2.4", INT16), 5: ("2.5", rank_above(4)), 6: ("2.14", UINT32),
              7: ("2.21", input_named(0, "int4")), 8: ("2.23", FLOAT16)},
)
def SLICE(x: Value, begin: Value, size: Value) -> Type:
    shape: list[Size] = []
    for whole, start, length in zip(x.shape, begin.entries(), size.entries(), strict=True):
        room = whole - (start or 0)
        if length is None or (start is None and length == -1) or (may_mean_rest(length) and length != room):
            shape.append(dims.unknown())
            continue
        shape.append(room if length == -1 else length)
        spare = room - shape[-1]
        require(not isinstance(spare, int) or spare >= 0, f"a slice reaches outside {x.type}")
    return x.type.with_shape(shape)


@builtin(
    kernel=_strided_slice, options="StridedSliceOptions", since="1.6", dtypes=(*_SLICEABLE, UINT32), max_rank=5,
    moves_data=True, scaling=SHARED_SCALE,
    versions={2: ("1.14", INT8), 3: ("2.1", BOOL), 4: ("2.2", rank_above(4)), 5: ("2.5", STRING),
              6: ("2.6", option_set("ellipsis_mask", "new_axis_mask")), 7: ("2.14", UINT32),
              8: ("2.14", option_set("offset"))},
)
def STRIDED_SLICE(
    x: Value, begin: Value, end: Value, strides: Value, *,
    begin_mask: int = 0, end_mask: int = 0, shrink_axis_mask: int = 0,
    ellipsis_mask: int | None = None, new_axis_mask: int | None = None, offset: bool | None = None,
) -> Type:
    """tflkit writes only the form that all runtimes have: bounds that follow the axes, and no relative end."""
    require(not (ellipsis_mask or new_axis_mask or offset), "its masks have no type rule")
    shape = []
    for axis, (start, stop, step) in enumerate(zip(sizes_in(begin), sizes_in(end), sizes_in(strides), strict=True)):
        if not shrink_axis_mask >> axis & 1:
            open_start, open_stop = begin_mask >> axis & 1, end_mask >> axis & 1
            shape.append(_slice_length(x.shape[axis], None if open_start else start, None if open_stop else stop, step))
    return x.type.with_shape((*shape, *x.shape[begin.static_size(0) :]))


@builtin(
    kernel=_gather, options="GatherOptions", since="1.6", dtypes=_SLICEABLE, moves_data=True, scaling=SHARED_SCALE,
    versions={2: ("1.14", INT8), 3: ("1.15", BOOL), 4: ("2.4", INT16), 5: ("2.5", option_set("batch_dims")),
              6: ("2.13", input_is(1, INT16)), 7: ("2.15", input_named(0, "int4"))},
)
def GATHER(x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Type:
    axis, batch_dims = x.axis(axis), batch_dims + indices.rank if batch_dims < 0 else batch_dims
    return x.type.with_shape((*x.shape[:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :]))


@builtin(
    kernel=lambda x, indices: x[tuple(np.moveaxis(in_range(indices), -1, 0))], since="1.14",
    dtypes=(FLOAT32, INT32, INT64, INT8, UINT8, INT16, STRING), moves_data=True, scaling=SHARED_SCALE,
    versions={2: ("2.3", STRING), 3: ("2.5", INT16), 4: ("2.13", input_is(1, INT16)), 5: ("2.16", BOOL)},
)
def GATHER_ND(x: Value, indices: Value) -> Type:
    return x.type.with_shape((*indices.shape[:-1], *x.shape[indices.static_size(-1) :]))


@builtin(
    kernel=_scatter, since="2.1", dtypes=(FLOAT32, INT32, INT64, INT8, UINT8, BOOL), data=only_input(1),
)
def SCATTER_ND(indices: Value, updates: Value, shape: Value) -> Type:
    """Updates that meet are added up. The indices must be int32."""
    return updates.type.with_shape(sizes_in(shape))


@builtin(
    since="2.9", dtypes=(FLOAT32, INT32, INT64, INT8, BOOL), data=slice(2), moves_data=True, scaling=SHARED_SCALE,
    versions={2: ("2.18", input_is(2, INT64)), 3: ("2.19", FLOAT16), 4: ("2.20", INT16),
              5: ("2.21", input_named(0, "int4")), 6: ("2.22", input_named(0, "bfloat16"))},
)
def DYNAMIC_UPDATE_SLICE(x: Value, update: Value, start: Value) -> Type:
    common_dtype([x, update])
    return x.type


@builtin(
    kernel=_one_hot, options="OneHotOptions", since="1.11", dtypes=(FLOAT32, INT32, INT64, BOOL), data=slice(2, 4),
)
def ONE_HOT(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0) -> Type:
    at = normalized_axis(axis, indices.rank + 1)
    return Type(on.dtype, (*indices.shape[:at], *sizes_in(depth), *indices.shape[at:]))


@builtin(options="UniqueOptions", since="1.14", dtypes=(FLOAT32, INT32, INT64, INT8, UINT8, INT16))
def UNIQUE(x: Value, *, idx_out_type: DType = INT32) -> list[Type]:
    """The distinct elements of a vector in the order that they appear, and where each element is among them."""
    return [x.type.with_shape([dims.unknown()]), Type(idx_out_type, x.shape)]


@builtin(options="BucketizeOptions", since="2.8", dtypes=(FLOAT32, FLOAT64, INT32, INT64))
def BUCKETIZE(x: Value) -> Type:
    return Type(INT32, x.shape)


@builtin(
    options="ReverseSequenceOptions", since="1.14", dtypes=(FLOAT32, INT32, INT64, UINT8, INT16), moves_data=True,
)
def REVERSE_SEQUENCE(x: Value, lengths: Value) -> Type:
    return x.type


@builtin(
    since="1.14", dtypes=(BOOL, FLOAT32, INT32, INT64),
    versions={2: ("2.8", lambda node: node.inputs[0].dtype != BOOL)},
)
def WHERE(condition: Value) -> Type:
    """The coordinates of the elements that are not zero."""
    return Type(INT64, (dims.unknown(), condition.rank))
# fmt: on
