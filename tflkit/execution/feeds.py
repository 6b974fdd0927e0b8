"""Inputs for a model: the user's own, fitted to its types, or seeded ones."""

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike as FilePath
from pathlib import Path
from typing import Any

import numpy as np

from tflkit.errors import UsageError, listing, unknown_name
from tflkit.files import PathLike, replacing, user_path
from tflkit.ir import Array, Dim, Type, dims
from tflkit.ir.dtypes import BOOL, FLOAT32, STRING, UINT8, is_float
from tflkit.readers.files import opened
from tflkit.readers.zips import ZIP_ERRORS
from tflkit.runtime import Runner

type Data = Mapping[str, Any] | Array | PathLike
"""Arrays or `.npy` files by name, an `.npz` file, or the array or `.npy` file of a model's only input."""

type Shapes = Mapping[str, Sequence[int | None] | None]

INPUT_PREFIX, OUTPUT_PREFIX = "in/", "out/"
UNKNOWN_SIZE = 32  # of seeded inputs, along any axis but the first
_LARGEST_SEEDED = 1 << 30
_UNNAMED = ""


def named_arrays(data: Data) -> dict[str, Array]:
    if isinstance(data, str | FilePath):
        return _read(user_path(data))
    if not isinstance(data, Mapping):
        return {_UNNAMED: np.asarray(data)}
    arrays = {}
    for name, content in data.items():
        found = _read(user_path(content)) if isinstance(content, FilePath) else {name: np.asarray(content)}
        if len(found) != 1:
            raise UsageError(f"{str(content)!r} holds {len(found)} arrays, but the input {name!r} takes one.")
        [arrays[name]] = found.values()
    return arrays


def _read(path: Path) -> dict[str, Array]:
    with opened(path) as file:
        try:
            content = np.load(file, allow_pickle=False)
            return {_UNNAMED: content} if isinstance(content, np.ndarray) else dict(content)
        except (*ZIP_ERRORS, MemoryError) as error:
            raise UsageError(
                f"{str(path)!r} is not a whole .npy or .npz file of plain arrays. Save it with `numpy.savez`."
            ) from error


def with_prefix(arrays: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def paired(names: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """The counterpart of each name that has one. Graphs write the same tensor as `x` and as `x:0`."""
    mine, theirs = list(names), list(others)
    if len(mine) == len(theirs) == 1:
        return {mine[0]: theirs[0]}
    by_stem = {other.removesuffix(":0"): other for other in theirs}
    found = {name: name if name in theirs else by_stem.get(name.removesuffix(":0")) for name in mine}
    return {name: other for name, other in found.items() if other is not None}


def given_inputs(data: Data, runner: Runner) -> dict[str, Array]:
    """The user's arrays under the model's names, each with the batch axis that a single example lacks."""
    arrays = named_arrays(data)
    arrays = with_prefix(arrays, INPUT_PREFIX) or arrays
    types = runner.inputs
    keys = {runner.aliases[tensor]: key for tensor, key in paired(runner.aliases, arrays).items()}
    keys |= paired(types, arrays)
    if missing := [name for name in types if name not in keys]:
        held = "one array without a name" if _UNNAMED in arrays else listing(arrays) or "nothing"
        raise UsageError(f"The model needs the inputs {listing(missing)}, but the data holds {held}.")
    inputs = {name: arrays[key] for name, key in keys.items()}
    return {name: array[None] if array.ndim == len(types[name].shape) - 1 else array for name, array in inputs.items()}


def stored(name: str, array: Array, type: Type) -> Array:
    """`array` in the input's own type. Floats are real values, which a quantized input gets quantized."""
    if type.dtype == STRING and array.dtype.kind in "USO":
        return np.char.encode(array) if array.dtype.kind == "U" else array
    if array.dtype == type.dtype:
        return array
    if type.quantization and array.dtype.kind == "f":
        scale, zero_point = _parameters(type)
        limits = np.iinfo(type.dtype)
        return np.asarray(np.clip(np.rint(array / scale) + zero_point, limits.min, limits.max), type.dtype)
    if type.dtype != STRING and np.can_cast(array.dtype, np.complex128 if type.dtype.kind == "c" else np.float64):
        with np.errstate(invalid="ignore"):
            converted = array.astype(type.dtype)
        if type.dtype.kind not in "biu" or (not type.quantization and np.array_equal(converted, array)):
            return converted
    hint = " Give its stored type, or floats to have them quantized." if type.quantization else ""
    raise UsageError(f"The input {name!r} is {type}, which cannot hold the {array.dtype} values given.{hint}")


def real(array: Array, type: Type) -> Array:
    """The values that a tensor's stored elements stand for."""
    if not type.quantization or array.dtype != type.dtype:
        return array
    scale, zero_point = _parameters(type)
    return np.asarray((array - zero_point) * scale, FLOAT32)


def _parameters(type: Type) -> tuple[Array, Array]:
    assert type.quantization
    scales, zero_points, axis = type.quantization[:3]
    shape = [-1] + [1] * (len(type.shape) - 1 - axis) if len(scales) > 1 else []
    return np.reshape(scales, shape), np.reshape(zero_points, shape)


def seeded_inputs(types: Mapping[str, Type], shapes: Shapes, count: int, seed: int) -> list[dict[str, Array]]:
    """Every other sample has negative floats, and a batch of 2 where that is free."""
    for name in shapes:
        if name not in types:
            raise unknown_name("input", name, types)
    random = np.random.default_rng(seed)
    return [
        {name: _noise(random, type, _sizes(name, type, shapes.get(name), odd), odd) for name, type in types.items()}
        for odd in (bool(index % 2) for index in range(count))
    ]


def _sizes(name: str, type: Type, given: Sequence[int | None] | None, odd: bool) -> list[int]:
    wishes = [None] * len(type.shape) if given is None else [None if size == -1 else size for size in given]
    sizes = [
        (UNKNOWN_SIZE if axis else 1 + odd) if isinstance(size, Dim) else size for axis, size in enumerate(type.shape)
    ]
    if len(wishes) != len(sizes) or not all(
        wish is None or (wish >= 0 and dims.may_equal(wish, size))
        for wish, size in zip(wishes, type.shape, strict=True)
    ):
        raise UsageError(f"The shape {list(given or ())} does not fit the input {name!r}, which is {type}.")
    sizes = [size if wish is None else wish for size, wish in zip(sizes, wishes, strict=True)]
    if np.prod(sizes, dtype=float) > _LARGEST_SEEDED:
        raise UsageError(f"An input of shape {sizes} is too large to make up. Give {name!r} a smaller one.")
    return sizes


def _noise(random: np.random.Generator, type: Type, shape: Sequence[int], signed: bool) -> Array:
    if type.dtype == STRING:
        return np.asarray(random.choice([b"", b"a", b"the", b"some words"], shape))
    if type.quantization or type.dtype == UINT8:
        limits = np.iinfo(type.dtype)
        return real(np.asarray(random.integers(limits.min, limits.max, shape, type.dtype, endpoint=True)), type)
    if is_float(type.dtype) or type.dtype.kind == "c":
        return np.asarray(random.uniform(-1 if signed else 0, 1, shape), type.dtype)
    # Zeros and ones are valid as token ids, as masks and as indices. The first sample masks nothing.
    return np.asarray(random.integers(0 if signed or type.dtype == BOOL else 1, 2, shape), type.dtype)


def save_arrays(path: PathLike, arrays: Mapping[str, Array]) -> None:
    """Write an `.npz` file, or an `.npy` one if the path asks for that. Neither needs pickling to be read."""
    single = Path(path).suffix.lower() == ".npy"
    if single and len(arrays) != 1:
        raise UsageError(f"An .npy file holds one array, but there are {listing(arrays)}. Name an .npz file.")
    plain = {name: array.astype("S") if array.dtype == STRING else array for name, array in arrays.items()}
    with replacing(path) as file:
        if single:
            np.save(file, next(iter(plain.values())))
            return
        with zipfile.ZipFile(file, "w") as archive:  # `numpy.savez` would take some names for its own arguments
            for name, array in plain.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
