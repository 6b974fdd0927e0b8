import json
import zipfile
import zlib
from html.parser import HTMLParser
from itertools import combinations

import numpy as np
import pytest
import tensorflow as tf

import tflkit
from tests.support.files import Sketch, dense_stack, saved
from tests.support.graphs import floats
from tflkit.analysis.arena import Lifetime, lifetimes
from tflkit.analysis.reports.page import Box, squarified
from tflkit.flatbuffer.parser import parse_file
from tflkit.generated import tflite as schema

HOSTILE = '<img src=x onerror=alert(1)>"|\n\x1b[2J[a](b)@team'


@pytest.fixture
def inspected(tmp_path):
    return lambda *sketches, **parts: tflkit.inspect(saved(tmp_path / "model.tflite", *sketches, **parts))


def test_the_figures_of_a_small_model(inspected):
    report = inspected(dense_stack(4, 20, 8, batch=-1), signatures=[("serve", 0, {"features": 0}, {"scores": 5})])
    [signature] = report.signatures
    assert (signature.key, signature.inputs[0][:3]) == ("serve", ("features", "float32", (None, 4)))
    assert [(use.op, use.version, use.uses) for use in report.ops] == [("FULLY_CONNECTED", 1, 2), ("TANH", 1, 1)]
    assert (report.runtime, report.macs, report.is_resizable) == ("1.14.0", 80 + 160, True)
    assert [(layer.name, layer.weight_bytes) for layer in report.layers] == [("dense1", 640), ("dense0", 320)]
    assert [step.live_bytes for step in report.steps] == [16 + 80, 80 + 32, 32 + 32]
    assert (report.peak_memory, [step.layer for step in report.peak_steps]) == (112, ["dense1"])


def test_each_byte_is_counted_once(tmp_path):
    sketch = Sketch("g")
    scales = schema.QuantizationParametersT(scale=[1] * 3, zeroPoint=[0] * 3)
    inputs = [sketch.const(name, np.full((3, 33), 7, np.int8), quantization=scales) for name in "ab"]
    sketch.const("u", np.ones(50, np.uint8))
    shared = sketch.tensor("s", (99,), "INT8", buffer=1)
    sketch.op("CUSTOM", [*inputs, shared], sketch.tensor("y", None), custom_code="Op", customOptions=[1] * 11)
    path = saved(tmp_path / "model.tflite", sketch, metadata={"m": b"12345"})
    unzipped = path.stat().st_size
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat")
    report = tflkit.inspect(path, duplicates=True, compressed=True)
    assert report.bytes[:8] == (99, 99, 72, 11, len("gabusyOpm"), 5, path.stat().st_size - unzipped, 50)
    assert sum(report.bytes) == report.size == path.stat().st_size and min(report.bytes) >= 0
    assert report.compressed_size == len(zlib.compress(path.read_bytes())) - 6  # without zlib's header and checksum
    assert (tflkit.inspect(path).bytes[:2], report.weights_by_type) == ((198, None), {"int8": 198})


def test_half_precision_weights_count_for_their_layer_and_are_no_activations(inspected):
    sketch = Sketch()
    weights = sketch.op(
        "DEQUANTIZE", [sketch.const("w", floats(8, 4, dtype=np.float16))], sketch.tensor("wide", (8, 4))
    )
    sketch.op("FULLY_CONNECTED", [sketch.input("x", (1, 4)), weights], sketch.tensor("", (1, 8)))
    report = inspected(sketch.returning(3))
    assert [layer[:4] for layer in report.layers] == [("FULLY_CONNECTED #1", ["FULLY_CONNECTED"], 64, ["float16"])]
    assert report.peak_memory == 48


@pytest.mark.parametrize(
    ("op", "options", "shapes", "macs"),
    [
        ("CONV_2D", None, [(1, 9, 9, 4), (6, 3, 3, 2), (1, 7, 7, 6)], 7 * 7 * 6 * 18),
        ("DEPTHWISE_CONV_2D", None, [(1, 9, 9, 4), (1, 3, 3, 8), (1, 7, 7, 8)], 7 * 7 * 8 * 9),
        ("TRANSPOSE_CONV", None, [(4,), (6, 2, 2, 4), (1, 3, 3, 4), (1, 6, 6, 6)], 9 * 4 * 6 * 4),
        ("CONV_3D", None, [(1, 2, 2, 2, 3), (2, 2, 2, 3, 5), (1, 1, 1, 1, 5)], 5 * 24),
        ("BATCH_MATMUL", schema.BatchMatMulOptionsT(adjY=True), [(2, 3, 4), (5, 4), (2, 3, 5)], 30 * 4),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", None, [(2, 7, 3), (5, 3), (5, 5), (5,), (2, 7, 5)], 14 * 40),
        ("MUL", None, [(9,), (9,), (9,)], 0),
    ],
)
def test_multiply_accumulates(inspected, op, options, shapes, macs):
    sketch = Sketch()
    sketch.op(op, [sketch.input("x", shape) for shape in shapes[:-1]], sketch.tensor("y", shapes[-1]), options)
    assert inspected(sketch).macs == macs


def test_a_branch_counts_as_its_dearer_side(inspected):
    main = Sketch()
    main.op(
        "IF",
        [main.input("which", (1,), "BOOL"), main.input("x", (1, 4))],
        main.tensor("y", (1, 4)),
        schema.IfOptionsT(1, 2),
    )
    report = inspected(main.returning(2), dense_stack(4, 4), dense_stack(4, 40, 4))
    assert (report.macs, report.peak_memory) == (320, 48 + 16 + 160)


def test_lifetimes(tmp_path):
    sketch = Sketch()
    x, state = sketch.input("x", (5,)), sketch.tensor("state", (1,), isVariable=True)
    early = sketch.op("SIN", [x], sketch.tensor("early", (5,)))
    middle = sketch.op("ADD", [x, state], sketch.tensor("middle", (5,)))
    late = sketch.op("COS", [middle], sketch.tensor("late", (5,)))
    [subgraph] = parse_file(saved(tmp_path / "model.tflite", sketch.returning(early, late))).subgraphs
    spans = {x: (32, 0, 1), state: (16, 0, 2), early: (32, 0, 2), middle: (32, 1, 2), late: (32, 2, 2)}
    assert lifetimes(subgraph) == [Lifetime(tensor, *span) for tensor, span in spans.items()]


def test_an_op_of_no_known_release(inspected):
    sketch = Sketch()
    sketch.op(400, [], [])
    report = inspected(sketch)
    assert (report.runtime, report.ops[0].op) == (None, "BUILTIN_400")
    assert "no known release" in report.render()


def test_names_stay_text_in_every_format(inspected):
    report = inspected(dense_stack(40, 40, names=[HOSTILE]), signatures=[(HOSTILE, 0, {HOSTILE: 0}, {})])
    assert "\x1b" not in report.render() and "\\n\\x1b[2J" in report.render()
    assert json.loads(report.render("json"))["layers"][0]["name"] == HOSTILE
    markdown = report.render("markdown")
    assert not any(syntax in markdown for syntax in (" <img", '"|', "[a]", "@team"))
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(report.render("HTML"))
    assert not {"img", "script", "link", "a"} & {tag for tag, _ in tags}
    assert any(attributes.get("title", "").startswith('<img src=x onerror=alert(1)>"|') for _, attributes in tags)


def test_the_treemap_gives_each_size_its_share_of_the_area():
    sizes = sorted(np.random.default_rng(0).lognormal(8, 3, 60).astype(int) + 1, reverse=True)
    boxes = list(squarified(sizes, Box(0, 0, 2, 1)))
    np.testing.assert_allclose([box.width * box.height for box in boxes], 2 * np.array(sizes) / sum(sizes))
    assert all(box.left + box.width < 2 + 1e-9 and box.top + box.height < 1 + 1e-9 for box in boxes)
    for a, b in combinations(boxes, 2):
        across = min(a.left + a.width, b.left + b.width) - max(a.left, b.left)
        down = min(a.top + a.height, b.top + b.height) - max(a.top, b.top)
        assert min(across, down) < 1e-9


def test_a_saved_model():
    report = tflkit.inspect("examples/digits")
    assert report.signatures[0].inputs[0][:3] == ("image", "float32", (None, 8, 8, 1))
    assert (report.ops["Conv2D"], "SaveV2" in report.ops, report.obstacles) == (2, False, [])
    assert all("Conv2D" in report.render(format) for format in ("text", "json", "markdown", "html"))


def test_a_keras_file(tmp_path):
    x = tf.keras.Input((3,), name="x")
    tf.keras.Model(x, tf.keras.layers.Dense(2)(tf.keras.layers.Dense(4)(x))).save(tmp_path / "model.keras")
    report = tflkit.inspect(tmp_path / "model.keras")
    assert (report.ops["Dense"], report.signatures[0].outputs[0].shape, report.obstacles) == (2, (None, 2), [])


def test_a_graph_that_cannot_be_converted(tmp_path):
    with tf.Graph().as_default() as graph:
        path = tf.compat.v1.placeholder(tf.string, (), "path")
        tf.sin(tf.compat.v1.placeholder(tf.float32, None, "x"), "wave")
        tf.io.read_file(path, "contents")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    report = tflkit.inspect(tmp_path / "graph.pb")
    assert [[tensor.name for tensor in side] for side in report.signatures[0][1:]] == [
        ["path", "x"],
        ["wave", "contents"],
    ]
    assert [(each.op, each.nodes) for each in report.obstacles] == [("ReadFile", ["contents"]), ("The input", ["x"])]
    assert "Likely inputs and outputs" in report.render()
