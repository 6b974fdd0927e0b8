"""The budget file, and the documented recipes in a scratch repository."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from string import Template

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

import tflkit
from tests.support.files import dense_stack, saved
from tflkit_cli import cli

ROOT = Path(__file__).resolve().parent.parent
DOCUMENT = (ROOT / "docs" / "ci.md").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    git("init")


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout.strip()


def commit():
    git("add", ".")
    git("commit", "-m", "Models")


def tflkit_command(line):
    result = CliRunner().invoke(cli, shlex.split(line)[1:], catch_exceptions=False)
    return result.exit_code, result.output


def documented(language):
    return re.findall(rf"```{language}\n(.*?)```", DOCUMENT, re.DOTALL)


def documented_commands():
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text(encoding="utf-8"))
    pre_commit, github, gitlab = map(yaml.safe_load, documented("yaml"))
    assert pre_commit["repos"][0]["hooks"] == [{"id": hook["id"]}]
    lines = [
        hook["entry"],
        *(step.get("run", "") for step in github["jobs"]["models"]["steps"]),
        *gitlab["models"]["script"],
    ]
    return [line for line in lines if line.startswith("tflkit")]


def test_the_documented_budget_file_builds_and_passes():
    Path("pyproject.toml").write_text(documented("toml")[0])
    shutil.copytree(ROOT / "examples" / "digits", "training/digits")
    commit()
    assert tflkit_command("tflkit build")[0] == 0
    assert tflkit.inspect("models/digits.tflite").signatures[0].inputs[0].shape == (1, 8, 8, 1)
    status, output = tflkit_command("tflkit check")
    assert status == 0 and "the model is new" in output


@pytest.mark.parametrize("recipe", documented_commands())
def test_a_recipe_passes_until_the_model_grows(recipe):
    Path("pyproject.toml").write_text(documented("toml")[0])
    saved(Path("models/digits.tflite"), dense_stack(64, 32, 32, 10))
    commit()
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    variables = {"GITHUB_BASE_REF": "main", "GITHUB_STEP_SUMMARY": "summary.md"}
    line = Template(recipe).substitute(variables, CI_MERGE_REQUEST_DIFF_BASE_SHA=git("rev-parse", "HEAD"))
    assert tflkit_command(line)[0] == 0
    saved(Path("models/digits.tflite"), dense_stack(64, 32, 96, 10))
    if "--baseline" in line:
        commit()
    status, output = tflkit_command(line)
    assert status == 1 and "dense1 grew by 8,192 bytes" in output
    if " -o " in line:
        assert "dense1 grew" in Path(shlex.split(line)[-1]).read_text(encoding="utf-8")


def test_revisions_from_a_subfolder_and_across_a_rename(monkeypatch):
    saved(Path("models/a b.tflite"), dense_stack(4, 4))
    commit()
    monkeypatch.chdir("models")
    assert tflkit_command("tflkit diff HEAD 'a b.tflite' --exit-code")[0] == 0
    saved(Path("renamed.tflite"), dense_stack(4, 5))
    assert tflkit_command("tflkit diff 'HEAD:models/a b.tflite' renamed.tflite")[0] == 0
    assert tflkit_command("tflkit diff 'HEAD:./a b.tflite' renamed.tflite --exit-code")[0] == 1
    for baseline in ("HEAD:typo.tflite", "origin/main", "--help"):
        assert tflkit_command(f"tflkit check renamed.tflite --max-growth 1% --baseline={baseline}")[0] == 2


def test_a_model_that_git_ignores_is_not_new_for_ever():
    Path(".gitignore").write_text("*.tflite")
    commit()
    with pytest.raises(tflkit.UsageError, match="Git ignores"):
        tflkit.check(saved(Path("m.tflite"), dense_stack(4, 4)), baseline="HEAD", max_growth=0)


def test_a_pointer_as_the_baseline_is_an_error():
    Path("m.tflite").write_text("version https://git-lfs.github.com/spec/v1\n")
    commit()
    saved(Path("m.tflite"), dense_stack(4, 4))
    with pytest.raises(tflkit.SourceError, match="Git LFS pointer"):
        tflkit.check("m.tflite", baseline="HEAD", max_growth=0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_as_people_write_them(monkeypatch, encoding):
    text = "Max_Size = '1 mib'\r\nruntime = 1.10\r\n[[models]]\r\npath = 'models\\*.tflite'\r\n"
    Path("tflkit.toml").write_bytes(f"{text}[[models]]\npath = 'models/b.tflite'\nmax-size = 10".encode(encoding))
    for name in "ab":
        saved(Path(f"models/{name}.tflite"), dense_stack(4, 4))
    monkeypatch.chdir("models")
    report = tflkit.check()
    assert [model.findings[0].limit for model in report.models] == [1 << 20, 10]
    assert "must load on 1.10" in report.models[0].findings[1].message
    assert [each.passed for each in tflkit.check("b.tflite", runtime="2.14").models[0].findings] == [False, True]
    assert tflkit.check("b.tflite", runtime="2.14", use_config=False).passed


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("models = ['m.tflite']\nmax-sise = 1", "Did you mean 'max-size'"),
        ("[[models]]\npath = 'm.tflite'\nmax-size = 9999\nstrpi = true", "Did you mean 'strip'"),
        ("[[model]]\npath = 'm.tflite'", "Did you mean 'models'"),
        ("max-size = 1", "should list each model"),
        ("models = ['gone.tflite']\nmax-size = 1", "No model matches"),
        ("models = ['m.tflite']\nmax-size = 1\nmax_size = 2", "given twice"),
        ("models = ['m.tflite']\nmax-size = 2 MB", "not valid TOML"),
        ("models = ['m.tflite']\nstrip = 'no'", "true or false"),
        ("models = ['m.tflite']\noutputs = 5", "outputs is 5"),
        ("models = ['m.tflite']\nformat-version = 2", "reads 1"),
        ("[[models]]\nmax-size = 1", "needs a path"),
    ],
)
def test_mistakes_in_the_budget_file(text, complaint):
    saved(Path("m.tflite"), dense_stack(4, 4))
    Path("tflkit.toml").write_text(text)
    status, output = tflkit_command("tflkit check")
    assert status == 2 and complaint in output


def test_build_chooses_by_path_and_reads_paths_from_the_budget_file(monkeypatch):
    saved(Path("source.tflite"), dense_stack(64, 64))
    np.save("samples.npy", np.ones((2, 1, 64), np.float32))
    settings = "quantize = 'int8', calibration = 'samples.npy'"
    entries = [f"{{path = 'out/{name}.tflite', source = 'source.tflite', {settings}}}" for name in "ab"]
    Path("tflkit.toml").write_text(f"models = [{', '.join(entries)}]")
    Path("out").mkdir()
    monkeypatch.chdir("out")
    [built] = tflkit.build("b.tflite")
    assert [file.name for file in Path().iterdir()] == ["b.tflite"]
    assert "int8" in tflkit.inspect(built.path).weights_by_type
    with pytest.raises(tflkit.UsageError, match="no model with a source"):
        tflkit.build("c.tflite")


def test_a_report_never_replaces_a_model():
    before = saved(Path("m.tflite"), dense_stack(4, 4)).read_bytes()
    assert tflkit_command("tflkit inspect m.tflite -o m.tflite")[0] == 2
    assert tflkit_command("tflkit inspect m.tflite --format HTML -o m.html") == (0, "")
    assert Path("m.tflite").read_bytes() == before and "treemap" in Path("m.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("others", ["", "strip = true"])
def test_a_bare_release_also_reaches_the_conversion(tmp_path, others):
    from tflkit.budget_file import read_entries

    (tmp_path / "tflkit.toml").write_text(f'[[models]]\npath = "a.tflite"\nsource = "a"\nruntime = 2.10\n{others}')
    [entry] = read_entries(tmp_path / "tflkit.toml")
    assert entry.conversion["runtime"] == "2.10"
