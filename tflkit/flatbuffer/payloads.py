"""The bytes that stand for a constant in a `.tflite` file."""

import numpy as np

from tflkit.ir import Array
from tflkit.ir.dtypes import STRING, bit_width

_TILE = 128


def encode_payload(array: Array) -> Array:
    """The elements as a flat array of bytes, without a copy if they are already laid out that way."""
    if array.dtype == STRING:
        return _encode_strings(list(array.flat))
    raw = _contiguous(array).reshape(-1).view(np.uint8)
    bits = bit_width(array.dtype)
    if bits >= 8:
        return raw
    groups = np.pad(raw & (1 << bits) - 1, (0, -raw.size % (8 // bits))).reshape(-1, 8 // bits)
    return np.asarray(sum(groups[:, at] << at * bits for at in range(8 // bits)), np.uint8)


def _encode_strings(strings: list[bytes]) -> Array:
    offsets = np.cumsum([4 * (len(strings) + 2), *map(len, strings)])
    return np.frombuffer(np.array([len(strings), *offsets], "<i4").tobytes() + b"".join(strings), np.uint8)


def _contiguous(array: Array) -> Array:
    """NumPy copies a transposed matrix a column at a time, missing the cache on each element. Tiles do not."""
    if array.flags.c_contiguous or array.ndim < 2 or array.strides[-1] <= array.itemsize:
        return np.ascontiguousarray(array)
    result = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[-1], _TILE):
        result[..., start : start + _TILE] = array[..., start : start + _TILE]
    return result
