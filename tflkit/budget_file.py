"""The models of a repository, with their budgets and conversion settings, from `tflkit.toml` or `pyproject.toml`."""

import codecs
import glob
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tflkit.analysis.baselines import is_file
from tflkit.analysis.budgets import Budget
from tflkit.errors import UsageError, unknown_name
from tflkit.files import PathLike, user_path
from tflkit.readers.files import opened

FORMAT_VERSION = 1

_FILE_NAMES = ("tflkit.toml", "pyproject.toml")
_LARGEST_FILE = 4 << 20
_ALIASES = {"forbid_op": "forbid_ops", "signature": "signatures", "input": "inputs", "output": "outputs"}
_ALIASES |= {"const": "constants", "plugin": "plugins", "custom_op": "custom_ops"}  # as on the command line
_FOR_BOTH = ("target", "runtime")
_PATHS = {"calibration", "plugins"}  # besides the options that are annotated as paths

# For each type of TOML, the words in the annotation of an option that takes it.
_HINTS = {
    bool: ("bool",),
    dict: ("Mapping", "Any"),
    list: ("Iterable", "Sequence", "Any"),
    str: ("str", "PathLike", "Plugin", "Literal", "Any"),
    int: ("int", "float"),
}


class Entry(NamedTuple):
    path: str  # a file or a pattern, from `folder`
    folder: Path
    source: Path | None
    budget: Mapping[str, Any]
    conversion: Mapping[str, Any]


class _Number(float):
    """Remembers its digits, since the release 2.10 is not 2.1."""

    text: str

    @staticmethod
    def of(text: str) -> _Number:
        number = _Number(text)
        number.text = text
        return number


def read_entries(path: PathLike | None) -> list[Entry]:
    """Without a path, from the nearest budget file in this folder or above it, as far as the repository's top."""
    if path is not None:
        file = user_path(path)
        return _entries(file, _settings(file) or {})
    here = Path.cwd()
    for depth, folder in enumerate((here, *here.parents)):
        files = [Path(*[".."] * depth, name) for name in _FILE_NAMES if (folder / name).is_file()]
        found = [(file, settings) for file in files if (settings := _settings(file)) is not None]
        if len(found) > 1:
            raise UsageError(f"Both {str(files[0])!r} and {str(files[1])!r} have tflkit settings. Keep one of them.")
        if found:
            return _entries(*found[0])
        if (folder / ".git").exists():
            break
    return []


def matching_files(pattern: PathLike, folder: Path) -> list[Path]:
    """A file, the `.tflite` files under a folder, or the files that match a pattern."""
    path = folder / user_path(pattern)
    if is_file(path):
        return [path]
    if path.is_dir():
        files = [file for file in path.rglob("*") if file.suffix.lower() == ".tflite"]
    else:
        files = [folder / name for name in glob.glob(str(user_path(pattern)), root_dir=folder, recursive=True)]  # noqa: PTH207
    if files := sorted(file for file in files if not file.is_dir()):
        return files
    raise UsageError(f"No model matches {str(path)!r}. Check the path, or run `tflkit build` first.")


def _settings(file: Path) -> dict[str, Any] | None:
    """None for a `pyproject.toml` that says nothing of tflkit."""
    with opened(file) as stream:
        content = stream.read(_LARGEST_FILE + 1)
    if len(content) > _LARGEST_FILE:
        raise UsageError(f"{str(file)!r} is over 4 MiB, so it is no budget file. Check the path.")
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    is_shared = file.name == "pyproject.toml"
    if is_shared and "tflkit" not in text.lower():
        return None
    import tomllib

    try:
        document = tomllib.loads(text, parse_float=_Number.of)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{str(file)!r} is not valid TOML: {error}.") from None
    tools = document.get("tool")
    section = _normalized(tools).get("tflkit") if isinstance(tools, dict) else None
    if section is None:
        return None if is_shared else document
    if not isinstance(section, dict) or (not is_shared and len(document) > 1):
        raise UsageError(f"{str(file)!r} should have all of its tflkit settings in the one table [tool.tflkit].")
    return section


def _entries(file: Path, settings: dict[str, Any]) -> list[Entry]:
    try:
        shared = _normalized(settings)
        if (version := shared.pop("format_version", FORMAT_VERSION)) not in (FORMAT_VERSION, str(FORMAT_VERSION)):
            raise UsageError(f"Its format-version is {version!r}, but this tflkit reads {FORMAT_VERSION}.")
        models = shared.pop("models", [])
        _split(shared, file.parent)
        if not isinstance(models, list) or not models or not all(isinstance(each, dict | str) for each in models):
            table = "tool.tflkit.models" if file.name == "pyproject.toml" else "models"
            raise UsageError(f"It should list each model in a table [[{table}]] that has a path.")
        return [
            _entry({**shared, **_normalized(each if isinstance(each, dict) else {"path": each})}, file.parent)
            for each in models
        ]
    except UsageError as error:
        raise UsageError(f"{str(file)!r} cannot be used. {error}") from None


def _entry(settings: dict[str, Any], folder: Path) -> Entry:
    path, source = settings.pop("path", None), settings.pop("source", None)
    budget, conversion = _split(settings, folder)
    if not isinstance(path, str) or not path.strip() or not isinstance(source, str | None):
        raise UsageError('Each model needs a path, as in path = "model.tflite", and any source must be a path too.')
    return Entry(_portable(path), folder, None if source is None else _placed(source, folder), budget, conversion)


def _split(settings: Mapping[str, Any], folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings for `check` and those for `convert`. A setting may be for both."""
    budget = {name: getattr(given, "text", given) for name, given in settings.items() if name in Budget._fields}
    Budget.of(budget)
    if "baseline" in budget and is_file(_placed(budget["baseline"], folder)):
        budget["baseline"] = _placed(budget["baseline"], folder)
    if settings.keys() <= budget.keys():
        return budget, {
            name: budget[name] for name in _FOR_BOTH if name in budget
        }  # and `check` need not load the converter
    parameters = dict(_conversion_parameters())
    for name in settings:
        if name not in budget and name not in parameters:
            known = ["path", "source", "models", "format_version", *Budget._fields, *parameters]
            raise unknown_name("setting", name.replace("_", "-"), {each.replace("_", "-") for each in known})
    given = {name: budget.get(name, value) for name, value in settings.items() if name in parameters}
    return budget, {name: _argument(name, value, parameters[name], folder) for name, value in given.items()}


def _conversion_parameters() -> Iterator[tuple[str, str]]:
    """The options of `convert` with their annotations, so that the file takes each new one too."""
    from annotationlib import Format, get_annotations

    from tflkit.conversion import convert

    hints = get_annotations(convert, format=Format.STRING)
    return ((name, hint) for name, hint in hints.items() if name not in ("source", "return"))


def _argument(name: str, value: Any, hint: str, folder: Path) -> Any:
    setting, is_flag = name.replace("_", "-"), hint == "bool"
    if is_flag != isinstance(value, bool) or not any(word in hint for word in _HINTS.get(type(value), ("float",))):
        wanted = "true or false" if is_flag else f"what `tflkit.convert` takes as {name}"
        raise UsageError(f"{setting} is {value!r}, but should be {wanted}.")
    members = value if isinstance(value, list) else []
    if not all(isinstance(member, int | float if "float" in hint else str) for member in members):
        raise UsageError(f"{setting} is {value!r}, but should list {'numbers' if 'float' in hint else 'names'}.")
    if name not in _PATHS and "PathLike" not in hint:
        return value
    return (
        _placed(value, folder) if isinstance(value, str) else [_placed(member, folder) for member in members] or value
    )


def _normalized(table: Mapping[str, Any]) -> dict[str, Any]:
    settings = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        name = _ALIASES.get(name, name)
        if name in settings:
            raise UsageError(f"{key} is given twice, in two spellings. Keep one.")
        settings[name] = value
    return settings


def _portable(path: str) -> str:
    return path.strip().replace("\\", "/")


def _placed(path: str, folder: Path) -> Path:
    return folder / user_path(_portable(path))
