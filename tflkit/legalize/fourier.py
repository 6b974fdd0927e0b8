"""Discrete Fourier transforms along the last axis, of any length, in O(n log n) time and O(n) constants.

A short one is a matrix product. A long one is split into short ones (Cooley and Tukey) or, if its length is prime or
unknown, rewritten as a convolution (Bluestein). RFFT2D, the only builtin, takes real input of a power-of-two length.
"""

import math

import numpy as np

from tflkit import emit, ops
from tflkit.ir import Array, Dim, Size, Value, as_value, dims
from tflkit.ir.dtypes import FLOAT32, INT32, INT64
from tflkit.legalize.complex_values import Complex
from tflkit.ops.registry import require_small_table

_LONGEST_BY_MATRIX = 128
_LONGEST_PRIME_BY_MATRIX = 256
_LONGEST_FASTER_THAN_BUILTIN = 4096  # XNNPACK runs the matrix products, but not RFFT2D
_POWERS_OF_TWO = 2 ** np.arange(1, 31, dtype=INT32)


def fft(z: Complex) -> Complex:
    length = z.shape[-1]
    if isinstance(length, Dim):
        return _by_convolution(z)
    require_small_table(length)
    factor = max(divisor for divisor in range(1, math.isqrt(length) + 1) if length % divisor == 0)
    if length <= (_LONGEST_PRIME_BY_MATRIX if factor == 1 else _LONGEST_BY_MATRIX):
        return z.product(Complex.of_array(_roots(length, length, length)), _times) if length > 1 else z
    return _by_convolution(z) if factor == 1 else _by_factors(z, factor, length // factor)


def inverse_fft(z: Complex) -> Complex:
    """Swapping the parts before and after a transform reverses its direction."""
    swapped = fft(Complex(z.imag, z.real))
    return Complex(swapped.imag, swapped.real) / emit.as_float(z.shape[-1])


def real_fft(x: Value) -> Complex:
    """The bins up to the Nyquist frequency."""
    length = x.shape[-1]
    if isinstance(length, int) and length <= _LONGEST_BY_MATRIX:
        return Complex(x).product(Complex.of_array(_roots(length, length // 2 + 1, length)), _times)
    is_long = isinstance(length, int) and length > _LONGEST_FASTER_THAN_BUILTIN
    spectrum = builtin_real_fft(x) if is_long and suits_builtin(length) else fft(Complex(x))
    # The bins that mirror themselves are real. Rounding noise there would flip their phase between pi and -pi.
    inner = emit.window(spectrum.imag, [*[0] * (x.rank - 1), 1], [*[-1] * (x.rank - 1), (length - 1) // 2])
    imag = emit.pad(inner, [*[(0, 0)] * (x.rank - 1), (1, 1 - length % 2)])
    return Complex(fitted(spectrum.real, length // 2 + 1), imag)


def builtin_real_fft(x: Value) -> Complex:
    """For a length that is a power of two. The kernel computes in float64."""
    spectrum = Complex.of_tensor(ops.RFFT2D(emit.reshape(x, [-1, 1, x.shape[-1]]), [1, x.shape[-1]]))
    return spectrum.map(lambda part: emit.reshape(part, [*x.shape[:-1], part.shape[-1]]))


def inverse_real_fft(half: Complex, length: Size) -> Value:
    """`half` has `length // 2 + 1` bins."""
    if isinstance(length, int) and length <= _LONGEST_BY_MATRIX:
        bins = np.arange(length // 2 + 1)
        occurrences = np.where(2 * bins % length == 0, 1, 2)[:, None]
        basis = Complex.of_array(_roots(len(bins), length, length) * occurrences / length)
        return _times(half.real, basis.real) + _times(half.imag, basis.imag)
    # The Hartley transform is real, is read off a spectrum, and is its own inverse.
    hartley = _hartley(half / emit.as_float(length), length)
    return _hartley(real_fft(hartley), length)


def fitted(x: Value, length: Size) -> Value:
    """Cut the last axis to `length`, or pad it with zeros."""
    missing = length - x.shape[-1]
    if missing == 0:
        return x
    amount = max(missing, 0) if isinstance(missing, int) else emit.maximum(as_value(missing), 0)
    padded = emit.pad(x, [*[(0, 0)] * (x.rank - 1), (0, amount)])
    return emit.window(padded, [0] * x.rank, [*[-1] * (x.rank - 1), length])


def suits_builtin(length: Size) -> bool:
    return isinstance(length, int) and length > _LONGEST_BY_MATRIX and length.bit_count() == 1


def _roots(rows: int, columns: int, length: int) -> Array:
    """The powers `row * column` of the first root of unity, with exact zeros where they belong."""
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    return np.asarray(np.exp(-2j * np.pi * turns).round(14))


def _times(rows: Value, matrix: Value) -> Value:
    return emit.matmul(rows, matrix) if rows.rank > 1 else emit.matmul(rows[None], matrix)[0]


def _by_factors(z: Complex, height: int, width: int) -> Complex:
    def transposed(grids: Complex) -> Complex:
        return grids.map(lambda part: emit.transpose(part, (0, 2, 1)))

    grids = z.map(lambda part: emit.reshape(part, [dims.product(z.shape[:-1]), height, width]))
    columns = fft(transposed(grids)) * Complex.of_array(_roots(width, height, height * width))
    return transposed(fft(transposed(columns))).map(lambda part: emit.reshape(part, z.shape))


def _by_convolution(z: Complex) -> Complex:
    length = z.shape[-1]
    enough = emit.where(as_value(_POWERS_OF_TWO) >= as_value(2 * length - 1), _POWERS_OF_TWO, _POWERS_OF_TWO[-1])
    steps = emit.arange(emit.reduce(ops.REDUCE_MIN, enough))
    [period] = steps.shape

    def cyclic_fft(signal: Complex) -> Complex:
        real, imag = (_whole(builtin_real_fft(part), period) for part in (signal.real, signal.imag))
        return Complex(real.real - imag.imag, real.imag + imag.real)

    chirp = _chirp(emit.arange(length), length)
    response = cyclic_fft(_chirp(emit.minimum(steps, period - steps), length).conjugate()) / emit.as_float(period)
    spectrum = cyclic_fft((z * chirp).map(lambda part: fitted(part, period))) * response
    return cyclic_fft(spectrum.conjugate()).map(lambda part: fitted(part, length)).conjugate() * chirp


def _chirp(steps: Value, length: Size) -> Complex:
    """Whole turns are dropped in integers, since a float32 could not hold the angle."""
    wide = emit.cast(steps, INT64)
    half_turns = emit.cast(wide * wide % as_value(2 * length, INT64), FLOAT32) / emit.as_float(length)
    return Complex.of_angle(half_turns * -math.pi)


def _whole(half: Complex, length: Size) -> Complex:
    """All the bins of a real signal's spectrum. Those that mirror themselves are real."""
    bins = emit.arange(length)
    mirrored = emit.minimum(bins, length - bins)
    sign = emit.cast(emit.minimum(mirrored, 1) * emit.clip(length - 2 * bins, -1, 1), FLOAT32)
    return Complex(emit.gather(half.real, mirrored, -1), emit.gather(half.imag, mirrored, -1) * sign)


def _hartley(half: Complex, length: Size) -> Value:
    spectrum = _whole(half, length)
    return spectrum.real - spectrum.imag
