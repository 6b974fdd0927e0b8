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

    from tflkit.readers.zips import ZIP_ERRORS

    try:
        with zipfile.ZipFile(io.BytesIO(content[after:])) as archive:
            starts = [member.header_offset for member in archive.infolist()]
    except ZIP_ERRORS:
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

    from tflkit.readers.zips import ZIP_ERRORS, refuse_bomb, unpacked

    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as old, zipfile.ZipFile(file, "w") as new:
            refuse_bomb(old, old.infolist(), LARGEST_UNPACKED, "Pack the model's files again, uncompressed.")
            new.comment = old.comment
            for member in old.infolist():
                new.writestr(copy.copy(member), unpacked(old, member))
    except ZIP_ERRORS as error:
        raise Damage(f"its appended zip cannot be read ({error})") from None
