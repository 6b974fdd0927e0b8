"""Writing a module: the tables first, then each buffer in turn, so that only one is in memory at a time."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import BinaryIO

import google_crc32c
import numpy as np

from tflkit.flatbuffer import ALIGNMENT
from tflkit.flatbuffer.archive import append_archive
from tflkit.flatbuffer.payloads import encode_payload
from tflkit.flatbuffer.tables import Tables
from tflkit.generated import tflite
from tflkit.ir import Array, Const, Module
from tflkit.ir.dtypes import STRING
from tflkit.ir.garbage import collector_paused
from tflkit.ir.paging import BLOCK_BYTES, release_pages
from tflkit.progress import Progress, silently

LARGEST_FLATBUFFER = (1 << 31) - 1

_DATA_SLOT, _OFFSET_SLOT, _SIZE_SLOT = 4, 6, 8  # in the vtable of a Buffer
_SPARE_BYTES = 16  # XNNPACK reads a little past the end of a tensor


@collector_paused()
def write_module(module: Module, file: BinaryIO, *, strip: bool = False, progress: Progress = silently) -> None:
    """`file` must be empty, and open for reading too."""
    tables = Tables(module, outside=False, strip=strip)
    room = sum(map(_room_for, tables.buffers))
    outside = len(tables.header) + room > LARGEST_FLATBUFFER
    if outside:
        tables = Tables(module, outside=True, strip=strip)
    header = tables.header
    model = tflite.Model.GetRootAs(header)
    file.write(header)
    blocks = range(room // BLOCK_BYTES)
    steps = iter(progress(blocks, "Writing") if len(blocks) > 1 else ())
    next(steps, None)
    store = _Store(file, steps)
    for index in sorted(range(1, len(tables.buffers) + 1), key=lambda index: index not in tables.inline):
        start, size = store.add(tables.buffers[index - 1])
        table = model.Buffers(index)._tab
        if outside and index not in tables.inline:
            struct.pack_into("<Q", header, table.Pos + table.Offset(_OFFSET_SLOT), start)
            struct.pack_into("<Q", header, table.Pos + table.Offset(_SIZE_SLOT), size)
        else:
            field = table.Pos + table.Offset(_DATA_SLOT)
            struct.pack_into("<I", header, field, start - 4 - field)
    for _ in steps:  # those that equal buffers have saved
        pass
    file.write(bytes(_SPARE_BYTES))
    if module.trailer:
        append_archive(module.trailer, file)
    file.seek(0)
    file.write(header)


def _room_for(constant: Const) -> int:
    text = sum(map(len, constant.array.flat)) if constant.dtype == STRING else 0
    return constant.nbytes + text + 2 * ALIGNMENT


def _blocks(constant: Const) -> Iterator[Array]:
    return chain.from_iterable(map(encode_payload, constant.parts()))


class _Store:
    """Appends aligned byte vectors to a file, each distinct one once."""

    def __init__(self, file: BinaryIO, steps: Iterator[object]) -> None:
        self._file = file
        self._steps = steps  # of progress: one for each block's worth of bytes
        self._starts: dict[tuple[int, int], int] = {}
        self._bytes_in_step = 0

    def add(self, constant: Const) -> tuple[int, int]:
        """Where the constant's bytes start, and how many they are."""
        blocks = _blocks(constant)
        first = next(blocks)
        size = first.size if constant.dtype == STRING else constant.nbytes
        fingerprint = (size, google_crc32c.value(first))
        if fingerprint in self._starts:
            if self._holds(self._starts[fingerprint], chain([first], blocks)):
                return self._starts[fingerprint], size
            blocks = islice(_blocks(constant), 1, None)
        self._file.write(bytes(-(self._file.tell() + 4) % ALIGNMENT) + struct.pack("<I", size & 0xFFFFFFFF))
        self._starts[fingerprint] = self._file.tell()
        for block in chain([first], blocks):
            self._file.write(block.data)
            self._count(block)
        return self._starts[fingerprint], size

    def _holds(self, start: int, blocks: Iterable[Array]) -> bool:
        end = self._file.tell()
        self._file.seek(start)
        is_same = all(np.array_equal(np.frombuffer(self._file.read(block.size), np.uint8), block) for block in blocks)
        self._file.seek(end)
        return is_same

    def _count(self, block: Array) -> None:
        self._bytes_in_step += block.size
        if self._bytes_in_step >= BLOCK_BYTES:
            self._bytes_in_step -= BLOCK_BYTES
            next(self._steps, None)
            release_pages()
