"""Reading a model's metadata, and writing it."""

import codecs
import copy
import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tflkit.errors import UsageError
from tflkit.files import PathLike, user_path
from tflkit.ir import Module
from tflkit.loading import load
from tflkit.metadata import codec
from tflkit.metadata.codec import Table
from tflkit.metadata.storage import Metadata, store_metadata, stored_metadata
from tflkit.metadata.tensors import Subject
from tflkit.model import Model
from tflkit.readers.files import read_file


def read_metadata(model: Model | PathLike) -> Metadata:
    """The model's `TFLITE_METADATA` and its packed files. Both are empty if it has none."""
    return stored_metadata(_loaded(model).module)


def with_metadata(
    model: Model | PathLike,
    base: Table | PathLike | None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    version: str | None = None,
    author: str | None = None,
    license: str | None = None,
    rename: Mapping[str, str] | None = None,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    sample_rate: int | None = None,
    channels: int = 1,
    labels: Mapping[str | None, PathLike] | PathLike | None = None,
    vocabulary: PathLike | None = None,
    files: Iterable[PathLike] = (),
) -> Model:
    """A copy of the model with these changes to its metadata.

    base: what to start from in place of the model's own: a ModelMetadata table in JSON form, or a file with one.
    rename: new names for inputs and outputs, in the metadata alone.
    mean, std: image inputs take (pixel - mean) / std, for pixels from 0 to 255.
    sample_rate, channels: the input is sound.
    labels: a text file with a label on each line, or such files by output.
    vocabulary: a text file with a token on each line.
    files: further files to pack.
    """
    result = copy.copy(_loaded(model))
    result.module = dataclasses.replace(result.module)
    old = stored_metadata(result.module) if base is None else Metadata(_base(base), _files_of(result, base))
    table, packed = old.description, dict(old.files)
    referred_to = codec.file_names(table)
    added: dict[str, bytes] = {}

    def pack(path: PathLike, content: bytes) -> str:
        if added.setdefault(Path(path).name, content) != content:
            raise UsageError(f"Two different files are both named {Path(path).name!r}. Rename one.")
        return Path(path).name

    facts = {"name": name, "description": description, "version": version, "author": author, "license": license}
    table |= {field: text for field, text in facts.items() if text is not None}
    if table or rename or labels or vocabulary or files or (mean, std, sample_rate) != (None, None, None):
        subject = Subject(result.module, table)
        for old_name, new_name in (rename or {}).items():
            subject.rename(old_name, new_name)
        if mean is not None or std is not None:
            subject.normalize(_numbers(mean, 0), _numbers(std, 1))
        if sample_rate is not None:
            subject.mark_audio(sample_rate, channels)
        for output, path in (labels if isinstance(labels, Mapping) else {None: labels} if labels else {}).items():
            lines = _lines(path)
            subject.label(output, pack(path, "".join(lines).encode()), len(lines))
        if vocabulary is not None:
            lines = _numbered(_lines(vocabulary)) if subject.takes_whole_words else _lines(vocabulary)
            subject.tokenize(pack(vocabulary, "".join(lines).encode()))
    for path in files:
        if (file_name := pack(path, read_file(user_path(path)))) not in codec.file_names(table):
            table.setdefault("associated_files", []).append({"name": file_name})
    replaced = set(referred_to) - set(codec.file_names(table))
    kept = {file_name: content for file_name, content in packed.items() if file_name not in replaced}
    store_metadata(result.module, Metadata(table, kept | added))
    _keep_memory_plan(result.module)
    return result


def _loaded(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else load(model)


def _keep_memory_plan(module: Module) -> None:
    """Reading a file drops its offline plan, since the tensors may get new numbers."""
    from tflkit.targets.arena import OFFLINE_PLAN, plan_memory

    if module.stored and OFFLINE_PLAN in module.stored.metadata:
        plan_memory(module)


def _base(base: Table | PathLike) -> Table:
    try:
        table = base if isinstance(base, dict) else json.loads(_text(base))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{str(base)!r} is not JSON: {error}.") from error
    if isinstance(table, dict) and "format_version" in table:  # as `tflkit metadata --format json` prints it
        table = table.get("metadata")
    return codec.decode(codec.encode(table)) if table != {} else {}  # which checks it, and makes a copy


def _files_of(model: Model, base: Table | PathLike) -> dict[str, bytes]:
    """The model's packed files that a new description still refers to."""
    wanted = codec.file_names(_base(base))
    files = stored_metadata(model.module).files if wanted else {}
    return {name: content for name, content in files.items() if name in wanted}


def _numbers(given: Sequence[float] | float | None, default: float) -> list[float]:
    return [float(number) for number in given] if isinstance(given, Iterable) else [default if given is None else given]


def _text(path: PathLike) -> str:
    content = read_file(user_path(path))
    try:
        return content.decode(
            "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        )
    except UnicodeDecodeError as error:
        raise UsageError(f"{str(path)!r} is not Unicode text. Save it as UTF-8.") from error


def _lines(path: PathLike) -> list[str]:
    """Readers on devices would keep a byte order mark or a carriage return as part of a word."""
    text = _text(path).replace("\r\n", "\n").replace("\r", "\n")
    return [f"{line}\n" for line in text.rstrip(" \t\n").split("\n")]


def _numbered(lines: list[str]) -> list[str]:
    """The word tokenizer crashes on any line but `WORD ID`."""
    words = [line.split() for line in lines]
    if all(len(parts) == 2 and parts[1].isdecimal() for parts in words):
        return [f"{word} {number}\n" for word, number in words]
    if any(len(parts) > 1 for parts in words):
        raise UsageError("Each line of the vocabulary should be one word, or each a word and its id.")
    return [f"{parts[0]} {number}\n" for number, parts in enumerate(words) if parts]
