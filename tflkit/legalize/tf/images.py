"""Resizing, cropping and warping images."""

import math
from collections.abc import Callable, Sequence

from tflkit import emit, ops
from tflkit.ir import Operand, Size, Value, as_value
from tflkit.ir.dtypes import FLOAT32
from tflkit.legalize.rules import lowers
from tflkit.legalize.walker import Site

type Reader = Callable[[Value, Value], Value]
"""From rows and columns, which broadcast to [images, height, width], to the pixels there."""

_BOX_COLOURS = (
    *((1, 1, 0, 1), (0, 0, 1, 1), (1, 0, 0, 1), (0, 1, 0, 1), (0.5, 0, 0.5, 1)),
    *((0.5, 0.5, 0, 1), (0.5, 0, 0, 1), (0, 0, 0.5, 1), (0, 1, 1, 1), (1, 0, 1, 1)),
)


@lowers("ResizeArea")
def resize_area(x: Value, size: Value, *, align_corners: bool = False) -> Value:
    return emit.resize_area(x, size, align_corners)


@lowers("ResizeBicubic")
def resize_bicubic(x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Value:
    return emit.resize_bicubic(x, size, align_corners, half_pixel_centers)


@lowers("ScaleAndTranslate")
def scale_and_translate(
    x: Value, size: Value, scale: Value, translation: Value, *, kernel_type: str = "lanczos3", antialias: bool = True
) -> Value:
    return emit.scale_and_translate(x, size, scale, translation, kernel_type.lower(), antialias)


@lowers("CropAndResize")
def crop_and_resize(
    x: Value, boxes: Value, sources: Value, size: Value, *, method: str = "bilinear", extrapolation_value: float = 0.0
) -> Value:
    height, width = emit.sizes_from(size)
    rows = emit.expand_dims(_spread(boxes[:, 0:1], boxes[:, 2:3], height, x.shape[1]), 2)
    columns = emit.expand_dims(_spread(boxes[:, 1:2], boxes[:, 3:4], width, x.shape[2]), 1)
    rows_inside, columns_inside = _inside(rows, x.shape[1]), _inside(columns, x.shape[2])
    sample = _nearest if method == "nearest" else _bilinear
    # A point just outside the image takes nothing from the edge.
    position = emit.where(rows_inside, rows, -1), emit.where(columns_inside, columns, -1)
    crops = sample(_reader(x, sources, extrapolation_value), *position)
    if math.isinf(extrapolation_value):  # interpolation has made it a NaN
        crops = emit.where(emit.expand_dims(rows_inside & columns_inside, -1), crops, extrapolation_value)
    return emit.reshape(crops, [boxes.shape[0], height, width, x.shape[3]])


@lowers("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(
    x: Value,
    transforms: Value,
    size: Value,
    fill_value: Operand = 0.0,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Value:
    height, width = emit.sizes_from(size)
    down, across = emit.expand_dims(emit.arange(height, FLOAT32), 1), emit.arange(width, FLOAT32)
    terms = emit.unstack(emit.reshape(transforms, [-1, 8, 1, 1]), 1)
    depth = terms[6] * across + terms[7] * down + 1
    columns = _folded((terms[0] * across + terms[1] * down + terms[2]) / depth, x.shape[2], fill_mode)
    rows = _folded((terms[3] * across + terms[4] * down + terms[5]) / depth, x.shape[1], fill_mode)
    filler = emit.cast(emit.cast(as_value(fill_value), x.dtype), FLOAT32)
    sample = _nearest if interpolation == "NEAREST" else _bilinear
    position = (emit.where(ops.EQUAL(depth, 0), -1, coordinates) for coordinates in (rows, columns))
    pixels = sample(_reader(x, emit.arange(x.shape[0]), filler), *position)
    return emit.reshape(emit.cast(pixels, x.dtype), [x.shape[0], height, width, x.shape[3]])


@lowers("ExtractGlimpse", "ExtractGlimpseV2")
def glimpse(
    x: Value,
    size: Value,
    offsets: Value,
    *,
    centered: bool = True,
    normalized: bool = True,
    uniform_noise: bool = True,
    noise: str = "uniform",
    site: Site,
) -> Value:
    image_size, glimpse_size = emit.cast(emit.int32(x.shape[1:3]), FLOAT32), emit.cast(size, FLOAT32)
    first_version = site.record.op == "ExtractGlimpse"
    corners = offsets * image_size if normalized else offsets
    if centered:
        corners = (corners * 0.5 if first_version or normalized else corners) + image_size * 0.5
    if first_version or (normalized and centered):
        corners -= glimpse_size * 0.5
    top, left = emit.unstack(emit.reshape(_truncated(corners), [-1, 2, 1, 1]), 1)
    height, width = emit.sizes_from(size)
    rows, columns = top + emit.expand_dims(emit.arange(height, FLOAT32), 1), left + emit.arange(width, FLOAT32)
    pixels = _reader(x, emit.arange(x.shape[0]), 0.0)(rows, columns)
    if noise == "zero":
        return pixels
    background = _noise_like(x, emit.shape_of(pixels), noise == "uniform" if noise else uniform_noise, site)
    return emit.where(
        emit.expand_dims(_inside(rows, x.shape[1]) & _inside(columns, x.shape[2]), -1), pixels, background
    )


def _noise_like(x: Value, shape: Value, uniform: bool, site: Site) -> Value:
    """Uniform noise over the range of each image, or normal noise with the statistics of each channel."""
    [noise] = site.lower("RandomUniform" if uniform else "RandomStandardNormal", [shape], {"dtype": FLOAT32})
    assert isinstance(noise, Value)
    axes = (1, 2, 3) if uniform else (1, 2)
    low, high = (emit.reduce(op, x, axes, keep_dims=True) for op in (ops.REDUCE_MIN, ops.REDUCE_MAX))
    if uniform:
        return low + noise * (high - low)
    mean, variance = emit.moments(x, axes)
    return emit.clip(mean + noise * ops.SQRT(variance), low, high)


@lowers("DrawBoundingBoxes", "DrawBoundingBoxesV2")
def draw_boxes(x: Value, boxes: Value, colours: Value | None = None) -> Value:
    _, height, width, channels = x.shape
    if colours is None or colours.size == 0:
        colours = as_value([[1.0]] if channels == 1 else _BOX_COLOURS, FLOAT32)
    palette = emit.window(colours, [0, 0], [-1, channels])
    rows, columns = emit.along(emit.arange(height, FLOAT32), 1, 4), emit.along(emit.arange(width, FLOAT32), 2, 4)
    corners = _truncated(boxes * emit.cast(emit.int32([height - 1, width - 1] * 2), FLOAT32))

    def draw(step: Sequence[Value], canvas: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        box, colour = step
        top, left, bottom, right = emit.unstack(emit.reshape(box, [-1, 4, 1, 1, 1]), 1)
        depth = emit.minimum(emit.minimum(rows - top, bottom - rows), emit.minimum(columns - left, right - columns))
        return [], [emit.where(ops.EQUAL(depth, 0), colour, canvas[0])]

    box_colours = emit.gather(palette, emit.arange(boxes.shape[1]) % as_value(palette.shape[0]))
    _, [drawn] = emit.scan(draw, [emit.transpose(corners, (1, 0, 2)), box_colours], [x])
    return drawn


def _spread(start: Value, stop: Value, count: Size, length: Size) -> Value:
    """`count` coordinates from each start to its stop, which are fractions of an axis of `length` pixels.

    The roundings are TensorFlow's, since they decide whether the last coordinate is still inside the image.
    """
    last, gaps = emit.as_float(length - 1), emit.as_float(count - 1)
    middle = (start + stop) * 0.5 * last
    if count == 1:
        return middle
    coordinates = start * last + emit.arange(count, FLOAT32) * ((stop - start) * last / gaps)
    return coordinates if isinstance(count, int) else emit.where(gaps > 0, coordinates, middle)


def _reader(x: Value, sources: Value, filler: Operand) -> Reader:
    """`sources` says which image of the batch each result comes from.

    Positions outside read an extra pixel that holds `filler`, which is much faster than replacing them afterwards.
    """
    batch, height, width, channels = x.shape
    count = batch * height * width
    pixels = emit.reshape(emit.cast(x, FLOAT32), [count, channels])
    pixels = emit.concat([pixels, emit.full([1, channels], filler, FLOAT32)])
    first_rows = emit.reshape(sources, [-1, 1, 1]) * as_value(height)

    def read(rows: Value, columns: Value) -> Value:
        places = (first_rows + emit.int32(rows)) * as_value(width) + emit.int32(columns)
        return emit.gather(pixels, emit.where(_inside(rows, height) & _inside(columns, width), places, as_value(count)))

    return read


def _inside(coordinates: Value, length: Size) -> Value:
    return (coordinates >= 0) & (coordinates <= emit.as_float(length - 1))


def _nearest(read: Reader, *position: Value) -> Value:
    """Halves round away from zero."""
    return read(*(ops.SIGN(coordinates) * ops.FLOOR(ops.ABS(coordinates) + 0.5) for coordinates in position))


def _bilinear(read: Reader, rows: Value, columns: Value) -> Value:
    def between(coordinates: Value, at: Callable[[Value], Value]) -> Value:
        before = at(ops.FLOOR(coordinates))
        share = emit.expand_dims(coordinates - ops.FLOOR(coordinates), -1)
        return before + (at(ops.CEIL(coordinates)) - before) * share

    return between(rows, lambda row: between(columns, lambda column: read(row, column)))


def _folded(coordinates: Value, length: Size, fill_mode: str) -> Value:
    """Bring coordinates from outside an axis back into it."""
    if fill_mode == "CONSTANT":
        return coordinates
    size = emit.as_float(length)
    if fill_mode == "REFLECT":
        coordinates -= ops.FLOOR(coordinates / (size * 2)) * (size * 2)
        coordinates = emit.where(coordinates >= size, size * 2 - coordinates - 1, coordinates)
    elif fill_mode == "WRAP":
        turns = ops.FLOOR(ops.ABS(coordinates) / emit.maximum(size - 1, 1))
        inside_or_above = emit.where(coordinates > size - 1, coordinates - size * turns, coordinates)
        coordinates = emit.where(coordinates < 0, coordinates + size * (turns + 1), inside_or_above)
    return emit.clip(coordinates, 0, size - 1)


def _truncated(x: Value) -> Value:
    return ops.SIGN(x) * ops.FLOOR(ops.ABS(x))
