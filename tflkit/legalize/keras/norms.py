"""Normalization layers."""

from collections.abc import Sequence

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Operand, Value, dims
from tflkit.legalize.keras.core import require_inference
from tflkit.legalize.keras.rules import lowers_layer
from tflkit.legalize.keras.walker import Site
from tflkit.legalize.keras.windows import PerAxis

_SWITCHES = ("center", "scale")
_FOR_TRAINING = (
    "momentum",
    "renorm",
    "renorm_clipping",
    "renorm_momentum",
    "synchronized",
    "fused",
    "virtual_batch_size",
)


def axes_of(x: Value, axis: PerAxis | None) -> list[int]:
    return sorted(map(x.axis, range(x.rank) if axis is None else [axis] if isinstance(axis, int) else axis))


def spread(weight: Value, x: Value, axes: Sequence[int]) -> Value:
    """Shape a weight that has one element for each place along `axes` so that it broadcasts with `x`."""
    if weight.rank in (0, x.rank) or not axes:
        return weight
    by_axis = dict(zip(axes[-weight.rank :], weight.shape, strict=True))
    return emit.reshape(weight, [by_axis.get(axis, 1) for axis in range(min(by_axis), x.rank)])


def _gamma_and_beta(site: Site, x: Value, axes: Sequence[int]) -> tuple[Operand, Operand]:
    gamma, beta = site.optional_weight("gamma"), site.optional_weight("beta")
    return spread(gamma, x, axes) if gamma else 1.0, spread(beta, x, axes) if beta else 0.0


@lowers_layer(
    *("BatchNormalization", "BatchNormalizationV1", "SyncBatchNormalization"),
    ignores=(*_SWITCHES, *_FOR_TRAINING),
    floating=True,
    keeps_mask=True,
)
def batch_normalization(
    x: Value, *, site: Site, axis: PerAxis = -1, epsilon: float = 1e-3, trainable: bool = True
) -> Value:
    if trainable:
        require_inference(site)
    axes = axes_of(x, axis)
    mean, variance = (spread(site.weight(role), x, axes) for role in ("moving_mean", "moving_variance"))
    return emit.normalize(x, mean, variance, epsilon, *_gamma_and_beta(site, x, axes))


@lowers_layer("LayerNormalization", ignores=_SWITCHES, floating=True, keeps_mask=True)
def layer_normalization(
    x: Value, *, site: Site, axis: PerAxis = -1, epsilon: float = 1e-3, rms_scaling: bool = False
) -> Value:
    axes = axes_of(x, axis)
    return standardize(x, axes, epsilon, *_gamma_and_beta(site, x, axes), centered=not rms_scaling)


def standardize(
    x: Value, axes: Sequence[int], epsilon: float, gamma: Operand, beta: Operand, centered: bool = True
) -> Value:
    mean, variance = emit.moments(x, axes)
    if not centered:
        return x * ops.RSQRT(variance + epsilon) * gamma
    return emit.normalize(x, mean, variance, epsilon, gamma, beta)


@lowers_layer("RMSNormalization", floating=True)
def rms_normalization(x: Value, *, site: Site, axis: PerAxis = -1, epsilon: float = 1e-6) -> Value:
    return by_root_mean_square(x, axis, epsilon) * site.weight("scale")


def by_root_mean_square(x: Value, axis: PerAxis, epsilon: float) -> Value:
    return x * ops.RSQRT(emit.mean(ops.SQUARE(x), axis, keep_dims=True) + epsilon)


@lowers_layer("GroupNormalization", ignores=_SWITCHES, floating=True, keeps_mask=True)
def group_normalization(
    x: Value, *, site: Site, groups: int = 32, axis: int = -1, epsilon: float = 1e-3, mask: Value | None = None
) -> Value:
    if mask and site.saved_before(3):
        raise ConversionError("its input has a mask, which is not supported here; export a SavedModel instead")

    def by_group(x: Value) -> Value:
        count = x.shape[-1] if groups == -1 else groups
        grouped = emit.reshape(x, [x.shape[0], dims.product(x.shape[1:-1]), count, x.shape[-1] // count])
        mean, variance = emit.moments(grouped, (1, 3))
        y = emit.reshape((grouped - mean) * ops.RSQRT(variance + epsilon), x.shape)
        gamma, beta = _gamma_and_beta(site, y, [y.rank - 1])
        return y * gamma + beta

    return emit.along_last_axis(by_group, x, axis)


@lowers_layer("UnitNormalization", floating=True, keeps_mask=True)
def unit_normalization(x: Value, *, site: Site, axis: PerAxis = -1) -> Value:
    return unit_length(x, axis, 1e-12 if site.saved_before(3, 6) else 1e-24)


def unit_length(x: Value, axis: PerAxis | None, least_square: float) -> Value:
    return x * ops.RSQRT(emit.maximum(emit.total(ops.SQUARE(x), axis, keep_dims=True), least_square))
