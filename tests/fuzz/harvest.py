"""A pytest plug-in that keeps the inputs of our own tests as seeds. Each test stops at its first model."""

import hashlib
import io
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

import tflkit
from tests.fuzz.cases import LONGEST, Case
from tflkit import budget_file, conversion, inspecting, loading
from tflkit.flatbuffer import is_tflite
from tflkit.readers import is_keras


def pytest_addoption(parser):
    parser.addoption("--seeds", type=Path, required=True, help="the folder to fill")


def cases_in(path):
    if path.is_dir():
        kinds = ["keras_config"] if is_keras(path) else ["saved_model", "checkpoint"]
        cases = [Case.of_folder(kind, path) for kind in kinds]
        return [case for case in cases if case.kind != "checkpoint" or "variables/variables.index" in case.files]
    content = path.read_bytes()
    if not is_keras(path):
        return [Case.of("tflite" if is_tflite(path) else "graph", content)]
    cases = [Case.of("keras_file", content)]
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        cases.append(Case("keras_config", {name: archive.read(name) for name in archive.namelist()}))
    return cases


@pytest.fixture(autouse=True)
def harvesting(request, monkeypatch):
    folder = request.config.getoption("--seeds")
    folder.mkdir(parents=True, exist_ok=True)

    def keep(*cases):
        for packed in (case.packed() for case in cases):
            if len(packed) < LONGEST // 2:
                (folder / hashlib.sha1(packed).hexdigest()).write_bytes(packed)

    def watch(module, name):
        function = getattr(module, name)

        def watched(source, *arguments, **options):
            with suppress(OSError, TypeError):
                keep(*cases_in(Path(source)))
            if isinstance(result := function(source, *arguments, **options), tflkit.Model):
                keep(Case.of("tflite", bytes(result)))
            pytest.skip("harvested")

        watched.__annotate__ = function.__annotate__
        monkeypatch.setattr(module, name, watched)

    def settings(file, read=budget_file._settings):
        with suppress(OSError):
            keep(Case.of("budget", file.read_bytes()))
        return read(file)

    watch(conversion, "convert")
    watch(loading, "load")
    watch(inspecting, "inspect")
    monkeypatch.setattr(budget_file, "_settings", settings)
