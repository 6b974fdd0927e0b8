"""The feature extractors of TensorFlow's speech models."""

import numpy as np

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Array, Value, as_value
from tflkit.ir.dtypes import FLOAT32
from tflkit.legalize import fourier
from tflkit.legalize.rules import lowers
from tflkit.ops.registry import require_small_table

_SMALLEST_BAND_ENERGY = 1e-12


@lowers("AudioSpectrogram")
def spectrogram(audio: Value, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Value:
    """From [samples, channels] to [channels, frames, bins]. TensorFlow computes it in float64, as RFFT2D does."""
    require_small_table(window_size)
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window_size) / window_size)
    frames = emit.frames(emit.transpose(audio, (1, 0)), 1, window_size, stride) * hann
    power = fourier.builtin_real_fft(fourier.fitted(frames, 1 << (window_size - 1).bit_length())).power()
    return power if magnitude_squared else ops.SQRT(power)


@lowers("Mfcc")
def mel_cepstrum(
    power: Value,
    sample_rate: Value,
    *,
    upper_frequency_limit: float = 4000,
    lower_frequency_limit: float = 20,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Value:
    bands = filterbank_channel_count
    require_small_table(max(bands, 1) * max(power.static_size(-1), dct_coefficient_count))
    filters = _mel_filters(
        power.static_size(-1), sample_rate.item(), lower_frequency_limit, upper_frequency_limit, bands
    )
    energies = emit.matmul(ops.SQRT(power), as_value(filters, FLOAT32))
    cosines = np.sqrt(2 / bands) * np.cos(
        np.outer(np.arange(bands) + 0.5, range(dct_coefficient_count)) * np.pi / bands
    )
    return emit.matmul(ops.LOG(emit.maximum(energies, _SMALLEST_BAND_ENERGY)), as_value(cosines, FLOAT32))


def _mel_filters(bins: int, sample_rate: int, lowest: float, highest: float, bands: int) -> Array:
    """Triangles that are evenly spaced on the mel scale, as [bins, bands]."""
    bin_width = sample_rate / 2 / (bins - 1)
    first, last = int(1.5 + lowest / bin_width), int(highest / bin_width)
    if last >= bins:
        raise ConversionError(f"its upper limit of {highest:g} Hz is above half the sample rate of {sample_rate} Hz")
    corners, spacing = np.linspace(_mel(lowest), _mel(highest), bands + 2, retstep=True)
    distances = np.abs(_mel(np.arange(bins) * bin_width)[:, None] - corners[1:-1]) / spacing
    filters = np.maximum(1 - distances, 0)
    filters[:first] = filters[last + 1 :] = 0
    return np.asarray(filters)


def _mel(hertz: float | Array) -> Array:
    return np.asarray(1127 * np.log1p(hertz / 700))
