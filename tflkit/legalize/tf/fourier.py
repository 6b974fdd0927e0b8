"""Fourier transforms over one axis or several."""

from collections.abc import Callable, Sequence

from tflkit import emit, ops
from tflkit.ir import Size, Value
from tflkit.legalize import fourier
from tflkit.legalize.complex_values import Complex
from tflkit.legalize.operands import narrowed
from tflkit.legalize.rules import load_families, lowers

load_families(("complex_numbers",))  # for whatever reads a transform


def _along(transform: Callable[[Complex], Complex], z: Complex, axes: Sequence[int]) -> Complex:
    for axis in axes:
        z = _moved(transform(_moved(z, axis, -1)), -1, axis)
    return z


def _moved(z: Complex, source: int, destination: int) -> Complex:
    return z.map(lambda part: emit.move_axis(part, source, destination))


def _fitted(x: Value, lengths: Sequence[Size], axes: Sequence[int]) -> Value:
    for length, axis in zip(lengths, axes, strict=True):
        if x.shape[axis] != length:
            x = emit.move_axis(fourier.fitted(emit.move_axis(x, axis, -1), length), -1, axis)
    return x


def _lengths_and_axes(fft_length: Value, axes: Value | None) -> tuple[list[Size], list[int]]:
    lengths = emit.sizes_from(fft_length)
    return lengths, axes.ints() if axes else list(range(-len(lengths), 0))


def _lower_complex_transforms(prefix: str, transform: Callable[[Complex], Complex]) -> None:
    for rank, suffix in enumerate(("", "2D", "3D"), 1):
        _lower_fixed_rank([prefix + suffix, f"Batch{prefix}{suffix}"], transform, rank)

    @lowers(f"{prefix}ND", of=Complex)
    def any_rank(z: Complex, fft_length: Value, axes: Value) -> Complex:
        lengths, listed = _lengths_and_axes(fft_length, axes)
        return _along(transform, z.map(lambda part: _fitted(part, lengths, listed)), listed)


def _lower_fixed_rank(names: Sequence[str], transform: Callable[[Complex], Complex], rank: int) -> None:
    @lowers(*names, of=Complex)
    def fixed_rank(z: Complex) -> Complex:
        return _along(transform, z, range(-rank, 0))


_lower_complex_transforms("FFT", fourier.fft)
_lower_complex_transforms("IFFT", fourier.inverse_fft)


@lowers("RFFT", "RFFT2D", "RFFT3D", "RFFTND")
def real_fft(x: Value, fft_length: Value, axes: Value | None = None) -> Complex:
    lengths, listed = _lengths_and_axes(fft_length, axes)
    x = _fitted(narrowed(x), lengths, listed)
    if listed[-2:] == [-2, -1] and all(map(fourier.suits_builtin, lengths[-2:])):
        return _along(fourier.fft, Complex.of_tensor(ops.RFFT2D(x, lengths[-2:])), listed[:-2])
    half = _along(lambda z: fourier.real_fft(z.real), Complex(x), listed[-1:])
    return _along(fourier.fft, half, listed[:-1])


@lowers("IRFFT", "IRFFT2D", "IRFFT3D", "IRFFTND", of=Complex)
def inverse_real_fft(z: Complex, fft_length: Value, axes: Value | None = None) -> Value:
    [*outer_lengths, length], listed = _lengths_and_axes(fft_length, axes)
    z = z.map(lambda part: _fitted(part, [*outer_lengths, length // 2 + 1], listed))
    half = _along(fourier.inverse_fft, z, listed[:-1])
    return emit.move_axis(fourier.inverse_real_fft(_moved(half, listed[-1], -1), length), -1, listed[-1])
