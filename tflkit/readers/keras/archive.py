"""The `.keras` format: a zip or a folder with the model's description, and weights in a tree of HDF5 groups."""

import io
import json
import re
import struct
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tflkit.errors import SourceError
from tflkit.readers.files import StableFile, opened, read_file
from tflkit.readers.keras.config import read_config
from tflkit.readers.keras.hdf5 import Region, Store, opened_store
from tflkit.readers.keras.records import KerasModel, damaged, parse_version
from tflkit.readers.keras.tree import WeightTree
from tflkit.readers.zips import ZIP_ERRORS, refuse_bomb, unpacked

MOST_CONFIG_BYTES = 256 << 20
MOST_INFLATED_BYTES = 8 << 30
_WEIGHTS = re.compile(r"model(_\d+)?\.weights\.h5")  # one file, or numbered shards
_UNPACK_IT = "Unpack it, and give the folder."
_CHUNK_BYTES = 1 << 20
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field


def read_folder(folder: Path) -> KerasModel:
    with ExitStack() as stack:
        stores = [
            stack.enter_context(whole_file(file)) for file in sorted(folder.iterdir()) if _WEIGHTS.fullmatch(file.name)
        ]
        return _model(read_file(folder / "config.json"), read_file(folder / "metadata.json"), stores)


def read_zip(path: Path) -> KerasModel:
    try:
        with opened(path) as file, zipfile.ZipFile(file) as archive, ExitStack() as stack:
            # Zipping an unpacked model again tends to put it in a folder.
            configs = [name for name in archive.namelist() if name.rpartition("/")[2] == "config.json"]
            prefix = min(configs, key=len, default="").removesuffix("config.json")
            members = {member.filename.removeprefix(prefix): member for member in archive.infolist()}
            if not configs or "metadata.json" not in members:
                raise SourceError(
                    f"{str(path)!r} is an archive, but no Keras model. Unpack it, and give the model inside."
                )
            texts = [members["config.json"], members["metadata.json"]]
            shards = [member for name, member in members.items() if _WEIGHTS.fullmatch(name)]
            refuse_bomb(archive, texts, MOST_CONFIG_BYTES, _UNPACK_IT)
            refuse_bomb(archive, [shard for shard in shards if shard.compress_type], MOST_INFLATED_BYTES, _UNPACK_IT)
            config, metadata = (unpacked(archive, text) for text in texts)
            return _model(
                config, metadata, [stack.enter_context(_member(path, file, archive, shard)) for shard in shards]
            )
    except ZIP_ERRORS as error:
        raise damaged(f"its archive cannot be read ({error})") from error


@contextmanager
def whole_file(path: Path) -> Iterator[Store]:
    with opened(path) as file, opened_store(file, Region(StableFile(path).read, 0, path.stat().st_size)) as store:
        yield store


@contextmanager
def _member(path: Path, file: BinaryIO, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[Store]:
    if member.compress_type == zipfile.ZIP_STORED:
        with archive.open(member) as stream:
            while stream.read(_CHUNK_BYTES):  # reaching the end verifies the checksum
                pass
        file.seek(member.header_offset)
        start = member.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
        region = Region(StableFile(path).read, start, member.file_size)
    else:
        content = unpacked(archive, member)
        file = io.BytesIO(content)
        region = Region(lambda offset, size: np.frombuffer(content, np.uint8, size, offset), 0, len(content))
    with opened_store(file, region) as store:
        yield store


def _model(config: bytes, metadata: bytes, stores: Sequence[Store]) -> KerasModel:
    try:
        version = parse_version(json.loads(metadata)["keras_version"])
    except ValueError, LookupError, TypeError, RecursionError:
        raise damaged("its 'metadata.json' names no version of Keras") from None
    if not stores:
        raise damaged("it has no 'model.weights.h5'")
    root = read_config(config, version)
    WeightTree(stores, version).attach(root, "")
    return KerasModel(root, version)
