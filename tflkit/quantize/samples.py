"""Calibration data in the forms that people have it, as a stream of checked samples."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tflkit.errors import SourceError, UsageError, listing
from tflkit.files import user_path
from tflkit.ir import Array, Module, Signature, Value, dims
from tflkit.ir.dtypes import STRING, dtype_name
from tflkit.quantize.images import IMAGE_SUFFIXES, read_image
from tflkit.quantize.settings import Settings

_ARRAY_SUFFIXES = (".npy", ".npz")
_KINDS_TAKEN = {"f": "f", "i": "iub", "u": "iub", "b": "b", "c": "cf", "O": "OSU"}  # by an input of each kind


class Sample(NamedTuple):
    """The inputs of one call, in the order of the signature's graph."""

    label: str
    signature: Signature
    arrays: Sequence[Array]


class _Item(NamedTuple):
    """One sample or a stack of them, as it was given."""

    origin: str
    data: Any
    key: str | None = None  # of the signature that it is for
    is_call: bool = False  # whether it was yielded for one call, so that a batch that fits stays whole


def entry_points(module: Module) -> list[Signature]:
    """The signatures, or one that stands for the main graph of a file without any."""
    return module.signatures or [Signature.of("", module.roots[0])]


def read_samples(module: Module, settings: Settings) -> Iterator[Sample]:
    signatures = entry_points(module)
    is_empty = True
    for item in _items(settings.calibration, signatures, settings):
        for signature in _addressees(item, signatures):
            inputs = {name: signature.graph.inputs[at] for name, at in signature.inputs.items()}
            stacks = _by_name(item, inputs)
            is_whole = item.is_call and all(_fits(stacks[name].shape, value) for name, value in inputs.items())
            for index, arrays in enumerate([stacks] if is_whole else _unstack(stacks, inputs, item.origin)):
                label = f"sample {index} of {item.origin}" if arrays is not stacks else item.origin
                checked = {value: _checked(arrays[name], name, value, label) for name, value in inputs.items()}
                is_empty = False
                yield Sample(label, signature, [checked[value] for value in signature.graph.inputs])
    if is_empty:
        raise UsageError("The calibration data has no samples. If it is a generator, it may have been used up.")


def _items(source: Any, signatures: Sequence[Signature], settings: Settings) -> Iterator[_Item]:
    keys = {signature.key for signature in signatures}
    source = source() if callable(source) else source
    if isinstance(source, str | PathLike):
        yield from _files(user_path(source), signatures[0], settings)
    elif isinstance(source, Mapping) and source and source.keys() <= keys - signatures[0].inputs.keys():
        for key, part in source.items():
            addressee = [signature for signature in signatures if signature.key == key]
            yield from (item._replace(key=key) for item in _items(part, addressee, settings))
    elif isinstance(source, Mapping | np.ndarray):
        yield _Item("the calibration data", source)
    elif isinstance(source, Iterable):
        for index, data in enumerate(source):
            match data:
                case (str(key), Mapping() as inputs):
                    yield _Item(f"calibration sample {index}", inputs, key, is_call=True)
                case _:
                    yield _Item(f"calibration sample {index}", data, is_call=True)
    else:
        raise UsageError(f"Calibration data should be a path, arrays or an iterable, not {type(source).__name__}.")


def _files(path: Path, signature: Signature, settings: Settings) -> Iterator[_Item]:
    if not path.exists():
        raise SourceError(f"There is no calibration data at {str(path)!r}.")
    files = [path]
    if path.is_dir():
        visible = (file for file in path.rglob("[!.]*") if file.is_file())
        files = sorted(file for file in visible if file.suffix.lower() in (*_ARRAY_SUFFIXES, *IMAGE_SUFFIXES))
        if not files:
            raise SourceError(f"The folder {str(path)!r} has no .npy or .npz files and no images to calibrate on.")
    for file in files:
        is_image = file.suffix.lower() in IMAGE_SUFFIXES
        yield _Item(repr(str(file)), read_image(file, signature, settings) if is_image else _read_arrays(file))


def _read_arrays(file: Path) -> Array | dict[str, Array]:
    try:
        content = np.load(file, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        with content:
            return dict(content)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise SourceError(f"{str(file)!r} is not a .npy or .npz file of plain arrays, or is damaged.") from error


def _addressees(item: _Item, signatures: Sequence[Signature]) -> Sequence[Signature]:
    """A sample that names no signature goes to each that has its inputs."""
    if item.key is not None:
        named = [signature for signature in signatures if signature.key == item.key]
        if not named:
            keys = listing(signature.key for signature in signatures)
            raise UsageError(f"{_opening(item.origin)} is for the signature {item.key!r}, but the model has {keys}.")
        return named
    names = item.data.keys() if isinstance(item.data, Mapping) else None
    return [signature for signature in signatures if signature.inputs.keys() == names] or signatures[:1]


def _by_name(item: _Item, inputs: Mapping[str, Value]) -> dict[str, Array]:
    data = item.data
    if isinstance(data, Mapping) and list(data) == ["arr_0"]:  # what `np.savez` calls an array without a name
        data = data["arr_0"]
    if not isinstance(data, Mapping):
        arrays = data if isinstance(data, list | tuple) else [data]
        if len(arrays) != len(inputs):
            raise UsageError(f"{_opening(item.origin)} has {len(arrays)} arrays, but the inputs are {listing(inputs)}.")
        data = dict(zip(inputs, arrays, strict=True))
    full_names = {name.removesuffix(":0"): name for name in inputs}
    data = {full_names.get(str(name).removesuffix(":0"), str(name)): array for name, array in data.items()}
    if data.keys() != inputs.keys():
        raise UsageError(f"{_opening(item.origin)} has {listing(data)}, but the inputs are {listing(inputs)}.")
    try:
        return {name: np.asarray(array) for name, array in data.items()}
    except ValueError as error:
        raise UsageError(f"{_opening(item.origin)} is not made of arrays: {error}") from error


def _unstack(arrays: dict[str, Array], inputs: Mapping[str, Value], origin: str) -> Iterable[dict[str, Array]]:
    stacks = {}
    for name, array in arrays.items():
        stack = _as_stack(array, inputs[name])
        if stack is None:
            raise UsageError(
                f"{_opening(origin)} has the shape {list(array.shape)} for {name!r}, which is "
                f"{inputs[name].type}. Give one sample, or several stacked on a new first axis or on the batch axis."
            )
        stacks[name] = stack
    counts = {len(stack) for stack in stacks.values()}
    if counts == {1} or len(counts) != 1:
        if all(_fits(arrays[name].shape, value) for name, value in inputs.items()):
            return [arrays]
        if len(counts) > 1:
            numbers = ", ".join(f"{len(stack)} of {name!r}" for name, stack in stacks.items())
            raise UsageError(f"{_opening(origin)} has unequal numbers of samples: {numbers}.")
    return (dict(zip(stacks, sample, strict=True)) for sample in zip(*stacks.values(), strict=True))


def _as_stack(array: Array, value: Value) -> Array | None:
    """`array` with one sample for each index on a new first axis, or None if it does not fit."""
    if array.ndim and _fits(array.shape[1:], value):
        return array
    if value.rank and array.ndim == value.rank:
        batch = value.shape[0] if isinstance(value.shape[0], int) else 1 if value.rank > 1 else len(array)
        if batch and len(array) % batch == 0 and _fits((batch, *array.shape[1:]), value):
            return array.reshape(len(array) // batch, batch, *array.shape[1:])
    if _fits(array.shape, value):
        return array[None]
    return array[None, None] if _fits((1, *array.shape), value) else None


def _fits(shape: Sequence[int], value: Value) -> bool:
    return len(shape) == value.rank and all(map(dims.may_equal, shape, value.shape, strict=True))


def _checked(array: Array, name: str, value: Value, label: str) -> Array:
    array = np.asarray(array)
    subject = f"In {label}, {name!r}"
    if array.dtype.kind not in _KINDS_TAKEN.get(value.dtype.kind, ""):
        raise UsageError(f"{subject} is {array.dtype.name}, but the model takes {dtype_name(value.dtype)}. Convert it.")
    if value.dtype == STRING:
        return np.asarray(np.char.encode(array, "utf-8") if array.dtype.kind == "U" else array)
    with np.errstate(over="ignore"):
        converted = array.astype(value.dtype)  # a copy, since a generator may fill the same array again
    if value.dtype.kind in "fc" and not np.isfinite(converted).all():
        fault = "NaN" if np.isnan(converted).any() else "infinity"
        raise UsageError(f"{subject} holds {fault}. Repair the sample or leave it out.")
    if value.dtype.kind in "iu" and not np.array_equal(converted, array):
        raise UsageError(f"{subject} holds numbers that do not fit in {dtype_name(value.dtype)}.")
    return converted


def _opening(phrase: str) -> str:
    return phrase[0].upper() + phrase[1:]
