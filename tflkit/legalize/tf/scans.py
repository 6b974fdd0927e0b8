"""Running totals that have no builtin, and norms."""

import math
from collections.abc import Callable, Sequence

from tflkit import emit, ops
from tflkit.emit import special
from tflkit.ir import Dim, Value, as_value
from tflkit.ir.dtypes import FLOAT32
from tflkit.legalize.axes import for_axis
from tflkit.legalize.rules import lowers
from tflkit.legalize.walker import Site

Combine = Callable[[Value, Value], Value]


def _lower_scan(name: str, combine: Combine, neutral: float) -> None:
    @lowers(name)
    def scan(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
        def along(axis: int) -> Value:
            totals = _running(combine, neutral, emit.flip(x, axis) if reverse else x, axis)
            if exclusive:
                totals = _delayed(totals, axis, 1, neutral)
            return emit.flip(totals, axis) if reverse else totals

        return for_axis(axis, x.rank, along)


_lower_scan("Cumprod", ops.MUL, 1)
_lower_scan("CumulativeLogsumexp", special.log_add_exp, -math.inf)


def _running(combine: Combine, neutral: float, x: Value, axis: int) -> Value:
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


@lowers("L2Loss")
def half_sum_of_squares(x: Value) -> Value:
    return emit.total(ops.SQUARE(x)) * 0.5


@lowers("EuclideanNorm")
def euclidean_norm(x: Value, axes: Value, *, keep_dims: bool = False, site: Site) -> Value:
    [squares] = site.lower("Sum", [ops.SQUARE(x), axes], {"keep_dims": keep_dims})
    assert isinstance(squares, Value)
    return ops.SQRT(squares) if x.is_float else emit.cast(ops.SQRT(emit.cast(squares, FLOAT32)), x.dtype)
