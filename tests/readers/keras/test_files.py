"""The forms that Keras files come in, sound and otherwise."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tf_keras

import tflkit
from tests.support.graphs import floats
from tests.support.keras_models import answers, both_formats, both_versions, randomized, saved
from tests.support.runtimes import assert_close, run

X = floats(2, 80)


def small_model(K):
    return randomized(K.Sequential([K.Input((80,)), K.layers.Dense(80, name="wide"), K.layers.Dense(2, name="last")]))


@pytest.fixture(scope="module")
def model():
    return small_model(keras)


@pytest.fixture(scope="module")
def old_model():
    return small_model(tf_keras)


def assert_converts(path, model):
    assert_close(run(tflkit.convert(path), X), answers(model, X))


def edit_config(path, edit, version=None):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        edit(config)
        file.attrs["model_config"] = np.bytes_(json.dumps(config))
        file.attrs["keras_version"] = version or file.attrs["keras_version"]
    return path


def unpacked_folder(model, folder):
    with zipfile.ZipFile(saved(model, folder.with_suffix(".keras"))) as archive:
        archive.extractall(folder)
    return folder


@both_formats
def test_content_decides_not_the_name(model, suffix, tmp_path):
    assert_converts(saved(model, tmp_path / f"a.{suffix}").rename(tmp_path / "MODEL.bin"), model)


def test_a_folder_and_the_same_zipped_again(model, tmp_path):
    model.save(tmp_path / "folder", zipped=False)
    assert_converts(tmp_path / "folder", model)
    assert_converts(shutil.make_archive(tmp_path / "again", "zip", tmp_path, "folder"), model)


def test_sharded_weights(model, tmp_path):
    folder = unpacked_folder(model, tmp_path / "model")
    (folder / "model.weights.h5").unlink()
    model.save_weights(folder / "model.weights.json", max_shard_size=25_700 / 1024**3)
    assert len(list(folder.glob("*.h5"))) > 1
    assert_converts(folder, model)


def test_the_group_names_of_keras_2_13_on_windows(old_model, tmp_path):
    folder = unpacked_folder(old_model, tmp_path / "model")
    with h5py.File(folder / "model.weights.h5", "r+") as file:
        for name in list(file["layers"]):
            file.move(f"layers/{name}", f"_layer_checkpoint_dependencies\\{name.replace('dense_1', 'dense_2')}")
    assert_converts(folder, old_model)


def test_a_sequential_model_of_keras_2_0(old_model, tmp_path):
    def as_plain_list(config):
        declaration, *layers = config["config"]["layers"]
        layers[0]["config"]["batch_input_shape"] = declaration["config"]["batch_input_shape"]
        config["config"] = [{"class_name": layer["class_name"], "config": layer["config"]} for layer in layers]

    assert_converts(edit_config(saved(old_model, tmp_path / "a.h5"), as_plain_list, "2.0.8"), old_model)


def replace_kernel(path, create):
    with h5py.File(path, "r+") as file:
        group = file["model_weights/wide"]
        name = group.attrs["weight_names"][0]
        kernel = group[name][()]
        del group[name]
        create(group, name, kernel)
    return path


@pytest.mark.parametrize("storage", [{"compression": "gzip"}, {"dtype": ">f4"}, {"dtype": "f8"}])
def test_other_ways_to_store_an_array(model, storage, tmp_path):
    path = saved(model, tmp_path / "a.h5")
    replace_kernel(path, lambda group, name, kernel: group.create_dataset(name, data=kernel, **storage))
    assert_converts(path, model)


@pytest.mark.parametrize("kind", ["link", "external", "virtual"])
def test_other_files_are_not_read(model, kind, tmp_path):
    def create(group, name, kernel):
        with h5py.File(other := str(tmp_path / "other.h5"), "w") as file:
            file["kernel"] = kernel
        if kind == "link":
            group[name] = h5py.ExternalLink(other, "kernel")
        elif kind == "external":
            group.create_dataset(name, kernel.shape, kernel.dtype, external=[(other, 0, kernel.nbytes)])
        else:
            layout = h5py.VirtualLayout(kernel.shape, kernel.dtype)
            layout[:] = h5py.VirtualSource(other, "kernel", kernel.shape)
            group.create_virtual_dataset(name, layout)

    with pytest.raises(tflkit.SourceError, match="does not follow"):
        tflkit.convert(replace_kernel(saved(model, tmp_path / "a.h5"), create))


@both_versions
def test_weights_alone(K, tmp_path):
    path = tmp_path / ("a.weights.h5" if K is keras else "a.h5")
    small_model(K).save_weights(str(path))
    with pytest.raises(tflkit.SourceError, match="holds only weights"):
        tflkit.convert(path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"sharpness": 2}, "does not know its setting 'sharpness'"), ({"use_bias": False}, "holds 2 weights")],
)
def test_settings_that_do_not_fit(model, settings, message, tmp_path):
    path = edit_config(saved(model, tmp_path / "a.h5"), lambda c: c["config"]["layers"][1]["config"].update(settings))
    with pytest.raises(tflkit.ConversionError, match=f"'wide'.*{message}"):
        tflkit.convert(path)


def test_keras_1_is_refused(model, tmp_path):
    with pytest.raises(tflkit.SourceError, match=r"Keras 1\.2"):
        tflkit.convert(edit_config(saved(model, tmp_path / "a.h5"), lambda config: None, "1.2.2"))


@both_formats
def test_a_file_that_is_cut_short(model, suffix, tmp_path):
    path = saved(model, tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[:-9000])
    with pytest.raises(tflkit.SourceError, match="damaged"):
        tflkit.convert(path)


def test_a_changed_weight_fails_the_checksum(model, tmp_path):
    path = saved(model, tmp_path / "a.keras")
    path.write_bytes(path.read_bytes().replace(model.get_weights()[0][0].tobytes(), bytes(320)))
    with pytest.raises(tflkit.SourceError, match="CRC"):
        tflkit.convert(path)


def places(nest):
    """Every container in some JSON, with each of its keys."""
    keys = nest if isinstance(nest, dict) else range(len(nest)) if isinstance(nest, list) else ()
    return [place for key in keys for place in [(nest, key), *places(nest[key])]]


@both_versions
def test_no_garbled_config_escapes_as_another_error(K, tmp_path):
    x = K.Input((80,))
    folder = unpacked_folder(K.Model(x, K.layers.Add()([x, K.Sequential([K.layers.Dense(80)])(x)])), tmp_path / "m")
    original, rng = (folder / "config.json").read_text(), np.random.default_rng(0)
    garbage, refused = [None, -1, "x", [], {}, [[1]], 1e99, {"class_name": "Dense"}], 0
    for index in range(len(places(json.loads(original)))):
        config = json.loads(original)
        container, key = places(config)[index]
        container[key] = garbage[rng.integers(len(garbage))]
        (folder / "config.json").write_text(json.dumps(config))
        try:
            bytes(tflkit.convert(folder))
        except tflkit.TflkitError:
            refused += 1
    assert refused > 20


@pytest.mark.parametrize("scheme", [3, {}, {"config": []}])
def test_a_garbled_quantizing_wrapper(model, scheme, tmp_path):
    def wrap(config):
        layers = config["config"]["layers"]
        settings = {"name": "wide", "trainable": True, "layer": layers[1], "quantize_config": scheme}
        layers[1] = {"class_name": "QuantizeWrapperV2", "config": settings}

    with pytest.raises(tflkit.SourceError, match="malformed"):
        tflkit.convert(edit_config(saved(model, tmp_path / "a.h5"), wrap))


def test_an_argument_that_is_no_tensor(tmp_path):
    def garble(config):
        config["config"]["layers"][1]["inbound_nodes"][0]["args"] = [{"some": "thing"}]

    x = keras.Input((80,))
    path = saved(keras.Model(x, [x, *keras.ops.top_k(x, 2)]), tmp_path / "a.h5")
    with pytest.raises(tflkit.ConversionError, match="no tensor"):
        tflkit.convert(edit_config(path, garble))


def test_deep_nesting_is_refused(model, tmp_path):
    def nest(config):
        for _ in range(40):
            config["config"] = {"name": "outer", "layers": [dict(config)]}

    with pytest.raises(tflkit.SourceError, match="nests more than"):
        tflkit.convert(edit_config(saved(model, tmp_path / "a.h5"), nest))


def test_each_kind_of_source_imports_only_what_it_needs(model, tmp_path):
    def imported(path):
        script = "import sys, tflkit; tflkit.convert(sys.argv[1]); print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", script, path], text=True).split())

    assert not imported(saved(model, tmp_path / "a.keras")) & {"keras", "tensorflow", "google.protobuf"}
    assert not imported(Path(__file__).parents[3] / "examples/digits") & {"h5py", "tflkit.readers.keras"}
