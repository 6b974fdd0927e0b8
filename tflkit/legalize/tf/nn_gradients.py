"""Gradients of convolutions, pools, normalizations and resizes."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Size, Value, dims
from tflkit.ir.dtypes import FLOAT32, INT32
from tflkit.legalize.failures import Blocked, failures_among
from tflkit.legalize.operands import Lowered, narrowed
from tflkit.legalize.rules import lowers
from tflkit.legalize.tf.nn import Layout
from tflkit.legalize.walker import Site


class _Slide(NamedTuple):
    """How a window moves along one axis of a channels-last tensor."""

    axis: int
    size: Size
    stops: Size
    width: int
    stride: int
    dilation: int
    before: Size
    after: Size

    def cells(self) -> Value:
        """The position of each cell of each stop, stop by stop. Those in the padding are out of range."""
        starts = emit.arange(self.stops) * self.stride - emit.int32(self.before)
        return emit.expand_dims(starts, 1) + emit.arange(self.width)

    def nearest_cells(self) -> Value:
        return emit.merge_leading(emit.clip(self.cells(), 0, emit.int32(self.size - 1)), 2)

    def is_inside(self) -> Value:
        return emit.cast((self.cells() >= 0) & (self.cells() < emit.int32(self.size)), FLOAT32)

    def repeat(self, y: Value) -> Value:
        """Give each cell the value of its stop."""
        return emit.gather(y, emit.arange(self.stops * self.width) // self.width, self.axis)

    def share_out(self, dy: Value, weights: Value) -> Value:
        """Add each stop's value, times a weight, to each of its cells."""
        weighted = self.repeat(dy) * weights
        return emit.scatter_add(weighted, self.nearest_cells(), self.size, self.axis)


def _slides(
    sizes: Sequence[Size],
    dy: Value,
    window: Sequence[int],
    strides: Sequence[int],
    padding: emit.Padding,
    dilations: Sequence[int] = (1, 1, 1),
) -> list[_Slide]:
    slides = []
    for index, (size, width, stride, dilation) in enumerate(zip(sizes, window, strides, dilations, strict=False)):
        if padding == "SAME":
            before, after = emit.same_padding(size, (width - 1) * dilation + 1, stride)
        else:
            before, after = (0, 0) if isinstance(padding, str) else padding[index]
        slides.append(_Slide(index + 1, size, dy.shape[index + 1], width, stride, dilation, before, after))
    return slides


def _channels_last(layout: Layout, *tensors: Value) -> list[Value]:
    return [emit.move_axis(x, 1, -1) if layout.channels_first else x for x in tensors]


def _restored(layout: Layout, x: Value) -> Value:
    return emit.move_axis(x, -1, 1) if layout.channels_first else x


def _spatial_sizes(layout: Layout, shape: Value) -> Sequence[Size]:
    sizes = layout.spatial(shape.entries())
    if None in sizes:
        raise ConversionError("it needs to know the size of the image; give shapes with --input")
    return [size for size in sizes if size is not None]


@lowers("BiasAddGrad")
def bias_gradient(dy: Value, *, data_format: str = "NHWC") -> Value:
    channels = 1 if Layout(data_format).channels_first else dy.rank - 1
    return emit.total(dy, [axis for axis in range(dy.rank) if axis != channels])


@lowers("AvgPoolGrad", "AvgPool3DGrad")
def average_pool_gradient(
    shape: Value, dy: Value, *, ksize: Sequence[int], strides: Sequence[int], padding: str, data_format: str = "NHWC"
) -> Value:
    layout = Layout(data_format)
    [dy] = _channels_last(layout, dy)
    for slide in _slides(_spatial_sizes(layout, shape), dy, layout.steps(ksize), layout.steps(strides), padding):
        inside = slide.is_inside()
        dy = slide.share_out(dy, emit.along(inside / emit.total(inside, 1, keep_dims=True), slide.axis, dy.rank))
    return _restored(layout, dy)


@lowers("MaxPoolGrad", "MaxPool3DGrad")
def max_pool_gradient(
    x: Value,
    y: Value,
    dy: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    explicit_paddings: Sequence[int] = (),
) -> Value:
    """The first largest cell takes all. Pooling one axis at a time, the last first, finds the same one."""
    layout = Layout(data_format)
    x, dy = _channels_last(layout, x, dy)
    amounts = layout.padding(padding, explicit_paddings)
    slides = _slides(x.shape[1:-1], dy, layout.steps(ksize), layout.steps(strides), amounts)
    winners = []
    for slide in reversed(slides):
        outer, inner = x.shape[: slide.axis], x.shape[slide.axis + 1 :]
        cells = emit.gather(x, slide.nearest_cells(), slide.axis)
        windows = emit.reshape(cells, [dims.product(outer) * slide.stops, slide.width, dims.product(inner)])
        first = ops.ONE_HOT(ops.ARG_MAX(windows, 1, output_type=INT32), slide.width, 1.0, 0.0, axis=1)
        winners.append(emit.reshape(first, cells.shape))
        x = emit.reshape(emit.reduce(ops.REDUCE_MAX, windows, 1), [*outer, slide.stops, *inner])
    for slide, chosen in zip(slides, reversed(winners), strict=True):
        dy = slide.share_out(dy, chosen)
    return _restored(layout, dy)


@lowers("MaxPoolGradV2")
def max_pool_gradient_v2(
    x: Value, y: Value, dy: Value, ksize: Value, strides: Value, *, padding: str, data_format: str = "NHWC"
) -> Value:
    return max_pool_gradient(
        x, y, dy, ksize=ksize.ints(), strides=strides.ints(), padding=padding, data_format=data_format
    )


def _filter_gradient(x: Value, dy: Value, shape: Sequence[int], slides: Sequence[_Slide]) -> Value:
    """A convolution in which the batch and the channels, and the strides and the dilations, change places."""
    groups = x.shape[-1] // shape[-2] if isinstance(x.shape[-1], int) else 1
    if groups > 1:
        pairs = zip(emit.split(x, groups, -1), emit.split(dy, groups, -1), strict=True)
        return emit.concat([_filter_gradient(*pair, [*shape[:-1], shape[-1] // groups], slides) for pair in pairs], -1)
    spatial = [slide.axis for slide in slides]
    images = emit.transpose(emit.reshape(x, [dy.shape[0], *x.shape[1:]]), [-1, *spatial, 0])
    strides, dilations = [slide.dilation for slide in slides], [slide.stride for slide in slides]
    gradient = emit.convolve(images, emit.move_axis(dy, 0, -2), strides, dilations, "VALID")
    wanted = [shape[-2], *shape[:-2], shape[-1]]
    return emit.move_axis(emit.window(gradient, [0] * x.rank, wanted), 0, -2)


def _depthwise_filter_gradient(x: Value, dy: Value, shape: Sequence[int], slides: Sequence[_Slide]) -> Value:
    rows = emit.reshape(dy, [-1, *shape[-2:]])
    taps = []
    for offsets in itertools.product(*map(range, shape[:-2])):
        cells = x
        for slide, offset in zip(slides, offsets, strict=True):
            cells = emit.gather(cells, emit.arange(slide.stops) * slide.stride + offset * slide.dilation, slide.axis)
        taps.append(emit.total(emit.reshape(cells, [-1, shape[-2], 1]) * rows, 0))
    return emit.reshape(emit.stack(taps), shape)


def _lower_filter_gradient(names: Sequence[str], gradient: Callable[..., Value]) -> None:
    @lowers(*names)
    def filter_gradient(
        x: Value,
        shape: Value,
        dy: Value,
        *,
        strides: Sequence[int],
        padding: str,
        data_format: str = "NHWC",
        dilations: Sequence[int] = (),
        explicit_paddings: Sequence[int] = (),
    ) -> Value:
        layout = Layout(data_format)
        x, dy = _channels_last(layout, x, dy)
        amounts, holes = layout.padding(padding, explicit_paddings), layout.steps(dilations or [1] * len(strides))
        slides = _slides(x.shape[1:-1], dy, shape.ints(), layout.steps(strides), amounts, holes)
        padded = emit.pad(x, [(0, 0), *((slide.before, slide.after) for slide in slides), (0, 0)])
        return gradient(padded, dy, shape.ints(), slides)


_lower_filter_gradient(["Conv2DBackpropFilter", "Conv3DBackpropFilterV2"], _filter_gradient)
_lower_filter_gradient(["DepthwiseConv2dNativeBackpropFilter"], _depthwise_filter_gradient)


@lowers("DepthwiseConv2dNativeBackpropInput")
def depthwise_input_gradient(
    shape: Value,
    filters: Value,
    dy: Value,
    *,
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    dilations: Sequence[int] = (1, 1, 1, 1),
    explicit_paddings: Sequence[int] = (),
) -> Value:
    """Spread the gradient out by the strides, and convolve it with the mirrored filters."""
    layout = Layout(data_format)
    [dy] = _channels_last(layout, dy)
    *window, channels, multiplier = filters.static_shape
    amounts, holes = layout.padding(padding, explicit_paddings), layout.steps(dilations)
    sizes = _spatial_sizes(layout, shape)
    slides = _slides(sizes, dy, window, layout.steps(strides), amounts, holes)
    for slide in slides:
        reach = (slide.width - 1) * slide.dilation
        positions = emit.arange(slide.stops) * slide.stride + reach
        dy = emit.scatter_add(dy, positions, slide.before + slide.size + slide.after + reach, slide.axis)
    mirrored = emit.reshape(emit.flip(filters, 0, 1), [*window, channels * multiplier, 1])
    padded = emit.convolve_depthwise(dy, mirrored, (1, 1), holes, "VALID")
    dx = emit.window(padded, [0, *(slide.before for slide in slides), 0], [-1, *sizes, -1])
    if multiplier > 1:
        dx = emit.reshape(emit.total(emit.reshape(dx, [-1, multiplier]), 1), [*dx.shape[:-1], channels])
    return _restored(layout, dx)


@lowers("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3", of=object, lazy=True)
def batch_norm_gradient(
    *operands: Lowered, epsilon: float = 1e-4, data_format: str = "NHWC", is_training: bool = True
) -> list[Value]:
    """A sixth input is scratch space of the GPU kernels."""
    if failures := failures_among(operands[:5]):
        raise Blocked(failures)
    dy, x, scale, mean, variance = (narrowed(x if isinstance(x, Value) else x.as_tensor()) for x in operands[:5])
    layout = Layout(data_format)
    x, dy = _channels_last(layout, x, dy)
    batch_axes = range(x.rank - 1)
    factor = ops.RSQRT(variance + epsilon)
    standardized = (x - mean) * factor
    scale_gradient, offset_gradient = emit.total(dy * standardized, batch_axes), emit.total(dy, batch_axes)
    if is_training:
        count = emit.cast(emit.int32(dims.product(x.shape[:-1])), FLOAT32)
        dy = dy - offset_gradient / count - standardized * (scale_gradient / count)
    unused = emit.zeros([0], FLOAT32)
    return [_restored(layout, dy * (scale * factor)), scale_gradient, offset_gradient, unused, unused]


@lowers("LRNGrad")
def local_response_norm_gradient(
    dy: Value, x: Value, y: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    neighbours = emit.band_part(emit.full([x.shape[-1]] * 2, 1.0), depth_radius, depth_radius)
    norm = emit.matmul(ops.SQUARE(x), neighbours) * alpha + bias
    return dy * ops.POW(norm, -beta) - x * emit.matmul(dy * y / norm, neighbours) * (2 * alpha * beta)


def _resized_columns(site: Site, op: str, columns: Value, size: Size) -> Value:
    """Resize a matrix along its first axis, just as the op whose gradient `site` is would."""
    image = emit.reshape(columns, [1, columns.shape[0], 1, columns.shape[1]])
    resized: Any = site.lower(op, [image, emit.int32([size, 1])], site.record.attrs)[0]
    return emit.reshape(resized, [size, columns.shape[1]])


def _source_coordinates(site: Site, op: str, source_size: emit.Count, size: Size) -> Value:
    ramp = emit.expand_dims(emit.arange(source_size, FLOAT32), 1)
    return emit.squeeze(_resized_columns(site, op, ramp, size), 1)


@lowers("ResizeNearestNeighborGrad")
def resize_nearest_gradient(dy: Value, sizes: Value, *, site: Site) -> Value:
    for axis, size in enumerate(emit.elements(sizes), 1):
        dy = emit.scatter_add(dy, _source_coordinates(site, "ResizeNearestNeighbor", size, dy.shape[axis]), size, axis)
    return dy


@lowers("ResizeBilinearGrad")
def resize_bilinear_gradient(dy: Value, x: Value, *, site: Site) -> Value:
    for axis, size in enumerate(x.shape[1:3], 1):
        coordinates = _source_coordinates(site, "ResizeBilinear", size, dy.shape[axis])
        lower = emit.int32(coordinates)
        upper_share = dy * emit.along(coordinates - emit.cast(lower, FLOAT32), axis, 4)
        positions = emit.concat([lower, emit.minimum(lower + 1, emit.int32(size - 1))])
        dy = emit.scatter_add(emit.concat([dy - upper_share, upper_share], axis), positions, size, axis)
    return dy


@lowers("ResizeBicubicGrad")
def resize_bicubic_gradient(dy: Value, x: Value, *, site: Site) -> Value:
    rows, columns = (
        _resized_columns(site, "ResizeBicubic", emit.eye(x.shape[axis], x.shape[axis], FLOAT32), dy.shape[axis])
        for axis in (1, 2)
    )
    return emit.einsum("nijc,ih,jw->nhwc", dy, rows, columns)
