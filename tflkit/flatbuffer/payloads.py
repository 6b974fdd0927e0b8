"""The bytes that stand for a constant in a `.tflite` file."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from tflkit.ir import Array, DType
from tflkit.ir.data import Data, Deferred
from tflkit.ir.dtypes import STRING, bit_width
from tflkit.ir.paging import byte_blocks


def encode_payload(array: Array) -> Iterator[Array]:
    """The elements as one or more read-only runs of bytes."""
    if array.dtype == STRING:
        return byte_blocks(_encode_strings(list(array.flat)))
    bits = bit_width(array.dtype)
    return byte_blocks(array if bits >= 8 else _pack_bits(array, bits))


def _pack_bits(array: Array, bits: int) -> Array:
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    groups = np.pad(raw & (1 << bits) - 1, (0, -raw.size % (8 // bits))).reshape(-1, 8 // bits)
    return np.asarray(sum(groups[:, at] << at * bits for at in range(8 // bits)), np.uint8)


def _encode_strings(strings: list[bytes]) -> Array:
    offsets = np.cumsum([4 * (len(strings) + 2), *map(len, strings)])
    return np.frombuffer(np.array([len(strings), *offsets], "<i4").tobytes() + b"".join(strings), np.uint8)


def payload_size(dtype: DType, shape: tuple[int, ...]) -> int:
    """The bytes that a dense tensor takes, unless it holds strings."""
    return (math.prod(shape) * bit_width(dtype) + 7) // 8


def decode_payload(raw: Array, dtype: DType, shape: tuple[int, ...]) -> Data:
    """The reverse of `encode_payload`: a view of `raw`, or else work that is put off."""
    if dtype == STRING:
        return Deferred(dtype, shape, partial(_decode_strings, raw, _string_offsets(raw, math.prod(shape)), shape))
    if bit_width(dtype) < 8:
        return Deferred(dtype, shape, partial(_unpack_bits, raw, dtype, shape))
    return raw.view(dtype).reshape(shape)


def _unpack_bits(raw: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    bits = bit_width(dtype)
    fields = raw[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return np.asarray(fields.reshape(-1)[: math.prod(shape)].view(dtype).reshape(shape))


def _string_offsets(raw: Array, count: int) -> Array:
    words = raw[: min(4 * (count + 2), raw.size // 4 * 4)].view("<i4")
    offsets = words[1:]
    if len(offsets) != count + 1 or words[0] != count or (np.diff([0, *offsets, raw.size]) < 0).any():
        raise ValueError("the strings do not fit their buffer")
    return offsets


def _decode_strings(raw: Array, offsets: Array, shape: tuple[int, ...]) -> Array:
    return np.array([raw[start:end].tobytes() for start, end in pairwise(offsets)], STRING).reshape(shape)
