"""Complex numbers, the Fourier transform, and non-max suppression."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tflkit.ir import Array, Op, Type, Value
from tflkit.ir.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT32
from tflkit.ops.registry import builtin, define, sizes_in


def _real_function(name: str, kernel: Callable[[Array], Any]) -> Op:
    def infer(z: Value) -> Type:
        return Type(FLOAT64 if z.dtype == COMPLEX128 else FLOAT32, z.shape)

    return define(name, infer, kernel=kernel, since="2.5", dtypes=(COMPLEX64, COMPLEX128))


REAL = _real_function("REAL", np.real)
IMAG = _real_function("IMAG", np.imag)
COMPLEX_ABS = _real_function("COMPLEX_ABS", np.abs)


@builtin(kernel=lambda x, lengths: np.fft.rfft2(x.astype(FLOAT64), tuple(lengths)), since="2.5", dtypes=(FLOAT32,))
def RFFT2D(x: Value, lengths: Value) -> Type:
    """Both lengths must be powers of two. The last two axes are cut or padded to them."""
    height, width = sizes_in(lengths)
    return Type(COMPLEX64, (*x.shape[:-2], height, width // 2 + 1))


@builtin(since="2.1", dtypes=(FLOAT32,), data=slice(2))
def NON_MAX_SUPPRESSION_V4(
    boxes: Value, scores: Value, limit: Value, iou_threshold: Value, score_threshold: Value
) -> list[Type]:
    """The chosen indices, padded with zeros to `limit`, and their count."""
    return [Type(INT32, tuple(sizes_in(limit))), Type(INT32, ())]
