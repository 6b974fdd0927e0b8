"""Running totals from elementwise ops. They are no part of `tflkit.emit`'s namespace, so they load late."""

from collections.abc import Callable, Sequence

from tflkit import emit
from tflkit.ir import Dim, Value, as_value

Combine = Callable[[Value, Value], Value]


def running(combine: Combine, neutral: float, x: Value, axis: int, *, exclusive: bool, reverse: bool) -> Value:
    totals = _doubling(combine, neutral, emit.flip(x, axis) if reverse else x, axis)
    if exclusive:
        totals = _delayed(totals, axis, 1, neutral)
    return emit.flip(totals, axis) if reverse else totals


def _doubling(combine: Combine, neutral: float, x: Value, axis: int) -> Value:
    """Each round doubles the number of elements that a total covers."""
    length = x.shape[axis]
    if not isinstance(length, Dim):
        for doubling in range(max(length - 1, 0).bit_length()):
            x = combine(x, _delayed(x, axis, 1 << doubling, neutral))
        return x

    def double(totals: Value, reach: Value) -> Sequence[Value]:
        return combine(totals, _delayed(totals, axis, reach, neutral)), reach * 2

    return emit.while_loop(lambda totals, reach: reach < as_value(length), double, [x, 1])[0]


def _delayed(x: Value, axis: int, steps: int | Value, filler: float) -> Value:
    padded = emit.pad(x, [(steps if at == axis else 0, 0) for at in range(x.rank)], filler)
    return emit.window(padded, [0] * x.rank, x.shape)
