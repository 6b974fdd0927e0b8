"""Nothing that a file holds is lost on its way through tflkit."""

import io
import struct
import zipfile

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf

import tflkit
from tests.support.files import Sketch, assembled, dense_stack
from tests.support.graphs import floats
from tests.support.runtimes import assert_close, op_names, run, run_everywhere
from tflkit import ops
from tflkit.flatbuffer.options import decode_options, encode_options, member_names, option_defaults, options_type
from tflkit.flatbuffer.parser import parse
from tflkit.generated import tflite as schema


def tensor_named(file, name):
    [tensor] = [each for graph in file.subgraphs for each in graph.tensors if each.name == name.encode()]
    return tensor


def contents(file, name):
    return bytes(file.buffers[tensor_named(file, name).buffer].data)


def opcodes(file):
    codes = [file.operatorCodes[op.opcodeIndex] for graph in file.subgraphs for op in graph.operators]
    return [(code.customCode or code.builtinCode, code.version) for code in codes]


def around(op, options=None, *constants, **fields):
    sketch = Sketch()
    inputs = [sketch.input("x", (2, 4)), *(sketch.const(*args, **more) for args, more in constants)]
    return sketch.returning(sketch.op(op, inputs, sketch.tensor("y", (2, 4)), options, **fields))


def test_keeps_names_order_and_the_absence_of_signatures(rewritten):
    sketch = Sketch("the graph")
    b, a = sketch.input("b", (2,)), sketch.input("a", (2,))
    total, gap = sketch.op("ADD", [a, b], sketch.tensor("z", (2,))), sketch.op("SUB", [a, b], sketch.tensor("y", (2,)))
    file = rewritten(sketch.returning(gap, total, a), description="by hand")
    [graph] = file.subgraphs
    assert [graph.tensors[at].name for at in (*graph.inputs, *graph.outputs)] == [b"b", b"a", b"y", b"z", b"a"]
    assert (graph.name, file.description, file.signatureDefs) == (b"the graph", b"by hand", [])


def test_keeps_signatures(rewritten):
    signatures = [("second", 1, {"in": 0}, {"out": 3, "again": 3}), ("first", 0, {"caf\xe9": 0}, {"result": 3})]
    file = rewritten(dense_stack(2, 3), dense_stack(4, 5), signatures=signatures)
    assert [(each.signatureKey, each.subgraphIndex) for each in file.signatureDefs] == [(b"second", 1), (b"first", 0)]
    outputs = {each.name: file.subgraphs[1].tensors[each.tensorIndex].name for each in file.signatureDefs[0].outputs}
    assert outputs == {b"out": b"y", b"again": b"y"}


def test_a_name_that_is_no_utf8_keeps_its_bytes(rewritten):
    sketch = around("CUSTOM", custom_code=b"op\xff")
    sketch.table.tensors[0].name = b"x\xfe"
    file = rewritten(sketch, signatures=[(b"key\xfd", 0, {b"in\xfc": 0}, {})])
    assert (file.subgraphs[0].tensors[0].name, file.operatorCodes[0].customCode) == (b"x\xfe", b"op\xff")
    assert (file.signatureDefs[0].signatureKey, file.signatureDefs[0].inputs[0].name) == (b"key\xfd", b"in\xfc")


def test_load_folds_nothing(source):
    sketch = Sketch()
    doubled = sketch.op("ADD", [sketch.const("c", floats(2))] * 2, sketch.tensor("doubled", (2,)))
    path = source(sketch.returning(sketch.op("MUL", [sketch.input("x", (2,)), doubled], sketch.tensor("y", (2,)))))
    assert op_names(tflkit.load(path)) == ["ADD", "MUL"]
    assert op_names(tflkit.convert(path)) == ["MUL"]


def test_custom_ops_keep_their_options_versions_and_effects(rewritten):
    sketch = around("CUSTOM", custom_code="Warp", version=2, customOptions=list(b"\x01abc"))
    for _ in range(2):
        sketch.op("CUSTOM", [0], sketch.tensor("unread", None), custom_code="Log")
    file = rewritten(sketch)
    assert opcodes(file) == [(b"Warp", 2), (b"Log", 1), (b"Log", 1)]
    assert bytes(file.subgraphs[0].operators[0].customOptions) == b"\x01abc"
    assert not tensor_named(file, "unread").hasRank


def test_subgraphs_keep_their_numbers_beside_a_custom_op(rewritten):
    main = around("CUSTOM", custom_code="CallSubgraph", customOptions=[2])
    main.op("CALL_ONCE", [], [], schema.CallOnceOptionsT(1))
    hidden = around("TANH")
    hidden.table.name = "hidden"
    file = rewritten(main, Sketch("setup"), hidden)
    assert [graph.name for graph in file.subgraphs] == [b"main", b"setup", b"hidden"]


def test_keeps_the_second_union_of_options_and_subgraphs_that_it_names(rewritten):
    options = schema.StableHLOCompositeOptionsT("odml.gelu", 1, [1, 2, 3], version=4)
    kept = rewritten(around("STABLEHLO_COMPOSITE", options), around("TANH")).subgraphs[0].operators[0].builtinOptions2
    assert (kept.name, kept.decompositionSubgraphIndex, kept.version) == (b"odml.gelu", 1, 4)
    assert list(kept.compositeAttributes) == [1, 2, 3]


@pytest.mark.parametrize("union", [schema.BuiltinOptions, schema.BuiltinOptions2])
def test_every_options_table_decodes_to_what_was_encoded(union):
    samples = {bool: True, int: 3, float: 0.5}
    for table in (name for name in member_names(union).values() if name != "NONE"):
        defaults = option_defaults(table)
        options = {name: samples.get(type(default), default) for name, default in defaults.items()}
        options |= {name: 1 for name in options if "subgraph" in name and options[name]}
        content = assembled(around("CUSTOM", encode_options(table, options, int), custom_code="any"), Sketch())
        [operator] = parse(content, table).operators()
        assert decode_options(options_type(table), operator.options) == options


class FutureOptions:
    """A table with a number, a vector and a wide number, in slots that the schema does not have."""

    def Pack(self, builder):
        vector = builder.CreateNumpyVector(np.array([7, 8, 9], np.int64))
        builder.StartObject(12)
        builder.PrependInt32Slot(9, 5, 0)
        builder.PrependUOffsetTRelativeSlot(10, vector, 0)
        builder.PrependInt64Slot(11, -(1 << 40), 0)
        return builder.EndObject()


@pytest.mark.parametrize(("op", "member"), [(300, 250), ("SOFTMAX", schema.BuiltinOptions.SoftmaxOptions)])
def test_ops_and_options_that_are_newer_than_the_schema_survive(source, op, member):
    sketch = around(op, builtinOptions=FutureOptions(), builtinOptionsType=member)
    content = bytes(tflkit.convert(source(sketch)))
    model = schema.Model.GetRootAs(content)
    operator = model.Subgraphs(0).Operators(0)
    assert (model.OperatorCodes(0).BuiltinCode(), operator.BuiltinOptionsType()) == (sketch.opcodes[0][0], member)
    table = operator.BuiltinOptions()
    number, vector, wide = (table.Offset(4 + 2 * slot) for slot in (9, 10, 11))
    assert struct.unpack_from("<i", content, table.Pos + number) == (5,)
    assert list(table.GetVectorAsNumpy(flatbuffers.number_types.Int64Flags, vector)) == [7, 8, 9]
    assert struct.unpack_from("<q", content, table.Pos + wide) == (-(1 << 40),)
    assert (table.Pos + wide) % 8 == table.Vector(vector) % 8 == 0


def test_a_version_that_tflkit_does_not_know_is_kept(rewritten):
    assert opcodes(rewritten(around("TANH", version=40))) == [(schema.BuiltinOperator.TANH, 40)]


def test_no_op_comes_to_need_a_newer_runtime(rewritten):
    sketch = Sketch()
    scales = schema.QuantizationParametersT(scale=[0.5, 0.25], zeroPoint=[0, 0])
    weights = sketch.const("w", np.ones((2, 4), np.int8), quantization=scales)
    inputs = [sketch.input("x", (1, 4)), weights, -1]
    sketch.op("FULLY_CONNECTED", inputs, sketch.tensor("y", (1, 2)), schema.FullyConnectedOptionsT(), version=3)
    assert opcodes(rewritten(sketch.returning(2))) == [(schema.BuiltinOperator.FULLY_CONNECTED, 3)]


def test_every_builtin_that_has_a_kernel_has_a_release():
    without_kernel = {"CALL", "CONCAT_EMBEDDINGS", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}
    names = [name for name in member_names(schema.BuiltinOperator).values() if not name.startswith("STABLEHLO")]
    assert {name for name in names if not ops.first_release(name, 1)} == without_kernel


def test_keeps_ranges_with_and_without_scales(rewritten):
    sketch = Sketch()
    x = sketch.input("x", (4,), "UINT8", quantization=schema.QuantizationParametersT([-1], [1], [0.5], [128]))
    y = sketch.tensor("y", (4,), quantization=schema.QuantizationParametersT([-2], [3]))
    file = rewritten(sketch.returning(sketch.op("DEQUANTIZE", [x], y)))
    x, y = tensor_named(file, "x").quantization, tensor_named(file, "y").quantization
    assert [*x.min, *x.max, *x.scale, *x.zeroPoint] == [-1, 1, 0.5, 128]
    assert ([*y.min, *y.max], y.scale) == ([-2, 3], None)


def test_blockwise_weights_keep_their_scales(source):
    sketch = Sketch()
    sketch.tensor("unused, so that the numbers shift", (1,))
    x, scales = sketch.input("x", (1, 64)), sketch.const("scales", np.array([[1, 2], [3, 4]], np.float16))
    blocks = schema.QuantizationParametersT(detailsType=2, details=schema.BlockwiseQuantizationT(scales, -1, 32))
    weights = sketch.const("w", np.arange(64, dtype=np.uint8), (2, 64), "INT4", quantization=blocks)
    options = schema.FullyConnectedOptionsT()
    path = source(
        sketch.returning(sketch.op("FULLY_CONNECTED", [x, weights, -1], sketch.tensor("y", (1, 2)), options, 12))
    )
    assert_close(run(tflkit.convert(path), floats(1, 64)), run(path.read_bytes(), floats(1, 64)), 0)


def test_sparse_weights_stay_sparse(source):
    sketch = Sketch()
    rows = schema.DimensionMetadataT(schema.DimensionType.DENSE, 2)
    columns = schema.DimensionMetadataT(1, 0, 1, schema.Int32VectorT([0, 1, 3]), 3, schema.Uint8VectorT([3, 0, 2]))
    sparsity = schema.SparsityParametersT([0, 1], [], [rows, columns])
    stored = sketch.const("w", np.float32([1, 2, 3]), (2, 4), sparsity=sparsity)
    dense = sketch.op("DENSIFY", [stored], sketch.tensor("dense", (2, 4)))
    model = tflkit.convert(
        source(sketch.returning(sketch.op("ADD", [sketch.input("x", (2, 4)), dense], sketch.tensor("y", (2, 4)))))
    )
    assert op_names(model) == ["DENSIFY", "ADD"]
    assert_close(run(model, np.zeros((2, 4), np.float32)), [np.float32([[0, 0, 0, 1], [2, 0, 3, 0]])], 0)


def test_keeps_state_and_intermediates(rewritten):
    sketch = Sketch()
    x, state = sketch.input("x", (1, 4)), sketch.tensor("state", (1, 4), isVariable=True)
    inner = sketch.tensor("inner", (0,), "INT16", quantization=schema.QuantizationParametersT(scale=[2], zeroPoint=[0]))
    before = sketch.op("NEG", [state], sketch.tensor("before", (1, 4)))
    sketch.op("LSTM", [x, -1, state], sketch.tensor("unread", (1, 4)), schema.LSTMOptionsT(4), intermediates=[inner])
    after = sketch.op("NEG", [state], sketch.tensor("after", (1, 4)))
    file = rewritten(sketch.returning(before, after))
    [graph] = file.subgraphs
    first, lstm, last = graph.operators
    assert first.inputs[0] == lstm.inputs[2] == last.inputs[0] and graph.tensors[first.inputs[0]].isVariable
    assert list(graph.tensors[lstm.intermediates[0]].quantization.scale) == [2]
    assert (lstm.inputs[1], lstm.builtinOptions.fusedActivationFunction) == (-1, 4)


@pytest.mark.parametrize(
    ("type", "shape", "raw"),
    [
        ("INT4", (3,), b"\xf1\x08"),
        ("INT2", (5,), b"\x1b\x02"),
        ("BFLOAT16", (2,), b"\x80\x3f\x00\xc0"),
        ("STRING", (2,), struct.pack("<4i", 2, 16, 18, 18) + b"a\0"),
        ("FLOAT32", (), bytes(range(12))),  # more bytes than the shape needs
        (99, (2,), b"future"),
    ],
)
def test_constants_keep_their_bytes(rewritten, type, shape, raw):
    constant = (("c", np.frombuffer(raw, np.uint8), shape, type), {})
    sketch = around("CUSTOM", None, constant, custom_code="any")
    file = rewritten(sketch)
    assert (contents(file, "c"), tensor_named(file, "c").type) == (raw, sketch.table.tensors[1].type)


def test_narrow_integers_have_their_values(source):
    path = source(around("CUSTOM", None, (("c", np.uint8([0xF1, 0x08]), (3,), "INT4"), {}), custom_code="any"))
    [node] = tflkit.load(path).module.roots[0].nodes
    assert node.inputs[1].array.astype(int).tolist() == [1, -1, -8]


def test_keeps_references_to_external_buffers(rewritten):
    sketch = around("ADD")
    sketch.table.operators[0].inputs.append(sketch.tensor("far", (2, 4), externalBuffer=7))
    parts = {"externalBuffers": [schema.ExternalBufferT(7, 0, 64, 32)]}
    file = rewritten(sketch, externalBufferGroups=[schema.ExternalBufferGroupT("weights.bin")], **parts)
    assert (tensor_named(file, "far").externalBuffer, file.externalBuffers[0].offset) == (7, 64)
    assert file.externalBufferGroups[0].name == b"weights.bin"


def test_keeps_metadata_unless_it_is_stale(source):
    metadata = {"TFLITE_METADATA": b"kept", "OfflineMemoryAllocation": bytes(12), "min_runtime_version": b"9.9.9"}
    model = tflkit.convert(source(around("TANH"), metadata=metadata, metadataBuffer=[1]))
    file = schema.ModelT.InitFromPackedBuf(bytes(model))
    kept = {entry.name: bytes(file.buffers[entry.buffer].data).rstrip(b"\0") for entry in file.metadata}
    assert kept == {b"TFLITE_METADATA": b"kept", b"min_runtime_version": b"1.14.0"}
    assert bytes(file.buffers[file.metadataBuffer[0]].data) == b"kept"
    assert "offline memory plan" in model.notes[0]


@pytest.mark.parametrize("members", [{"labels.txt": b"cat\ndog", "vocab/\xe9.txt": b"a" * 999}, {}])
def test_the_appended_zip_has_offsets_from_the_start_of_the_new_file(source, members):
    path = source(dense_stack(8, 8))
    with zipfile.ZipFile(path, "a") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    content = bytes(tflkit.convert(path))
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == members
        assert struct.unpack("<I", content[-6:-2]) == (archive.start_dir,)


def test_a_zip_inside_a_buffer_is_not_an_appended_one(source):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("inner", b"text")
    assert not tflkit.load(source(around("TANH"), metadata={"zip": packed.getvalue()})).module.trailer


class Streaming(tf.Module):
    def __init__(self):
        self.total = tf.Variable([0.0, 0.0])

    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def __call__(self, x):
        grown = tf.while_loop(
            lambda rows: tf.shape(rows)[0] < 7,
            lambda rows: [tf.concat([rows, rows[-1:] * 2], 0)],
            [x],
            shape_invariants=[tf.TensorShape([None, 2])],
        )[0]
        self.total.assign_add(tf.reduce_sum(grown, 0))
        picked = tf.cond(x[0, 0] > 0, lambda: tf.boolean_mask(grown, grown > 0), lambda: tf.reshape(grown, [-1]))
        return picked, tf.shape(picked), self.total * x[..., None, :]


def test_a_file_from_tensorflow_with_loops_branches_and_variables(tmp_path):
    module = Streaming()
    tf.saved_model.save(module, str(tmp_path / "saved"))
    original = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved")).convert()
    (tmp_path / "old.tflite").write_bytes(original)
    model = tflkit.convert(tmp_path / "old.tflite")
    for x in (np.abs(floats(3, 2)) * np.float32([1, -1]), -np.abs(floats(1, 2))):
        for runtime, got in run_everywhere(model, x).items():
            assert_close(got, run(original, x, delegate=False), label=runtime)
