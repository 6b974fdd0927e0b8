import random

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tflkit.errors import SourceError
from tflkit.ir.data import load
from tflkit.ir.dtypes import FLOAT32, INT32, INT64
from tflkit.readers import read_program
from tflkit.readers.records import Endpoint, Port

tf1 = tf.compat.v1


def edit(folder, change):
    file = folder / "saved_model.pb"
    model = SavedModel.FromString(file.read_bytes())
    change(model)
    file.write_bytes(model.SerializeToString())


def test_signatures_and_captured_variables(dense, saved_dense):
    program = read_program(saved_dense)
    [(key, (inputs, outputs))] = program.signatures.items()
    assert key == "serving_default"
    assert inputs == {"x": Endpoint(Port("serving_default_x"), FLOAT32, (None, 64))}
    assert [(name, *endpoint[1:]) for name, endpoint in outputs.items()] == [
        ("indices", INT32, (None, 3)),
        ("values", FLOAT32, (None, 3)),
    ]
    x, kernel, bias = program.graph.records[outputs["values"].port.node].inputs
    assert x == inputs["x"].port
    np.testing.assert_array_equal(load(program.variables[kernel.node]), dense.kernel, strict=True)
    np.testing.assert_array_equal(load(program.variables[bias.node]), dense.bias, strict=True)


def test_an_op_that_only_the_model_declares(dense_folder):
    def rename(model):
        [graph] = model.meta_graphs
        for op in graph.meta_info_def.stripped_op_list.op:
            op.name = op.name.replace("TopKV2", "Custom")
        for function in graph.graph_def.library.function:
            for node in function.node_def:
                node.op = node.op.replace("TopKV2", "Custom")

    edit(dense_folder, rename)
    records = [record for each in read_program(dense_folder).functions.values() for record in each.records.values()]
    assert {port.result for record in records for port in record.inputs if port.node == "TopKV2"} == {0, 1}


def test_composite_tensors_become_their_components(tmp_path):
    module = tf.Module()
    module.serve = tf.function(lambda x: {"rows": tf.RaggedTensor.from_tensor(x), "cells": tf.sparse.from_dense(x)})
    tf.saved_model.save(module, str(tmp_path), module.serve.get_concrete_function(tf.TensorSpec([2, 3])))
    outputs = read_program(tmp_path).signatures["serving_default"].outputs
    assert {name: endpoint.dtype for name, endpoint in outputs.items()} == {
        "cells_dense_shape": INT64,
        "cells_indices": INT64,
        "cells_values": FLOAT32,
        "rows_0": FLOAT32,
        "rows_1": INT64,
    }


@pytest.fixture
def vocabulary(tmp_path):
    (tmp_path / "words.txt").write_text("one\ntwo\n")
    return tmp_path / "words.txt"


def word_table(vocabulary):
    return tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1), -1)


@pytest.fixture
def table_folder(vocabulary, tmp_path):
    module = tf.Module()
    module.table = word_table(vocabulary)
    module.serve = tf.function(module.table.lookup, input_signature=[tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(module, str(tmp_path / "model"), module.serve)
    return tmp_path / "model"


def test_assets_and_initializers(table_folder):
    program = read_program(table_folder)
    assert list(program.signatures) == ["serving_default"]
    [initializer] = program.initializers
    assert program.graph.records[initializer].after
    [(port, path)] = program.assets.items()
    assert (program.graph.records[port.node].op, path.read_text()) == ("Placeholder", "one\ntwo\n")


def test_assets_stay_inside_the_folder(table_folder, vocabulary):
    (table_folder / "assets" / "link").symlink_to(vocabulary)
    for name in ("../../words.txt", str(vocabulary), "link", "a\0b"):
        edit(table_folder, lambda model, name=name: setattr(model.meta_graphs[0].asset_file_def[0], "filename", name))
        assets = read_program(table_folder).assets
        with pytest.raises(SourceError, match="asset"):
            dict(assets)


def test_a_model_whose_files_all_link_into_a_store(table_folder, tmp_path):
    (tmp_path / "store").mkdir()
    for file in [file for file in table_folder.rglob("*") if file.is_file()]:
        file.symlink_to(file.rename(tmp_path / "store" / file.name))
    [path] = read_program(table_folder).assets.values()
    assert path.read_text() == "one\ntwo\n"


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("use_resource", [False, True])
def test_tensorflow_1(tmp_path, vocabulary, as_text, use_resource):
    builder = tf1.saved_model.Builder(str(tmp_path / "model"))
    with tf1.Session(graph=tf.Graph()) as session:
        x = tf1.placeholder(tf.float32, [None], name="x")
        scale = tf1.Variable([2.0, 3.0], name="scale", use_resource=use_resource)
        tf1.Variable(0, name="local", collections=[tf1.GraphKeys.LOCAL_VARIABLES], use_resource=use_resource)
        word_table(vocabulary)
        session.run(tf1.global_variables_initializer())
        signature = tf1.saved_model.predict_signature_def({"x": x}, {"y": tf.multiply(x, scale, name="y")})
        saver = tf1.train.Saver({"another key": scale}, sharded=True)
        builder.add_meta_graph_and_variables(session, ["train"], saver=saver)
        builder.add_meta_graph(["serve", "gpu"], saver=saver)
        builder.add_meta_graph(
            ["serve"],
            {"predict": signature},
            assets_collection=tf1.get_collection(tf1.GraphKeys.ASSET_FILEPATHS),
            main_op=tf1.tables_initializer("fill"),
            saver=saver,
        )
    builder.save(as_text)

    program = read_program(tmp_path / "model")
    assert program.signatures["predict"].outputs == {"y": Endpoint(Port("y"), FLOAT32, (2,))}
    assert {name: value.tolist() for name, value in program.variables.items()} == {"scale": [2, 3]}
    assert program.initializers == ["fill"]
    assert [path.name for path in program.assets.values()] == ["words.txt"]


def test_without_a_serving_graph(dense_folder):
    edit(dense_folder, lambda model: model.meta_graphs[0].meta_info_def.ClearField("tags"))
    assert "serving_default" in read_program(dense_folder).signatures
    edit(dense_folder, lambda model: model.meta_graphs.append(model.meta_graphs[0]))
    with pytest.raises(SourceError, match="none tagged 'serve'"):
        read_program(dense_folder)


def decode_everything(program):
    dict(program.signatures)
    for function in [program.graph, *program.functions.values()]:
        for record in function.records.values():
            dict(record.attrs)
    for value in program.variables.values():
        load(value)


def test_a_garbled_graph_raises_nothing_but_source_errors(dense_folder):
    file = dense_folder / "saved_model.pb"
    intact = file.read_bytes()
    chance = random.Random(0)
    refused = 0
    for _ in range(400):
        garbled = bytearray(intact)
        garbled[chance.randrange(len(garbled))] ^= 1 << chance.randrange(8)
        file.write_bytes(garbled)
        try:
            decode_everything(read_program(dense_folder))
        except SourceError:
            refused += 1
    assert refused > 100
