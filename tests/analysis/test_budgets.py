import json
from xml.etree import ElementTree

import pytest

import tflkit
from tests.support.files import dense_stack, saved
from tflkit.analysis.quantities import parse_count, parse_growth, parse_size, size_text


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()
    saved(tmp_path / "old.tflite", dense_stack(4, 20, 8))
    grown = dense_stack(4, 20, 100)
    grown.op("CUSTOM", [0], [], custom_code="FlexLog")
    saved(tmp_path / "new.tflite", grown)


def finding(model="new.tflite", **budget):
    [[only]] = [each.findings for each in tflkit.check(model, **budget).models]
    return only


@pytest.mark.parametrize(
    ("text", "size"),
    [(12, 12), ("2MB", 2_000_000), (" 2 mib ", 2 << 20), ("1.5kB", 1500), ("0.1KiB", 102), ("1,500,000", 1_500_000),
     ("1_000 bytes", 1000), ("2\xa0GB", 2 * 10**9), (2e6, 2_000_000), ("0", 0)],
)  # fmt: skip
def test_sizes(text, size):
    assert parse_size("max-size", text) == size


@pytest.mark.parametrize("text", ["2M", "1,5 MB", "1,500 MB", "1.5", "-1", "", "MB", "2%", True, "1e999", "nan", [1]])
def test_sizes_that_are_ambiguous_or_none(text):
    with pytest.raises(tflkit.UsageError, match="max-size is"):
        parse_size("max-size", text)


def test_other_quantities():
    assert [parse_count("", text) for text in ("300M", "1.5 g", "1e9")] == [3 * 10**8, 15 * 10**8, 10**9]
    assert [parse_growth("", text).allowed(1000) for text in ("2.9 %", "+1KiB", 0)] == [29, 1024, 0]
    assert [size_text(size) for size in (999, 999_499, 999_500, -1234)] == ["999 B", "999 kB", "1 MB", "-1.23 kB"]


@pytest.mark.parametrize("setting", ["max_size", "max_compressed_size", "max_arena", "max_macs", "max_growth"])
def test_a_limit_is_inclusive(setting):
    actual = finding(baseline="old.tflite", **{setting: 0}).actual
    assert finding(baseline="old.tflite", **{setting: actual}).passed
    broken = finding(baseline="old.tflite", **{setting: actual - 1})
    assert not broken.passed and ", 1 " in broken.message
    assert ("y (TANH)" if setting == "max_arena" else "dense1") in broken.causes[0]


def test_growth_names_the_layer_and_shrinking_passes():
    assert finding(baseline="old.tflite", max_growth="2%").causes[0] == "dense1 grew by 7,360 bytes, to 8,000 bytes"
    assert finding("old.tflite", baseline="new.tflite", max_growth="0%").passed


def test_same_interface():
    assert finding(baseline="new.tflite", same_interface=True).passed
    assert finding(baseline="old.tflite", same_interface=True).causes == [
        "output y was float32[1, 8], and is float32[1, 100]"
    ]


@pytest.mark.parametrize(
    ("name", "passed"),
    [("tanh", False), ("FullyConnected", False), ("CUSTOM", False), ("flex", False), ("FlexLog", False),
     ("conv_2d, gelu", True), ("custom:Warp", True), ("FlexErf", True)],
)  # fmt: skip
def test_forbidden_ops(name, passed):
    assert finding(forbid_ops=name).passed == passed


def test_runtime():
    assert finding(runtime="1.14").passed and finding(runtime="v2.9.1").passed
    assert finding(runtime="1.9").causes == ["TANH version 1 needs 1.14"]


@pytest.mark.parametrize(
    ("model", "budget", "complaint"),
    [
        ("*.lite", {"max_size": 1}, "No model matches"),
        ("new.tflite", {}, "has no budget"),
        ("new.tflite", {"max_sise": 1}, "Did you mean 'max_size'"),
        ("new.tflite", {"max_growth": "2%"}, "need a baseline"),
        ("new.tflite", {"max_growth": "2%", "baseline": "gone.tflite"}, "neither a file nor a revision"),
        ("new.tflite", {"max_growth": "2%", "baseline": ""}, "variable may be unset"),
        ("new.tflite", {"forbid_ops": "TNAH"}, "Did you mean 'TANH'"),
        ("new.tflite", {"runtime": 2.10}, "text of a release"),
        ("pointer", {"max_size": "1MB"}, "Git LFS pointer"),
        ((), {"max_size": 1}, "nothing to check"),
    ],
)
def test_unusable_input_never_passes(tmp_path, model, budget, complaint):
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(tflkit.TflkitError, match=complaint):
        tflkit.check(model, **budget)


def test_formats(tmp_path):
    saved(tmp_path / "a,[1]%.tflite", dense_stack(90, 90, names=["<b>&\n::warning::\x00"]))
    report = tflkit.check(["old.tflite", "a,[1]%.tflite"], max_size="5kB")
    assert not report and report.render().endswith("1 of 2 checks failed\n")
    document = json.loads(report.render("json"))
    assert (document["format_version"], [model["passed"] for model in document["models"]]) == (1, [True, False])
    [failure] = ElementTree.fromstring(report.render("junit")).iter("failure")
    assert "<b>&\\n::warning::\\x00 has 32,400 bytes" in failure.text
    [annotation, _] = report.render("github").splitlines()
    assert annotation.startswith("::error file=a%2C[1]%25.tflite,title=tflkit max-size::the file has")
    assert "| old.tflite |" in report.render("markdown") and "<b>" not in report.render("markdown")
