import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
from cramjam import snappy
from tensorflow.python.training.saving.saveable_object_util import ResourceVariableSaveable

from tflkit.errors import SourceError
from tflkit.ir.data import Deferred, load
from tflkit.ir.dtypes import dtype_named
from tflkit.readers import read_program
from tflkit.readers.checkpoint import WHOLE, Checkpoint
from tflkit.readers.sorted_table import MAGIC, masked_crc, read_table

tf1 = tf.compat.v1
INDEX = "variables/variables.index"
DATA = "variables/variables.data-00000-of-00001"
MATRIX = np.arange(300 * 70, dtype=np.float32).reshape(300, 70)


def save(folder, tensors, parts=None):
    prefix = folder / "checkpoint"
    names, values = zip(*tensors, strict=True)
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=names, shape_and_slices=parts or [""] * len(names), tensors=values
    )
    return Checkpoint(prefix)


def all_values(folder):
    return [load(value) for value in read_program(folder).variables.values()]


def test_tensors_of_every_kind(tmp_path):
    tensors = {name: MATRIX.astype(dtype_named(name)) for name in ("bool", "int64", "bfloat16", "complex64")}
    tensors["a byte, which misaligns the rest"] = np.array(7, np.uint8)
    tensors["empty"] = MATRIX[:0]
    tensors["strings"] = np.array([[b"", b"x" * 200], [b"\xff", b"word"]], object)
    checkpoint = save(tmp_path, tensors.items())
    for name, expected in tensors.items():
        value = checkpoint.read(name.encode())
        assert isinstance(value, Deferred) == (expected.size > 10)
        np.testing.assert_array_equal(load(value), expected, strict=True)


def test_an_index_of_several_blocks(tmp_path):
    names = [f"{number}/{'long ' * 200}" for number in range(600)]
    checkpoint = save(tmp_path, [(name, np.int32(number)) for number, name in enumerate(names)])
    assert (tmp_path / "checkpoint.index").stat().st_size > 2 * 256 * 1024
    assert [checkpoint.read(name.encode()) for name in names] == list(range(600))


def test_a_compressed_index():
    def block(content, compression):
        return content + compression + masked_crc(content + compression).to_bytes(4, "little")

    def table(compressed):
        index = b"\x00\x01\x02z" + bytes([0, len(compressed)]) + restarts
        footer = bytes([0, 0, len(compressed) + 5, len(index)]).ljust(40, b"\0") + MAGIC
        return block(compressed, b"\1") + block(index, b"\0") + footer

    restarts = bytes([0, 0, 0, 0, 1, 0, 0, 0])
    compressed = bytes(snappy.compress_raw(b"\x00\x03\x40key" + b"v" * 64 + restarts))
    assert read_table(table(compressed)) == {b"key": b"v" * 64}
    for garbled in (compressed[:-2], b"\xff\xff\xff\xff\x07\x00", b""):
        with pytest.raises(SourceError, match="damaged"):
            read_table(table(garbled))


def test_any_part_of_a_tensor_saved_in_parts(tmp_path):
    name = b"odd \xff\x00 name"
    parts = {"300 70 0,64:-": MATRIX[:64], "300 70 64,236:0,5": MATRIX[64:, :5], "300 70 64,236:5,65": MATRIX[64:, 5:]}
    checkpoint = save(tmp_path, [(name, part) for part in parts.values()], list(parts))
    np.testing.assert_array_equal(load(checkpoint.read(name)), MATRIX)
    np.testing.assert_array_equal(load(checkpoint.read(name, [(0, 64), (0, WHOLE)])), MATRIX[:64])
    np.testing.assert_array_equal(load(checkpoint.read(name, [(60, 10), (3, 4)])), MATRIX[60:70, 3:7])
    with pytest.raises(SourceError, match="outside its shape"):
        checkpoint.read(name, [(299, 2), (0, WHOLE)])


def test_a_missing_part(tmp_path):
    checkpoint = save(tmp_path, [("matrix", MATRIX[:64])], ["300 70 0,64:-"])
    with pytest.raises(SourceError, match="do not make up the whole"):
        checkpoint.read(b"matrix")


def test_partitioned_variables_on_several_devices(tmp_path):
    with tf1.Session(graph=tf.Graph(), config=tf1.ConfigProto(device_count={"CPU": 2})) as session:
        halves = tf1.fixed_size_partitioner(2)
        whole = tf1.get_variable("whole", MATRIX.shape, partitioner=halves)
        with tf.device("/cpu:1"):
            tf1.get_variable("elsewhere", initializer=[1, 2, 3])
        session.run(tf1.global_variables_initializer())
        expected = session.run(whole.as_tensor())
        tf1.saved_model.simple_save(
            session, str(tmp_path / "model"), {"x": whole.as_tensor()}, {"y": whole.as_tensor()}
        )
    variables = read_program(tmp_path / "model").variables
    np.testing.assert_array_equal(load(variables["whole/part_0"]), expected[:150])
    np.testing.assert_array_equal(load(variables["whole/part_1"]), expected[150:])
    assert variables["elsewhere"].tolist() == [1, 2, 3]


def test_a_variable_spread_over_shards(tmp_path):
    module = tf.Module()
    module.matrix = tf.Variable(MATRIX, name="matrix")
    policy = tf.train.experimental.MaxShardSizePolicy(30_000)
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    tf.saved_model.save(module, str(tmp_path), options=options)
    assert len(list(tmp_path.glob("variables/*.data-*"))) > 2
    np.testing.assert_array_equal(load(read_program(tmp_path).variables["matrix"]), MATRIX)


def test_an_odd_saver_spoils_only_its_own_variable(tmp_path):
    class Doubling(ResourceVariableSaveable):
        def restore(self, tensors, shapes):
            return super().restore([tensors[0] * 2], shapes)

    builder = tf1.saved_model.Builder(str(tmp_path / "model"))
    with tf1.Session(graph=tf.Graph()) as session:
        odd, plain = (tf1.Variable(1.0, name=name, use_resource=True) for name in ("odd", "plain"))
        session.run(tf1.global_variables_initializer())
        builder.add_meta_graph_and_variables(
            session, ["serve"], saver=tf1.train.Saver([Doubling(odd, "", "odd"), plain])
        )
    builder.save()
    variables = read_program(tmp_path / "model").variables
    assert variables["plain"] == 1
    with pytest.raises(SourceError, match="'odd' is restored by a 'Mul'"):
        variables["odd"]


def test_no_damage_to_the_index_changes_a_value(dense_folder):
    expected = [value.tobytes() for value in all_values(dense_folder)]
    intact = (dense_folder / INDEX).read_bytes()
    refused = 0
    for position in range(len(intact)):
        for damaged in (intact[:position], intact[:position] + bytes([intact[position] ^ 4]) + intact[position + 1 :]):
            (dense_folder / INDEX).write_bytes(damaged)
            try:
                assert [value.tobytes() for value in all_values(dense_folder)] == expected  # only padding was hit
            except SourceError:
                refused += 1
    assert refused > 1.5 * len(intact)


@pytest.mark.parametrize("variable", ["kernel", "bias"])
def test_a_flipped_bit_in_the_data(dense, dense_folder, variable):
    data = bytearray((dense_folder / DATA).read_bytes())
    data[data.index(getattr(dense, variable).numpy().tobytes()) + 100] ^= 1
    (dense_folder / DATA).write_bytes(data)
    with pytest.raises(SourceError, match=f"{variable}.* fails its checksum"):
        all_values(dense_folder)


def test_a_flipped_bit_in_a_string(tmp_path):
    checkpoint = save(tmp_path, [("words", tf.constant(["one", "two"]))])
    [file] = tmp_path.glob("*.data-*")
    file.write_bytes(file.read_bytes().replace(b"two", b"twn"))
    with pytest.raises(SourceError, match="checksum"):
        checkpoint.read(b"words")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: os.truncate(folder / DATA, 20_000), "cut short"),
        (lambda folder: (folder / DATA).unlink(), "data-00000-of-00001' does not exist"),
        (lambda folder: shutil.rmtree(folder / "variables"), "index' does not exist"),
        (lambda folder: (folder / DATA).write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
    ],
)
def test_missing_data(dense_folder, damage, message):
    damage(dense_folder)
    assert read_program(dense_folder).signatures["serving_default"]
    with pytest.raises(SourceError, match=message):
        all_values(dense_folder)


@pytest.mark.parametrize("other", [{"unrelated": MATRIX}, {"kernel": MATRIX, "bias": MATRIX}])
def test_another_model_s_checkpoint(dense_folder, other):
    weights = tf.train.Checkpoint(**{name: tf.Variable(value) for name, value in other.items()})
    weights.write(str(dense_folder / "variables" / "variables"))
    with pytest.raises(SourceError, match="another model"):
        all_values(dense_folder)


def test_a_file_that_changes_after_it_was_read(dense_folder):
    [kernel] = [value for value in read_program(dense_folder).variables.values() if isinstance(value, Deferred)]
    assert not kernel.load().flags.writeable
    os.truncate(dense_folder / DATA, 100)
    with pytest.raises(SourceError, match="changed while"):
        kernel.load()


def test_a_file_that_is_deleted_after_it_was_read(dense_folder):
    [kernel] = [value for value in read_program(dense_folder).variables.values() if isinstance(value, Deferred)]
    before = kernel.load().copy()
    (dense_folder / DATA).unlink()
    np.testing.assert_array_equal(kernel.load(), before)
