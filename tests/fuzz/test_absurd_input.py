"""A few bytes that stand for more than any machine holds are refused, and the limit is named."""

import io
import json
import struct
import zipfile

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import tflkit
from tests.support import files
from tests.support.drafts import COMPLEX64, FLOAT, FLOAT4, INT32, STRING, Draft
from tflkit.generated import tflite
from tflkit_cli import cli

MILLION = 10**6


def refusal(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)))
    assert result.exit_code == 2, result.output
    assert "unexpectedly" not in result.output
    assert len(result.output) < 2000
    return result.output


def conversion_refusal(source):
    message = refusal("convert", source, "-o", source.with_name("out.tflite"))
    assert not source.with_name("out.tflite").exists()
    return message


TERABYTES = {
    "one value": lambda graph: graph.claimed([MILLION, MILLION], float_val=[1]),
    "no value": lambda graph: graph.claimed([MILLION, MILLION]),
    "two values": lambda graph: graph.claimed([MILLION, MILLION], float_val=[1, 2]),
    "strings": lambda graph: graph.claimed([MILLION, MILLION], STRING, string_val=[b"a"]),
    "fill": lambda graph: graph.op("Fill", [MILLION, MILLION], 1.0),
    "tile": lambda graph: graph.op("Tile", [[1.0]], [MILLION, MILLION]),
    "broadcast": lambda graph: graph.op("BroadcastTo", 1.0, [MILLION, MILLION]),
    "range": lambda graph: graph.op("Range", 0.0, 1e12, 1.0),
    "one hot": lambda graph: graph.op("OneHot", graph.op("Fill", [MILLION], 1), MILLION, 1.0, 0.0),
    "pad": lambda graph: graph.op("Pad", [[1.0]], [[0, MILLION], [0, MILLION]]),
    "outer sum": lambda graph: graph.op("AddV2", graph.op("Fill", [MILLION, 1], 1.0), graph.op("Fill", [MILLION], 1.0)),
}
USES = {
    "output": lambda graph, x, huge: graph.op("Identity", huge),
    "operand": lambda graph, x, huge: graph.op("Mul", x, huge),
    "folded": lambda graph, x, huge: graph.op("Mul", x, graph.op("Max", huge, 0)),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("maker", TERABYTES)
def test_a_terabyte(tmp_path, maker, use):
    graph = Draft()
    USES[use](graph, graph.input(1), TERABYTES[maker](graph))
    assert "past the limit" in conversion_refusal(graph.save(tmp_path / "graph.pb"))


@pytest.mark.parametrize("count", [2**31 - 1, 2**40, -1])
@pytest.mark.parametrize(
    "cut",
    [
        lambda graph, x, count: graph.op("Split", 0, x, num_split=count),
        lambda graph, x, count: graph.op("SplitV", x, [1, -1], graph.input(dtype=INT32), num_split=count),
        lambda graph, x, count: graph.op("Unpack", x, num=count),
        lambda graph, x, count: graph.op("DynamicPartition", x, graph.input(-1, dtype=INT32), num_partitions=count),
    ],
)
def test_countless_parts(tmp_path, cut, count):
    graph = Draft()
    graph.op("Neg", cut(graph, graph.input(-1), {"i": count}))
    assert "the limit is" in conversion_refusal(graph.save(tmp_path / "graph.pb"))


@pytest.mark.parametrize(
    "build",
    [
        lambda graph: graph.op("FFT", graph.input(2**26, dtype=COMPLEX64)),
        lambda graph: graph.op("AudioSpectrogram", graph.input(-1, 1), window_size={"i": 2**30}, stride={"i": 1}),
        lambda graph: graph.op("Mfcc", graph.input(1, 1, 257), 16000, dct_coefficient_count={"i": 2**30}),
        lambda graph: graph.op(
            "FractionalMaxPool", graph.input(1, 2**26, 2, 1), pooling_ratio={"list": {"f": [2] * 4}}
        ),
    ],
)
def test_tables_of_a_size_that_is_merely_stated(tmp_path, build):
    build(graph := Draft())
    assert "the limit is" in conversion_refusal(graph.save(tmp_path / "graph.pb"))


def pool(graph, padding="SAME", stride=1):
    sizes = {"ksize": {"list": {"i": [1, 2, 2, 1]}}, "strides": {"list": {"i": [1, stride, stride, 1]}}}
    return graph.op("MaxPool", graph.input(1, 4, 4, 1), padding={"s": padding.encode()}, **sizes)


NONSENSE = {
    "a type that is a shape": lambda graph: graph.op("Neg", graph.op("Placeholder", dtype={"shape": {}})),
    "a type that no file holds": lambda graph: graph.op("Identity", graph.input(1, dtype=FLOAT4)),
    "logic on numbers": lambda graph: graph.op("LogicalNot", graph.input(1)),
    "a product of strings": lambda graph: graph.op("Prod", graph.claimed([0], STRING), 0),
    "an unknown padding": lambda graph: pool(graph, padding="NHWC"),
    "a stride beyond 32 bits": lambda graph: pool(graph, stride=2**40),
    "a negative stride": lambda graph: pool(graph, stride=-9),
    "countless bits": lambda graph: graph.op("FakeQuantWithMinMaxArgs", graph.input(1), num_bits={"i": 2**30}),
    "countless sizes": lambda graph: graph.op("ResizeArea", graph.input(1, 1, 1, 1), graph.input(2**30, dtype=INT32)),
    "a cast to a list": lambda graph: graph.op("Cast", graph.input(1), DstT={"list": {"i": [1]}}),
    "half a block": lambda graph: graph.op("DepthToSpace", graph.input(1, 2, 2, 9), block_size={"f": 1.5}),
    "too many blocks": lambda graph: graph.op("BatchToSpaceND", graph.input(4, 2), [2, 2], [[0, 0], [0, 0]]),
    "a negative size": lambda graph: graph.op("Fill", [-2], graph.input()),
    "countless coordinates": lambda graph: graph.op(
        "TensorScatterUpdate", graph.input(2), graph.input(1, 2**30, dtype=INT32), graph.input(1)
    ),
}


@pytest.mark.parametrize("name", NONSENSE)
def test_graphs_that_tensorflow_would_refuse(tmp_path, name):
    NONSENSE[name](graph := Draft())
    conversion_refusal(graph.save(tmp_path / "graph.pb"))


def functions(depth, body):
    """Each of `depth` functions does `body` with the name of the next."""
    graph = Draft()
    for level in range(depth):
        graph.define(f"f{level}", lambda function, x, level=level: body(function, x, f"f{level + 1}"))
    graph.define(f"f{depth}", lambda function, x: function.op("Sin", x))
    graph.define("positive", lambda function, x: function.op("Greater", x, 0.0))
    graph.call("f0", graph.input())
    return graph


def named(name):
    return {"func": {"name": name}}


def branch(function, x, callee, other=None):
    branches = {"then_branch": named(callee), "else_branch": named(other or callee)}
    return function.op("If", function.op("Greater", x, 0.0), x, Tout={"list": {"type": [FLOAT]}}, **branches)


def loop(function, x, callee):
    return function.op("While", x, cond=named("positive"), body=named(callee))


@pytest.mark.parametrize("call", [lambda function, x, callee: function.call(callee, x), branch, loop])
@pytest.mark.parametrize("is_recursive", [True, False])
def test_calls_without_end(tmp_path, call, is_recursive):
    graph = functions(200, lambda function, x, callee: call(function, x, "f0" if is_recursive else callee))
    assert "nest more than" in conversion_refusal(graph.save(tmp_path / "graph.pb"))


@pytest.mark.parametrize("twice", [lambda function, x, name: function.call(name, function.call(name, x)), branch])
def test_calls_that_double(tmp_path, twice):
    assert "once its calls are inlined" in conversion_refusal(functions(30, twice).save(tmp_path / "graph.pb"))


@pytest.mark.parametrize("call", [loop, lambda function, x, callee: branch(function, x, callee, "f62")])
def test_nesting_just_below_the_limit_converts(tmp_path, call):
    source = functions(62, call).save(tmp_path / "graph.pb")
    result = CliRunner().invoke(cli, ["convert", str(source), "-o", str(tmp_path / "out.tflite")])
    assert result.exit_code == 0, result.output


def test_a_cycle(tmp_path):
    graph = Draft()
    graph.op("Neg", graph.op("AddV2", graph.input(1), "n1"))
    assert "cycle" in conversion_refusal(graph.save(tmp_path / "graph.pb"))


def test_deeply_nested_text(tmp_path):
    source = tmp_path / "graph.pbtxt"
    source.write_text("node {" + "attr { value { func {" * 10_000)
    assert "damaged" in conversion_refusal(source)


@pytest.mark.parametrize("text", ["models = " + "[" * 10_000 + "]" * 10_000, "a." * 10_000 + "a = 1"], ids=range(2))
def test_a_deeply_nested_budget_file(tmp_path, text):
    (tmp_path / "tflkit.toml").write_text(text)
    assert "tflkit.toml" in refusal("check", "--config", tmp_path / "tflkit.toml")


def test_a_tflite_tensor_beyond_64_bits(tmp_path):
    sketch = files.Sketch()
    source = files.saved(tmp_path / "model.tflite", sketch.returning(sketch.input("x", [2**30] * 4)))
    assert "more than" in refusal("inspect", source, "--target", "micro")


def test_tflite_ops_that_lack_operands_are_carried_along(tmp_path):
    main, condition, body = files.Sketch(), files.Sketch("condition"), files.Sketch("body")
    condition.input("x", [2])
    condition.returning(condition.const("go", np.array(False)))
    body.returning(body.input("x", [2]))
    x = main.input("x", [2])
    main.op("WHILE", [x], [], tflite.WhileOptionsT(1, 2))
    view = main.op("RESHAPE", [], main.tensor("view", [2]))
    main.op("MUL", [main.op("RESHAPE", [view], main.tensor("second view", [2])), x], [])
    main.returning(main.op("ADD", [view, x], main.tensor("y", [2])))
    model = tflkit.convert(files.saved(tmp_path / "model.tflite", main, condition, body))
    assert {node.op.name for node in model.module.roots[0].nodes} >= {"WHILE", "RESHAPE", "ADD"}


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def keras_members(config):
    weights = io.BytesIO()
    h5py.File(weights, "w").close()
    metadata = json.dumps({"keras_version": "3.8.0"})
    return {"config.json": config, "metadata.json": metadata, "model.weights.h5": weights.getvalue()}


def keras_refusal(folder, content):
    (folder / "model.keras").write_bytes(content)
    return conversion_refusal(folder / "model.keras")


@pytest.mark.parametrize("member", ["config.json", "model.weights.h5"])
def test_a_keras_zip_that_expands_a_thousandfold(tmp_path, member):
    assert "the limit is" in keras_refusal(tmp_path, zipped(keras_members("{}") | {member: bytes(40 << 20)}))


def test_a_zip_that_understates_its_size(tmp_path):
    honest = zipped(keras_members(bytes(MILLION)))
    assert "cannot be read" in keras_refusal(tmp_path, honest.replace(struct.pack("<I", MILLION), b"\2\0\0\0"))


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_whose_expansion_cannot_be_capped(tmp_path, method):
    assert "Deflate" in keras_refusal(tmp_path, zipped(keras_members("{}"), method))


def test_a_zip_behind_a_model_that_expands_a_thousandfold(tmp_path):
    source = tmp_path / "model.tflite"
    source.write_bytes(files.assembled(files.dense_stack(2, 2)) + zipped({"labels": bytes(40 << 20)}))
    assert "the limit is" in conversion_refusal(source)
    assert "the limit is" in refusal("metadata", source)


def layer(kind, **config):
    return {"module": "keras.layers", "class_name": kind, "config": {"name": "layer", **config}}


def sequential(*layers):
    return layer("Sequential", layers=[layer("InputLayer", name="x", batch_shape=[1, 2, 2]), *layers])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("AdaptiveMaxPooling1D", {"output_size": [2**30]}),
        ("GlobalMaxPooling1D", {"keepdims": [1.5]}),
    ],
)
def test_keras_settings_that_make_no_sense(tmp_path, kind, settings):
    assert kind in keras_refusal(tmp_path, zipped(keras_members(json.dumps(sequential(layer(kind, **settings))))))


def twice(inner):
    def tensor(name, call):
        return {"class_name": "__keras_tensor__", "config": {"keras_history": [name, call, 0]}}

    calls = [{"args": [tensor(*source)], "kwargs": {}} for source in (("x", 0), ("layer", 0))]
    members = [layer("InputLayer", name="x", batch_shape=[1]) | {"inbound_nodes": []}, inner | {"inbound_nodes": calls}]
    last = 2 if inner["class_name"] == "Functional" else 1
    return layer("Functional", layers=members, input_layers=["x", 0, 0], output_layers=["layer", last, 0])


def nested(wrap, depth):
    model = layer("Activation", activation="tanh")
    for _ in range(depth):
        model = wrap(model)
    return model


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[" * 100_000, "nests more than"),
        (json.dumps(nested(sequential, 40)), "nests more than"),
        (json.dumps(nested(twice, 1)).replace("{}", '{"a": ' + "[" * 700 + "]" * 700 + "}"), "nests more than"),
        (json.dumps(nested(twice, 30)), "layers once"),
        (json.dumps(sequential(nested(lambda inner: layer("Bidirectional", layer=inner), 30))), "Bidirectional"),
    ],
    ids=["brackets", "models", "argument", "doubling", "both ways"],
)
def test_keras_nesting(tmp_path, config, cause):
    assert cause in keras_refusal(tmp_path, zipped(keras_members(config)))


def test_samples_whose_compressed_bytes_are_garbled(tmp_path):
    content = bytearray(zipped({"x.npy": bytes(1000)}))
    content[35] = 0xFF  # the first byte after the header
    (tmp_path / "x.npz").write_bytes(content)
    model = files.saved(tmp_path / "model.tflite", files.dense_stack(2, 2))
    assert "not a whole" in refusal("run", model, "--data", tmp_path / "x.npz")
