"""Convolutions and pools."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Op, Size, Value
from tflkit.ir.dtypes import FLOAT32
from tflkit.legalize.keras.rules import lowers_layer
from tflkit.legalize.keras.walker import Site
from tflkit.ops.registry import require_few_parts

type PerAxis = int | Sequence[int]

CHANNELS_LAST = "channels_last"
_IMPLIED = ("filters", "kernel_size", "use_bias", "groups", "depth_multiplier", "rank")


def ranked(pattern: str, ranks: Sequence[int] = (1, 2, 3)) -> list[str]:
    return [pattern.format(rank) for rank in ranks]


def is_channels_first(data_format: str | None) -> bool:
    if data_format not in (None, CHANNELS_LAST, "channels_first"):
        raise ConversionError(f"there is no data format {data_format!r}")
    return data_format == "channels_first"


def per_axis(setting: PerAxis, count: int) -> list[int]:
    return [setting] * count if isinstance(setting, int) else list(setting)


def slide(
    convolve: Callable[..., Value],
    x: Value,
    kernel: Value,
    strides: PerAxis,
    padding: str,
    data_format: str | None,
    dilation_rate: PerAxis,
) -> Value:
    """Apply one of the convolutions of `emit` with the settings of Keras."""
    rank = kernel.rank - 2
    dilations = per_axis(dilation_rate, rank)
    amounts = [((kernel.shape[0] - 1) * dilations[0], 0)] if padding == "causal" else _padding(padding)
    batch = x.shape[: x.rank - rank - 1]  # may be several axes
    images = x if len(batch) == 1 else emit.reshape(x, [-1, *x.shape[len(batch) :]])
    y = emit.in_layout(
        is_channels_first(data_format),
        lambda x: convolve(x, kernel, per_axis(strides, rank), dilations, amounts),
        images,
    )
    return y if len(batch) == 1 else emit.reshape(y, [*batch, *y.shape[1:]])


def slide_transposed(
    x: Value,
    kernel: Value,
    strides: PerAxis,
    padding: str,
    data_format: str | None,
    dilation_rate: PerAxis,
    output_padding: PerAxis | None,
) -> Value:
    rank = kernel.rank - 2
    extras: Sequence[int | None] = [None] * rank if output_padding is None else per_axis(output_padding, rank)

    def transposed(x: Value, kernel: Value, strides: list[int], dilations: list[int], padding: str) -> Value:
        windows = [(size - 1) * dilation + 1 for size, dilation in zip(kernel.static_shape, dilations, strict=False)]
        sizes = list(map(partial(_transposed_size, padding), x.shape[1:-1], windows, strides, extras, strict=True))
        return emit.convolve_transposed(x, kernel, sizes, strides, dilations, padding)

    return slide(transposed, x, kernel, strides, padding, data_format, dilation_rate)


def _transposed_size(padding: str, size: Size, window: int, stride: int, extra: int | None) -> Size:
    if extra is None:
        return size * stride + (max(window - stride, 0) if padding == "VALID" else 0)
    return (size - 1) * stride + (window if padding == "VALID" else window % 2) + extra


def pool(op: Op, x: Value, pool_size: PerAxis, strides: PerAxis | None, padding: str, data_format: str | None) -> Value:
    window, steps = per_axis(pool_size, x.rank - 2), per_axis(strides or pool_size, x.rank - 2)
    return emit.in_layout(
        is_channels_first(data_format), lambda x: emit.pool(op, x, window, steps, _padding(padding)), x
    )


def _padding(padding: str) -> str:
    if padding.lower() not in ("same", "valid"):
        raise ConversionError(f"there is no padding {padding!r}")
    return padding.upper()


def _kernel(site: Site, role: str) -> Value:
    if site.context.model.backend == "theano":
        raise ConversionError("it was trained with Theano, which mirrors kernels; save it again with TensorFlow")
    return site.weight(role)


def _finish(site: Site, y: Value, activation: Any, data_format: str | None, kernel: Value) -> Value:
    return site.finish(y, activation, 1 - kernel.rank if is_channels_first(data_format) else -1)


@lowers_layer(
    *ranked("Conv{}D"),
    *ranked("DepthwiseConv{}D", (1, 2)),
    *ranked("SeparableConv{}D", (1, 2)),
    ignores=_IMPLIED,
    floating=True,
)
def convolution(
    x: Value,
    *,
    site: Site,
    strides: PerAxis = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: PerAxis = 1,
    activation: Any = None,
) -> Value:
    is_depthwise = "depthwise_kernel" in site.layer.weights
    kernel = _kernel(site, "depthwise_kernel" if is_depthwise else "kernel")
    y = slide(
        emit.convolve_depthwise if is_depthwise else emit.convolve,
        x,
        kernel,
        strides,
        padding,
        data_format,
        dilation_rate,
    )
    if pointwise := site.optional_weight("pointwise_kernel"):
        y = slide(emit.convolve, y, pointwise, 1, "valid", data_format, 1)
    return _finish(site, y, activation, data_format, kernel)


@lowers_layer(*ranked("Conv{}DTranspose"), ignores=_IMPLIED, floating=True)
def transposed_convolution(
    x: Value,
    *,
    site: Site,
    strides: PerAxis = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: PerAxis = 1,
    output_padding: PerAxis | None = None,
    activation: Any = None,
) -> Value:
    kernel = _kernel(site, "kernel")
    y = slide_transposed(x, kernel, strides, padding, data_format, dilation_rate, output_padding)
    return _finish(site, y, activation, data_format, kernel)


@lowers_layer(*ranked("MaxPooling{}D"), *ranked("AveragePooling{}D"))
def pooling(
    x: Value,
    *,
    site: Site,
    pool_size: PerAxis,
    strides: PerAxis | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Value:
    op = ops.MAX_POOL_2D if "Max" in site.layer.kind else ops.AVERAGE_POOL_2D
    return pool(op, x, pool_size, strides, padding, data_format)


def _spatial_axes(x: Value, data_format: str | None) -> range:
    return range(2, x.rank) if is_channels_first(data_format) else range(1, x.rank - 1)


@lowers_layer(*ranked("GlobalMaxPooling{}D"))
def global_max_pooling(x: Value, *, data_format: str | None = None, keepdims: bool = False) -> Value:
    return emit.reduce(ops.REDUCE_MAX, x, _spatial_axes(x, data_format), keepdims)


@lowers_layer(*ranked("GlobalAveragePooling{}D"), floating=True)
def global_average_pooling(
    x: Value, *, data_format: str | None = None, keepdims: bool = False, mask: Value | None = None
) -> Value:
    axes = _spatial_axes(x, data_format)
    if mask is None or x.rank != 3:
        return emit.mean(x, axes, keepdims)
    counted = emit.expand_dims(emit.cast(mask, FLOAT32), 1 if is_channels_first(data_format) else 2)
    return emit.total(x * counted, axes, keepdims) / emit.total(counted, axes, keepdims)


@lowers_layer(*ranked("AdaptiveMaxPooling{}D"), *ranked("AdaptiveAveragePooling{}D"), floating=True)
def adaptive_pooling(x: Value, *, site: Site, output_size: PerAxis, data_format: str | None = None) -> Value:
    sizes = [x.static_size(axis) for axis in _spatial_axes(x, data_format)]
    counts = per_axis(output_size, len(sizes))
    is_max = "Max" in site.layer.kind
    if all(size % count == 0 for size, count in zip(sizes, counts, strict=True)):
        window = [size // count for size, count in zip(sizes, counts, strict=True)]
        return pool(ops.MAX_POOL_2D if is_max else ops.AVERAGE_POOL_2D, x, window, window, "valid", data_format)
    for axis, size, count in zip(_spatial_axes(x, data_format), sizes, counts, strict=True):
        require_few_parts(count)
        bins = [emit.slice_axis(x, axis, at * size // count, -(-(at + 1) * size // count)) for at in range(count)]
        x = emit.concat([emit.reduce(ops.REDUCE_MAX if is_max else ops.MEAN, part, axis, True) for part in bins], axis)
    return x


@lowers_layer(*ranked("LocallyConnected{}D", (1, 2)), ignores=("filters", "use_bias"), floating=True)
def locally_connected(
    x: Value,
    *,
    site: Site,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    padding: str = "valid",
    data_format: str | None = None,
    activation: Any = None,
    implementation: int = 1,
) -> Value:
    """The kernel has one matrix for each position of the window."""
    if implementation != 1 or padding != "valid" or is_channels_first(data_format):
        raise ConversionError("only implementation 1 with the channels last is supported; export a SavedModel instead")
    for axis, (width, stride) in enumerate(zip(kernel_size, strides, strict=True), 1):
        require_few_parts(width)
        count = (x.static_size(axis) - width) // stride + 1
        taps = [emit.slice_axis(x, axis, tap, tap + (count - 1) * stride + 1, stride) for tap in range(width)]
        x = emit.stack(taps, -2)
    kernel, places = site.weight("kernel"), x.shape[: 1 + len(strides)]
    y = emit.einsum("bpi,pio->bpo", emit.reshape(x, [x.shape[0], *kernel.shape[:2]]), kernel)
    return site.finish(emit.reshape(y, [*places, kernel.shape[-1]]), activation)
