"""Running totals that have no builtin, and norms."""

import math
from functools import partial

from tflkit import emit, ops
from tflkit.emit import special
from tflkit.emit.scans import Combine, running
from tflkit.ir import Value
from tflkit.ir.dtypes import FLOAT32
from tflkit.legalize.axes import for_axis
from tflkit.legalize.rules import lowers
from tflkit.legalize.walker import Site


def _lower_scan(name: str, combine: Combine, neutral: float) -> None:
    @lowers(name)
    def scan(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
        return for_axis(axis, x.rank, partial(running, combine, neutral, x, exclusive=exclusive, reverse=reverse))


_lower_scan("Cumprod", ops.MUL, 1)
_lower_scan("CumulativeLogsumexp", special.log_add_exp, -math.inf)


@lowers("L2Loss")
def half_sum_of_squares(x: Value) -> Value:
    return emit.total(ops.SQUARE(x)) * 0.5


@lowers("EuclideanNorm")
def euclidean_norm(x: Value, axes: Value, *, keep_dims: bool = False, site: Site) -> Value:
    [squares] = site.lower("Sum", [ops.SQUARE(x), axes], {"keep_dims": keep_dims})
    assert isinstance(squares, Value)
    return ops.SQRT(squares) if x.is_float else emit.cast(ops.SQRT(emit.cast(squares, FLOAT32)), x.dtype)
