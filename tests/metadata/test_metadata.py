import json
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tflkit
from tests.execution.test_running import invoke, saved
from tests.support.backends import MEDIAPIPE, needs_mediapipe
from tests.support.graphs import floats
from tests.support.runtimes import assert_close, run
from tflkit import emit, ops
from tflkit.ir.dtypes import FLOAT32
from tflkit.metadata import codec

IMAGE = floats(1, 8, 8, 3)
IDS = np.zeros((1, 4), np.int32)


@pytest.fixture
def colors(tmp_path):
    """A classifier whose scores are the means of the channels."""
    (tmp_path / "labels.txt").write_bytes("\ufeffred\r\ngrün\r\nblue\r\n\r\n".encode())
    return saved(tmp_path, lambda x: emit.mean(x, [1, 2]), IMAGE)


def graph_of(model):
    return tflkit.read_metadata(model).description["subgraph_metadata"][0]


def test_writing_changes_only_the_metadata(colors, tmp_path):
    want = run(colors.read_bytes(), IMAGE)
    assert "no metadata" in invoke("metadata", colors).output
    invoke("metadata", colors, "--name", "Colors", "--mean", "1, 2, 3", "--std", 2, "--labels", tmp_path / "labels.txt")
    invoke("metadata", colors, "--author", "Us")
    report = json.loads(invoke("metadata", colors, "--format", "json").output)
    assert (report["format_version"], report["metadata"]["name"], report["metadata"]["author"]) == (1, "Colors", "Us")
    [step] = graph_of(colors)["input_tensor_metadata"][0]["process_units"]
    assert step["options"] == {"mean": [1, 2, 3], "std": [2, 2, 2]}
    with zipfile.ZipFile(colors) as archive:
        [member] = archive.infolist()
        assert (member.compress_type, archive.read(member).decode()) == (zipfile.ZIP_STORED, "red\ngrün\nblue\n")
    assert_close(run(colors.read_bytes(), IMAGE), want)
    assert "no metadata" in invoke("metadata", colors, "--clear").output
    assert not zipfile.is_zipfile(colors)


def test_what_is_shown_can_be_written_again(colors, tmp_path):
    invoke("metadata", colors, "--std", 255, "--labels", tmp_path / "labels.txt")
    (tmp_path / "shown.json").write_text(invoke("metadata", colors, "--format", "json").output, encoding="utf-16")
    assert (
        invoke("metadata", colors, "--from-json", tmp_path / "shown.json", "-o", tmp_path / "b.tflite").exit_code == 0
    )
    assert tflkit.read_metadata(tmp_path / "b.tflite") == tflkit.read_metadata(colors)


def test_new_labels_take_the_place_of_old_ones(colors, tmp_path):
    (tmp_path / "short.txt").write_text("r\ng\nb")
    first = tflkit.with_metadata(colors, labels=tmp_path / "labels.txt")
    assert list(tflkit.read_metadata(tflkit.with_metadata(first, labels=tmp_path / "short.txt")).files) == ["short.txt"]
    assert list(tflkit.read_metadata(first).files) == ["labels.txt"]


def test_bert_s_inputs_get_their_roles(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\nword\n")
    model = saved(tmp_path, lambda a, b, c: a + b + c, IDS, IDS, IDS)
    with pytest.raises(tflkit.UsageError, match="--rename"):
        tflkit.with_metadata(model, vocabulary=tmp_path / "vocab.txt")
    names = {"x0": "token_type_ids", "x2": "attention_mask"}
    described = tflkit.with_metadata(model, vocabulary=tmp_path / "vocab.txt", rename=names)
    assert [each["name"] for each in graph_of(described)["input_tensor_metadata"]] == ["segment_ids", "ids", "mask"]
    assert tflkit.read_metadata(described).description["min_parser_version"] == "1.1.0"


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"mean": [1, 2]}, "one for each channel"),
        ({"std": 0}, "not zero"),
        ({"labels": Path(__file__)}, r"labels, but the output 'y0' is float32\[1, 3\]"),
        ({"rename": {"y": "z"}}, "Did you mean 'y0'"),
        ({"base": {"nmae": "x"}}, "Did you mean 'name'"),
        ({"base": {"name": 3}}, "wrong type"),
        ({"base": {"subgraph_metadata": [{"input_tensor_metadata": [{}, {}]}]}}, "describes 2"),
        ({"base": {"associated_files": [{"name": "gone.txt"}]}}, "--file"),
    ],
)
def test_metadata_that_does_not_fit_is_refused(colors, changes, complaint):
    with pytest.raises(tflkit.UsageError, match=complaint):
        tflkit.with_metadata(colors, **changes)


def test_damaged_metadata_is_an_error_of_ours(colors, tmp_path):
    content = tflkit.with_metadata(colors, mean=1, labels=tmp_path / "labels.txt").module.metadata["TFLITE_METADATA"]
    refusals = 0
    for position in range(len(content)):
        try:
            json.dumps(codec.decode(content[:position] + b"\xf7" + content[position + 1 :]))
        except tflkit.SourceError:
            refusals += 1
    assert refusals


CLASSIFY = """
import json, sys
import mediapipe, numpy
from mediapipe.tasks.python import text, vision

pixels = numpy.full((20, 20, 3), (0, 204, 51), numpy.uint8)
with vision.ImageClassifier.create_from_model_path(sys.argv[1]) as images:
    results = [images.classify(mediapipe.Image(mediapipe.ImageFormat.SRGB, pixels))]
with text.TextClassifier.create_from_model_path(sys.argv[2]) as texts:
    results.append(texts.classify("very good"))
categories = [result.classifications[0].categories for result in results]
print(json.dumps([[[each.category_name, each.score] for each in found] for found in categories]))
"""


@needs_mediapipe
def test_mediapipe_classifies_with_our_metadata(colors, tmp_path):
    def moods(ids):
        return emit.total(ops.GATHER(np.array([[0, 0]] * 3 + [[1, 0], [0, 1]], FLOAT32), ids), 1)

    (tmp_path / "vocab.txt").write_text("<PAD>\n<START>\n<UNKNOWN>\nbad\ngood\n")
    (tmp_path / "moods.txt").write_text("negative\npositive\n")
    words = saved(tmp_path, moods, IDS, name="words.tflite")
    invoke("metadata", colors, "--mean", 0, "--std", 255, "--labels", tmp_path / "labels.txt")
    invoke("metadata", words, "--vocabulary", tmp_path / "vocab.txt", "--labels", tmp_path / "moods.txt")
    result = subprocess.run([MEDIAPIPE, "-I", "-c", CLASSIFY, colors, words], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    seen, read = json.loads(result.stdout)
    assert dict(seen) == pytest.approx({"grün": 0.8, "blue": 0.2, "red": 0}, abs=1e-3)
    assert read[0] == ["positive", 1]
