"""The nodes that the functions of `keras.ops.nn`, `keras.ops.image` and `keras.activations` leave in a model."""

from typing import Any

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Value
from tflkit.legalize.keras import activations, norms, windows
from tflkit.legalize.keras.attention import all_of, attend, causal_mask
from tflkit.legalize.keras.borrowing import tf_op
from tflkit.legalize.keras.operations import cast
from tflkit.legalize.keras.preprocessing import resize
from tflkit.legalize.keras.rules import lowers_op
from tflkit.legalize.keras.walker import Site, Tensor
from tflkit.legalize.keras.windows import PerAxis

_EPSILON = 1e-7

for _name, _function in activations.FUNCTIONS.items():
    lowers_op(_name.title().replace("_", ""), floating=True)(_function)
lowers_op("ReLU", floating=True)(activations.relu)


@lowers_op("Conv", "DepthwiseConv", floating=True)
def convolution(
    inputs: Value,
    kernel: Value,
    *,
    site: Site,
    strides: PerAxis = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: PerAxis = 1,
) -> Value:
    convolve = emit.convolve if site.layer.kind == "Conv" else emit.convolve_depthwise
    return windows.slide(convolve, inputs, kernel, strides, padding, data_format, dilation_rate)


@lowers_op("MaxPool", "AveragePool", floating=True)
def pool(
    inputs: Value,
    *,
    site: Site,
    pool_size: PerAxis,
    strides: PerAxis | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Value:
    op = ops.MAX_POOL_2D if site.layer.kind == "MaxPool" else ops.AVERAGE_POOL_2D
    return windows.pool(op, inputs, pool_size, strides, padding, data_format)


@lowers_op("DepthToSpace", "SpaceToDepth")
def blocks(x: Value, *, site: Site, block_size: int, data_format: str | None = None) -> Value:
    if windows.is_channels_first(data_format):
        raise ConversionError("it is supported only with the channels last")
    return tf_op(site.layer.kind, x, block_size=block_size)


@lowers_op("Resize", floating=True)
def resize_op(
    images: Value,
    *,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Value:
    fitting = (crop_to_aspect_ratio, pad_to_aspect_ratio, fill_mode, fill_value)
    return resize(images, size, interpolation, antialias, *fitting, data_format)


@lowers_op("OneHot", ignores=("sparse",))
def one_hot(x: Value, *, num_classes: int, axis: int = -1, dtype: str | None = None) -> Tensor:
    return cast(tf_op("OneHot", emit.int32(x), num_classes, 1.0, 0.0, axis=axis % (x.rank + 1)), dtype)


@lowers_op("Moments", ignores=("synchronized",), floating=True)
def moments(x: Value, *, axes: PerAxis, keepdims: bool = False) -> list[Value]:
    reduced = norms.axes_of(x, axes)
    return [moment if keepdims else emit.squeeze(moment, *reduced) for moment in emit.moments(x, reduced)]


@lowers_op("Normalize", floating=True)
def normalize(x: Value, *, axis: PerAxis | None = -1, order: int = 2, epsilon: float | None = None) -> Value:
    least = _EPSILON if epsilon is None else epsilon
    if order == 2:
        return norms.unit_length(x, axis, least**2)
    return x / emit.maximum(ops.POW(emit.total(ops.POW(ops.ABS(x), order), axis, keep_dims=True), 1 / order), least)


@lowers_op("RMSNorm", floating=True)
def rms_norm(x: Value, scale: Value | None = None, *, axis: PerAxis = -1, epsilon: float | None = None) -> Value:
    return norms.by_root_mean_square(x, axis, _EPSILON if epsilon is None else epsilon) * (scale or 1.0)


@lowers_op("LayerNorm", floating=True)
def layer_norm(
    x: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    *,
    axis: PerAxis = -1,
    epsilon: float | None = None,
    rms_scaling: bool = False,
) -> Value:
    axes = norms.axes_of(x, axis)
    factor, offset = norms.spread(gamma, x, axes) if gamma else 1.0, norms.spread(beta, x, axes) if beta else 0.0
    return norms.standardize(x, axes, _EPSILON if epsilon is None else epsilon, factor, offset, not rms_scaling)


@lowers_op("DotProductAttention", ignores=("flash_attention",), floating=True)
def dot_product_attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    scale: float | None = None,
    *,
    is_causal: bool = False,
) -> Value:
    allowed = all_of([mask, causal_mask(query.shape[1], key.shape[1]) if is_causal else None])
    allowed = allowed and emit.expand_dims(allowed, *range(4 - allowed.rank))
    return attend(query, key, value, [1], allowed, scale=scale, bias=bias)[0]
