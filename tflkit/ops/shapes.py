"""Ops that make tensors of a shape, or rearrange whole ones."""

from typing import Any

import numpy as np

from tflkit.errors import ConversionError
from tflkit.ir import Array, Const, DType, Size, Type, Value, dims
from tflkit.ir.dtypes import (
    BOOL,
    COMPLEX64,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    STRING,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
)
from tflkit.ir.op import AxisRoles
from tflkit.ir.values import normalized_axis
from tflkit.ops.registry import (
    ALL_INPUTS,
    ONLY_INT8,
    SHARED_SCALE,
    builtin,
    common_dtype,
    input_named,
    may_mean_rest,
    only_input,
    option_set,
    rank_above,
    replaced,
    require,
    require_few_parts,
    sizes_in,
)

_MOVES: dict[str, Any] = {"moves_data": True, "scaling": SHARED_SCALE}
_COMMON = (FLOAT32, INT32, INT64, INT8, UINT8, INT16)


def _unless_computed(size: Size, *parameters: Value) -> Size:
    """A number that only the runtime learns must not become a term of a size: no shape could tell it later."""
    return dims.unknown() if any(None in parameter.entries() for parameter in parameters) else size


def _margins(amounts: Value) -> list[Size | None]:
    """The sum of each (before, after) pair, or None where only the runtime learns it."""
    entries = amounts.entries()
    pairs = zip(entries[::2], entries[1::2], strict=True)
    return [None if before is None or after is None else before + after for before, after in pairs]


def reshaped(x: Value, shape: Value) -> tuple[Size, ...]:
    """The sizes in `shape`, with a -1 worked out."""
    sizes = sizes_in(shape)
    if -1 in sizes:
        # Beside a size of zero any number would fit. TensorFlow then leaves the zeros on both sides out.
        whole = dims.product(size for size in x.shape if size != 0) if 0 in sizes else x.size
        rest = dims.product(size for size in sizes if size not in (0, -1))
        sizes[sizes.index(-1)] = _unless_computed(whole // rest, shape)
    elif dims.product(sizes) != x.size:
        others = dims.product(size for size in sizes if not may_mean_rest(size))
        doubtful = [axis for axis, size in enumerate(sizes) if may_mean_rest(size)]
        for axis in doubtful:
            is_settled = len(doubtful) == 1 and isinstance(others, int) and others > 0
            sizes[axis] = x.size // others if is_settled else dims.unknown()
    if not dims.may_equal(dims.product(sizes), x.size) or any(size < 0 for size in sizes if isinstance(size, int)):
        raise ConversionError(f"{x.type} cannot be reshaped to {shape.entries()}")
    return tuple(sizes)


def _pad(x: Array, paddings: Array, value: Array | int = 0) -> Array:
    padded = np.full(x.shape + paddings.sum(axis=1), value, x.dtype)
    padded[tuple(slice(before, before + size) for (before, _), size in zip(paddings, x.shape, strict=True))] = x
    return padded


def _padded(x: Value, paddings: Value) -> Type:
    require(paddings.size == 2 * x.rank, f"it needs two paddings for each axis of {x.type}")
    pairs = zip(x.shape, _margins(paddings), strict=True)
    return x.type.with_shape(dims.unknown() if margin is None else size + margin for size, margin in pairs)


def _block_sizes(x: Value, block: Value, margins: Value) -> list[Size]:
    blocks = sizes_in(block)
    require(len(blocks) < x.rank and margins.size == 2 * len(blocks), f"its blocks or margins do not fit {x.type}")
    return blocks


def _bitcast(x: Array, *, dtype: DType) -> Array:
    last = [] if x.dtype.itemsize == dtype.itemsize else [x.dtype.itemsize // dtype.itemsize]
    shape = x.shape[:-1] if x.dtype.itemsize < dtype.itemsize else (*x.shape, *last)
    return np.ascontiguousarray(x).reshape(-1).view(dtype).reshape(shape)


def _split_unevenly(x: Array, sizes: Array, axis: Array, *, num_splits: int) -> list[Array]:
    sizes = np.where(sizes < 0, x.shape[axis.item()] - sizes.sum() - 1, sizes)
    return np.split(x, np.cumsum(sizes)[:-1], axis.item())


def _range(start: Array, limit: Array, delta: Array) -> Array:
    return np.asarray(start + np.arange(_range_length(start, limit, delta)).astype(start.dtype) * delta)


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    require(delta != 0, "the step of a range is zero")
    if start.dtype.kind == "f":
        return max(int(np.ceil((limit - start) / delta)), 0)
    return len(range(start.item(), limit.item(), delta.item()))


# fmt: off
@builtin(options="ShapeOptions", since="1.10")
def SHAPE(x: Value, *, out_type: DType = INT32) -> Type:
    return Type(out_type, (x.rank,))


@builtin(kernel=lambda x, shape: x.reshape(shape.ravel()), reshapes=True, **_MOVES)
def RESHAPE(x: Value, shape: Value) -> Type:
    return x.type.with_shape(reshaped(x, shape))


@builtin(kernel=lambda x, axis: np.expand_dims(x, axis.item()), since="1.10", reshapes=True, **_MOVES)
def EXPAND_DIMS(x: Value, axis: Value) -> Type:
    at = normalized_axis(axis.item(), x.rank + 1)
    return x.type.with_shape((*x.shape[:at], 1, *x.shape[at:]))


@builtin(
    kernel=lambda x, *, squeeze_dims: np.squeeze(x, squeeze_dims or None), options="SqueezeOptions", since="1.6",
    reshapes=True, versions={2: ("2.5", STRING)}, **_MOVES,
)
def SQUEEZE(x: Value, *, squeeze_dims: tuple[int, ...] = ()) -> Type:
    axes = {x.axis(axis) for axis in squeeze_dims} or {axis for axis, size in enumerate(x.static_shape) if size == 1}
    return x.type.with_shape(size for axis, size in enumerate(x.shape) if axis not in axes)


@builtin(kernel=_bitcast, since="2.13")
def BITCAST(x: Value, *, dtype: DType) -> Type:
    """A narrower type adds a last axis, and a wider one takes it away. The file has `dtype` as the result's type."""
    if x.dtype.itemsize < dtype.itemsize:
        dims.unify([x.shape[-1], dtype.itemsize // x.dtype.itemsize])
        return Type(dtype, x.shape[:-1])
    parts = x.dtype.itemsize // dtype.itemsize
    return Type(dtype, (*x.shape, parts) if parts > 1 else x.shape)


@builtin(
    kernel=np.transpose, since="1.6", dtypes=(*_COMMON, BOOL), max_rank=6, **_MOVES,
    versions={2: ("1.14", INT8), 3: ("1.15", BOOL), 4: ("2.3", rank_above(4)), 5: ("2.4", INT16),
              6: ("2.12", rank_above(5)), 7: ("2.20", input_named(0, "int4")),
              8: ("2.22", lambda node: rank_above(6)(node) or input_named(0, "bfloat16")(node)), 9: ("2.23", FLOAT16)},
)
def TRANSPOSE(x: Value, permutation: Value) -> Type:
    if not isinstance(permutation, Const):
        return x.type.with_shape(dims.unknown() for _ in x.shape)
    axes = [x.axis(axis) for axis in permutation.ints()]
    require(sorted(axes) == list(range(x.rank)), f"{axes} is no permutation of the axes of {x.type}")
    return x.type.with_shape(x.shape[axis] for axis in axes)


@builtin(
    kernel=lambda *parts, axis: np.concatenate(parts, axis), options="ConcatenationOptions",
    dtypes=(*_COMMON, BOOL, UINT32), max_rank=6, data=ALL_INPUTS, layout=AxisRoles(option="axis"), **_MOVES,
    versions={2: ("1.14", INT8), 3: ("2.3", INT16), 4: ("2.14", UINT32), 5: ("2.21", input_named(0, "int4")),
              6: ("2.23", FLOAT16)},
)
def CONCATENATION(*parts: Value, axis: int = 0) -> Type:
    along = parts[0].axis(axis)
    columns = zip(*(part.shape for part in parts), strict=True)
    shape = tuple(sum(sizes) if index == along else dims.unify(sizes) for index, sizes in enumerate(columns))
    return Type(common_dtype(parts), shape, parts[0].quantization)


@builtin(
    kernel=lambda *parts, values_count, axis: np.stack(parts, axis), options="PackOptions", since="1.11",
    dtypes=(*_COMMON, UINT32), data=ALL_INPUTS, **_MOVES,
    versions={2: ("1.14", INT8), 3: ("2.3", INT16), 4: ("2.14", UINT32)},
)
def PACK(*parts: Value, values_count: int, axis: int = 0) -> Type:
    shape = [dims.unify(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
    shape.insert(normalized_axis(axis, len(shape) + 1), values_count)
    return Type(common_dtype(parts), tuple(shape), parts[0].quantization)


@builtin(
    kernel=lambda x, *, num, axis: list(np.moveaxis(x, axis, 0)), options="UnpackOptions", since="1.11",
    dtypes=(FLOAT32, INT32, INT8, UINT8, INT16, BOOL), **_MOVES,
    versions={2: ("1.14", (INT8, UINT8)), 3: ("2.2", BOOL), 4: ("2.3", INT16),
              5: ("2.22", input_named(0, "float16", "bfloat16"))},
)
def UNPACK(x: Value, *, num: int, axis: int = 0) -> list[Type]:
    require_few_parts(num)
    dims.unify([x.shape[axis], num])
    return [x.type.with_shape(replaced(x.shape, x.axis(axis)))] * num


@builtin(
    kernel=lambda axis, x, *, num_splits: np.split(x, num_splits, axis.item()), options="SplitOptions",
    dtypes=(FLOAT32, INT32, INT8, UINT8, INT16), max_rank=6, data=only_input(1), layout=AxisRoles(axes=0), **_MOVES,
    versions={2: ("1.14", INT8), 3: ("1.14", INT32), 4: ("2.3", INT16)},
)
def SPLIT(axis: Value, x: Value, *, num_splits: int) -> list[Type]:
    require_few_parts(num_splits)
    if not isinstance(axis, Const):
        return [x.type.with_shape(dims.unknown() for _ in x.shape)] * num_splits
    along = x.axis(axis.item())
    require(dims.may_equal(x.shape[along] % num_splits, 0), f"{x.type} does not split into {num_splits} equal parts")
    return [x.type.with_shape(replaced(x.shape, along, x.shape[along] // num_splits))] * num_splits


@builtin(
    kernel=_split_unevenly, options="SplitVOptions", since="1.13.1", dtypes=_COMMON, layout=AxisRoles(axes=2),
    versions={2: ("2.3", INT8)}, **_MOVES,
)
def SPLIT_V(x: Value, sizes: Value, axis: Value, *, num_splits: int) -> list[Type]:
    require_few_parts(num_splits)
    if not isinstance(axis, Const):
        return [x.type.with_shape(dims.unknown() for _ in x.shape) for _ in range(num_splits)]
    along, lengths = x.axis(axis.item()), sizes_in(sizes)
    rest = _unless_computed(x.shape[along] - sum(length for length in lengths if length != -1), sizes)
    if -1 not in lengths and rest != 0:
        lengths = [dims.unknown() if may_mean_rest(length) else length for length in lengths]
    return [x.type.with_shape(replaced(x.shape, along, rest if length == -1 else length)) for length in lengths]


@builtin(
    kernel=np.tile, since="1.10.1", dtypes=(FLOAT32, INT32, INT64, INT8, UINT8, BOOL, STRING),
    layout=AxisRoles(rows=(1,)), versions={2: ("2.2", STRING), 3: ("2.8", INT8)}, scaled_dtypes=ONLY_INT8, **_MOVES,
)
def TILE(x: Value, multiples: Value) -> Type:
    pairs = zip(x.shape, multiples.entries(), strict=True)
    return x.type.with_shape(dims.unknown() if times is None else size * times for size, times in pairs)


@builtin(
    kernel=lambda x, shape: np.broadcast_to(x, tuple(shape)), since="2.5", max_rank=8, **_MOVES,
    dtypes=(*_COMMON, BOOL, UINT16, UINT32, UINT64, FLOAT16, FLOAT64, COMPLEX64),
    versions={2: ("2.5", lambda node: True), 3: ("2.5", (INT8, INT16))},  # no runtime has a version 1
)
def BROADCAST_TO(x: Value, shape: Value) -> Type:
    sizes = tuple(sizes_in(shape))
    dims.broadcast(x.shape, sizes)
    return x.type.with_shape(sizes)


@builtin(
    kernel=lambda shape, value: np.broadcast_to(value, tuple(shape)), since="1.13", data=only_input(1),
    dtypes=(FLOAT32, INT32, INT64, INT8, INT16, BOOL, STRING), **_MOVES,
    versions={2: ("2.3", (BOOL, STRING)), 3: ("2.5", (INT8, INT16)), 4: ("2.12", FLOAT16)},
)
def FILL(shape: Value, value: Value) -> Type:
    return value.type.with_shape(sizes_in(shape))


@builtin(kernel=_range, since="1.13", dtypes=(FLOAT32, INT32, INT64), data=ALL_INPUTS, versions={2: ("2.14", INT64)})
def RANGE(start: Value, limit: Value, delta: Value) -> Type:
    length: Size = dims.unknown()
    if all(isinstance(bound, Const) for bound in (start, limit, delta)):
        length = _range_length(start.array, limit.array, delta.array)
    elif not start.is_float and delta.entries() == [1]:
        length = _unless_computed(sizes_in(limit)[0] - sizes_in(start)[0], start, limit)
    return Type(common_dtype([start, limit, delta]), (length,))


_PADS: dict[str, Any] = {
    "kernel": _pad, "dtypes": _COMMON, "max_rank": 5, "layout": AxisRoles(rows=(1,)), "scaling": SHARED_SCALE,
    "versions": {2: ("1.14", INT8), 3: ("2.4", INT16), 4: ("2.6", rank_above(4)), 5: ("2.20", BOOL)},
}


@builtin(**_PADS)
def PAD(x: Value, paddings: Value) -> Type:
    return _padded(x, paddings)


@builtin(since="1.9", data=slice(0, 3, 2), moves_data=True, **_PADS)
def PADV2(x: Value, paddings: Value, value: Value) -> Type:
    return _padded(x, paddings)


@builtin(
    kernel=lambda x, paddings, *, mode: np.pad(x, paddings, mode.lower()), options="MirrorPadOptions", since="1.13.1",
    dtypes=_COMMON, layout=AxisRoles(rows=(1,)), versions={2: ("2.3", INT8), 3: ("2.13", INT16)}, **_MOVES,
)
def MIRROR_PAD(x: Value, paddings: Value, *, mode: str = "REFLECT") -> Type:
    return _padded(x, paddings)


@builtin(
    kernel=lambda x, axes: np.flip(x, tuple(axes)), since="1.14", dtypes=(*_COMMON, BOOL), layout=AxisRoles(axes=1),
    versions={2: ("2.2", BOOL), 3: ("2.5", INT8)}, **_MOVES,
)
def REVERSE_V2(x: Value, axes: Value) -> Type:
    """Kernels differ in how many axes they take. One is always safe."""
    return x.type


_BLOCKS: dict[str, Any] = {"dtypes": (FLOAT32, INT32, INT64, INT8, UINT8), **_MOVES}


@builtin(options="SpaceToDepthOptions", scaled_dtypes=ONLY_INT8, versions={2: ("1.14", INT8)}, **_BLOCKS)
def SPACE_TO_DEPTH(x: Value, *, block_size: int) -> Type:
    batch, height, width, depth = x.shape
    return x.type.with_shape((batch, height // block_size, width // block_size, depth * block_size**2))


@builtin(options="DepthToSpaceOptions", scaled_dtypes=ONLY_INT8, since="2.1", versions={2: ("2.5", INT8)}, **_BLOCKS)
def DEPTH_TO_SPACE(x: Value, *, block_size: int) -> Type:
    batch, height, width, depth = x.shape
    return x.type.with_shape((batch, height * block_size, width * block_size, depth // block_size**2))


_BATCH_VERSIONS = {2: ("1.14", INT8), 3: ("2.3", lambda node: node.output.rank != 4), 4: ("2.13", INT16)}


@builtin(since="1.6", max_rank=4, versions=_BATCH_VERSIONS, **_BLOCKS)
def SPACE_TO_BATCH_ND(x: Value, block: Value, paddings: Value) -> Type:
    """For ranks 3 and 4, with a block size for each axis but the first and the last."""
    blocks = _block_sizes(x, block, paddings)
    rows = zip(x.shape[1:], blocks, _margins(paddings), strict=False)
    spatial = [dims.unknown() if margin is None else (size + margin) // width for size, width, margin in rows]
    outer = [_unless_computed(size, block) for size in (x.shape[0] * dims.product(blocks), *spatial)]
    return x.type.with_shape((*outer, *x.shape[len(outer) :]))


@builtin(since="1.6", max_rank=4, versions=_BATCH_VERSIONS, **_BLOCKS)
def BATCH_TO_SPACE_ND(x: Value, block: Value, crops: Value) -> Type:
    blocks = _block_sizes(x, block, crops)
    rows = zip(x.shape[1:], blocks, _margins(crops), strict=False)
    spatial = [dims.unknown() if margin is None else size * width - margin for size, width, margin in rows]
    outer = [_unless_computed(size, block) for size in (x.shape[0] // dims.product(blocks), *spatial)]
    return x.type.with_shape((*outer, *x.shape[len(outer) :]))


_RESIZES: dict[str, Any] = {"dtypes": (FLOAT32,), "scaling": SHARED_SCALE}


@builtin(
    options="ResizeBilinearOptions", since="1.7", **_RESIZES,
    versions={2: ("1.14", INT8), 3: ("2.2", option_set("half_pixel_centers")), 4: ("2.5", INT16)},
)
def RESIZE_BILINEAR(x: Value, size: Value) -> Type:
    return x.type.with_shape((x.shape[0], *sizes_in(size), x.shape[3]))


@builtin(
    options="ResizeNearestNeighborOptions", since="1.13.1", **_RESIZES,
    versions={2: ("1.14", INT8), 3: ("2.3", option_set("half_pixel_centers", "align_corners")), 4: ("2.4", INT16)},
)
def RESIZE_NEAREST_NEIGHBOR(x: Value, size: Value) -> Type:
    return x.type.with_shape((x.shape[0], *sizes_in(size), x.shape[3]))
# fmt: on
