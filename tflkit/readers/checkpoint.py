"""Tensors from a TensorFlow checkpoint, each mapped when it is needed and checked against its checksum."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tflkit.errors import SourceError
from tflkit.ir.data import Data, Deferred, load
from tflkit.ir.dtypes import STRING, Array, DType
from tflkit.readers.files import LARGE_BYTES, StableFile, read_file
from tflkit.readers.protos import Message, damaged, parse
from tflkit.readers.sorted_table import masked_crc, read_table
from tflkit.readers.tensors import (
    decode_dtype,
    decode_known_shape,
    read_varints,
    require_storable,
    split_strings,
)

type Extents = Sequence[tuple[int, int]]
"""Part of a tensor, as a start and a length for each dimension. The length `WHOLE` takes all of one."""

WHOLE = -1


class Checkpoint:
    """The files `PREFIX.index` and `PREFIX.data-*`."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix.absolute()
        self._entries = read_table(read_file(Path(f"{prefix}.index")))
        header = parse("BundleHeaderProto", self._entries.get(b"", b""))
        if header.endianness:
            raise SourceError("The model was saved on a big-endian machine. Save it again on a little-endian one.")
        self._shard_count: int = header.num_shards
        self._shards: dict[int, StableFile] = {}

    def read(self, key: bytes, extents: Extents | None = None) -> Data:
        """The tensor saved under `key`, or a part of it."""
        name = key.decode(errors="replace")
        entry = self._entry(key, name)
        if not entry.slices and extents is None:
            return self._stored(entry, name)

        dtype, shape = decode_dtype(entry.dtype), decode_known_shape(entry.shape)
        wanted = _region([(0, WHOLE)] * len(shape) if extents is None else extents, shape, name)
        pieces = [piece for piece in self._pieces(key, name, entry) if math.prod(_shape(_overlap(piece[0], wanted)))]
        if sum(math.prod(_shape(_overlap(region, wanted))) for region, _ in pieces) != math.prod(_shape(wanted)):
            raise damaged(f"the saved parts of {name!r} do not make up the whole")
        if len(pieces) == 1 and pieces[0][0] == wanted:
            return pieces[0][1]
        assembled = Deferred(dtype, _shape(wanted), partial(_assemble, dtype, wanted, pieces))
        return assembled if math.prod(assembled.shape) * dtype.itemsize >= LARGE_BYTES else assembled.load()

    def _entry(self, key: bytes, name: str) -> Message:
        if key not in self._entries:
            raise damaged(f"its checkpoint has no value for {name!r}, so it may belong to another model")
        return parse("BundleEntryProto", self._entries[key])

    def _pieces(self, key: bytes, name: str, entry: Message) -> list[tuple[_Region, Data]]:
        """The parts in which a tensor was saved, and where each belongs."""
        dtype, shape = decode_dtype(entry.dtype), decode_known_shape(entry.shape)
        if not entry.slices:
            return [(tuple(map(range, shape)), self._stored(entry, name))]
        pieces = []
        for part in entry.slices:
            extents = [(each.start, each.length if each.HasField("length") else WHOLE) for each in part.extent]
            region = _region(extents, shape, name)
            data = self._stored(self._entry(_slice_key(key, extents), name), name)
            if (data.dtype, data.shape) != (dtype, _shape(region)):
                raise damaged(f"a saved part of {name!r} has the wrong type or shape")
            pieces.append((region, data))
        return pieces

    def _stored(self, entry: Message, name: str) -> Data:
        dtype, shape = decode_dtype(entry.dtype), decode_known_shape(entry.shape)
        require_storable(dtype)
        if entry.shard_id not in self._shards:
            path = Path(f"{self._prefix}.data-{entry.shard_id:05d}-of-{self._shard_count:05d}")
            self._shards[entry.shard_id] = StableFile(path)
        shard = self._shards[entry.shard_id]
        if min(entry.offset, entry.size) < 0 or entry.offset + entry.size > shard.size:
            raise damaged(f"{shard.path.name!r} is cut short, and ends before {name!r} does")
        if dtype == STRING:
            return _strings(shard.read(entry.offset, entry.size).tobytes(), shape, entry.crc32c, name)
        if entry.size != math.prod(shape) * dtype.itemsize:
            raise damaged(f"the saved size of {name!r} does not match its shape")

        verified = False

        def load_numbers() -> Array:
            nonlocal verified
            content = shard.read(entry.offset, entry.size)
            if not verified:
                _verify(content, entry.crc32c, name)
                verified = True
            return content.view(dtype).reshape(shape)

        return Deferred(dtype, shape, load_numbers) if entry.size >= LARGE_BYTES else load_numbers()


def _verify(content: bytes | Array, crc: int, name: str) -> None:
    if masked_crc(content) != crc:
        raise damaged(f"the saved value of {name!r} fails its checksum")


def _strings(content: bytes, shape: tuple[int, ...], crc: int, name: str) -> Array:
    """The lengths come first, then four bytes of their own checksum, then the strings."""
    lengths, start = read_varints(content, math.prod(shape))
    strings = split_strings(content[start + 4 :], lengths)
    _verify(np.array(lengths, np.uint64).astype("<u4").tobytes() + content[start:], crc, name)
    return strings.reshape(shape)


type _Region = tuple[range, ...]


def _region(extents: Extents, shape: tuple[int, ...], name: str) -> _Region:
    region = tuple(
        range(size) if length == WHOLE else range(start, start + length)
        for (start, length), size in zip(extents, shape, strict=False)
    )
    fits = all(0 <= span.start <= span.stop <= size for span, size in zip(region, shape, strict=False))
    if len(extents) != len(shape) or not fits:
        raise damaged(f"a part of {name!r} lies outside its shape")
    return region


def _shape(region: _Region) -> tuple[int, ...]:
    return tuple(map(len, region))


def _overlap(first: _Region, second: _Region) -> _Region:
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))


def _within(inner: _Region, outer: _Region) -> tuple[slice, ...]:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def _assemble(dtype: DType, wanted: _Region, pieces: list[tuple[_Region, Data]]) -> Array:
    result = np.zeros(_shape(wanted), dtype)
    for region, data in pieces:
        overlap = _overlap(region, wanted)
        result[_within(overlap, wanted)] = load(data)[_within(overlap, region)]
    return result


def _slice_key(key: bytes, extents: Extents) -> bytes:
    """The key of one part of a tensor, in an encoding that sorts as its fields do."""
    escaped = b"\x00\xff".join(part.replace(b"\xff", b"\xff\x00") for part in key.split(b"\x00"))
    rank = bytes([1, len(extents)]) if extents else b"\x00"
    bounds = b"".join(_ordered_integer(number) for extent in extents for number in extent)
    return b"\x00" + escaped + b"\x00\x01" + rank + bounds


def _ordered_integer(number: int) -> bytes:
    """Big-endian two's complement in n bytes, of which the top n bits are inverted to give the length."""
    size = max(number, ~number).bit_length() // 7 + 1
    length_bits = ((1 << size) - 1) << (7 * size)
    return ((number % (1 << 8 * size)) ^ length_bits).to_bytes(size, "big")
