"""The zip of labels and vocabularies that may follow a model. Its offsets count from the start of the whole file."""

import copy
import io
from typing import BinaryIO

from tflkit.flatbuffer.decoding import Content, Damage, Span

LARGEST_UNPACKED = 1 << 30

_END_MARK = b"PK\x05\x06"
_LONGEST_END = 22 + 0xFFFF  # the last record, with its comment


def find_archive(content: Content, after: int) -> Span:
    """The zip that ends the file. One that starts before `after` is the contents of a buffer."""
    last_record = content.rfind(_END_MARK, max(after, len(content) - _LONGEST_END))
    if last_record < 0:
        return Span()
    import zipfile

    try:
        with zipfile.ZipFile(io.BytesIO(content[after:])) as archive:
            starts = [member.header_offset for member in archive.infolist()]
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return Span()  # the mark was chance
    start = after + min(starts, default=last_record - after)
    return Span(start, len(content) - start) if start >= after else Span()


def standalone_archive(packed: bytes) -> bytes:
    """An appended zip as a file of its own, which is the same wherever it stood."""
    file = io.BytesIO()
    if packed:
        append_archive(packed, file)
    return file.getvalue()


def append_archive(packed: bytes, file: BinaryIO) -> None:
    """Write the members of a zip at the place where `file` is."""
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as old, zipfile.ZipFile(file, "w") as new:
            if sum(member.file_size for member in old.infolist()) > LARGEST_UNPACKED:
                raise Damage("its appended zip unpacks to more than 1 GiB")
            new.comment = old.comment
            for member in old.infolist():
                with old.open(member) as stream:
                    new.writestr(copy.copy(member), stream.read(member.file_size + 1))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise Damage(f"its appended zip cannot be read ({error})") from None
