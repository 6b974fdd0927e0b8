"""Reading tables from bytes that cannot be trusted. The bindings check no bounds, and take five times as long."""

import mmap
import struct
from typing import Any, NamedTuple

type Content = bytes | mmap.mmap

MOST_TABLES = 5_000_000
MOST_ELEMENTS = 250_000_000
_ELEMENTS_PER_BYTE = 64  # tables may share their parts, so a small file can stand for a great many


class Damage(Exception):
    """The bytes are no sound `.tflite` file. The text completes "The file is damaged: ..."."""


class Span(NamedTuple):
    """A range of bytes in the file."""

    start: int = 0
    size: int = 0

    @property
    def end(self) -> int:
        return self.start + self.size


class Decoder:
    """The bytes, and how much more may be read from them."""

    def __init__(self, content: Content) -> None:
        self.content = content
        self.size = len(content)
        self.strings: set[Span] = set()
        self._vtables: dict[int, tuple[int, ...]] = {}
        self._tables_left = min(self.size // 2, MOST_TABLES)
        self._elements_left = min(self.size * _ELEMENTS_PER_BYTE, MOST_ELEMENTS)

    def root(self) -> Table:
        return self.table(self.follow(0))

    def unpack(self, format: str, position: int) -> tuple[Any, ...]:
        try:
            if position >= 0:
                return struct.unpack_from(format, self.content, position)
        except struct.error:
            pass
        raise Damage("it points outside itself")

    def follow(self, position: int) -> int:
        return position + int(self.unpack("<I", position)[0])

    def span(self, start: int, size: int) -> Span:
        if start + size > self.size:
            raise Damage("it ends before its contents do")
        return Span(start, size)

    def table(self, position: int) -> Table:
        self._tables_left -= 1
        vtable = position - self.unpack("<i", position)[0]
        if vtable not in self._vtables:
            count = max(self.unpack("<H", vtable)[0] // 2, 2)
            self.spend(count)
            self._vtables[vtable] = self.unpack(f"<{count}H", vtable)[2:]
        self.spend(0)
        return Table(self, position, self._vtables[vtable])

    def spend(self, elements: int) -> None:
        self._elements_left -= elements
        if self._elements_left < 0 or self._tables_left < 0:
            raise Damage("it lists more parts than any model has")


class Table(NamedTuple):
    """Fields are asked for by slot: their place in the schema, counted from 0. A union takes two slots."""

    decoder: Decoder
    position: int
    offsets: tuple[int, ...]

    def field(self, slot: int) -> int:
        """Where the field is, or 0 if it is absent."""
        offset = self.offsets[slot] if slot < len(self.offsets) else 0
        return offset and self.position + offset

    def number(self, slot: int, format: str, default: int = 0) -> int:
        position = self.field(slot)
        return int(self.decoder.unpack("<" + format, position)[0]) if position else default

    def span(self, slot: int, element_size: int = 1) -> Span:
        """The elements of a vector or a string."""
        if not (position := self.field(slot)):
            return Span()
        vector = self.decoder.follow(position)
        return self.decoder.span(vector + 4, self.decoder.unpack("<I", vector)[0] * element_size)

    def numbers(self, slot: int, format: str) -> tuple[Any, ...]:
        if not self.field(slot):
            return ()
        element_size = struct.calcsize("<" + format)
        start, size = self.span(slot, element_size)
        self.decoder.spend(size // element_size)
        return self.decoder.unpack(f"<{size // element_size}{format}", start)

    def text(self, slot: int) -> str:
        span = self.span(slot)
        self.decoder.spend(span.size)
        self.decoder.strings.add(span)
        return self.decoder.content[span.start : span.end].decode(errors="surrogateescape")

    def table(self, slot: int) -> Table | None:
        position = self.field(slot)
        return self.decoder.table(self.decoder.follow(position)) if position else None

    def tables(self, slot: int) -> list[Table]:
        start, size = self.span(slot, 4)
        return [self.decoder.table(self.decoder.follow(position)) for position in range(start, start + size, 4)]

    def unpacked(self, binding: Any) -> Any:
        """The table as an object of the bindings, for the kinds that are rare or small."""
        try:
            return binding.InitFromBuf(self.decoder.content, self.position)
        except struct.error, ValueError, TypeError, IndexError:
            raise Damage("it points outside itself") from None
