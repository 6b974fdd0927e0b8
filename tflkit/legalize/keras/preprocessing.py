"""Numeric preprocessing layers. Augmentation is for training alone, so it vanishes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Value, as_value
from tflkit.ir.dtypes import FLOAT32, INT32, INT64, dtype_named
from tflkit.legalize.keras.borrowing import tf_op
from tflkit.legalize.keras.core import require_inference
from tflkit.legalize.keras.norms import axes_of, spread
from tflkit.legalize.keras.rules import lowers_layer
from tflkit.legalize.keras.walker import Site, Tensor, policy_name
from tflkit.legalize.keras.windows import PerAxis, is_channels_first

_EPSILON = 1e-7
_FOR_BOXES = ("bounding_box_format",)
_AUGMENTATIONS = (
    *("AugMix", "CutMix", "MixUp", "Mosaic", "RandAugment", "RandomBrightness", "RandomColorDegeneration"),
    *("RandomColorJitter", "RandomContrast", "RandomElasticTransform", "RandomErasing", "RandomFlip"),
    *("RandomGaussianBlur", "RandomGrayscale", "RandomHeight", "RandomHue", "RandomInvert", "RandomPerspective"),
    *("RandomPosterization", "RandomRotation", "RandomSaturation", "RandomSharpness", "RandomShear"),
    *("RandomTranslation", "RandomWidth", "RandomZoom"),
)


@lowers_layer(*_AUGMENTATIONS, ignores=("*",), floating=True)
def augmentation(x: Value, *, site: Site) -> Value:
    if site.saved_before(3):  # Keras 3 may record training=True only because it is these layers' default
        require_inference(site)
    return x


@lowers_layer("Pipeline")
def pipeline(x: Value, *, site: Site) -> Tensor:
    result = Tensor(x)
    for role in site.layer.parts:
        [result] = site.part(role).apply(result)
    return result


@lowers_layer("Rescaling", floating=True, keeps_mask=True)
def rescaling(x: Value, *, scale: Any, offset: Any = 0.0) -> Value:
    factor = as_value(scale, FLOAT32)
    if factor.rank == 1 and x.rank == 4 and x.shape[1] == factor.size != x.shape[-1]:
        factor = emit.along(factor, 1, 4)  # the file does not record that Keras was set to channels first
    return x * factor + as_value(offset, FLOAT32)


@lowers_layer("Normalization", floating=True, keeps_mask=True)
def normalization(
    x: Value, *, site: Site, axis: PerAxis | None = -1, mean: Any = None, variance: Any = None, invert: bool = False
) -> Value:
    given = (site.weight("mean"), site.weight("variance")) if mean is None else (mean, variance)
    axes = [] if axis is None else axes_of(x, axis)
    center, square = (spread(as_value(statistic, FLOAT32), x, axes) for statistic in given)
    deviation = emit.maximum(ops.SQRT(square), _EPSILON)
    return x * deviation + center if invert else (x - center) / deviation


@lowers_layer("Resizing", ignores=_FOR_BOXES)
def resizing(
    x: Value,
    *,
    site: Site,
    height: int,
    width: int,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Value:
    fitting = (crop_to_aspect_ratio, pad_to_aspect_ratio, fill_mode, fill_value)
    y = resize(emit.cast(x, FLOAT32), (height, width), interpolation, antialias, *fitting, data_format)
    if x.is_float or site.saved_before(3):
        return y
    if site.saved_before(3, 6):
        return emit.cast(y, x.dtype)
    limits = np.iinfo(x.dtype)
    return emit.cast(emit.clip(ops.ROUND(y), limits.min, limits.max), x.dtype)


def resize(
    x: Value,
    size: Sequence[Any],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Value:
    """What `keras.ops.image.resize` does to an image or a batch of them."""
    if pad_to_aspect_ratio and fill_mode != "constant":
        raise ConversionError(f"the fill mode {fill_mode!r} is not supported")

    def resize_batch(images: Value) -> Value:
        if crop_to_aspect_ratio or pad_to_aspect_ratio:
            height, width = images.static_size(1), images.static_size(2)
            fitting = (width * size[0] // size[1], height * size[1] // size[0])
            if crop_to_aspect_ratio:
                images = _middle(images, max(min(height, fitting[0]), 1), max(min(width, fitting[1]), 1))
            else:
                margins = [
                    [max(wanted - own, 0) // 2] * 2 for wanted, own in zip(fitting, (height, width), strict=True)
                ]
                images = emit.pad(images, [(0, 0), *margins, (0, 0)], fill_value)
        return emit.resize(images, list(size), interpolation, antialias)

    return _on_images(resize_batch, x, data_format)


def _on_images(apply: Any, x: Value, data_format: str | None) -> Value:
    y = emit.in_layout(is_channels_first(data_format), apply, x if x.rank == 4 else emit.expand_dims(x, 0))
    return y if x.rank == 4 else emit.squeeze(y, 0)


def _middle(images: Value, height: int, width: int) -> Value:
    top, left = (images.shape[1] - height) // 2, (images.shape[2] - width) // 2
    return emit.window(images, [0, top, left, 0], [-1, height, width, -1])


@lowers_layer("CenterCrop", ignores=_FOR_BOXES, floating=True)
def center_crop(x: Value, *, height: int, width: int, data_format: str | None = None) -> Value:
    def crop(images: Value) -> Value:
        if images.static_size(1) < height or images.static_size(2) < width:
            return resize(images, (height, width), crop_to_aspect_ratio=True)
        return _middle(images, height, width)

    return _on_images(crop, x, data_format)


@lowers_layer("RandomCrop", ignores=_FOR_BOXES, floating=True)
def random_crop(x: Value, *, site: Site, height: int, width: int, data_format: str | None = None) -> Value:
    if site.saved_before(3):
        return resize(x, (height, width), crop_to_aspect_ratio=True)
    if tuple(x.shape[-2:] if is_channels_first(data_format) else x.shape[-3:-1]) != (height, width):
        raise ConversionError("Keras 3 crops only while training, against the shape that it declares; use CenterCrop")
    return x


@lowers_layer("Discretization", ignores=("num_bins", "epsilon", "sparse"))
def discretization(x: Value, *, site: Site, bin_boundaries: Sequence[float], output_mode: str = "int") -> Value:
    edges = np.array(bin_boundaries, FLOAT32)
    bins = emit.total(emit.cast(emit.expand_dims(emit.cast(x, FLOAT32), -1) >= edges, INT32), -1)
    if output_mode != "int":
        return _encoded(site, bins, len(edges) + 1, output_mode)
    declared = policy_name(site.layer.config)
    return emit.cast(bins, dtype_named(declared) if "int" in declared else INT64 if site.saved_before(3) else INT32)


@lowers_layer("CategoryEncoding", ignores=("sparse",))
def category_encoding(
    x: Value, count_weights: Value | None = None, *, site: Site, num_tokens: int, output_mode: str = "multi_hot"
) -> Value:
    return _encoded(site, emit.cast(x, INT32), num_tokens, output_mode, count_weights)


@lowers_layer(
    "IntegerLookup",
    ignores=("max_tokens", "sparse", "vocabulary_dtype", "vocabulary_size", "encoding", "has_input_vocabulary"),
)
def integer_lookup(
    x: Value,
    *,
    site: Site,
    vocabulary: Any = None,
    num_oov_indices: int = 1,
    mask_token: int | None = None,
    oov_token: int = -1,
    output_mode: str = "int",
    oov_method: str = "floormod",
    invert: bool = False,
    pad_to_max_tokens: bool = False,
) -> Value:
    """The indices are those of the mask, then of unknown tokens, then of the vocabulary."""
    is_plain = (
        oov_method == "floormod" and not (invert or pad_to_max_tokens) and (output_mode == "int" or mask_token is None)
    )
    if not isinstance(vocabulary, list | tuple | np.ndarray) or not num_oov_indices or not is_plain:
        raise ConversionError("only a plain lookup in a listed vocabulary is supported; export a SavedModel instead")
    tokens = np.array([token for token in vocabulary if token not in (mask_token, oov_token)], INT64)
    order, first_unknown = np.argsort(tokens), int(mask_token is not None)
    x = emit.cast(x, INT64)
    found = tf_op("LowerBound", tokens[order][None], emit.reshape(x, [1, x.size]))
    places = emit.reshape(emit.minimum(found, len(tokens) - 1), x.shape)
    known = emit.gather(as_value(order + first_unknown + num_oov_indices, INT64), places)
    unknown = x % num_oov_indices + first_unknown
    indices = emit.where(ops.EQUAL(emit.gather(as_value(tokens[order]), places), x), known, unknown)
    if output_mode != "int":
        marks = _encoded(site, emit.int32(indices), len(tokens) + num_oov_indices, output_mode)
        return marks if site.saved_before(3) else emit.cast(marks, INT64)
    return indices if mask_token is None else emit.where(ops.EQUAL(x, mask_token), 0, indices)


def _encoded(site: Site, indices: Value, depth: int, mode: str, weights: Value | None = None) -> Value:
    keeps_last_axis = site.saved_before(3, 4) and not site.saved_before(3)
    if mode == "one_hot" and indices.rank > 1 and indices.shape[-1] == 1 and not keeps_last_axis:
        indices = emit.squeeze(indices, -1)
    marks = ops.ONE_HOT(indices, depth, 1.0, 0.0, axis=-1)
    if mode == "one_hot":
        return marks
    if mode not in ("multi_hot", "binary", "count"):
        raise ConversionError(f"there is no output mode {mode!r}")
    if weights:
        marks = marks * emit.expand_dims(emit.cast(weights, FLOAT32), -1)
    return emit.reduce(ops.SUM if mode == "count" else ops.REDUCE_MAX, marks, min(indices.rank - 1, 1))
