"""Making, joining and rearranging tensors. A shape is a sequence of sizes, or a tensor that holds them."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

import numpy as np

from tflkit import ops
from tflkit.emit.arithmetic import cast
from tflkit.errors import ConversionError
from tflkit.ir import Const, Dim, DType, Operand, Size, Value, as_value, dims
from tflkit.ir.dtypes import INT32, STRING
from tflkit.ir.folding import Folded
from tflkit.ir.values import normalized_axis
from tflkit.ops.shapes import reshaped

__all__ = [
    "along",
    "arange",
    "broadcast_to",
    "concat",
    "expand_dims",
    "flip",
    "full",
    "int32",
    "move_axis",
    "pad",
    "reshape",
    "split",
    "squeeze",
    "stack",
    "tile",
    "transpose",
    "unstack",
    "zeros",
]

_MOST_JOINED = 256  # each edit to an input of a node takes time for all of its inputs


def int32(parameter: Operand) -> Value:
    """A shape, axis or index in the one type that all kernels read. A list may mix sizes and scalar tensors."""
    if isinstance(parameter, list | tuple) and any(map(_holds_tensor, parameter)):
        return stack([int32(element) for element in parameter])
    return cast(parameter, INT32)


def _holds_tensor(element: Any) -> bool:
    return isinstance(element, Value) or (isinstance(element, list | tuple) and any(map(_holds_tensor, element)))


def reshape(x: Value, shape: Operand) -> Value:
    """With at most one unknown size the target is a constant, which keeps the op inside a delegate."""
    if x.rank == 1 and isinstance(shape, list) and shape == [-1]:
        return x
    target = int32(shape)
    entries = target.entries()
    if None in entries:
        return ops.RESHAPE(
            x, _with_wildcard(entries) if entries.count(None) == 1 and _others_fixed(entries) else target
        )
    sizes = reshaped(x, target)
    if sizes == x.shape:
        return x
    unknowns = sum(isinstance(size, Dim) for size in sizes)
    if unknowns == 0:
        return ops.RESHAPE(x, sizes)
    if unknowns == 1 and 0 not in sizes:
        result = ops.RESHAPE(x, _with_wildcard(sizes))
        if result.node and not result.is_static:
            result.type = x.type.with_shape(sizes)  # the caller's name for the size relates it to other tensors
        return result
    return _change_unit_axes(x, sizes) or ops.RESHAPE(x, target)


def _with_wildcard(sizes: Iterable[Size | None]) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in sizes]


def _others_fixed(entries: Sequence[Size | None]) -> bool:
    return all(entry is None or (isinstance(entry, int) and entry > 0) for entry in entries)


def _change_unit_axes(x: Value, shape: Sequence[Size]) -> Value | None:
    """Adding one axis of size 1, or dropping some, needs no sizes at run time."""
    if len(shape) == x.rank + 1:
        axes = (axis for axis in range(len(shape)) if (*x.shape[:axis], 1, *x.shape[axis:]) == shape)
        return next((ops.EXPAND_DIMS(x, axis) for axis in axes), None)
    dropped: list[int] = []
    for axis, size in enumerate(x.shape):
        if axis - len(dropped) >= len(shape) or shape[axis - len(dropped)] != size:
            dropped.append(axis)
    if x.rank - len(dropped) == len(shape) and all(x.shape[axis] == 1 for axis in dropped):
        return ops.SQUEEZE(x, squeeze_dims=tuple(dropped))
    return None


def expand_dims(x: Value, *axes: int) -> Value:
    """`axes` are positions in the result."""
    if not axes:
        return x
    shape = list(x.shape)
    for axis in sorted(normalized_axis(axis, x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape(x, shape)


def squeeze(x: Value, *axes: int) -> Value:
    dropped = {x.axis(axis) for axis in axes}
    if not all(dims.may_equal(x.shape[axis], 1) for axis in dropped):
        raise ConversionError(f"the axes {sorted(dropped)} of {x.type} are not all of size 1")
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def along(vector: Value, axis: int, rank: int) -> Value:
    """Shape a vector so that it broadcasts along one axis of a tensor of this rank."""
    return reshape(vector, [-1] + [1] * (rank - 1 - normalized_axis(axis, rank)))


def transpose(x: Value, permutation: Sequence[int]) -> Value:
    axes = [x.axis(axis) for axis in permutation]
    if isinstance(x, Folded) and x.recipe.op is ops.TRANSPOSE:  # so that tied weights are seen to be one tensor
        x, earlier = x.recipe.inputs
        axes = [x.axis(earlier.ints()[axis]) for axis in axes]
    moved = [axis for axis in axes if x.shape[axis] != 1]
    shape = [x.shape[axis] for axis in axes]
    keeps_order = sorted(axes) == list(range(x.rank)) and moved == sorted(moved)
    if keeps_order and (axes == sorted(axes) or sum(isinstance(size, Dim) for size in shape) < 2):
        return reshape(x, shape)
    return ops.TRANSPOSE(x, axes)


def move_axis(x: Value, source: int, destination: int) -> Value:
    axes = list(range(x.rank))
    axes.insert(x.axis(destination), axes.pop(x.axis(source)))
    return transpose(x, axes)


def concat(parts: Sequence[Value], axis: int = 0) -> Value:
    axis = parts[0].axis(axis)
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if len(parts) > _MOST_JOINED:
        return concat([concat(group, axis) for group in batched(parts, _MOST_JOINED, strict=False)], axis)
    return parts[0] if len(parts) == 1 else ops.CONCATENATION(*parts, axis=axis)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    if len(parts) == 1:
        return expand_dims(parts[0], axis)
    return ops.PACK(*parts, values_count=len(parts), axis=normalized_axis(axis, parts[0].rank + 1))


def unstack(x: Value, axis: int = 0, count: int | None = None) -> Sequence[Value]:
    count = x.static_size(axis) if count is None else count
    return [squeeze(x, axis)] if count == 1 else ops.UNPACK.results(x, num=count, axis=x.axis(axis))


def split(x: Value, parts: int | Sequence[Size] | Value, axis: int = 0) -> Sequence[Value]:
    """Cut into a number of equal parts, or into parts of the given sizes."""
    if not isinstance(parts, int):
        sizes = int32(parts)
        lengths = sizes.entries()
        if len(set(lengths)) > 1 or not isinstance(sizes, Const):
            return ops.SPLIT_V.results(x, sizes, x.axis(axis), num_splits=len(lengths))
        parts = len(lengths)
    return [x] if parts == 1 else ops.SPLIT.results(x.axis(axis), x, num_splits=parts)


def full(shape: Operand, value: Operand, dtype: DType | None = None) -> Value:
    target, scalar = int32(shape), reshape(as_value(value, dtype), [])
    return scalar if target.size == 0 else ops.FILL(target, scalar)


def zeros(shape: Operand, dtype: DType) -> Value:
    return full(shape, np.array(b"", STRING) if dtype == STRING else 0, dtype)


def arange(limit: Size | Value, dtype: DType = INT32) -> Value:
    return cast(ops.RANGE(0, int32(limit), 1), dtype)


def broadcast_to(x: Value, shape: Operand) -> Value:
    target = int32(shape)
    return x if tuple(target.entries()) == x.shape else ops.BROADCAST_TO(x, target)


def tile(x: Value, multiples: Operand) -> Value:
    times = int32(multiples)
    return x if all(entry == 1 for entry in times.entries()) else ops.TILE(x, times)


def flip(x: Value, *axes: int) -> Value:
    for axis in axes:
        x = x if x.shape[axis] == 1 else ops.REVERSE_V2(x, [x.axis(axis)])
    return x


def pad(x: Value, paddings: Operand, value: Operand = 0, mode: str = "CONSTANT") -> Value:
    """`paddings` has a (before, after) pair for each axis. The other modes are "REFLECT" and "SYMMETRIC"."""
    amounts, filler = int32(paddings), as_value(value, x.dtype)
    if all(entry == 0 for entry in amounts.entries()):
        return x
    if mode != "CONSTANT":
        return ops.MIRROR_PAD(x, amounts, mode=mode)
    return ops.PAD(x, amounts) if isinstance(filler, Const) and filler.is_all(0) else ops.PADV2(x, amounts, filler)
