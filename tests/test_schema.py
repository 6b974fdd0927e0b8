"""Our schemas say what TensorFlow's and LiteRT's own say."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated
from google.protobuf import descriptor_pb2, descriptor_pool
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.framework import op_def_registry

from tflkit.generated import tensorflow_ops, tflite
from tflkit.generated.tensorflow import FILE_DESCRIPTOR
from tflkit.readers.op_facts import facts_from, tabulated_facts
from tflkit.readers.protos import POOL


def wire_facts(module):
    """Every enum value, and the code of every field's reader and writer: its slot, type, default and alignment."""
    facts = {}
    for definition in ast.parse(Path(inspect.getfile(module)).read_text(encoding="utf-8")).body:
        if isinstance(definition, ast.FunctionDef) and definition.args.args[0].arg == "builder":
            if "builder, data" not in ast.unparse(definition.args):  # a convenience that only some flatc versions add
                facts[definition.name] = ast.unparse(definition.body)
        elif isinstance(definition, ast.ClassDef):
            for member in definition.body:
                if isinstance(member, ast.Assign):
                    facts[f"{definition.name}.{member.targets[0].id}"] = ast.unparse(member.value)
                elif isinstance(member, ast.FunctionDef) and "self._tab" in (code := ast.unparse(member.body)):
                    facts[f"{definition.name}.{member.name}"] = code
    return facts


def test_tflite_schema_is_litert_s_field_by_field():
    ours, theirs = wire_facts(tflite), wire_facts(schema_py_generated)
    assert "PrependInt32Slot(4, dilationWFactor, 1)" in ours["Conv2DOptionsAddDilationWFactor"]
    assert "Int32Flags" in ours["GatherOptions.BatchDims"]
    assert ours["BuiltinOperator.GELU"] == "150"
    assert sorted(ours.keys() ^ theirs.keys()) == []
    assert {name: (code, theirs[name]) for name, code in ours.items() if code != theirs[name]} == {}


def declared_messages():
    file = descriptor_pb2.FileDescriptorProto.FromString(FILE_DESCRIPTOR)
    messages = [POOL.FindMessageTypeByName(f"tensorflow.{message.name}") for message in file.message_type]
    for message in messages:
        messages += message.nested_types
    return messages


STANDS_FOR = {
    "tensorflow.FunctionHead": "tensorflow.FunctionDef",
    "tensorflow.FunctionHead.Signature": "tensorflow.OpDef",
    **{f"tensorflow.{op}DimensionNumbers": f"xla.{op}DimensionNumbers" for op in ("Convolution", "Dot", "Gather")},
}
LEFT_ENCODED = "tensorflow.FunctionDefLibrary.function"
PRESENCE_ADDED = "tensorflow.TensorProto.tensor_content"


def official_name(message):
    return message and STANDS_FOR.get(message.full_name, message.full_name)


@pytest.mark.parametrize("ours", declared_messages(), ids=lambda message: message.full_name)
def test_message_is_tensorflow_s_field_by_field(ours):
    for module in ("saved_model_pb2", "tensor_bundle_pb2"):
        importlib.import_module(f"tensorflow.core.protobuf.{module}")
    importlib.import_module("tensorflow.compiler.xla.xla_data_pb2")
    theirs = descriptor_pool.Default().FindMessageTypeByName(official_name(ours))
    assert ours.GetOptions().map_entry == theirs.GetOptions().map_entry
    for field in ours.fields:
        official = theirs.fields_by_name[field.name]
        assert (field.number, field.is_repeated) == (official.number, official.is_repeated)
        if field.full_name == LEFT_ENCODED:
            assert (field.type, official.message_type.name) == (field.TYPE_BYTES, "FunctionDef")
            continue
        assert (field.type, official_name(field.message_type)) == (official.type, official_name(official.message_type))
        if field.full_name != PRESENCE_ADDED:
            assert bool(field.containing_oneof) == bool(official.containing_oneof)
        if field.enum_type:
            values = {value.name: value.number for value in field.enum_type.values}
            assert values == {value.name: value.number for value in official.enum_type.values}


def test_op_table_is_current():
    offered = {*dir(tf.raw_ops), *dir(gen_xla_ops)}
    names = {name for name in offered if not name.startswith("_") and op_def_registry.get(name)}
    tabulated = tensorflow_ops.OUTPUTS.keys()
    if tf.__version__ == tensorflow_ops.TENSORFLOW_VERSION:
        assert tabulated <= names
    else:  # another release has other ops, but never changes the ones in common
        names &= tabulated
    assert [name for name in names if tabulated_facts(name) != facts_from(op_def_registry.get(name))] == []
    assert tabulated_facts("TopKV2").outputs == ("values", "indices")


def test_an_output_list_of_default_length_is_empty():
    """The reader counts on this where a model has dropped the attribute."""
    for op, outputs in tensorflow_ops.OUTPUTS.items():
        lengths = {output.partition("*")[2] for output in outputs.split()[:-1]}
        for attribute in getattr(op_def_registry.get(op), "attr", ()):
            if attribute.name in lengths:
                assert (attribute.default_value.i, len(attribute.default_value.list.type)) == (0, 0), op
