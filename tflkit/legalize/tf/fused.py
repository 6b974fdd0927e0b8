"""Ops that stand for several others, as TensorFlow's graph optimizers leave them, and other variants of layers."""

from collections.abc import Mapping, Sequence
from typing import Any

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import DType, Value, dims
from tflkit.ir.dtypes import FLOAT32, is_float
from tflkit.legalize.operands import Lowered
from tflkit.legalize.rules import lowers
from tflkit.legalize.walker import Site

_ACTIVATIONS = ("Elu", "Relu", "Relu6", "Sigmoid", "Softplus", "Tanh")


def _lowered(site: Site, op: str, *operands: Value, **changes: Any) -> Value:
    """The first result of another op that has this one's attributes."""
    result = site.lower(op, operands, {**site.record.attrs, **changes})[0]
    assert isinstance(result, Value)
    return result


def _followed_by(step: str, y: Value, arguments: list[Value], site: Site) -> Value:
    """Apply one fused step, which takes its further inputs off the front of `arguments`."""
    attrs: Mapping[str, Any] = site.record.attrs
    if step in ("BiasAdd", "Add", "Mul"):
        return _lowered(site, step, y, arguments.pop(0))
    if step == "FusedBatchNorm":
        return _lowered(site, step, y, *(arguments.pop(0) for _ in range(4)), is_training=False)
    if step in ("GeluApproximate", "GeluExact"):
        return ops.GELU(y, approximate=step == "GeluApproximate")
    if step == "LeakyRelu":
        return ops.LEAKY_RELU(y, alpha=attrs.get("leakyrelu_alpha", 0.2))
    if step in _ACTIVATIONS:
        return _lowered(site, step, y)
    raise ConversionError(f"it fuses {step!r}, which tflkit does not know as a fused step")


def _lower_fused(layer: str) -> None:
    @lowers(f"_Fused{layer}")
    def fused(
        x: Value, weights: Value, *others: Value, fused_ops: Sequence[str] = (), filter_format: str = "HWIO", site: Site
    ) -> Value:
        if filter_format != "HWIO" or not x.is_float:
            raise ConversionError("it is in a form that only TensorFlow's GPU kernels have")
        y, arguments = _lowered(site, layer, x, weights), list(others)
        for step in fused_ops:
            y = _followed_by(step, y, arguments, site)
        return y


for _layer in ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul"):
    _lower_fused(_layer)


@lowers("_FusedBatchNormEx")
def fused_batch_norm(*operands: Value, activation_mode: str = "Identity", site: Site) -> Sequence[Lowered]:
    y, *statistics = site.lower("FusedBatchNormV3", operands[:5], site.record.attrs)
    assert isinstance(y, Value)
    y = sum(operands[5:], y)
    return y if activation_mode == "Identity" else _followed_by(activation_mode, y, [], site), *statistics


@lowers("_UnaryOpsComposition")
def composition(x: Value, *, op_names: Sequence[str], site: Site) -> Value:
    for name in op_names:
        x = _lowered(site, name, x)
    return x


@lowers("FusedPadConv2D")
def padded_convolution(x: Value, paddings: Value, filters: Value, *, mode: str, site: Site) -> Value:
    return _lowered(site, "Conv2D", emit.pad(x, paddings, mode=mode), filters)


@lowers("FusedResizeAndPadConv2D")
def resized_convolution(
    x: Value, size: Value, paddings: Value, filters: Value, *, resize_align_corners: bool = False, mode: str, site: Site
) -> Value:
    resized = _lowered(site, "ResizeBilinear", x, size, align_corners=resize_align_corners)
    return padded_convolution(resized, paddings, filters, mode=mode, site=site)


@lowers("BatchNormWithGlobalNormalization")
def global_batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    return emit.normalize(x, mean, variance, variance_epsilon, scale if scale_after_normalization else 1, offset)


@lowers("MaxPoolV2")
def max_pool(x: Value, window: Value, strides: Value, *, site: Site) -> Value:
    return _lowered(site, "MaxPool", x, ksize=window.ints(), strides=strides.ints())


@lowers("Conv")
def convolution(
    x: Value, filters: Value, *, data_format: str = "CHANNELS_LAST", batch_dims: int = 1, site: Site
) -> Value:
    """The number of groups follows from the shapes."""
    dims.unify([x.rank, filters.rank - 1 + batch_dims])
    return _lowered(site, "Conv2D", x, filters, data_format="NCHW" if data_format == "CHANNELS_FIRST" else "NHWC")


@lowers("Conv3DBackpropInput", "Conv2DBackpropInputV2")
def transposed_convolution(like: Value, filters: Value, x: Value, *, site: Site) -> Value:
    return _lowered(site, "Conv2DBackpropInput", emit.shape_of(like), filters, x)


@lowers("BatchMatMulV3")
def mixed_batch_matmul(x: Value, y: Value, *, Tout: DType, adj_x: bool = False, adj_y: bool = False) -> Value:
    dtype = FLOAT32 if is_float(Tout) else Tout
    return emit.matmul(emit.cast(x, dtype), emit.cast(y, dtype), adj_x, adj_y)
