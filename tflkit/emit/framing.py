"""Cutting tensors into windows, which may overlap."""

import math
from collections.abc import Sequence

from tflkit.emit.arithmetic import maximum
from tflkit.emit.indexing import gather, window
from tflkit.emit.shapes import arange, expand_dims, move_axis, pad, reshape
from tflkit.emit.windows import same_padding
from tflkit.ir import Operand, Size, Value, as_value
from tflkit.ops.registry import replaced

__all__ = ["frames", "patches"]


def frames(x: Value, axis: int, length: int, step: int, dilation: int = 1) -> Value:
    """Replace an axis by two: the windows that fit in it, and their elements."""
    axis = x.axis(axis)
    count = (x.shape[axis] - (length - 1) * dilation + step - 1) // step
    if length == step and dilation == 1:
        return _in_blocks(x, axis, length)
    starts = arange(max(count, 0) if isinstance(count, int) else maximum(as_value(count), 0))
    block = math.gcd(length, step) if dilation == 1 else 1  # whole blocks are copied faster, with fewer indices
    indices = expand_dims(starts * (step // block), 1) + arange(length // block) * dilation
    if block == 1:
        return gather(x, indices, axis)
    return reshape(gather(_in_blocks(x, axis, block), indices, axis), replaced(x.shape, axis, starts.shape[0], length))


def patches(
    x: Value, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int], padding: str, filler: Operand = 0
) -> Value:
    """From [batch, *space, channels] to [batch, *positions, cells of a window, channels]."""
    channels = x.shape[-1]
    if padding == "SAME":
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
        x = pad(x, [(0, 0), *map(same_padding, x.shape[1:-1], spans, strides, strict=True), (0, 0)], filler)
    for axis in reversed(range(len(sizes))):
        x = move_axis(frames(x, axis + 1, sizes[axis], strides[axis], dilations[axis]), axis + 2, -2)
        x = reshape(x, [*x.shape[:-2], x.shape[-2] * x.shape[-1]])
    return reshape(x, [*x.shape[:-1], math.prod(sizes), channels])


def _in_blocks(x: Value, axis: int, block: int) -> Value:
    """Split an axis, dropping what does not fill a block."""
    count: Size = x.shape[axis] // block
    whole = window(x, [0] * x.rank, replaced([-1] * x.rank, axis, count * block))
    return reshape(whole, replaced(x.shape, axis, count, block))
