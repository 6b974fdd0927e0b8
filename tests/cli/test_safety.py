"""Whatever befalls a command, earlier results stay whole and no traceback is shown."""

import errno
import gc
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import tflkit
from tests.support import files
from tflkit import model
from tflkit.ir import paging
from tflkit_cli import cli

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
posix_only = pytest.mark.skipif(os.name != "posix", reason="the mishap is staged with POSIX calls")


def invoke(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)))


def run(*arguments, setup="", stdout=subprocess.PIPE, **environment):
    """The command as a process of its own, after some Python."""
    command = [sys.executable, "-c", f"{setup}\nimport tflkit_cli\ntflkit_cli.main()", *arguments]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=os.environ | environment, check=False)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def small(tmp_path):
    return files.saved(tmp_path / "in" / "small.tflite", files.dense_stack(64, 64))


@pytest.fixture
def earlier(tmp_path):
    return files.saved(tmp_path / "out" / "earlier.tflite", files.dense_stack(2, 2))


@posix_only
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("model.tflite", "convert {model} -o {out}"),
        ("model.tflite", "convert {out} -o {out}"),
        ("model.tflite", "metadata {out} --name new"),
        ("00-read.txt", "convert {model} -o {out}.tflite --dump-passes {folder}"),
        ("report.html", "inspect {model} --format html -o {out}"),
        ("report.json", "diff {model} {model} --format json -o {out}"),
        ("report.xml", "check {model} --no-config --max-size 1MB --format junit -o {out}"),
        ("outputs.npz", "run {model} --data {samples} -o {out}"),
        ("small.h", "export-c {model} -o {folder}"),
    ],
)
def test_a_full_disk(tmp_path, small, name, arguments):
    out = files.saved(tmp_path / "out" / name, files.dense_stack(2, 2))
    np.save(samples := tmp_path / "x.npy", np.ones((1, 64), np.float32))
    before = contents(out.parent)
    words = [word.format(model=small, out=out, folder=out.parent, samples=samples) for word in arguments.split()]
    done = run(
        *words,
        setup="import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))",
        PYTHONDONTWRITEBYTECODE="1",
    )
    assert (done.returncode, done.stderr[:19]) == (2, b"Error: Cannot write")
    assert contents(out.parent) == before


@posix_only
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_signal_while_writing(small, earlier, name, status):
    before = contents(earlier.parent)
    setup = f"""
import os, signal, tflkit.flatbuffer.writer as writer
signal.signal(signal.SIGINT, signal.default_int_handler)
writer.encode_payload = lambda array: os.kill(os.getpid(), {getattr(signal, name).value})
"""
    done = run("convert", small, "-o", earlier, setup=setup)
    assert (done.returncode, done.stderr.strip()) == (status, b"Interrupted." if name == "SIGINT" else b"")
    assert earlier.read_bytes() == before[earlier.name]
    assert name == "SIGKILL" or contents(earlier.parent) == before


@pytest.mark.parametrize("command", ["inspect", "metadata"])
def test_a_closed_pipe(small, command):
    reading, writing = os.pipe()
    os.close(reading)
    done = run(command, small, stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_behind_standard_output(small):
    with Path("/dev/full").open("wb") as full:
        done = run("inspect", small, stdout=full)
    assert (done.returncode, done.stderr.decode()) == (2, f"Error: {os.strerror(errno.ENOSPC)}.\n")


@pytest.mark.parametrize("encoding", ["latin-1", "cp437"])
def test_a_terminal_that_cannot_show_a_name(tmp_path, small, encoding):
    done = run("convert", small, "-o", tmp_path / "模型.tflite", PYTHONIOENCODING=encoding)
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"\u6a21\u578b.tflite" in done.stdout


@pytest.mark.parametrize(
    "name",
    [
        "my model (1) [old]",
        "模型 модель 🙂",
        "~no such user",
        "100% {a} $b",
        pytest.param(os.fsdecode(b"caf\xe9") if os.name == "posix" else "", marks=posix_only, id="not UTF-8"),
    ],
)
def test_unusual_paths(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DIGITS, name)
    out = f"{name}.tflite"
    for arguments in (
        ["convert", name],
        ["convert", out, "-o", out],
        ["inspect", out, "--format", "html", "-o", f"{name}.html"],
        ["diff", out, out],
        ["check", out, "--no-config", "--max-size", "1MB", "--format", "junit"],
        ["metadata", out, "--name", "digits"],
        ["bench", out, "--runs", "1"],
    ):
        result = invoke(*arguments)
        assert result.exit_code == 0, result.output
    assert Path(out).is_file()


@pytest.mark.parametrize("name", ["x" * 5000, "a\0b", "in", "in/small.tflite/inside"], ids=range(4))
def test_impossible_paths(tmp_path, small, name):
    with pytest.raises(tflkit.TflkitError):
        tflkit.load(small).save(f"{tmp_path}/{name}")
    with pytest.raises(tflkit.TflkitError):
        tflkit.convert(f"{tmp_path}/{name}")


@pytest.mark.parametrize("arguments", [["convert", "{0}", "-o", "{0}"], ["metadata", "{0}", "--name", "new"]])
def test_no_file_is_mapped_when_it_is_replaced(small, monkeypatch, arguments):
    """Windows would refuse."""
    gc.collect()
    original, replace, replaced = small.read_bytes(), Path.replace, []

    def as_on_windows(draft, target):
        assert not any(mapping[:] == original for mapping in paging._mappings if len(mapping) == len(original))
        replaced.append(replace(draft, target))

    monkeypatch.setattr(Path, "replace", as_on_windows)
    result = invoke(*(word.format(small) for word in arguments))
    assert (result.exit_code, replaced) == (0, [small]), result.output


@pytest.mark.parametrize(("error", "words"), [(MemoryError(), "not enough memory"), (KeyError(1), "TFLKIT_TRACEBACK")])
def test_an_unforeseen_error_is_one_line(small, earlier, monkeypatch, error, words):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(model, "write_module", fail)
    result = invoke("convert", small, "-o", earlier)
    assert (result.exit_code, result.output.count("\n")) == (2, 1)
    assert words in result.output
    monkeypatch.setenv("TFLKIT_TRACEBACK", "1")
    assert invoke("convert", small, "-o", earlier).exception is error
