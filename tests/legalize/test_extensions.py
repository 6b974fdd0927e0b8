import sys
from types import ModuleType

import keras
import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner
from flatbuffers import flexbuffers
from google.protobuf import text_format
from tensorflow.core.framework.attr_value_pb2 import AttrValue, NameAttrList
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tflkit
from tests.support.graphs import floats
from tests.support.oracle import check, convert_function
from tests.support.runtimes import op_names, run, unpacked
from tflkit import plugin
from tflkit_cli import cli

X = floats(2, 3)
GRAPH = """
node { name: "x" op: "Placeholder"
       attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { dim { size: -1 } dim { size: 3 } } } } }
node { name: "y" op: "Scale" input: "x" attr { key: "factor" value { f: 2.5 } } %s }
"""
FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
SHAPES = 'attr { key: "_output_shapes" value { list { shape { dim { size: -1 } dim { size: 3 } } } } }'
RULES = """
from tflkit.plugin import lowers

@lowers("Scale")
def scale(x, *, factor, offset=1.0):
    return %s
"""


@pytest.fixture
def graph(tmp_path):
    def write(attributes=""):
        path = tmp_path / "graph.pb"
        path.write_bytes(text_format.Parse(GRAPH % attributes, tf.compat.v1.GraphDef()).SerializeToString())
        return path

    return write


@pytest.fixture
def rules(tmp_path):
    def write(result="x * factor + offset"):
        path = tmp_path / "my rules.py"
        path.write_text(RULES % result, encoding="utf-8-sig")
        return path

    return write


def custom_options(model):
    file = unpacked(model)
    codes = [(file.operatorCodes[op.opcodeIndex].customCode, op) for op in file.subgraphs[0].operators]
    return {code.decode(): flexbuffers.Loads(bytes(op.customOptions)) for code, op in codes if code}


def test_a_plugin_holds_for_one_conversion(graph, rules):
    modules = set(sys.modules)
    np.testing.assert_allclose(run(tflkit.convert(graph(), plugins=rules()), X)[0], X * 2.5 + 1, atol=1e-6)
    assert not any("tflkit_plugin" in name for name in set(sys.modules) - modules)
    with pytest.raises(tflkit.ConversionError, match="no rule"):
        tflkit.convert(graph())


def test_modules_and_functions_are_plugins(graph):
    module = ModuleType("rules")
    module.scale = plugin.lowers("Scale")(lambda x, **attributes: x * attributes["factor"])
    for plugins in (module, [module.scale], [module, module.scale]):
        np.testing.assert_allclose(run(tflkit.convert(graph(), plugins=plugins), X)[0], X * 2.5)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("x * nothing", r"Scale at 'y': the plug-in .*my rules.py failed at line 6: NameError: name 'nothing'"),
        ("x + [1.0, 2.0]", r"failed at line 6: the shapes .* do not broadcast"),
        ("x +", r"my rules.py failed at line 6: SyntaxError"),
        ("x\nimport absent_module", r"failed at line 7: ModuleNotFoundError"),
        ("x\nraise SystemExit(3)", r"failed at line 7: SystemExit"),
        ("None", "should return tensors, but gave None"),
        ("x[:, 0]", r"gave float32\[\?\], but the model has \[None, 3\]"),
        ("x\ndel scale", "has no rule"),
        ("x\n@lowers\ndef bare(x): return x", "takes the names"),
        ("x\n@lowers('Scale')\ndef again(x): return x", "two rules for the op 'Scale'"),
    ],
)
def test_a_faulty_plugin_is_one_message(graph, rules, result, message):
    with pytest.raises(tflkit.TflkitError, match=message):
        tflkit.convert(graph(SHAPES), plugins=[rules(result)])
    with pytest.raises(tflkit.ConversionError, match="no rule"):
        tflkit.convert(graph())


def test_command_line(graph, rules, tmp_path):
    def convert(*options):
        return CliRunner().invoke(cli, ["convert", str(graph(FLOAT + SHAPES)), "-o", str(tmp_path / "out"), *options])

    assert convert("--plugin", str(rules())).exit_code == 0
    assert "register a kernel for the custom op 'Scale'" in convert("--custom-op", "Scale").output
    missing = convert("--plugin", str(tmp_path / "absent.py"))
    assert (missing.exit_code, "cannot be read" in missing.output) == (2, True)


def test_an_op_with_a_builtin_is_expanded_only_on_request():
    def expand(x):
        return 2 * plugin.ops.LOGISTIC(2 * x) - 1

    kept = check(tf.tanh, X, plugins=plugin.lowers("Tanh")(lambda x: expand(x)))
    assert op_names(kept) == ["TANH"]
    assert any("replace=True" in note for note in kept.notes)
    assert "LOGISTIC" in op_names(check(tf.tanh, X, plugins=plugin.lowers("Tanh", replace=True)(expand)))


STATED = NameAttrList(name="acme.leaky", attr={"slope": AttrValue(f=0.25)})


@pytest.mark.parametrize(
    ("implements", "name", "slope"),
    [(None, "leaky", 0.5), ("acme.leaky", "acme.leaky", 0.5), (str(STATED), "acme.leaky", 0.25)],
)
def test_a_function_by_name_or_by_what_it_implements(implements, name, slope):
    @tf.function(experimental_implements=implements, autograph=False)
    def leaky(x):
        return tf.maximum(x, 0) + slope * tf.minimum(x, 0)

    @plugin.lowers_function(name)
    def rule(x, *, slope=0.5):
        return plugin.ops.LEAKY_RELU(x, alpha=slope)

    outer = tf.function(lambda x: leaky(x), autograph=False)
    assert op_names(check(lambda x: outer(x), X, unknown=(0,), plugins=rule, optimize=False)) == ["LEAKY_RELU"]
    kept = convert_function(lambda x: outer(x), X, custom_ops=name)
    assert custom_options(kept) == {name: {"slope": 0.25} if slope == 0.25 else {}}


class Gain(keras.layers.Layer):
    def __init__(self, offset, **others):
        super().__init__(**others)
        self.offset = offset

    def build(self, shape):
        self.gain = self.add_weight(shape=shape[-1:], initializer="random_normal")

    def call(self, x):
        return x * self.gain + self.offset


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_keras_layer(tmp_path, suffix):
    @plugin.lowers_layer("Gain")
    def rule(x, *, offset, weights):
        [gain] = weights.values()
        return x * gain + offset

    model = keras.Sequential([keras.Input([3]), Gain(0.5), keras.layers.Dense(2)])
    model.save(path := tmp_path / f"model.{suffix}")
    np.testing.assert_allclose(run(tflkit.convert(path, plugins=rule), X)[0], model(X), atol=1e-6)
    with pytest.raises(tflkit.ConversionError, match="no rule"):
        tflkit.convert(path)


def test_a_name_that_matches_nothing_is_reported():
    model = convert_function(tf.tanh, X, plugins=plugin.lowers_function("typo")(lambda x: x), custom_ops="Tnah")
    assert any("'Tnah', 'typo'" in note for note in model.notes)


def test_attributes_become_options(graph):
    attributes = """attr { key: "mode" value { s: "fast" } } attr { key: "on" value { b: true } }
        attr { key: "sizes" value { list { i: 1 i: 300 } } } attr { key: "tags" value { list { s: "a" s: "b" } } }"""
    model = tflkit.convert(graph(FLOAT + SHAPES + attributes), custom_ops=["Scale"])
    options = {"T": 0, "factor": 2.5, "mode": "fast", "on": True, "sizes": [1, 300], "tags": ["a", "b"]}
    assert custom_options(model) == {"Scale": options}
    assert str(model.signatures["serving_default"].outputs["y"]) == "float32[?, 3]"


@pytest.mark.parametrize(
    ("attributes", "message"),
    [(FLOAT, "the shapes of its results"), (SHAPES, "the types of"), (FLOAT.replace("FLOAT", "HALF"), "float32")],
)
def test_a_custom_op_needs_known_results(graph, attributes, message):
    with pytest.raises(tflkit.ConversionError, match=message):
        tflkit.convert(graph(attributes), custom_ops="Scale")


def test_a_plugin_can_describe_a_custom_op(graph):
    @plugin.lowers("Scale")
    def keep(x, **attributes):
        return plugin.custom_op("AcmeScale", [x], [("int32", [None, 7])], attributes)

    model = tflkit.convert(graph(), plugins=keep)
    assert custom_options(model) == {"AcmeScale": {"factor": 2.5}}
    assert str(model.signatures["serving_default"].outputs["y"]) == "int32[?, 7]"


def test_a_saved_model_declares_types_and_defaults(tmp_path):
    module = tf.Module()
    module.f = tf.function(lambda x: tf.math.top_k(x, 2)[1], input_signature=[tf.TensorSpec([2, 3])], autograph=False)
    tf.saved_model.save(module, tmp_path, module.f)
    saved = SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())
    renamed = text_format.Parse(str(saved).replace('"TopKV2"', '"Best"'), SavedModel())
    for function in renamed.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            node.input[:] = [name.replace("TopKV2", "Best") if ":indices" in name else name for name in node.input]
    (tmp_path / "saved_model.pb").write_bytes(renamed.SerializeToString())
    model = tflkit.convert(tmp_path, custom_ops="Best")
    assert custom_options(model)["Best"]["sorted"] is True
    assert [str(type) for type in model.signatures["serving_default"].outputs.values()] == ["int32[2, 2]"]


def test_the_runtimes_own_custom_kernels_read_the_options():
    def spectrogram(samples):
        return tf.raw_ops.AudioSpectrogram(input=samples, window_size=16, stride=5, magnitude_squared=True)

    assert op_names(check(spectrogram, floats(64, 1), custom_ops="AudioSpectrogram")) == ["CUSTOM"]
