"""`tflkit convert`, as people type it."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner

import tflkit
from tests.support.graphs import floats
from tests.support.runtimes import assert_close, run, run_everywhere, unpacked
from tflkit_cli import cli

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
WEIGHTS = floats(100, 100)


def tflkit_convert(*arguments):
    return CliRunner().invoke(cli, ["convert", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def frozen():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 3], "x")
        keep = tf.compat.v1.placeholder(tf.float32, [], "keep_prob")
        tf.nn.relu(tf.tanh(x, "hidden") * keep, "y")
    Path("net.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return "net.pb"


@pytest.fixture(scope="module")
def several_signatures(tmp_path_factory):
    module = tf.Module()
    module.weights = tf.Variable(WEIGHTS)
    rows, text = tf.TensorSpec([None, 100], name="rows"), tf.TensorSpec([], tf.string, name="text")
    functions = {
        "serving_default": (lambda rows: {"z": rows @ module.weights, "a": -rows}, rows),
        "squashed": (lambda rows: {"y": tf.tanh(rows @ module.weights)}, rows),
        "parse": (lambda text: {"n": tf.strings.to_number(tf.strings.lower(text))}, text),
    }
    folder = tmp_path_factory.mktemp("several")
    signatures = {key: tf.function(f, autograph=False).get_concrete_function(x) for key, (f, x) in functions.items()}
    tf.saved_model.save(module, folder, signatures)
    return folder


@pytest.mark.parametrize("source", [DIGITS, DIGITS / "saved_model.pb"])
def test_the_example(source):
    result = tflkit_convert(source)
    assert result.exit_code == 0
    assert all(text in result.output for text in ("digits.tflite", "image: float32[?,", "probabilities", "runtime"))
    images = np.load(DIGITS.with_name("digits_calibration.npz"))["image"]
    want = tf.saved_model.load(DIGITS).signatures["serving_default"](image=tf.constant(images))
    for got in run_everywhere(Path("digits.tflite").read_bytes(), images).values():
        assert_close(got, [want["probabilities"]])
    assert Path("digits.tflite").read_bytes() == bytes(tflkit.convert(DIGITS))


def test_a_bare_graph_says_what_it_chose(frozen):
    output = tflkit_convert(frozen).output
    assert "Took 'y'" in output
    assert "placeholders 'x', 'keep_prob'" in output


@pytest.mark.parametrize("shape", ["2,3", "[2, 3]", "2x3", " (2, ?) ", "2,None"])
def test_shapes_and_constants(frozen, shape):
    result = tflkit_convert(frozen, "--input", f"x:0={shape}", "--const", "keep_prob = .5", "-o", "a b/é.tflite")
    assert "x: float32[2, 3]" in result.output
    assert_close(run(Path("a b/é.tflite").read_bytes(), floats(2, 3)), [np.maximum(np.tanh(floats(2, 3)) / 2, 0)])


def test_cutting_a_graph(frozen):
    model = tflkit.convert(frozen, inputs={"hidden": None}, outputs=["mul", "hidden"], constants={"keep_prob": 3})
    assert_close(run(model, floats(4, 3)), [3 * floats(4, 3), floats(4, 3)])
    assert [list(side) for side in model.signatures["serving_default"]] == [["hidden"], ["mul", "hidden"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output", "Hiden"], "Did you mean 'hidden'"),
        (["--input", "x=1,4"], "does not fit"),
        (["--input", "x=1,b"], "should be a shape"),
        (["--const", "keep_prob"], "NAME=VALUE"),
        (["--const", "keep_prob=most"], "does not fit 'keep_prob'"),
        (["--signature", "serve"], "no signature named 'serve'"),
    ],
)
def test_a_mistake_loses_nothing(frozen, arguments, message):
    Path("net.tflite").write_text("earlier")
    result = tflkit_convert(frozen, *arguments)
    assert result.exit_code == 2
    assert message in result.output
    assert Path("net.tflite").read_text() == "earlier"


def test_signatures_share_weights_and_keep_their_names(several_signatures):
    content = bytes(tflkit.convert(several_signatures, signatures=["serving_default", "squashed"]))
    assert len(content) < 1.1 * WEIGHTS.nbytes
    interpreter, rows = Interpreter(model_content=content), floats(3, 100)
    assert [output["name"] for output in interpreter.get_output_details()] == ["a", "z"]
    assert_close([interpreter.get_signature_runner("squashed")(rows=rows)["y"]], [np.tanh(rows @ WEIGHTS)])


def test_unsupported_ops_are_reported_at_once(several_signatures):
    result = tflkit_convert(several_signatures, "--signature", "parse")
    assert result.exit_code == 2
    assert all(text in result.output for text in ("StringLower at", "StringToNumber at", "--plugin"))


def test_strip_and_dump(frozen):
    assert tflkit_convert(frozen, "--strip", "--dump-passes", "passes").exit_code == 0
    names = {tensor.name for tensor in unpacked(Path("net.tflite").read_bytes()).subgraphs[0].tensors}
    assert names - {None, b""} == {b"x", b"keep_prob", b"y"}
    dumps = [path.read_text() for path in sorted(Path("passes").iterdir())]
    assert "= RELU(" in dumps[0]
    assert "fused_activation_function='RELU'" in dumps[-1]


def test_names_cannot_steer_the_terminal():
    graph = tf.compat.v1.GraphDef()
    graph.node.add(name="\x1b[2Jx", op="Placeholder").attr["dtype"].type = 1
    Path("odd.pb").write_bytes(graph.SerializeToString())
    output = tflkit_convert("odd.pb", "--output", "\x1b[2Jx", "--input", "\x1b[2Jx=1").output
    assert "\\x1b[2Jx" in output
    assert "\x1b" not in output


def test_converting_a_file_onto_itself_gives_the_same_bytes():
    tflkit.convert(DIGITS).save("model.tflite")
    calibration = DIGITS.with_name("digits_calibration.npz")
    options = ["--target", "micro", "--quantize", "int8", "--calibration", calibration]
    for out in ("other.tflite", "model.tflite"):
        assert tflkit_convert("model.tflite", "-o", out, *options).exit_code == 0
    assert Path("model.tflite").read_bytes() == Path("other.tflite").read_bytes()
