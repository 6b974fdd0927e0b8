"""Comparing tflkit's results with those of Keras 3 and Keras 2."""

import tempfile
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tflkit
from tests.support.runtimes import assert_close, run_everywhere
from tflkit.ir.verifier import verify

FORMATS = ("keras", "h5")
both_versions = pytest.mark.parametrize("K", [keras, tf_keras], ids=["keras3", "keras2"])
both_formats = pytest.mark.parametrize("suffix", FORMATS)


def cases(table):
    """Run a test on each entry of a table, for each Keras that has it: a name may end in the one version that does."""
    versions = {"3": keras, "2": tf_keras}
    params = [
        pytest.param(K, entry, id=f"{name.partition('@')[0]}-keras{version}")
        for name, entry in table.items()
        for version, K in versions.items()
        if name.partition("@")[2] in ("", version)
    ]
    return pytest.mark.parametrize(("K", "case"), params)


def functional(K, function, *arrays, unknown=(0,)):
    """The model that applies `function` to inputs like `arrays`, with random weights."""
    inputs = []
    for index, array in enumerate(arrays):
        batch, *shape = [None if axis in unknown else size for axis, size in enumerate(array.shape)]
        inputs.append(K.Input(shape, batch_size=batch, dtype=array.dtype.name, name=f"x{index}"))
    return randomized(K.Model(inputs if len(inputs) > 1 else inputs[0], function(*inputs)))


def randomized(model):
    """Initial weights are too regular to show a mix-up."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if "float" in str(weight.dtype):
            values = rng.standard_normal(tuple(weight.shape)) * 0.5
            weight.assign(np.abs(values) + 0.1 if "variance" in weight.name else values)
    return model


def saved(model, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.save(str(path))
    return path


def convert_saved(model, suffix="keras", **options):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        converted = tflkit.convert(saved(model, Path(folder, f"model.{suffix}")), **options)
    verify(converted.module)
    return converted


def answers(model, *arrays):
    tensors = [tf.constant(array) for array in arrays]
    results = model(tensors if len(tensors) > 1 else tensors[0], training=False)
    return [np.asarray(y) for y in tf.nest.flatten(results)]


def check_model(model, *arrays, formats=FORMATS, tolerance=2e-5, reference=None, **options):
    """Save the model in each format, convert it, and compare with Keras on every runtime. Returns the last result."""
    results = [convert_saved(model, suffix, **options) for suffix in formats]
    want = answers(reference or model, *arrays)
    for content in {bytes(converted) for converted in results}:
        for runtime, got in run_everywhere(content, *arrays).items():
            assert_close(got, want, tolerance, runtime)
    return results[-1]


def check(K, function, *arrays, unknown=(0,), **options):
    return check_model(functional(K, function, *arrays, unknown=unknown), *arrays, **options)
