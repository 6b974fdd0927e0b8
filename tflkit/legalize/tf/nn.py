"""Convolutions, pools, normalizations, activations and resizes."""

import math
from collections.abc import Callable, Sequence

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Op, Value, as_value, dims
from tflkit.ir.dtypes import FLOAT32
from tflkit.legalize.rules import lowers


class Layout:
    """What a `data_format` attribute means for tensors, and for attributes with one entry per axis."""

    def __init__(self, data_format: str) -> None:
        if "VECT" in data_format:
            raise ConversionError(f"the layout {data_format} is not supported")
        self.channels_first = data_format.startswith("NC")
        self.channel_axis = 1 if self.channels_first else -1

    def spatial[T](self, per_axis: Sequence[T]) -> Sequence[T]:
        return per_axis[2:] if self.channels_first else per_axis[1:-1]

    def steps(self, per_axis: Sequence[int]) -> Sequence[int]:
        """Strides, dilations or a window, which the kernels have for spatial axes alone."""
        if (per_axis[0], per_axis[self.channel_axis]) != (1, 1):
            raise ConversionError(f"{list(per_axis)} steps over the batch or the channels")
        return self.spatial(per_axis)

    def padding(self, padding: str, explicit: Sequence[int]) -> emit.Padding:
        return self.spatial(list(zip(explicit[::2], explicit[1::2], strict=True))) if padding == "EXPLICIT" else padding

    def apply(self, operation: Callable[[Value], Value], x: Value) -> Value:
        return emit.in_layout(self.channels_first, operation, x)

    def per_channel(self, vector: Value, rank: int) -> Value:
        return emit.along(vector, self.channel_axis, rank)


def _lower_convolution(names: Sequence[str], convolve: Callable[..., Value]) -> None:
    @lowers(*names)
    def convolution(
        x: Value,
        filters: Value,
        *,
        strides: Sequence[int],
        padding: str,
        data_format: str = "NHWC",
        dilations: Sequence[int] = (),
        explicit_paddings: Sequence[int] = (),
    ) -> Value:
        layout = Layout(data_format)
        steps = layout.steps(strides), layout.steps(dilations or [1] * len(strides))
        batch = x.shape[: 1 + x.rank - filters.rank]  # may be several axes
        images = emit.reshape(x, [-1, *x.shape[len(batch) :]]) if len(batch) > 1 else x
        y = layout.apply(lambda x: convolve(x, filters, *steps, layout.padding(padding, explicit_paddings)), images)
        return emit.reshape(y, [*batch, *y.shape[1:]]) if len(batch) > 1 else y


_lower_convolution(["Conv2D", "Conv3D"], emit.convolve)
_lower_convolution(["DepthwiseConv2dNative"], emit.convolve_depthwise)


@lowers("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def transposed_convolution(
    shape: Value,
    filters: Value,
    x: Value,
    *,
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    dilations: Sequence[int] = (),
    explicit_paddings: Sequence[int] = (),
) -> Value:
    layout = Layout(data_format)
    sizes = emit.elements(shape)
    output_size = layout.spatial(sizes) if len(sizes) == x.rank else sizes
    steps = layout.steps(strides), layout.steps(dilations or [1] * len(strides))
    amounts = layout.padding(padding, explicit_paddings)
    channels = sizes[layout.channel_axis] if len(sizes) == x.rank else None
    groups = channels // filters.static_size(-2) if isinstance(channels, int) and filters.is_static else 1

    def spread(x: Value) -> Value:
        pairs = zip(emit.split(x, groups, -1), emit.split(filters, groups, -1), strict=True)
        return emit.concat([emit.convolve_transposed(*pair, output_size, *steps, amounts) for pair in pairs], -1)

    return layout.apply(spread, x)


def _largest_of_channels(x: Value, width: int) -> Value:
    return emit.reduce(ops.REDUCE_MAX, emit.reshape(x, [*x.shape[:-1], x.shape[-1] // width, width]), -1)


def _lower_pool(names: Sequence[str], op: Op) -> None:
    @lowers(*names)
    def pool(
        x: Value,
        *,
        ksize: Sequence[int],
        strides: Sequence[int],
        padding: str,
        data_format: str = "NHWC",
        explicit_paddings: Sequence[int] = (),
    ) -> Value:
        layout = Layout(data_format)
        if op is ops.MAX_POOL_2D and (width := ksize[layout.channel_axis]) > 1:
            if strides[layout.channel_axis] != width or math.prod(ksize) * math.prod(strides) != width**2:
                raise ConversionError("a pool over channels must step by its width, and span no other axis")
            return layout.apply(lambda x: _largest_of_channels(x, width), x)
        amounts = layout.padding(padding, explicit_paddings)
        return layout.apply(lambda x: emit.pool(op, x, layout.steps(ksize), layout.steps(strides), amounts), x)


_lower_pool(["MaxPool", "MaxPool3D"], ops.MAX_POOL_2D)
_lower_pool(["AvgPool", "AvgPool3D"], ops.AVERAGE_POOL_2D)


@lowers("BiasAdd", "BiasAddV1")
def bias_add(x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    return x + Layout(data_format).per_channel(bias, x.rank)


@lowers("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
    exponential_avg_factor: float = 1.0,
) -> list[Value]:
    """After the result come the moving statistics, the statistics that were used, and space that only GPUs fill."""
    layout = Layout(data_format)
    moving = used = [mean, variance]
    if is_training:
        axes = [axis for axis in range(x.rank) if axis != x.axis(layout.channel_axis)]
        used = [emit.squeeze(moment, *axes) for moment in emit.moments(x, axes)]
        count = emit.cast(as_value(dims.product(x.shape[axis] for axis in axes)), x.dtype)
        unbiased = [used[0], used[1] * (count / emit.maximum(count - 1, 1))]
        moving = [_blended(old, new, exponential_avg_factor) for old, new in zip(moving, unbiased, strict=True)]
    y = layout.apply(lambda x: emit.normalize(x, used[0], used[1], epsilon, scale, offset), x)
    return [y, *moving, *used, as_value(0.0)]


def _blended(old: Value, new: Value, weight: float) -> Value:
    return new if weight == 1 else old * (1 - weight) + new * weight


@lowers("Relu")
def relu(x: Value) -> Value:
    return ops.RELU(x) if x.is_float else emit.maximum(x, 0)


@lowers("Relu6")
def relu6(x: Value) -> Value:
    return ops.RELU6(x) if x.is_float else emit.clip(x, 0, 6)


@lowers("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.2) -> Value:
    return ops.LEAKY_RELU(x, alpha=alpha)


@lowers("Elu")
def elu(x: Value) -> Value:
    return ops.ELU(x)


@lowers("Softmax")
def softmax(x: Value) -> Value:
    return emit.softmax(x)


@lowers("LogSoftmax")
def log_softmax(x: Value) -> Value:
    return ops.LOG_SOFTMAX(x)


lowers("Selu")(emit.selu)
lowers("Softplus")(emit.softplus)
lowers("Softsign")(emit.softsign)


@lowers("LRN")
def local_response_norm(
    x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    return ops.LOCAL_RESPONSE_NORMALIZATION(x, radius=depth_radius, bias=bias, alpha=alpha, beta=beta)


@lowers("ResizeBilinear")
def resize_bilinear(x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Value:
    image = emit.cast(x, FLOAT32)  # TensorFlow's result always is
    return ops.RESIZE_BILINEAR(image, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers)


@lowers("ResizeNearestNeighbor")
def resize_nearest(x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Value:
    return ops.RESIZE_NEAREST_NEIGHBOR(x, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers)


@lowers("DepthToSpace")
def depth_to_space(x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    return Layout(data_format).apply(lambda x: ops.DEPTH_TO_SPACE(x, block_size=block_size), x)


@lowers("SpaceToDepth")
def space_to_depth(x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    return Layout(data_format).apply(lambda x: ops.SPACE_TO_DEPTH(x, block_size=block_size), x)


@lowers("SpaceToBatchND")
def space_to_batch(x: Value, block: Value, paddings: Value) -> Value:
    return ops.SPACE_TO_BATCH_ND(x, emit.int32(block), emit.int32(paddings))


@lowers("BatchToSpaceND")
def batch_to_space(x: Value, block: Value, crops: Value) -> Value:
    return ops.BATCH_TO_SPACE_ND(x, emit.int32(block), emit.int32(crops))
