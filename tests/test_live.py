"""Converting objects in place of files."""

import keras
import pytest
import tensorflow as tf

import tflkit
from tests.support.graphs import floats
from tests.support.keras_models import answers, both_versions, functional
from tests.support.runtimes import assert_close, run

X, Y, WEIGHTS = floats(2, 80), floats(2, 80, seed=1), floats(80, 80)
SPEC = tf.TensorSpec([None, 80])


@both_versions
@pytest.mark.parametrize("custom", [False, True])
def test_keras_model(K, custom):
    def layers(x, y):
        merged = K.layers.Lambda(lambda pair: pair[0] - pair[1]) if custom else K.layers.Subtract()
        return [K.layers.Dense(80, name="wide")(merged([x, y])), K.layers.Dense(2, name="narrow")(y)]

    model = functional(K, layers, X, Y)
    converted = tflkit.convert(model)
    assert [list(side) for side in converted.signatures["serving_default"]] == [["x0", "x1"], ["wide", "narrow"]]
    assert_close(run(converted, X, Y), answers(model, X, Y))


def test_subclassed_keras_model():
    class Mine(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(80)

        def call(self, x):
            return self.dense(x) + x

    model = Mine()
    want = answers(model, X)
    assert_close(run(tflkit.convert(model, inputs={"x": [None, 80]}), X), want)
    with pytest.raises(tflkit.UsageError, match="declares no inputs"):
        tflkit.convert(model)


class Product(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(WEIGHTS)

    @tf.function(input_signature=[SPEC])
    def __call__(self, x):
        return x @ self.weights

    @tf.function(input_signature=[SPEC, SPEC])
    def compare(self, z, a):
        return {"product": z @ self.weights, "difference": z - a}


def test_module():
    module = Product()
    assert_close(run(tflkit.convert(module), X), [X @ WEIGHTS])
    assert_close(run(tflkit.convert(module, signatures="compare", outputs="difference"), X, Y), [X - Y])


def test_concrete_function_keeps_its_order():
    module = Product()
    converted = tflkit.convert(module.compare.get_concrete_function())
    assert list(converted.signatures["serving_default"].inputs) == ["z", "a"]
    assert_close(run(converted, X, Y), [X @ WEIGHTS, X - Y])


def test_loaded_saved_model(tmp_path):
    module = Product()
    tf.saved_model.save(module, tmp_path, signatures=module.__call__)
    assert_close(run(tflkit.convert(tf.saved_model.load(tmp_path)), X), [X @ WEIGHTS])


@pytest.mark.parametrize(
    ("source", "message"), [(3, "no model"), (tf.Module(), "no traced function"), (tf.function(abs), "input_signature")]
)
def test_what_cannot_be_converted(source, message):
    with pytest.raises(tflkit.UsageError, match=message):
        tflkit.convert(source)
