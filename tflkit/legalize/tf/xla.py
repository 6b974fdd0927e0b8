"""The ops of XLA that TensorFlow code calls directly."""

from collections.abc import Sequence
from string import ascii_letters

from tflkit import emit, ops
from tflkit.emit.windows import with_holes
from tflkit.ir import DType, Value, as_value
from tflkit.ir.dtypes import FLOAT32, is_float
from tflkit.legalize.operands import Lowered
from tflkit.legalize.rules import lowers
from tflkit.ops.registry import require
from tflkit.readers.records import message_in


@lowers("XlaDynamicUpdateSlice")
def dynamic_update_slice(x: Value, update: Value, start: Value) -> Value:
    return ops.DYNAMIC_UPDATE_SLICE(x, update, emit.int32(start))


@lowers("XlaDynamicSlice")
def dynamic_slice(x: Value, start: Value, size: Value) -> Value:
    """A window that reaches outside is moved back in."""
    return emit.window(x, emit.clip(emit.int32(start), 0, emit.shape_of(x) - emit.int32(size)), size)


@lowers("XlaOptimizationBarrier", of=object)
def barrier(*operands: Lowered) -> Sequence[Lowered]:
    return operands


@lowers("XlaBroadcastHelper")
def align_ranks(x: Value, y: Value, axes: Value) -> list[Value]:
    """`axes` tells where those of the operand of lower rank lie in the other."""
    rank, kept = max(x.rank, y.rank), axes.ints()
    added = [axis for axis in range(rank) if axis not in kept] if kept else []
    return [operand if operand.rank == rank else emit.expand_dims(operand, *added) for operand in (x, y)]


@lowers("XlaPad")
def pad(x: Value, filler: Value, before: Value, after: Value, between: Value) -> Value:
    for axis, gap in enumerate(between.ints()):
        x = _spread(x, axis, gap, filler)
    return _with_margins(x, list(zip(before.ints(), after.ints(), strict=True)), filler)


def _spread(x: Value, axis: int, gap: int, filler: Value) -> Value:
    if gap == 0:
        return x
    amounts = [(0, gap if at == axis + 1 else 0) for at in range(x.rank + 1)]
    shape = [size * (gap + 1) if at == axis else size for at, size in enumerate(x.shape)]
    spread = emit.reshape(emit.pad(emit.expand_dims(x, axis + 1), amounts, filler), shape)
    return emit.slice_axis(spread, axis, stop=-gap)


def _with_margins(x: Value, margins: Sequence[Sequence[int]], filler: Value) -> Value:
    """A negative margin cuts."""
    padded = emit.pad(x, [(max(before, 0), max(after, 0)) for before, after in margins], filler)
    return padded[
        tuple(slice(-before if before < 0 else None, after if after < 0 else None) for before, after in margins)
    ]


@lowers("XlaSort")
def sort(x: Value) -> Value:
    return emit.flip(ops.TOPK_V2.results(x, emit.int32(x.shape[-1]))[0], -1)


@lowers("XlaKeyValueSort")
def sort_by_key(keys: Value, values: Value) -> list[Value]:
    """XLA leaves the order of equal keys open."""
    descending, order = ops.TOPK_V2.results(keys, emit.int32(keys.shape[-1]))
    return [emit.flip(x, -1) for x in (descending, emit.gather(values, order, keys.rank - 1, keys.rank - 1))]


def _as_results(x: Value, dtype: DType | None) -> Value:
    return x if dtype is None else emit.cast(x, FLOAT32 if is_float(dtype) else dtype)


@lowers("XlaDot", "XlaDotV2")
def dot(x: Value, y: Value, *, dimension_numbers: str, preferred_element_type: DType | None = None) -> Value:
    numbers = message_in(dimension_numbers, "DotDimensionNumbers")
    left, right = list(ascii_letters[: x.rank]), list(ascii_letters[x.rank : x.rank + y.rank])
    left_paired = [*numbers.lhs_batch_dimensions, *numbers.lhs_contracting_dimensions]
    right_paired = [*numbers.rhs_batch_dimensions, *numbers.rhs_contracting_dimensions]
    for own, other in zip(right_paired, left_paired, strict=True):
        right[own] = left[other]
    batch = [left[axis] for axis in numbers.lhs_batch_dimensions]
    free = [label for label in (*left, *right) if (label in left) != (label in right)]
    equation = f"{''.join(left)},{''.join(right)}->{''.join([*batch, *free])}"
    return emit.einsum(equation, *(_as_results(operand, preferred_element_type) for operand in (x, y)))


@lowers("XlaConv", "XlaConvV2")
def convolution(
    x: Value,
    filters: Value,
    strides: Value,
    padding: Value,
    input_dilations: Value,
    dilations: Value,
    groups: Value,
    *,
    dimension_numbers: str,
    preferred_element_type: DType | None = None,
    batch_group_count: int = 1,
) -> Value:
    """The number of groups follows from the shapes."""
    require(batch_group_count == 1, "it splits its batch into groups")
    axes = message_in(dimension_numbers, "ConvolutionDimensionNumbers")
    x, filters = (_as_results(operand, preferred_element_type) for operand in (x, filters))
    x = emit.transpose(x, [axes.input_batch_dimension, *axes.input_spatial_dimensions, axes.input_feature_dimension])
    features = [axes.kernel_input_feature_dimension, axes.kernel_output_feature_dimension]
    filters = emit.transpose(filters, [*axes.kernel_spatial_dimensions, *features])
    for axis, dilation in enumerate(input_dilations.ints(), 1):
        x = with_holes(x, axis, dilation)
    x = _with_margins(x, [(0, 0), *padding.array.tolist(), (0, 0)], emit.zeros([], x.dtype))
    y = emit.convolve(x, filters, strides.ints(), dilations.ints(), "VALID")
    places = [axes.output_batch_dimension, *axes.output_spatial_dimensions, axes.output_feature_dimension]
    return emit.transpose(y, [places.index(axis) for axis in range(y.rank)])


@lowers("XlaGather")
def gather(x: Value, starts: Value, sizes: Value, *, dimension_numbers: str) -> Value:
    """Each start picks a window, which is moved back in if it reaches outside."""
    numbers = message_in(dimension_numbers, "GatherDimensionNumbers")
    require(not numbers.operand_batching_dims, "it pairs a batch of operands with a batch of indices")
    starts, extents, indexed = emit.int32(starts), emit.sizes_from(sizes), list(numbers.start_index_map)
    if numbers.index_vector_dim == starts.rank:
        starts = emit.expand_dims(starts, -1)
    starts = emit.move_axis(starts, numbers.index_vector_dim, -1)
    starts = emit.clip(starts, 0, as_value([x.shape[axis] - extents[axis] for axis in indexed]))

    # The windows are first laid out as [*batch, *indexed axes, *other axes].
    order = [*indexed, *(axis for axis in range(x.rank) if axis not in indexed)]
    x = emit.window(x, [0] * x.rank, [-1 if axis in indexed else extents[axis] for axis in range(x.rank)])
    rows = emit.merge_leading(emit.transpose(x, order), len(indexed))
    batch = starts.rank - 1
    positions = emit.zeros(starts.shape[:-1], starts.dtype)
    for number, axis in enumerate(indexed):
        cells = emit.expand_dims(starts[..., number], *range(batch, batch + number + 1)) + emit.arange(extents[axis])
        positions = emit.expand_dims(positions * as_value(x.shape[axis]), -1) + cells
    collapsed = list(numbers.collapsed_slice_dims)
    windows = emit.squeeze(emit.gather(rows, positions), *(batch + order.index(axis) for axis in collapsed))

    kept = [axis for axis in order if axis not in collapsed]
    sources = list(range(batch))
    for place, axis in zip(numbers.offset_dims, sorted(kept), strict=True):
        sources.insert(place, batch + kept.index(axis))
    return emit.transpose(windows, sources)
