import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import gen_audio_ops

import tflkit
from tests.support.graphs import complexes, floats
from tests.support.oracle import check, convert_function
from tests.support.runtimes import op_names

signal = tf.signal


def all_directions(z):
    x = tf.math.real(z)
    return [signal.fft(z), signal.ifft(z), signal.rfft(x), signal.irfft(z, tf.shape(z)[-1:])]


@pytest.mark.parametrize("unknown", [(), (0, 1)])
@pytest.mark.parametrize("length", [1, 2, 7, 128, 251, 257, 400, 512, 514, 3 * 7 * 11 * 13, 8192])
def test_any_length(length, unknown):
    check(all_directions, complexes(2, 3, length), unknown=unknown)


@pytest.mark.parametrize("length", [8, 257, 512])
def test_without_a_batch(length):
    check(all_directions, complexes(length))


@pytest.mark.parametrize("length", [1, 2, 5, 64, 301])
def test_unknown_length(length):
    check(all_directions, complexes(2, length), unknown=True)


@pytest.mark.parametrize("length", [1 << 16, 48000, 65537])
def test_long_transforms_stay_small(length):
    model = check(signal.fft, complexes(length))
    assert len(bytes(model)) < 64 * length


@pytest.mark.parametrize("unknown", [(), True])
@pytest.mark.parametrize("length", [6, 9, 20, 256])
def test_cropping_and_padding(length, unknown):
    check(
        lambda x, z: [signal.rfft(x, [length]), signal.irfft(z, [length])],
        floats(2, 12),
        complexes(2, 7),
        unknown=unknown,
    )


@pytest.mark.parametrize("length", [64, 150, 514, 8192])
def test_phases_of_the_real_bins(length):
    check(lambda x: tf.math.angle(signal.rfft(x))[:, :: length // 2], floats(8, length))


def test_length_as_an_input():
    check(lambda x, n: signal.irfft(signal.rfft(x, n), n + 3), floats(2, 12), np.array([10], np.int32))


@pytest.mark.parametrize("unknown", [(), (0,)])
@pytest.mark.parametrize("lengths", [(3, 4, 5), (2, 7, 4)])
def test_several_axes(lengths, unknown):
    def transforms(z):
        x = tf.math.real(z)
        forward = [signal.rfft2d(x, lengths[1:]), signal.rfft3d(x, lengths)]
        inverse = [signal.irfft2d(z, lengths[1:]), signal.irfft3d(z, lengths)]
        return [signal.fft2d(z), signal.ifft2d(z), signal.fft3d(z), signal.ifft3d(z), *forward, *inverse]

    check(transforms, complexes(2, 3, 4, 5), unknown=unknown)


def test_large_images_use_the_builtin():
    assert op_names(check(signal.rfft2d, floats(2, 256, 512))).count("RFFT2D") == 1


@pytest.mark.parametrize(("lengths", "axes"), [((4, 5), (-2, -1)), ((6, 2), (0, 1)), ((2, 3, 6), (0, 1, 2))])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_chosen_axes(name, lengths, axes):
    """TensorFlow has no CPU kernels for these."""

    def reference(x):
        return getattr(np.fft, f"{name}n")(x.numpy(), lengths, axes).astype("f" if name == "irfft" else "F")

    op = getattr(tf.raw_ops, f"{name.upper()}ND")
    x = floats(3, 4, 5) if name == "rfft" else complexes(3, 4, 5)
    check(lambda x: op(input=x, fft_length=lengths, axes=axes), x, reference=reference)


@pytest.mark.parametrize("unknown", [(), True])
@pytest.mark.parametrize(("length", "step", "fft_length"), [(256, 64, 256), (200, 75, 200), (50, 20, 64)])
def test_short_time_round_trip(length, step, fft_length, unknown):
    def round_trip(x):
        spectra = signal.stft(x, length, step, fft_length, pad_end=length == 200)
        window = signal.inverse_stft_window_fn(step)
        return spectra, signal.inverse_stft(spectra * 0.5j, length, step, fft_length, window)

    check(round_trip, floats(2, 1000), unknown=unknown)


@pytest.mark.parametrize("unknown", [(), True])
def test_mel_cepstra(unknown):
    def features(x):
        bands = tf.abs(signal.stft(x, 400, 160)) @ signal.linear_to_mel_weight_matrix(20, 257, 16000)
        return signal.mfccs_from_log_mel_spectrograms(tf.math.log(bands + 1e-6))

    check(features, floats(2, 1200), unknown=unknown)


@pytest.mark.parametrize("unknown", [(), True])
@pytest.mark.parametrize("kind", [1, 2, 3, 4])
def test_cosine_transforms(kind, unknown):
    norm = None if kind == 1 else "ortho"
    check(lambda x: [signal.dct(x, kind), signal.idct(x, kind, norm=norm)], floats(3, 10), unknown=unknown)


@pytest.mark.parametrize("unknown", [(), (0,)])
@pytest.mark.parametrize(("window", "stride"), [(640, 320), (400, 160), (64, 64), (31, 50), (2000, 100)])
def test_audio_spectrogram(window, stride, unknown):
    def spectrograms(audio):
        return [gen_audio_ops.audio_spectrogram(audio, window, stride, squared) for squared in (False, True)]

    check(spectrograms, floats(1500, 2), unknown=unknown)


@pytest.mark.parametrize("unknown", [(), (0, 1)])
@pytest.mark.parametrize(("rate", "options"), [(16000, ()), (8000, (3800, 300, 17, 17)), (44100, (7600, 0, 60, 10))])
def test_mfcc(rate, options, unknown):
    check(lambda power: gen_audio_ops.mfcc(power, rate, *options), floats(2, 5, 257) ** 2, unknown=unknown)


def test_mfcc_needs_a_fixed_sample_rate():
    with pytest.raises(tflkit.ConversionError, match="--const"):
        convert_function(gen_audio_ops.mfcc, floats(1, 5, 257), np.int32(16000))
