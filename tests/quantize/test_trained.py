"""Models that were trained: on real data, and with fake quantization."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras
from sklearn.datasets import load_digits

import tflkit
from tests.support.graphs import floats
from tests.support.oracle import convert_function
from tests.support.quantization import float_ops, snr
from tests.support.runtimes import op_names, run, run_everywhere
from tflkit.runtime import Runner

X = floats(16, 6, 6, 4)
FILTERS, MATRIX = floats(3, 3, 4, 8) / 5, floats(72, 10) / 8
fake = tf.quantization.fake_quant_with_min_max_vars


def per_channel(weights):
    peaks = np.abs(weights).reshape(-1, weights.shape[-1]).max(axis=0)
    return tf.quantization.fake_quant_with_min_max_vars_per_channel(weights, -peaks, peaks, narrow_range=True)


def round_trip(x, low, high):
    return tf.quantization.quantize_and_dequantize_v2(x, low, high, range_given=True, narrow_range=True)


WEIGHTS = {
    "per channel": per_channel,
    "per tensor": lambda weights: fake(weights, -0.7, 0.7, narrow_range=True),
    "lopsided": lambda weights: fake(weights, weights.min(), weights.max()),
    "4 bits": lambda weights: fake(weights, -0.5, 0.5, num_bits=4, narrow_range=True),
    "pairs": lambda weights: round_trip(weights, -0.6, 0.6),
}


def assert_within_one_step(model, function, step):
    for [actual] in run_everywhere(model, X).values():
        assert np.abs(actual - function(X).numpy()).max() <= step * 1.001


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("activations", [fake, round_trip], ids=["fake quant", "pairs"])
def test_trained_ranges_become_integer_ops(weights, activations):
    def function(x):
        x = tf.nn.conv2d(activations(x, -4.0, 4.0), WEIGHTS[weights](FILTERS), 1, "SAME")
        x = activations(tf.nn.relu6(x * np.linspace(0.5, 2, 8, dtype=np.float32) + floats(8)), 0.0, 6.0)
        x = tf.reshape(tf.nn.max_pool2d(x, 2, 2, "VALID"), [-1, 72])
        return activations(x @ WEIGHTS[weights](MATRIX) + floats(10), -12.0, 12.0)

    model = convert_function(function, X)
    assert not float_ops(model)
    assert_within_one_step(model, function, 24 / 254)


def test_weights_that_were_not_trained_stay_float_unless_asked():
    def function(x):
        return fake(tf.nn.conv2d(fake(x, -4.0, 4.0), FILTERS, 1, "SAME"), -6.0, 6.0)

    assert float_ops(convert_function(function, X)) == ["CONV_2D"]
    assert not float_ops(convert_function(function, X, quantize="int8"))


@pytest.mark.parametrize("activation_first", [False, True])
def test_a_fused_activation_narrows_a_trained_range(activation_first):
    def function(x):
        x = tf.nn.conv2d(fake(x, -4.0, 4.0), per_channel(FILTERS), 1, "SAME")
        return fake(tf.nn.relu6(x), -10.0, 10.0) if activation_first else tf.nn.relu6(fake(x, -10.0, 10.0))

    model = convert_function(function, X, quantize="int8")
    assert op_names(model) == ["QUANTIZE", "CONV_2D", "DEQUANTIZE"]
    assert model.module.roots[0].outputs[0].inputs[0].quantization.scales[0] == pytest.approx(6 / 255)
    assert_within_one_step(model, function, 20 / 255)


def test_trained_ranges_give_integer_inputs_and_outputs():
    def function(x):
        return fake(tf.nn.conv2d(fake(x, -4.0, 4.0), per_channel(FILTERS), 1, "SAME"), -6.0, 6.0)

    assert op_names(convert_function(function, X, io_type="int8")) == ["CONV_2D"]


def cnn():
    layers = keras.layers
    return [layers.Reshape((8, 8, 1)), layers.Conv2D(16, 3, activation="relu"), layers.MaxPool2D(), layers.Flatten()]


@pytest.mark.parametrize("body", [cnn, lambda: [keras.layers.GRU(32)]], ids=["CNN", "GRU"])
def test_int8_costs_digits_under_half_a_point(body, tmp_path):
    digits = load_digits()
    images, labels = (digits.images / 16).astype(np.float32), digits.target
    keras.utils.set_random_seed(0)
    network = keras.Sequential([keras.Input((8, 8)), *body(), keras.layers.Dense(10, activation="softmax")])
    network.compile(keras.optimizers.legacy.Adam(0.02), "sparse_categorical_crossentropy", steps_per_execution=9)
    network.fit(images[::2], labels[::2], batch_size=100, epochs=15, verbose=0)
    network.save(tmp_path / "digits.h5")

    def accuracy(model):
        return np.mean(run(model, images[1::2])[0].argmax(axis=-1) == labels[1::2])

    model = tflkit.convert(tmp_path / "digits.h5", quantize="int8", calibration=images[:400:2], integer_only=True)
    assert not float_ops(model)
    assert accuracy(model) > accuracy(tflkit.convert(tmp_path / "digits.h5")) - 0.005 > 0.9


def test_a_variable_holds_integers(tmp_path):
    module = tf.Module()
    module.total = tf.Variable(np.ones(4, np.float32))
    module.add = tf.function(lambda x: module.total.assign(module.total * 0.5 + x) * 2, [tf.TensorSpec([4], name="x")])
    tf.saved_model.save(module, tmp_path, module.add)
    model = tflkit.convert(tmp_path, quantize="int8", calibration=floats(32, 4), integer_only=True)
    assert not float_ops(model)
    runner = Runner(bytes(model))
    assert min(snr(module.add(x), *runner({"x": x}).values()) for x in floats(32, 4)[:5]) > 25


def test_a_fused_lstm_gets_int8_weights(tmp_path):
    network = keras.Sequential([keras.Input((5, 32), batch_size=1), keras.layers.LSTM(32)])
    (tmp_path / "lstm.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(network).convert())
    model = tflkit.convert(tmp_path / "lstm.tflite", quantize="dynamic")
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in op_names(model)
    assert len(bytes(model)) < (tmp_path / "lstm.tflite").stat().st_size * 0.4
    assert snr(network(floats(1, 5, 32)), *run(model, floats(1, 5, 32))) > 30
