"""Going through arrays that lie in mapped files, without ever holding much of them in memory."""

import mmap
import threading
import weakref
from collections.abc import Iterator

import numpy as np

from tflkit.ir.dtypes import Array

BLOCK_BYTES = 128 << 20
_TILE = 128
_SMALL_BYTES = 32 << 10  # these fit the cache whole

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_mappings_lock = threading.Lock()


def map_file(descriptor: int, size: int = 0, offset: int = 0) -> mmap.mmap:
    """Map part of a file, or by default all of it, for reading."""
    mapping = mmap.mmap(descriptor, size, access=mmap.ACCESS_READ, offset=offset)
    with _mappings_lock:
        _mappings.add(mapping)
    return mapping


def release_pages() -> None:
    """What was read of mapped files stops counting as our memory. Windows has no such call, and trims by itself."""
    if hasattr(mmap, "MADV_DONTNEED"):
        with _mappings_lock:
            for mapping in _mappings:
                mapping.madvise(mmap.MADV_DONTNEED)


def byte_blocks(array: Array) -> Iterator[Array]:
    """The elements in order, as read-only runs of bytes. None is a copy if they are already laid out that way."""
    if array.nbytes <= BLOCK_BYTES:
        block = contiguous(array).reshape(-1).view(np.uint8)
        block.flags.writeable = False  # the checksum takes no other buffer
        yield block
        return
    rows = BLOCK_BYTES * len(array) // array.nbytes
    for start in range(0, len(array), rows or 1):
        yield from byte_blocks(array[start : start + rows] if rows else array[start])
        release_pages()


def contiguous(array: Array) -> Array:
    if array.flags.c_contiguous:
        return array
    if array.nbytes <= _SMALL_BYTES:
        return array.copy()
    result = np.empty(array.shape, array.dtype)
    spans = [abs(stride) * (size - 1) for stride, size in zip(array.strides, array.shape, strict=True)]
    axis = spans.index(max(spans))
    parts = min(spans[axis] // BLOCK_BYTES + 1, array.shape[axis])  # a few columns lie on every page of a matrix
    for source, target in zip(np.array_split(array, parts, axis), np.array_split(result, parts, axis), strict=True):
        _copy(source, target)
        if parts > 1:
            release_pages()
    return result


def _copy(source: Array, target: Array) -> None:
    """NumPy copies a transposed matrix a column at a time, missing the cache on each element. Tiles do not."""
    width = _TILE if source.ndim > 1 and source.strides[-1] > source.itemsize else source.shape[-1]
    for start in range(0, source.shape[-1], width):
        target[..., start : start + width] = source[..., start : start + width]
