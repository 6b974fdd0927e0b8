import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tflkit
from tests.execution.test_running import X, invoke, quantized_copy, saved
from tests.support.graphs import build, finished
from tests.support.oracle import trace
from tflkit import ops

DIGITS = Path(__file__).parents[2] / "examples" / "digits"


def model_of(function, *inputs, **options):
    return finished(build(function, *(inputs or [X]), **options))


def test_the_error_is_relative_to_the_largest_value():
    verification = tflkit.verify(model_of(lambda x: x * 1.01), model_of(lambda x: x * 1), X)
    assert verification.outputs[0].error == pytest.approx(0.01, rel=1e-4)
    assert not verification.passed
    assert tflkit.verify(model_of(lambda x: x * 1.01), model_of(lambda x: x * 1), tolerance=0.02).passed


@pytest.mark.parametrize(
    ("model", "reference", "problem"),
    [
        (ops.RELU, ops.ABS, None),  # they differ only below zero
        (ops.SQRT, lambda x: ops.SQRT(ops.ABS(x)), "NaN in other places"),
        (lambda x: ops.LOG(x - 9), lambda x: ops.LOG(x - 9), "only NaN"),
        (lambda x: x + 1, lambda x: ops.RESHAPE(x + 1, [3, 2]), "its shape"),
        (lambda x: x + 1, lambda x: [x + 1, x + 2], "model has no such output"),
        (lambda x: x > 0.5, lambda x: x > 0.1, None),
    ],
)
def test_faults_are_found_on_seeded_inputs(model, reference, problem):
    verification = tflkit.verify(model_of(model), model_of(reference), delegate=False)
    assert not verification.passed
    assert problem is None or problem in verification.outputs[-1].problem


def test_a_quantized_model_is_compared_in_real_values():
    verification = tflkit.verify(quantized_copy(), model_of(lambda x: ops.RESHAPE(x, [3, 2])))
    assert (verification.tolerance, verification.outputs[0].error) == (0.1, 0)


def test_a_recording_is_a_reference(tmp_path):
    model = saved(tmp_path, lambda x: x + 1, X)
    np.savez(tmp_path / "good.npz", **{"in/x0": X, "out/y0": X + 1})
    np.savez(tmp_path / "bad.npz", **{"in/x0": X, "out/y0": X + 2})
    np.savez(tmp_path / "inputs.npz", x0=X)
    statuses = [invoke("verify", model, "--against", tmp_path / f"{name}.npz") for name in ("good", "bad", "inputs")]
    assert [status.exit_code for status in statuses] == [0, 1, 2]
    report = json.loads(invoke("verify", model, "--against", tmp_path / "bad.npz", "--format", "json").output)
    assert (report["format_version"], report["passed"]) == (1, False)
    assert report["outputs"][0]["largest_difference"] == pytest.approx(1)


def test_convert_verifies_against_a_saved_model(tmp_path):
    result = invoke("convert", DIGITS, "-o", tmp_path / "digits.tflite", "--verify")
    assert (result.exit_code, "Matches the reference" in result.output) == (0, True)


def test_a_graph_is_cut_and_pinned_as_it_was_converted(tmp_path):
    graph = tmp_path / "graph.pb"
    concrete = trace(lambda x, k: tf.exp(tf.multiply(x, k, name="product")), X, np.float32(1))
    graph.write_bytes(concrete.graph.as_graph_def().SerializeToString())
    model = tflkit.convert(graph, outputs="product", constants={"x1": 3.0})
    assert tflkit.verify(model, graph, constants={"x1": 3.0}).passed
    assert not tflkit.verify(model, graph, constants={"x1": 2.0}).passed


@pytest.mark.parametrize(("library", "name"), [(keras, "net.keras"), (tf_keras, "net.h5")])
def test_a_keras_file_is_a_reference(tmp_path, library, name):
    library.Sequential([library.Input([3]), library.layers.Activation("tanh")]).save(tmp_path / name)
    assert tflkit.verify(model_of(ops.TANH), tmp_path / name).passed
    assert not tflkit.verify(model_of(ops.LOGISTIC), tmp_path / name).passed


def test_code_in_a_keras_file_is_never_run(tmp_path):
    tf_keras.Sequential([tf_keras.Input([3]), tf_keras.layers.Lambda(lambda x: x)]).save(tmp_path / "net.h5")
    with pytest.raises(tflkit.UsageError, match="Lambda"):
        tflkit.verify(model_of(ops.TANH), tmp_path / "net.h5")
