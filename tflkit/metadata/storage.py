"""Where metadata lives in a model: one entry of the file, and a zip archive behind it."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field

from tflkit.errors import UsageError, listing
from tflkit.ir import Module
from tflkit.metadata import codec
from tflkit.metadata.codec import Table

ENTRY = "TFLITE_METADATA"


@dataclass(frozen=True)
class Metadata:
    description: Table = field(default_factory=dict)  # a ModelMetadata table in JSON form
    files: Mapping[str, bytes] = field(default_factory=dict)


def stored_metadata(module: Module) -> Metadata:
    description = codec.decode(module.metadata[ENTRY]) if ENTRY in module.metadata else {}
    return Metadata(description, _unzipped(module.trailer) if module.trailer else {})


def store_metadata(module: Module, metadata: Metadata) -> None:
    module.metadata = {name: content for name, content in module.metadata.items() if name != ENTRY}
    if metadata.description:
        module.metadata[ENTRY] = codec.encode(metadata.description)
        if missing := [name for name in codec.file_names(metadata.description) if name not in metadata.files]:
            raise UsageError(f"The metadata refers to the files {listing(missing)}. Pack them with --file.")
    module.trailer = _zipped(metadata.files) if metadata.files else b""


def _unzipped(archive: bytes) -> dict[str, bytes]:
    """The reader of the model has checked the archive, and packed it anew."""
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        return {member.filename: opened.read(member) for member in opened.infolist()}


def _zipped(files: Mapping[str, bytes]) -> bytes:
    """MediaPipe reads only members that are not compressed. They have a fixed date, so that builds repeat exactly."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_STORED) as opened:
        for name, content in files.items():
            opened.writestr(zipfile.ZipInfo(name), content)
    return archive.getvalue()
