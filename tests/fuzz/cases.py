"""A case is a kind of input and its files. Trying one may end in a `TflkitError`, but in nothing else."""

import marshal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import tflkit

LONGEST = 300_000

_MAIN_FILES = {"graph": "graph.pb", "tflite": "model.tflite", "budget": "tflkit.toml", "keras_file": "model.keras"}
KINDS = (*_MAIN_FILES, "saved_model", "checkpoint", "keras_config")


class Case(NamedTuple):
    kind: str
    files: dict[str, bytes]

    @staticmethod
    def of(kind, content):
        return Case(kind, {_MAIN_FILES[kind]: content})

    @staticmethod
    def of_folder(kind, folder):
        files = sorted(file for file in Path(folder).rglob("*") if file.is_file())
        return Case(kind, {file.relative_to(folder).as_posix(): file.read_bytes() for file in files})

    @staticmethod
    def unpacked(packed):
        return Case(*marshal.loads(packed))

    def packed(self):
        return marshal.dumps(tuple(self))

    def written(self, folder):
        """Put the files in an empty folder, and return what a user would name."""
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder / _MAIN_FILES.get(self.kind, "")


def attempt(case, folder):
    """Do all that users do with such an input. Returns how many of those things worked."""
    path, worked = case.written(folder / "source"), 0
    for use in _USES.get(case.kind, [_convert]):
        with suppress(tflkit.TflkitError):
            use(path, folder / "result.tflite")
            worked += 1
    return worked


def _convert(path, out):
    model = tflkit.convert(path)
    model.save(out)
    return model.signatures, model.runtime, model.notes


def _load(path, out):
    tflkit.load(path).save(out)


def _inspect(path, out):
    inspection = tflkit.inspect(path)
    return [inspection.render(format) for format in ("text", "json")]


def _analyse(path, out):
    tflkit.inspect(path, duplicates=True).render("html")
    tflkit.diff(path, path).render("text")
    tflkit.read_metadata(path)


def _assess(path, out):
    for target in ("gpu", "micro", "edgetpu"):
        tflkit.check(path, use_config=False, target=target).render()


def _read_budgets(path, out):
    """A budget file names files to read, write and run. A made-up one must not be acted on, so it is only read."""
    from tflkit.budget_file import read_entries

    read_entries(path)


_USES = {
    "tflite": [_load, _convert, _inspect, _analyse, _assess],
    "saved_model": [_convert, _inspect],
    "budget": [_read_budgets],
}
