"""The `.keras` format: a zip or a folder with the model's description, and weights in a tree of HDF5 groups."""

import io
import json
import re
import struct
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tflkit.errors import SourceError
from tflkit.ir.data import Data
from tflkit.readers.files import StableFile, opened, read_file
from tflkit.readers.keras.config import read_config
from tflkit.readers.keras.hdf5 import Region, Store, opened_store
from tflkit.readers.keras.records import KerasModel, Layer, damaged, parse_version, wrong_count
from tflkit.readers.keras.roles import QUANTIZING_WRAPPERS, roles_of

MOST_CONFIG_BYTES = 256 << 20
MOST_INFLATED_BYTES = 8 << 30
_WEIGHTS = re.compile(r"model(_\d+)?\.weights\.h5")  # one file, or numbered shards
_CHUNK_BYTES = 1 << 20
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field

Weights = dict[str, dict[int, Callable[[], Data]]]
"""For the path of each saved object, its variables by number."""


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
            config, metadata = (
                _inflated(archive, members[name], MOST_CONFIG_BYTES) for name in ("config.json", "metadata.json")
            )
            shards = [member for name, member in members.items() if _WEIGHTS.fullmatch(name)]
            return _model(
                config, metadata, [stack.enter_context(_member(path, file, archive, shard)) for shard in shards]
            )
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, struct.error) as error:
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
        content = _inflated(archive, member, MOST_INFLATED_BYTES)
        file = io.BytesIO(content)
        region = Region(lambda offset, size: np.frombuffer(content, np.uint8, size, offset), 0, len(content))
    with opened_store(file, region) as store:
        yield store


def _inflated(archive: zipfile.ZipFile, member: zipfile.ZipInfo, most: int) -> bytes:
    if member.file_size > most:
        raise SourceError(
            f"{member.filename!r} in the archive is larger than {most:,} bytes. Unpack it, and give the folder."
        )
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)


def _model(config: bytes, metadata: bytes, stores: Sequence[Store]) -> KerasModel:
    try:
        version = parse_version(json.loads(metadata)["keras_version"])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise damaged("its 'metadata.json' names no version of Keras") from None
    if not stores:
        raise damaged("it has no 'model.weights.h5'")
    root = read_config(config, version)
    _Tree(stores, version).attach(root, "")
    return KerasModel(root, version)


class _Tree:
    """Hands out weights by where Keras came upon their layer. It saves a shared layer in the first such place alone."""

    def __init__(self, stores: Sequence[Store], version: tuple[int, int]) -> None:
        self._counts_shared_layers = version >= (3, 0)
        self._attached: dict[tuple[str, str], list[Layer]] = defaultdict(list)
        self._groups: set[str] = set()
        self._weights: Weights = defaultdict(dict)
        for store in stores:
            for stored in store.paths:
                # Whether an attribute is private, and so has an underscore, varies between versions.
                path = f"/{stored}".replace("/_layer_checkpoint_dependencies", "/layers").replace("/_", "/")
                owner, is_variable, number = path.rpartition("/vars/")
                if is_variable and number.isdecimal():
                    self._weights[owner][int(number)] = partial(store.array, stored)
                self._groups.add(path.removesuffix("/vars"))

    def attach(self, layer: Layer, path: str) -> None:
        self._attach_own(layer, path)
        if layer.network or layer.kind == "Pipeline":
            self._attach_listed(layer, f"{path}/layers")
        elif layer.kind == "StackedRNNCells":
            self._attach_listed(layer, f"{path}/cells")
        else:
            for role, part in layer.parts.items():
                is_forward = layer.kind == "Bidirectional" and role == "layer"
                layer.parts[role] = self._attached_at(part, f"{path}/{'forward_layer' if is_forward else role}")
        self._attached[layer.name, layer.kind].append(layer)

    def _attach_own(self, layer: Layer, path: str) -> None:
        roles = roles_of(layer)
        if roles is None:
            if layer.origin == "custom" and path:
                owners = sorted(owner for owner in self._weights if f"{owner}/".startswith(f"{path}/"))
                for owner in owners:
                    numbered = sorted(self._weights[owner].items())
                    layer.weights.update((f"{owner}/{n}".removeprefix(f"{path}/"), read()) for n, read in numbered)
            return
        by_owner: dict[str, list[str]] = defaultdict(list)
        for role in roles:
            by_owner[f"{path}/{role}".rpartition("/")[0]].append(role)
        for owner, own_roles in by_owner.items():
            variables = self._weights.get(owner, {})
            # These wrappers list some weights of their layer ahead of their own.
            skipped = (
                max(len(variables) - len(own_roles), 0)
                if layer.kind in (*QUANTIZING_WRAPPERS, "SpectralNormalization")
                else 0
            )
            if sorted(variables) == list(range(skipped + len(own_roles))):
                layer.weights.update((role, variables[number]()) for number, role in enumerate(own_roles, skipped))
            else:
                layer.defect = wrong_count(len(variables), len(own_roles))
        if layer.config.get("stateful"):
            layer.weights.update((f"state_{n}", read()) for n, read in sorted(self._weights.get(path, {}).items()))

    def _attach_listed(self, owner: Layer, path: str) -> None:
        """The members of a list are named by class, and numbered within each class."""
        members = {key: part for key, part in owner.parts.items() if part.origin != "op"}
        totals = Counter(_snake_case(part.kind) for part in members.values())
        numbers: Counter[str] = Counter()
        for key, part in members.items():
            name = _snake_case(part.kind)
            some_are_missing = _numbered(path, name, totals[name] - 1) not in self._groups
            if not self._counts_shared_layers and some_are_missing and (shared := self._met_before(part)):
                owner.parts[key] = shared
                totals[name] -= 1
            else:
                owner.parts[key] = self._attached_at(part, _numbered(path, name, numbers[name]))
                numbers[name] += 1

    def _attached_at(self, layer: Layer, path: str) -> Layer:
        if path not in self._groups and (shared := self._met_before(layer)):
            return shared
        self.attach(layer, path)
        return layer

    def _met_before(self, layer: Layer) -> Layer | None:
        namesakes = self._attached.get((layer.name, layer.kind), [])
        return namesakes[0] if len(namesakes) == 1 else None


def _numbered(path: str, name: str, number: int) -> str:
    return f"{path}/{name}_{number}" if number else f"{path}/{name}"


@cache
def _snake_case(kind: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", kind.rpartition(">")[2]).lower().lstrip("_")
