"""Models that tensorflow-model-optimization has prepared for 8-bit integers."""

import numpy as np
import pytest
import tf_keras
from tensorflow_model_optimization.python.core.quantization.keras import quantize

from tests.support.graphs import floats
from tests.support.keras_models import answers, both_formats, convert_saved
from tests.support.runtimes import run, unpacked

IMAGES = floats(8, 8, 8, 3)
INT8 = 9  # in the schema's TensorType


@pytest.fixture(scope="module")
def trained():
    tf_keras.utils.set_random_seed(0)
    L, x = tf_keras.layers, tf_keras.Input(IMAGES.shape[1:])
    y = L.ReLU()(L.BatchNormalization()(L.Conv2D(4, 3, use_bias=False)(x)))
    z = L.DepthwiseConv2D(3, padding="same", activation="relu")(y)
    y = L.Conv2D(4, 1, activation="relu")(L.MaxPooling2D()(L.Activation("relu")(L.Add()([y, z]))))
    y = L.Dense(3, "softmax")(L.Dense(5)(L.Flatten()(L.AveragePooling2D()(y))))
    model = quantize.quantize_model(tf_keras.Model(x, y))
    model(IMAGES, training=True)  # sets the ranges
    return model


@both_formats
def test_the_result_has_integer_weights_and_the_answers_of_training(trained, suffix):
    converted = convert_saved(trained, suffix)
    np.testing.assert_allclose(run(converted, IMAGES)[0], answers(trained, IMAGES)[0], atol=4 / 256)
    [graph] = unpacked(converted).subgraphs
    assert {
        tensor.type for at, tensor in enumerate(graph.tensors) if len(tensor.shape) == 4 and at not in graph.inputs
    } == {INT8}
