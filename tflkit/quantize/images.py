"""Image files as calibration samples."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tflkit.errors import SourceError, UsageError
from tflkit.ir import Array, Signature
from tflkit.quantize.settings import Settings

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels


def read_image(file: Path, signature: Signature, settings: Settings) -> Array:
    """The picture in the size, layout and scaling of the signature's one input."""
    inputs = signature.graph.inputs
    if len(inputs) != 1 or inputs[0].rank not in (3, 4):
        raise UsageError("Images can calibrate only a model whose one input is an image. Give arrays in an .npz file.")
    sizes = [size if isinstance(size, int) else None for size in inputs[0].shape[-3:]]
    channels_first = sizes[2] not in _MODES
    height, width, channels = (*sizes[1:], sizes[0]) if channels_first else sizes
    if channels is None or channels not in _MODES:
        raise UsageError(f"The input is {inputs[0].type}, which has no axis of 1, 3 or 4 channels for an image.")
    pixels = _decode(file, _MODES[channels], height, width)
    if not inputs[0].is_float:
        return pixels.transpose(2, 0, 1) if channels_first else pixels
    if settings.image_mean is None and settings.image_std is None:
        raise UsageError(
            "State how the model wants its pixels: tflkit feeds it (pixel - mean) / std, for pixels from 0 to 255. "
            "For -1 to 1, give --image-mean 127.5 --image-std 127.5; for 0 to 1, --image-std 255."
        )
    mean = _per_channel("--image-mean", 0 if settings.image_mean is None else settings.image_mean, channels)
    std = _per_channel("--image-std", 1 if settings.image_std is None else settings.image_std, channels)
    if not std.all():
        raise UsageError("--image-std divides the pixels, so it cannot be zero.")
    scaled: Array = (pixels - mean) / std
    return scaled.transpose(2, 0, 1) if channels_first else scaled


def _decode(file: Path, mode: str, height: int | None, width: int | None) -> Array:
    try:
        from PIL import Image, ImageOps
    except ImportError as error:
        raise UsageError("Reading images needs Pillow. Get it with: pip install 'tflkit[quantize]'") from error
    try:
        with Image.open(file, formats=["BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP"]) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I;16"):  # Pillow would clip these to 255
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            size = (width or image.width, height or image.height)
            return np.atleast_3d(np.asarray(image.convert(mode).resize(size, Image.Resampling.BILINEAR)))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise SourceError(f"Cannot read the image {str(file)!r}: {error}") from error


def _per_channel(option: str, given: float | Sequence[float], channels: int) -> Array:
    try:
        return np.broadcast_to(np.asarray(given, np.float32), channels)
    except ValueError as error:
        raise UsageError(f"{option} should be one number or {channels}, not {given!r}.") from error
