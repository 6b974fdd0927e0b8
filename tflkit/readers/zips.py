"""Unpacking zip archives that cannot be trusted."""

import struct
import zipfile
import zlib
from collections.abc import Sequence

from tflkit.errors import SourceError

MOST_EXPANSION = 100
FREE_BYTES = 32 << 20

# What `zipfile` raises for an archive that is damaged, or that uses a feature which it lacks.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OverflowError, RuntimeError, ValueError, struct.error)


def refuse_bomb(archive: zipfile.ZipFile, members: Sequence[zipfile.ZipInfo], most: int, way_out: str) -> None:
    """After this, reading `file_size` bytes of each member takes no more time or memory than their sum."""
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others ignore the size asked for
            raise SourceError(f"{member.filename!r} is packed by a method other than Deflate. {way_out}")
    most = min(most, FREE_BYTES + MOST_EXPANSION * archive.start_dir)  # the directory follows the packed bytes
    if (size := sum(member.file_size for member in members)) > most:
        raise SourceError(f"The archive unpacks to {size:,} bytes, where the limit is {most:,}. {way_out}")


def unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """A plain `read` inflates all that there is, whatever size the member states."""
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)
