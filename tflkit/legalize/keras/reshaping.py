"""Layers that move elements about."""

from collections.abc import Sequence
from typing import Any

from tflkit import emit, ops
from tflkit.ir import Value, dims
from tflkit.legalize.keras.rules import lowers_layer
from tflkit.legalize.keras.walker import Site, Tensor
from tflkit.legalize.keras.windows import PerAxis, is_channels_first, per_axis, ranked
from tflkit.ops.registry import replaced
from tflkit.readers.keras.records import leaves, mapped


@lowers_layer("Flatten")
def flatten(x: Value, *, data_format: str | None = None) -> Value:
    if is_channels_first(data_format) and x.rank > 2:
        x = emit.move_axis(x, 1, -1)
    return emit.reshape(x, [x.shape[0], dims.product(x.shape[1:])])


@lowers_layer("Reshape")
def reshape(x: Value, *, target_shape: Sequence[int]) -> Value:
    rest = dims.product(x.shape[1:]) // dims.product(size for size in target_shape if size != -1)
    return emit.reshape(x, [x.shape[0], *(rest if size == -1 else size for size in target_shape)])


@lowers_layer("Permute")
def permute(x: Value, *, dims: Sequence[int]) -> Value:
    return emit.transpose(x, [0, *dims])


@lowers_layer("RepeatVector")
def repeat_vector(x: Value, *, n: int) -> Value:
    return emit.tile(emit.expand_dims(x, 1), [1, n, 1])


def _margins(x: Value, setting: Any, data_format: str | None) -> list[Sequence[int]]:
    """A (before, after) pair for every axis."""
    pairs = [per_axis(setting, 2)] if x.rank == 3 else [per_axis(pair, 2) for pair in per_axis(setting, x.rank - 2)]
    return [(0, 0), (0, 0), *pairs] if is_channels_first(data_format) else [(0, 0), *pairs, (0, 0)]


@lowers_layer(*ranked("ZeroPadding{}D"))
def zero_padding(x: Value, *, padding: Any, data_format: str | None = None) -> Value:
    return emit.pad(x, _margins(x, padding, data_format))


@lowers_layer(*ranked("Cropping{}D"))
def cropping(x: Value, *, cropping: Any, data_format: str | None = None) -> Value:
    return x[tuple(slice(before, -after or None) for before, after in _margins(x, cropping, data_format))]


@lowers_layer(*ranked("UpSampling{}D"))
def up_sampling(x: Value, *, size: PerAxis, data_format: str | None = None, interpolation: str = "nearest") -> Value:
    factors = per_axis(size, x.rank - 2)

    def enlarge(x: Value) -> Value:
        if x.rank != 4:
            for axis, factor in enumerate(factors, 1):
                x = repeat(x, factor, axis)
            return x
        return emit.resize(x, [x.shape[1] * factors[0], x.shape[2] * factors[1]], interpolation)

    return emit.in_layout(is_channels_first(data_format), enlarge, x)


def repeat(x: Value, times: int, axis: int) -> Value:
    """Each element `times` times in a row."""
    axis = x.axis(axis)
    lines = emit.reshape(x, [dims.product(x.shape[: axis + 1]), dims.product(x.shape[axis + 1 :])])
    return emit.reshape(emit.tile(lines, [1, times]), replaced(x.shape, axis, x.shape[axis] * times))


@lowers_layer("TimeDistributed")
def time_distributed(x: Any, *, site: Site, mask: Any = None) -> list[Tensor]:
    """The steps join the batch."""
    batch, steps = leaves(x)[0].shape[:2]

    def merged(tensor: Value | None) -> Value | None:
        return tensor and emit.reshape(tensor, [batch * steps, *tensor.shape[2:]])

    # Only a mask with an axis besides the batch and the steps says anything about a single step.
    inner_mask = merged(mask) if isinstance(mask, Value) and mask.rank > 2 else None
    results = []
    for result in site.part("layer").apply(mapped(merged, x), mask=inner_mask):
        y = emit.reshape(result.value, [batch, steps, *result.value.shape[1:]])
        results.append(Tensor(y, _mask_of_steps(site, y, leaves(mask)[0], result.mask), result.precision))
    return results


def _mask_of_steps(site: Site, y: Value, outer: Value | None, inner: Value | None) -> Value | None:
    if not site.saved_before(3):
        return outer if site.saved_before(3, 16) else None
    if inner:
        return emit.reshape(inner, [*y.shape[:2], *inner.shape[1:]])
    return outer and emit.reduce(ops.REDUCE_ANY, outer, range(2, outer.rank))
