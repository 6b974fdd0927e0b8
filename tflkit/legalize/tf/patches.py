"""Ops over sliding windows that have no builtin: patches, grey-scale dilation, and the rarer pools."""

from collections.abc import Sequence

import numpy as np

from tflkit import emit, ops
from tflkit.ir import DType, Value, as_value
from tflkit.ir.dtypes import FLOAT32, INT32, INT64
from tflkit.legalize.rules import lowers
from tflkit.legalize.tf.nn import Layout

_CHANNELS_LAST = Layout("NHWC")


@lowers("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(
    x: Value, *, ksizes: Sequence[int], strides: Sequence[int], padding: str, rates: Sequence[int] = ()
) -> Value:
    sizes, steps, dilations = map(_CHANNELS_LAST.steps, (ksizes, strides, rates or [1] * x.rank))
    windows = emit.patches(x, sizes, steps, dilations, padding)
    return emit.reshape(windows, [*windows.shape[:-2], windows.shape[-2] * windows.shape[-1]])


@lowers("Dilation2D")
def dilation(x: Value, filters: Value, *, strides: Sequence[int], rates: Sequence[int], padding: str) -> Value:
    height, width, channels = filters.static_shape
    steps = _CHANNELS_LAST.steps(strides), _CHANNELS_LAST.steps(rates)
    heights = emit.reshape(filters, [height * width, channels])
    sums = emit.patches(x, (height, width), *steps, padding) + heights
    if padding == "SAME":
        image = emit.full([1, *x.shape[1:3], 1], 1, INT32)
        sums = emit.where(emit.patches(image, (height, width), *steps, padding), sums, _lowest(x.dtype))
    return emit.reduce(ops.REDUCE_MAX, sums, 3)


@lowers("MaxPoolWithArgmax")
def max_pool_with_argmax(
    x: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    Targmax: DType = INT64,
    include_batch_in_index: bool = False,
) -> Sequence[Value]:
    batch, height, width, channels = x.shape
    window, steps = _CHANNELS_LAST.steps(ksize), _CHANNELS_LAST.steps(strides)
    cells = emit.patches(x, window, steps, (1, 1), padding, -np.inf if x.is_float else _lowest(x.dtype))
    best = ops.ARG_MAX(cells, 3, output_type=INT32)

    def coordinates(axis: int, offsets: Value) -> Value:
        before = emit.same_padding(x.shape[axis], window[axis - 1], steps[axis - 1])[0] if padding == "SAME" else 0
        starts = emit.arange(best.shape[axis]) * steps[axis - 1] - as_value(before)
        return emit.maximum(emit.along(starts, axis, 4) + offsets, 0)  # the padding wins only by a tie

    rows = coordinates(1, best // window[1])
    if include_batch_in_index:
        rows += emit.along(emit.arange(batch) * as_value(height), 0, 4)
    places = (rows * as_value(width) + coordinates(2, best % window[1])) * as_value(channels) + emit.arange(channels)
    return emit.reduce(ops.REDUCE_MAX, cells, 3), emit.cast(emit.reshape(places, best.shape), Targmax)


def _lowest(dtype: DType) -> float:
    return float(np.finfo(FLOAT32).min) if dtype.kind == "f" else int(np.iinfo(dtype).min)
