"""The sorted key-value table, in LevelDB's layout, that indexes a checkpoint."""

from collections.abc import Iterator
from functools import reduce

import google_crc32c

from tflkit.ir.dtypes import Array
from tflkit.ir.paging import byte_blocks
from tflkit.readers.protos import damaged
from tflkit.readers.tensors import read_varints

MAGIC = 0xDB4775248B80FB57.to_bytes(8, "little")
MAX_KEY_BYTES = 1 << 16
_FOOTER_BYTES = 48
_MAX_SNAPPY_RATIO = 32  # more than the format can reach


def masked_crc(data: bytes | Array) -> int:
    """The CRC-32C of some bytes, scrambled as TensorFlow stores it."""
    crc: int = reduce(google_crc32c.extend, [data] if isinstance(data, bytes) else byte_blocks(data), 0)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_table(table: bytes) -> dict[bytes, bytes]:
    if len(table) < _FOOTER_BYTES or not table.endswith(MAGIC):
        raise damaged("its checkpoint's index is cut short, or is no index at all")
    (_, _, index_offset, index_size), _ = read_varints(table[-_FOOTER_BYTES:], 4)
    entries: dict[bytes, bytes] = {}
    end_of_previous = 0
    for _, handle in _entries(_block(table, index_offset, index_size)):
        (offset, size), _ = read_varints(handle, 2)
        if offset < end_of_previous:
            raise damaged("the blocks of its checkpoint's index overlap")
        entries.update(_entries(_block(table, offset, size)))
        end_of_previous = offset + size
    return entries


def _block(table: bytes, offset: int, size: int) -> bytes:
    """A block is followed by one byte that names its compression, and by a checksum of both."""
    end = offset + size
    if end + 5 > len(table) or masked_crc(table[offset : end + 1]) != int.from_bytes(
        table[end + 1 : end + 5], "little"
    ):
        raise damaged("its checkpoint's index fails its checksum")
    return _decompress(table[offset:end]) if table[end] else table[offset:end]


def _decompress(block: bytes) -> bytes:
    from cramjam import DecompressionError, snappy  # few writers compress

    try:
        if snappy.decompress_raw_len(block) <= _MAX_SNAPPY_RATIO * len(block):
            return bytes(snappy.decompress_raw(block))
    except DecompressionError:
        pass
    raise damaged("a compressed block of its checkpoint's index is garbled")


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each key is stored as what it adds to a prefix of the key before it."""
    restart_points = int.from_bytes(block[-4:], "little")
    end = len(block) - 4 * (restart_points + 1)
    key, position = b"", 0
    while position < end:
        (shared, added, value_size), start = read_varints(block, 3, position)
        position = start + added + value_size
        if shared > len(key) or shared + added > MAX_KEY_BYTES or position > end:
            raise damaged("an entry of its checkpoint's index is garbled")
        key = key[:shared] + block[start : start + added]
        yield key, block[start + added : position]
