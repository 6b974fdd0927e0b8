"""Writing a module: the tables first, then each buffer in turn, so that only one is in memory at a time."""

import struct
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

LARGEST_FLATBUFFER = (1 << 31) - 1

_DATA_SLOT, _OFFSET_SLOT, _SIZE_SLOT = 4, 6, 8  # in the vtable of a Buffer
_SPARE_BYTES = 16  # XNNPACK reads a little past the end of a tensor


def write_module(module: Module, file: BinaryIO, *, strip: bool = False) -> None:
    """`file` must be empty, and open for reading too."""
    tables = Tables(module, outside=False, strip=strip)
    outside = len(tables.header) + sum(map(_room_for, tables.buffers)) > LARGEST_FLATBUFFER
    if outside:
        tables = Tables(module, outside=True, strip=strip)
    header = tables.header
    model = tflite.Model.GetRootAs(header)
    file.write(header)
    store = _Store(file)
    for index in sorted(range(1, len(tables.buffers) + 1), key=lambda index: index not in tables.inline):
        start, size = store.add(tables.buffers[index - 1])
        table = model.Buffers(index)._tab
        if outside and index not in tables.inline:
            struct.pack_into("<Q", header, table.Pos + table.Offset(_OFFSET_SLOT), start)
            struct.pack_into("<Q", header, table.Pos + table.Offset(_SIZE_SLOT), size)
        else:
            field = table.Pos + table.Offset(_DATA_SLOT)
            struct.pack_into("<I", header, field, start - 4 - field)
    file.write(bytes(_SPARE_BYTES))
    if module.trailer:
        append_archive(module.trailer, file)
    file.seek(0)
    file.write(header)


def _room_for(constant: Const) -> int:
    text = sum(map(len, constant.array.flat)) if constant.dtype == STRING else 0
    return constant.nbytes + text + 2 * ALIGNMENT


class _Store:
    """Appends aligned byte vectors to a file, each distinct one once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._starts: dict[tuple[int, int], int] = {}

    def add(self, constant: Const) -> tuple[int, int]:
        """Where the constant's bytes start, and how many they are."""
        payload = encode_payload(constant.array)
        payload.flags.writeable = False  # the checksum takes no other buffer
        fingerprint = (payload.size, google_crc32c.value(payload))
        if fingerprint not in self._starts or not self._holds(self._starts[fingerprint], payload):
            self._file.write(bytes(-(self._file.tell() + 4) % ALIGNMENT) + struct.pack("<I", payload.size & 0xFFFFFFFF))
            self._starts[fingerprint] = self._file.tell()
            self._file.write(payload.data)
        return self._starts[fingerprint], payload.size

    def _holds(self, start: int, payload: Array) -> bool:
        end = self._file.tell()
        self._file.seek(start)
        stored = np.frombuffer(self._file.read(payload.size), np.uint8)
        self._file.seek(end)
        return np.array_equal(stored, payload)
