"""Resizing images, one axis at a time: each new pixel is a weighted sum of a few old ones, its taps.

Taps and weights are built as tensors. They fold to constants when the sizes are known.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

from tflkit import ops
from tflkit.emit.arithmetic import cast, clip, maximum, minimum, where
from tflkit.emit.functions import polynomial
from tflkit.emit.indexing import elements, gather
from tflkit.emit.reductions import total
from tflkit.emit.shapes import along, arange, expand_dims, int32, reshape
from tflkit.errors import ConversionError
from tflkit.ir import Operand, Size, Value, as_value, dims
from tflkit.ir.dtypes import FLOAT32
from tflkit.ops.registry import replaced

__all__ = ["as_float", "resize", "resize_area", "resize_bicubic", "scale_and_translate", "sizes_from", "weighted_taps"]

_MOST_SEPARATE_TAPS = 8
_CUBIC_TABLE_STEPS = 1024  # TensorFlow looks its cubic weights up in a table
_SMALLEST_TOTAL_WEIGHT = 1.2e-35


def as_float(size: Size) -> Value:
    return cast(as_value(size), FLOAT32)


def sizes_from(vector: Operand) -> list[Size]:
    """The elements of a vector as sizes. One that only the runtime learns becomes the length of a range."""
    return [arange(size).shape[0] if isinstance(size, Value) else size for size in elements(int32(vector))]


def resize(x: Value, size: Operand, method: str = "bilinear", antialias: bool = False) -> Value:
    """What `tf.image.resize` does to a batch of images. The result is float32, except by the "nearest" method."""
    if method == "nearest":
        return ops.RESIZE_NEAREST_NEIGHBOR(x, int32(size), align_corners=False, half_pixel_centers=True)
    if method == "area":
        return resize_area(x, size)
    if method == "bilinear" and not antialias:
        return ops.RESIZE_BILINEAR(cast(x, FLOAT32), int32(size), align_corners=False, half_pixel_centers=True)
    if method == "bicubic" and not antialias:
        return resize_bicubic(x, size, half_pixel_centers=True)
    kernel = {"bilinear": "triangle", "bicubic": "keyscubic"}.get(method, method)
    scale = cast(int32(size), FLOAT32) / cast(int32(x.shape[1:3]), FLOAT32)
    return scale_and_translate(x, size, scale, as_value([0.0, 0.0]), kernel, antialias)


def resize_area(x: Value, size: Operand, align_corners: bool = False) -> Value:
    for axis, length in enumerate(sizes_from(size), 1):
        step = _step(x.shape[axis], length, align_corners)
        start, stop = _column(length) * step, (_column(length) + 1) * step
        taps = ops.FLOOR(start) + arange(ops.CEIL(step) + 1, FLOAT32)
        covered = ops.RELU(minimum(taps + 1, stop) - maximum(taps, start))
        x = weighted_taps(x, axis, taps, covered / step)
    return x


def resize_bicubic(x: Value, size: Operand, align_corners: bool = False, half_pixel_centers: bool = False) -> Value:
    for axis, length in enumerate(sizes_from(size), 1):
        step = _step(x.shape[axis], length, align_corners)
        center = (_column(length) + 0.5) * step - 0.5 if half_pixel_centers else _column(length) * step
        offsets = as_value([-1.0, 0.0, 1.0, 2.0])
        fraction = ops.ROUND((center - ops.FLOOR(center)) * _CUBIC_TABLE_STEPS) / _CUBIC_TABLE_STEPS
        taps = ops.FLOOR(center) + offsets
        weights = _keys_cubic(ops.ABS(offsets - fraction), -0.5 if half_pixel_centers else -0.75)
        if half_pixel_centers:
            weights = _normalized(weights, _inside(taps, x.shape[axis]))
        x = weighted_taps(x, axis, taps, weights)
    return x


def scale_and_translate(
    x: Value, size: Operand, scale: Value, translation: Value, kernel: str, antialias: bool
) -> Value:
    """`scale` and `translation` have an element for each axis. Pixels that come from outside the image are zero."""
    if kernel not in _KERNELS:
        raise ConversionError(f"there is no resampling kernel {kernel!r}")
    radius, weigh = _KERNELS[kernel]
    for axis, length in enumerate(sizes_from(size), 1):
        step = 1 / scale[axis - 1]
        stretch = maximum(step, 1) if antialias else as_value(1.0)
        center = (_column(length) + 0.5) * step - step * translation[axis - 1]
        taps = ops.CEIL(center - stretch * radius - 0.5) + arange(ops.FLOOR(stretch * (2 * radius)) + 1, FLOAT32)
        distance = ops.ABS((taps + 0.5 - center) * (1 / stretch))
        usable = _inside(taps, x.shape[axis]) & (distance <= radius)
        usable &= (center >= 0) & (center <= as_float(x.shape[axis]))
        x = weighted_taps(x, axis, taps, _normalized(weigh(distance), usable))
    return x


def weighted_taps(x: Value, axis: int, taps: Value, weights: Value) -> Value:
    """`taps` and `weights` have a row for each new position along `axis`. Taps beyond an edge read the edge."""
    x, indices = cast(x, FLOAT32), clip(int32(taps), 0, as_value(x.shape[axis] - 1))
    length, count = taps.shape
    if isinstance(count, int) and count <= _MOST_SEPARATE_TAPS:
        terms = (gather(x, indices[:, tap], axis) * along(weights[:, tap], axis, x.rank) for tap in range(count))
        return reduce(operator.add, terms)
    lines = reshape(x, [dims.product(x.shape[:axis]), x.shape[axis], dims.product(x.shape[axis + 1 :])])
    return reshape(total(gather(lines, indices, 1) * expand_dims(weights, -1), 2), replaced(x.shape, axis, length))


def _column(length: Size) -> Value:
    return expand_dims(arange(length, FLOAT32), 1)


def _step(old: Size, new: Size, align_corners: bool) -> Value:
    """The distance between new pixels, in old ones."""
    ends = minimum(as_float(new) - 1, 1) if align_corners else as_value(0.0)
    return (as_float(old) - ends) / (as_float(new) - ends)


def _inside(taps: Value, length: Size) -> Value:
    return (taps >= 0) & (taps < as_float(length))


def _normalized(weights: Value, usable: Value) -> Value:
    weights = where(usable, weights, 0)
    sums = total(weights, -1, keep_dims=True)
    return where(ops.ABS(sums) >= _SMALLEST_TOTAL_WEIGHT, weights / sums, 0)


def _keys_cubic(x: Value, slope: float = -0.5) -> Value:
    inner, outer = (1, 0, -slope - 3, slope + 2), (-4 * slope, 8 * slope, -5 * slope, slope)
    return where(x < 1, polynomial(x, inner), polynomial(x, outer))


def _mitchell_cubic(x: Value) -> Value:
    return where(x < 1, polynomial(x, (8 / 9, 0, -2, 7 / 6)), polynomial(x, (16 / 9, -10 / 3, 2, -7 / 18)))


def _lanczos(radius: int, x: Value) -> Value:
    angle = x * math.pi
    return where(x <= 1e-3, 1, ops.SIN(angle) * ops.SIN(angle / radius) * radius / ops.SQUARE(angle))


# Each has a radius, and gives the weight at a distance within it.
_KERNELS: dict[str, tuple[float, Callable[[Value], Value]]] = {
    "box": (0.5, lambda x: where(x < 0.5, 1.0, 0.5)),
    "gaussian": (1.5, lambda x: where(x < 1.5, ops.EXP(ops.SQUARE(x) * -2), 0)),
    "keyscubic": (2, _keys_cubic),
    "lanczos1": (1, partial(_lanczos, 1)),
    "lanczos3": (3, partial(_lanczos, 3)),
    "lanczos5": (5, partial(_lanczos, 5)),
    "mitchellcubic": (2, _mitchell_cubic),
    "triangle": (1, lambda x: 1 - x),
}
