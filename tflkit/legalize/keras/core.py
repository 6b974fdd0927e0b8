"""Dense layers, embeddings, activations, and layers that do nothing once a model is trained."""

from typing import Any

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Const, Value
from tflkit.ir.dtypes import BOOL, FLOAT32
from tflkit.legalize.keras import activations
from tflkit.legalize.keras.rules import lowers_layer
from tflkit.legalize.keras.walker import Site, Tensor

_LORA = ("lora_rank", "lora_alpha")  # a `.keras` file holds the merged weights
_MASKED_SCORE = -1e9


@lowers_layer("Dense", ignores=("units", "use_bias", *_LORA), floating=True, keeps_mask=True)
def dense(x: Value, *, site: Site, activation: Any = None) -> Value:
    rows = x if x.rank > 1 else emit.expand_dims(x, 0)
    y = site.finish(emit.matmul(rows, site.weight("kernel")), activation)
    return y if x.rank > 1 else emit.squeeze(y, 0)


@lowers_layer("EinsumDense", ignores=("output_shape", "bias_axes", *_LORA), floating=True)
def einsum_dense(x: Value, *, site: Site, equation: str, activation: Any = None) -> Value:
    return site.finish(emit.einsum(equation, x, site.weight("kernel")), activation)


@lowers_layer("Embedding", ignores=("input_dim", "output_dim", "input_length", "sparse", *_LORA))
def embedding(x: Value, *, site: Site, mask_zero: bool = False) -> Tensor:
    return Tensor(emit.gather(site.weight("embeddings"), x), ops.NOT_EQUAL(x, 0) if mask_zero else None)


@lowers_layer("Masking")
def masking(x: Value, *, mask_value: float = 0.0) -> Tensor:
    mask = emit.reduce(ops.REDUCE_ANY, ops.NOT_EQUAL(x, mask_value), -1)
    return Tensor(x if mask_value == 0 else emit.where(emit.expand_dims(mask, -1), x, 0), mask)


@lowers_layer("Identity", "ActivityRegularization", ignores=("l1", "l2"), keeps_mask=True)
def identity(x: Any) -> Any:
    return x


@lowers_layer(
    *("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise"),
    *("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D"),
    ignores=("noise_shape", "data_format"),
    keeps_mask=True,
)
@lowers_layer("StochasticDepth")  # of keras.applications
def noise(x: Value, *, site: Site, rate: float = 0.0, stddev: float = 0.0, drop_path_rate: float = 0.0) -> Value:
    if rate or stddev or drop_path_rate:
        require_inference(site)
    return x


def require_inference(site: Site) -> None:
    if site.training:
        raise ConversionError("the model always calls it with training=True; build the model without that")


@lowers_layer("SpectralNormalization", ignores=("power_iterations",))
def spectral_normalization(x: Value, *, site: Site) -> Value:
    """Training has left the kernel normalized."""
    require_inference(site)
    return site.part("layer").apply(x)[0].value


@lowers_layer("LayerScale", ignores=("init_values", "projection_dim"), floating=True)  # of keras.applications
def layer_scale(x: Value, *, site: Site) -> Value:
    return x * site.weight("gamma")


@lowers_layer("Activation", keeps_mask=True)
def activation_layer(x: Value, *, site: Site, activation: Any) -> Value:
    return x if activation == "linear" else site.activation(activation)(emit.cast(x, FLOAT32))


@lowers_layer("ReLU", floating=True, keeps_mask=True)
def relu(x: Value, *, max_value: Any = None, negative_slope: Any = 0.0, threshold: Any = 0.0) -> Value:
    limit = None if max_value is None else _number(max_value)
    return activations.relu(x, negative_slope=_number(negative_slope), max_value=limit, threshold=_number(threshold))


def _number(setting: Any) -> float:
    """Keras 2.2 wrote some numbers as arrays."""
    return float(setting["value"] if isinstance(setting, dict) else setting)


@lowers_layer("LeakyReLU", floating=True, keeps_mask=True)
def leaky_relu(x: Value, *, alpha: Any = 0.3, negative_slope: Any = None) -> Value:
    return ops.LEAKY_RELU(x, alpha=_number(alpha if negative_slope is None else negative_slope))


@lowers_layer("ThresholdedReLU", floating=True, keeps_mask=True)
def thresholded_relu(x: Value, *, theta: float = 1.0) -> Value:
    return activations.relu(x, threshold=theta)


@lowers_layer("PReLU", ignores=("shared_axes",), floating=True, keeps_mask=True)
def prelu(x: Value, *, site: Site) -> Value:
    alpha = site.weight("alpha")
    return ops.PRELU(x, emit.reshape(alpha, [-1]) if alpha.size == alpha.shape[-1] else alpha)


lowers_layer("ELU", floating=True, keeps_mask=True)(activations.elu)


@lowers_layer("Softmax", floating=True, keeps_mask=True)
def softmax(x: Value, *, site: Site, axis: Any = -1, mask: Value | None = None, robust_masking: bool = False) -> Value:
    if mask is None:
        return activations.softmax(x, axis=axis)
    if site.saved_before(3) and not robust_masking:
        return activations.softmax(x + (1 - emit.cast(mask, FLOAT32)) * _MASKED_SCORE, axis=axis)
    allowed = mask > 0.5 if mask.is_float else mask
    return masked_softmax(x, allowed, axis, zeros_if_none_allowed=not site.saved_before(3, 10))


def masked_softmax(scores: Value, allowed: Value | None, axis: Any, *, zeros_if_none_allowed: bool) -> Value:
    """Where a mask allows nothing, the weights are otherwise all equal."""
    if allowed is None:
        return activations.softmax(scores, axis=axis)
    allowed = emit.cast(allowed, BOOL)
    if isinstance(allowed, Const) and axis == -1 and allowed.array.any(axis=-1).all():
        return activations.softmax(scores + emit.where(allowed, 0.0, _MASKED_SCORE))  # a form that delegates take
    weights = activations.softmax(emit.where(allowed, scores, _MASKED_SCORE), axis=axis)
    return weights * emit.cast(allowed, FLOAT32) if zeros_if_none_allowed else weights
