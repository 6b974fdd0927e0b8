"""Convolutions and pools over one to three spatial axes, with the channels last.

Filters are laid out as in TensorFlow: the spatial axes, then input and output channels.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tflkit import ops
from tflkit.emit.indexing import slice_axis
from tflkit.emit.shapes import concat, expand_dims, int32, move_axis, pad, reshape, split, squeeze, zeros
from tflkit.errors import ConversionError
from tflkit.ir import Op, Size, Value, dims
from tflkit.ir.dtypes import INT32

__all__ = ["Padding", "convolve", "convolve_depthwise", "convolve_transposed", "in_layout", "pool", "same_padding"]

type Padding = str | Sequence[Sequence[Size]]
"""Either "SAME", "VALID", or a (before, after) pair for each spatial axis."""


def in_layout(channels_first: bool, apply: Callable[[Value], Value], x: Value) -> Value:
    """Use a channels-last operation on either layout. The transposes between two such uses cancel later."""
    return move_axis(apply(move_axis(x, 1, -1)), -1, 1) if channels_first else apply(x)


def same_padding(size: Size, window: int, stride: int) -> tuple[Size, Size]:
    """What "SAME" adds before and after one axis. `window` counts the holes of a dilated filter."""
    if window == 1:
        return 0, 0
    amount = ((size + stride - 1) // stride - 1) * stride + window - size
    if isinstance(amount, int):
        amount = max(amount, 0)
    elif window < stride:
        raise ConversionError("it needs a fixed image size; give shapes with --input")
    return amount // 2, amount - amount // 2


def convolve(x: Value, filters: Value, strides: Sequence[int], dilations: Sequence[int], padding: Padding) -> Value:
    """Filters with fewer input channels than `x` has make a grouped convolution."""
    if not isinstance(padding, str):
        x, padding = pad(x, [(0, 0), *padding, (0, 0)]), "VALID"
    if x.rank == 3:
        return squeeze(convolve(expand_dims(x, 1), expand_dims(filters, 0), (1, *strides), (1, *dilations), padding), 1)
    depth, units = filters.shape[-2:]
    groups = x.shape[-1] // depth if isinstance(x.shape[-1], int) else 1
    options = _sliding_options(strides, dilations, padding)
    bias = zeros([units], x.dtype)  # the kernels insist on one
    if x.rank == 4 and depth == 1 and groups != 1:
        weights = reshape(filters, [1, *filters.shape[:2], units])
        return ops.DEPTHWISE_CONV_2D(x, weights, bias, depth_multiplier=units // groups, **options)
    if x.rank == 4:
        return ops.CONV_2D(x, move_axis(filters, -1, 0), bias, **options)
    if groups == 1:
        return ops.CONV_3D(x, filters, bias, **options)
    return _by_group(x, filters, lambda part, its_filters: convolve(part, its_filters, strides, dilations, padding))


def convolve_depthwise(
    x: Value, filters: Value, strides: Sequence[int], dilations: Sequence[int], padding: Padding
) -> Value:
    """The last two axes of the filters are the channels and their multiplier."""
    *window, channels, multiplier = filters.shape
    x = reshape(x, [*x.shape[:-1], dims.unify([x.shape[-1], channels])])
    return convolve(x, reshape(filters, [*window, 1, channels * multiplier]), strides, dilations, padding)


def convolve_transposed(
    x: Value,
    filters: Value,
    output_size: Sequence[Size | Value],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
) -> Value:
    """The gradient of `convolve` by its input, whose spatial sizes are `output_size`."""
    if not isinstance(padding, str):
        padded = [size + before + after for size, (before, after) in zip(output_size, padding, strict=True)]
        y = convolve_transposed(x, filters, padded, strides, dilations, "VALID")
        for axis, (before, after) in enumerate(padding, 1):
            y = slice_axis(y, axis, before, -after or None)
        return y
    if x.rank == 3:
        x, filters = expand_dims(x, 1), expand_dims(filters, 0)
        return squeeze(convolve_transposed(x, filters, (1, *output_size), (1, *strides), (1, *dilations), padding), 1)
    shape = int32([x.shape[0], *output_size, filters.shape[-2]])
    if x.rank == 5:
        return ops.CONV_3D_TRANSPOSE(shape, filters, x, **_sliding_options(strides, dilations, padding))
    for axis, dilation in enumerate(dilations):
        filters = with_holes(filters, axis, dilation)
    weights = move_axis(filters, -2, 0)
    # XNNPACK of runtime 2.14 crashes on a stride longer than the result. There is just one step then, of any length.
    stride_h, stride_w = (
        min(stride, size or 1) if isinstance(size, int) else stride
        for stride, size in zip(strides, output_size, strict=True)
    )
    return ops.TRANSPOSE_CONV(shape, weights, x, None, padding=padding, stride_h=stride_h, stride_w=stride_w)


def pool(op: Op, x: Value, window: Sequence[int], strides: Sequence[int], padding: Padding) -> Value:
    """`op` is `ops.MAX_POOL_2D` or `ops.AVERAGE_POOL_2D`. Only the former takes explicit padding."""
    if not isinstance(padding, str):
        lowest = -np.inf if x.is_float else np.iinfo(x.dtype).min
        x, padding = pad(x, [(0, 0), *padding, (0, 0)], lowest), "VALID"
    if all(size == 1 for size in window):  # XNNPACK refuses such a pool, or ignores its strides
        return x[(slice(None), *(slice(None, None, stride) for stride in strides))]
    if x.rank == 3:
        return squeeze(pool(op, expand_dims(x, 1), (1, *window), (1, *strides), padding), 1)
    if x.rank == 4:
        (height, width), (stride_h, stride_w) = window, strides
        return op(x, padding=padding, filter_height=height, filter_width=width, stride_h=stride_h, stride_w=stride_w)
    # Both pools are separable: within each plane first, then across the planes.
    batch, depth, *plane, channels = x.shape
    planes = pool(op, reshape(x, [batch * depth, *plane, channels]), window[1:], strides[1:], padding)
    plane = list(planes.shape[1:3])
    columns = reshape(planes, [batch, depth, dims.product(plane), channels])
    y = pool(op, columns, (window[0], 1), (strides[0], 1), padding)
    return reshape(y, [batch, y.shape[1], *plane, channels])


def _sliding_options(strides: Sequence[int], dilations: Sequence[int], padding: str) -> dict[str, Any]:
    options: dict[str, Any] = {"padding": padding}
    for axis, stride, dilation in zip("dhw"[-len(strides) :], strides, dilations, strict=True):
        options |= {f"stride_{axis}": stride, f"dilation_{axis}_factor": dilation}
    return options


def _by_group(x: Value, filters: Value, apply: Callable[[Value, Value], Value]) -> Value:
    groups = x.static_size(-1) // filters.static_size(-2)
    return concat(list(map(apply, split(x, groups, -1), split(filters, groups, -1), strict=True)), -1)


def with_holes(filters: Value, axis: int, dilation: int) -> Value:
    """Put `dilation - 1` zeros between neighbours along one axis."""
    if dilation == 1:
        return filters
    amounts = np.zeros((filters.rank + 1, 2), INT32)
    amounts[axis + 1, 1] = dilation - 1
    shape = [size * dilation if index == axis else size for index, size in enumerate(filters.shape)]
    return slice_axis(reshape(pad(expand_dims(filters, axis + 1), amounts), shape), axis, stop=1 - dilation)
