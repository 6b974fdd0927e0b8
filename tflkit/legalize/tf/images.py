"""Resizing, cropping and warping images."""

from collections.abc import Callable
from typing import TypeAlias

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Operand, Size, Value, as_value
from tflkit.ir.dtypes import FLOAT32
from tflkit.legalize.operands import narrowed
from tflkit.legalize.rules import lowers
from tflkit.legalize.walker import Site

Reader: TypeAlias = Callable[[Value, Value], Value]
"""From rows and columns, which broadcast to [images, height, width], to the pixels there."""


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
    sample = _nearest if method == "nearest" else _bilinear
    crops = sample(_reader(x, sources), rows, columns)
    crops = emit.where(_within(x, rows, columns), crops, extrapolation_value)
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
    pixels = sample(_filling_reader(x, filler), rows, columns)
    pixels = emit.where(emit.expand_dims(ops.EQUAL(depth, 0), -1), filler, pixels)
    return emit.reshape(emit.cast(pixels, x.dtype), [x.shape[0], height, width, x.shape[3]])


@lowers("ExtractGlimpse", "ExtractGlimpseV2")
def glimpse(
    x: Value,
    size: Value,
    offsets: Value,
    *,
    centered: bool = True,
    normalized: bool = True,
    noise: str = "uniform",
    site: Site,
) -> Value:
    if noise != "zero":
        raise ConversionError("it fills the outside of the image with noise; export it with noise='zero'")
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
    return _filling_reader(x, 0.0)(rows, columns)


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


def _reader(x: Value, sources: Value) -> Reader:
    """Positions beyond an edge read the edge. `sources` says which image of the batch each result comes from."""
    batch, height, width, channels = x.shape
    pixels = emit.reshape(narrowed(x), [batch * height * width, channels])
    first_rows = emit.reshape(sources, [-1, 1, 1]) * as_value(height)

    def index(coordinates: Value, length: Size) -> Value:
        # The second clip is for a NaN, which becomes an arbitrary integer.
        return emit.clip(emit.int32(emit.clip(coordinates, 0, emit.as_float(length))), 0, as_value(length - 1))

    def read(rows: Value, columns: Value) -> Value:
        places = (first_rows + index(rows, height)) * as_value(width) + index(columns, width)
        return emit.cast(emit.gather(pixels, places), FLOAT32)

    return read


def _filling_reader(x: Value, filler: Operand) -> Reader:
    read = _reader(x, emit.arange(x.shape[0]))
    return lambda rows, columns: emit.where(_within(x, rows, columns), read(rows, columns), filler)


def _within(x: Value, rows: Value, columns: Value) -> Value:
    def inside(coordinates: Value, length: Size) -> Value:
        return (coordinates >= 0) & (coordinates <= emit.as_float(length - 1))

    return emit.expand_dims(inside(rows, x.shape[1]) & inside(columns, x.shape[2]), -1)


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
