"""The arrays and attributes of an HDF5 file. Only links within the file are followed."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import h5py
import numpy as np

from tflkit.errors import SourceError
from tflkit.ir.data import Data, Deferred
from tflkit.ir.dtypes import Array, DType, dtype_named
from tflkit.readers.files import LARGE_BYTES
from tflkit.readers.keras.records import damaged

MOST_UNPACKED_BYTES = 1 << 31  # of one compressed array; a .tflite file holds no larger one


class Region(NamedTuple):
    """Where an HDF5 file lies: all of a file, a member of an archive, or memory."""

    read: Callable[[int, int], Array]  # the bytes at an offset of the whole, for as long as they are needed
    start: int
    size: int


class Store:
    """Paths are written with slashes, whatever the system that saved the file used."""

    def __init__(self, file: Any, region: Region) -> None:
        self._file = file
        self._region = region
        self.paths: dict[str, bytes] = {}
        links: list[tuple[bytes, int]] = []  # h5py's objects cost many times what its low-level calls do
        file.id.links.visit(lambda name, link: links.append((name, link.type)), info=True)
        for name, kind in links:
            path = name.decode(errors="replace").replace("\\", "/")
            if kind != h5py.h5l.TYPE_HARD:
                raise _leads_elsewhere(path)
            self.paths[path] = name

    def text(self, path: str, name: str) -> str | None:
        value = self._attribute(path, name)
        return None if value is None else _as_text(value)

    def texts(self, path: str, name: str) -> list[str]:
        """A list of names, which Keras splits over numbered attributes when it is long."""
        if (whole := self._attribute(path, name)) is not None:
            return list(map(_as_text, whole))
        pieces: list[Any] = []
        while (piece := self._attribute(path, f"{name}{len(pieces)}")) is not None:
            pieces.append(piece)
        return [_as_text(member) for piece in pieces for member in piece]

    def _attribute(self, path: str, name: str) -> Any:
        owner = h5py.Group(h5py.h5g.open(self._file.id, self.paths[path])) if path else self._file
        return owner.attrs.get(name)

    def array(self, path: str) -> Data:
        if path not in self.paths:
            raise damaged(f"it lacks the weight {path!r}")
        dataset = h5py.h5d.open(self._file.id, self.paths[path])
        stored, shape, offset = dataset.dtype, dataset.shape, dataset.get_offset()
        if stored.kind == "V" and stored.itemsize == 2:
            stored = dtype_named("bfloat16")  # HDF5 has no such type, so Keras stores its bits
        elif stored.kind not in "biuf":
            raise damaged(f"the weight {path!r} holds no numbers")
        size = math.prod(shape) * stored.itemsize
        if offset is None or not size:
            return _unpacked(dataset, stored, path)
        if offset + size > self._region.size:
            raise damaged(f"the weight {path!r} lies beyond its end")
        load = partial(_viewed, self._region, offset, stored, shape)
        return load() if size < LARGE_BYTES else Deferred(_native(stored), shape, load)


@contextmanager
def opened_store(file: BinaryIO, region: Region) -> Iterator[Store]:
    """The store in `region` of `file`. Arrays taken from it stay good after it is closed."""
    try:
        with h5py.File(_Window(file, region.start, region.size), "r") as hdf5:
            yield Store(hdf5, region)
    except (OSError, LookupError, RuntimeError, TypeError, ValueError, OverflowError) as error:
        raise damaged(f"its weights cannot be read ({error})") from error


class _Window(io.RawIOBase):
    """Part of a file as a file. That of `zipfile` reads all that it seeks past."""

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self._file, self._start, self._size = file, start, size
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._position)
        content = self._file.read(max(min(len(buffer), self._size - self._position), 0))
        memoryview(buffer)[: len(content)] = content
        self._position += len(content)
        return len(content)


def _viewed(region: Region, offset: int, stored: DType, shape: tuple[int, ...]) -> Array:
    content = region.read(region.start + offset, math.prod(shape) * stored.itemsize)
    return content.view(stored).reshape(shape).astype(_native(stored), copy=False)


def _unpacked(dataset: Any, stored: DType, path: str) -> Array:
    """An array that is not stored in one plain piece, as after `h5repack`."""
    layout = dataset.get_create_plist()
    if layout.get_external_count() or layout.get_layout() == h5py.h5d.VIRTUAL:
        raise _leads_elsewhere(path)
    size = math.prod(dataset.shape) * stored.itemsize
    if size > MOST_UNPACKED_BYTES or (size and not dataset.get_storage_size()):
        raise damaged(f"the weight {path!r} claims {size:,} bytes that are not there")
    return np.asarray(h5py.Dataset(dataset)[()]).view(stored).astype(_native(stored), copy=False)


def _native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder()


def _as_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _leads_elsewhere(path: str) -> SourceError:
    return SourceError(
        f"{path!r} in the Keras file is a link to data elsewhere, which tflkit does not follow. "
        "Load the model in Keras and save it again."
    )
