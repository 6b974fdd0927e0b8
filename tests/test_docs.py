"""The manual's examples run, on small models with the names that it uses."""

import contextlib
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner
from PIL import Image

import tflkit
from tests.support.graphs import floats, optimized_ops
from tests.support.oracle import check
from tflkit_cli import cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CLASSES = 10


def code_blocks(*languages):
    for page in PAGES:
        for language, code in re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
            if language in languages:
                yield page.name, code


def commands():
    for page, code in code_blocks("", "sh"):
        for command in re.findall(r"(?:^|&& )tflkit (.*)", code.replace("\\\n", " "), re.MULTILINE):
            yield pytest.param(shlex.split(command, comments=True), id=f"{page}: {command[:40]}")


def classifier(side, channels):
    image = keras.Input((side, side, channels), name="image")
    features = keras.layers.GlobalAveragePooling2D()(keras.layers.Conv2D(4, 3, activation="relu")(image))
    return keras.Model(image, keras.layers.Dense(CLASSES, activation="softmax")(features))


def save_trainable(folder):
    module = tf.Module()
    module.gain = tf.Variable(1.0)
    infer = tf.function(lambda x: x * module.gain, input_signature=[tf.TensorSpec([None])], autograph=False)
    train = tf.function(lambda x: module.gain.assign_add(x), input_signature=[tf.TensorSpec([])], autograph=False)
    tf.saved_model.save(module, folder, {"serving_default": infer, "infer": infer, "train": train})


def save_speech_graph(path):
    with tf.Graph().as_default() as graph:
        audio, _ = tf.audio.decode_wav(tf.compat.v1.placeholder(tf.string, []), name="decoded_sample_data")
        tf.nn.softmax(tf.reshape(audio, [-1, 100]), name="labels_softmax")
    path.write_bytes(graph.as_graph_def().SerializeToString())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    keras.utils.set_random_seed(0)
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copytree(ROOT / "examples" / "digits", folder / "saved_model")
    for name in ("model.tflite", "old.tflite", "new.tflite", "models/digits.tflite"):
        tflkit.convert(folder / "saved_model", inputs={"image": [1, 8, 8, 1]}).save(folder / name)
    for name, shape in {
        "model.keras": (8, 1),
        "kws.keras": (8, 1),
        "birds.keras": (8, 3),
        "model.h5": (None, 3),
    }.items():
        classifier(*shape).save(folder / name)
    save_trainable(folder / "model")
    save_speech_graph(folder / "speech.pb")
    np.save(folder / "image.npy", floats(1, 8, 8, 1))
    np.savez(folder / "samples.npz", image=floats(20, 8, 8, 1))
    (folder / "birds.txt").write_text("".join(f"bird {number}\n" for number in range(CLASSES)))
    (folder / "photos").mkdir()
    Image.radial_gradient("L").convert("RGB").save(folder / "photos" / "one.png")
    (folder / "rules.py").write_text(next(code for page, code in code_blocks("python") if page == "extending.md"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in ("init", "add models", "commit -m Start", "update-ref refs/remotes/origin/main HEAD"):
        subprocess.run([*git, *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def among_files(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "copy"))


@pytest.mark.parametrize("arguments", list(commands()))
def test_command(arguments, among_files):
    if ">" in arguments:
        arguments = arguments[: arguments.index(">")]
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(("page", "code"), list(code_blocks("python")), ids=lambda text: text[:20])
def test_python(page, code, among_files):
    if page == "contributing.md" and not code.startswith("def test_"):
        sources = "".join(path.read_text("utf-8") for path in (ROOT / "tflkit").rglob("*.py"))
        excerpts = [line for line in code.splitlines() if line.strip() not in sources]
        assert excerpts == []
    elif "@lowers" in code or "@plugin" in code:
        Path("example.py").write_text(code)
        assert bytes(tflkit.convert("saved_model", plugins="example.py"))
    else:
        names = {"tflkit": tflkit, "tf": tf, "check": check, "floats": floats, "optimized_ops": optimized_ops}
        samples = np.load("examples/digits_calibration.npz")["image"]
        names |= {"model": classifier(8, 1), "image": samples[:1], "representative_dataset": lambda: samples[:, None]}
        with contextlib.redirect_stdout(None):
            exec(code, names)
        for name in filter(lambda name: name.startswith("test_"), list(names)):
            names[name]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
