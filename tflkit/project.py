"""Checking and building the models of a repository."""

import gc
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tflkit.analysis.budgets import Budget, check_file
from tflkit.analysis.reports.checks import CheckReport
from tflkit.budget_file import Entry, matching_files, read_entries
from tflkit.errors import TflkitError, UsageError, unknown_name
from tflkit.files import PathLike, user_path


class Built(NamedTuple):
    path: Path
    source: Path
    size: int
    runtime: str
    notes: list[str]


def check(
    models: Iterable[PathLike] | PathLike = (),
    *,
    config: PathLike | None = None,
    use_config: bool = True,
    **budget: Any,
) -> CheckReport:
    """Hold `.tflite` files to their budgets. A broken budget is in the report; unusable input raises.

    models: files, folders or patterns. The default is every model in the budget file.
    config: the budget file. The default is the nearest `tflkit.toml` or `pyproject.toml`.
    use_config: whether to look for one at all.
    budget: settings that take the place of the file's: max_size, max_compressed_size, max_arena, max_macs, baseline,
        max_growth, same_interface, forbid_ops, runtime, target and allow_fallback.
        Sizes are bytes, or text such as "2 MiB".
    """
    for name in budget.keys() - Budget._fields:
        raise unknown_name("setting", name, Budget._fields)
    given = {name: value for name, value in budget.items() if value is not None}
    Budget.of(given)
    if config is not None and not use_config:
        raise UsageError("A budget file cannot be both named and left out.")
    entries = read_entries(config) if use_config else []
    patterns = _paths(models)
    if not patterns and not entries:
        raise UsageError("There is nothing to check. Name a model, or list some in tflkit.toml or [tool.tflkit].")
    listed: dict[Path, tuple[Path, dict[str, Any]]] = {}
    for entry in entries:
        for file in _listed_files(entry, must_exist=not patterns):
            listed.setdefault(file.resolve(), (file, {}))[1].update(entry.budget)  # a later entry refines an earlier
    named = {file.resolve(): file for pattern in patterns for file in matching_files(pattern, Path())}
    files = {place: (file, listed[place][1] if place in listed else {}) for place, file in named.items()} or listed
    return CheckReport([check_file(file, Budget.of(settings | given)) for file, settings in files.values()])


def build(models: Iterable[PathLike] | PathLike = (), *, config: PathLike | None = None) -> list[Built]:
    """Convert the models of the budget file that have a source, in order. `models` chooses among their paths."""
    entries = {_output(entry).resolve(): entry for entry in _buildable(read_entries(config))}
    if not entries:
        raise UsageError("There is nothing to build. List a path and a source in tflkit.toml or [tool.tflkit].")
    chosen = [user_path(model) for model in _paths(models)]
    for model in chosen:
        if model.resolve() not in entries:
            raise unknown_name("model with a source", str(model), (str(_output(each)) for each in entries.values()))
    return [_build(entries[place]) for place in dict.fromkeys(map(Path.resolve, chosen)) or entries]


def _paths(models: Iterable[PathLike] | PathLike) -> list[PathLike]:
    return [models] if isinstance(models, str | os.PathLike) else list(models)


def _listed_files(entry: Entry, *, must_exist: bool) -> list[Path]:
    with suppress(*([] if must_exist else [UsageError])):
        return matching_files(entry.path, entry.folder)
    return []


def _output(entry: Entry) -> Path:
    return entry.folder / user_path(entry.path)


def _buildable(entries: Iterable[Entry]) -> Iterator[Entry]:
    seen = set()
    for entry in (entry for entry in entries if entry.source):
        if "*" in entry.path or "?" in entry.path or _output(entry).resolve() in seen:
            raise UsageError(f"{entry.path!r} has a source, so it must be one file that no other source makes.")
        seen.add(_output(entry).resolve())
        yield entry


def _build(entry: Entry) -> Built:
    from tflkit.conversion import convert

    assert entry.source
    gc.collect()  # the models before this one, since the command turns the collector off
    path = _output(entry)
    try:
        model = convert(entry.source, **entry.conversion)
        model.save(path)
    except TflkitError as error:
        raise type(error)(f"Cannot build {str(path)!r}. {error}") from error
    return Built(path, entry.source, path.stat().st_size, model.runtime, model.notes)
