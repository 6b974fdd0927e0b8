"""How models are put together, and the options that choose a part of one."""

import keras
import numpy as np
import pytest
import tf_keras

import tflkit
from tests.support.graphs import floats
from tests.support.keras_models import (
    answers,
    both_formats,
    both_versions,
    check,
    check_model,
    convert_saved,
    functional,
    randomized,
)
from tests.support.runtimes import assert_close, run
from tflkit import plugin

X, Y = floats(2, 4), floats(2, 4, seed=1)


def block(K, name=None):
    L = K.layers
    return K.Sequential([K.Input((4,)), L.Dense(4), L.BatchNormalization(), L.Dense(4, "tanh")], name=name)


def interface(converted):
    inputs, outputs = converted.signatures["serving_default"]
    return list(inputs), list(outputs)


@both_versions
def test_shared_layers_and_nested_models(K):
    def wired(x, y):
        dense, sequential = K.layers.Dense(4), block(K)
        a, b = K.Input((4,)), K.Input((4,))
        inner = K.Model([a, b], [block(K)(a), K.layers.Subtract()([a, b])])
        first, second = inner([dense(x), dense(dense(y))])
        return [sequential(sequential(first)), *inner([second, x])]

    check(K, wired, X, Y)


@both_versions
def test_a_layer_that_two_inner_models_share(K):
    shared = K.layers.Dense(4)
    first, second = (K.Sequential([K.Input((4,)), shared, K.layers.Dense(4)]) for _ in range(2))
    check(K, K.Sequential([first, second]), X)


@both_versions
@pytest.mark.parametrize("frozen", ["layer", "model", "innermost"])
def test_freezing_changes_the_order_of_weights(K, frozen):
    inner = K.Sequential([K.Input((4,)), K.layers.Dense(4), block(K), K.layers.Dense(4)])
    {"layer": inner.layers[0], "model": inner, "innermost": inner.layers[1]}[frozen].trainable = False
    check(K, inner, X, formats=["h5"])


@both_versions
def test_a_sequential_model_that_was_built_late(K):
    model = K.Sequential([K.layers.Dense(3)])
    model.build((None, 4))
    check_model(randomized(model), X)


@both_versions
@both_formats
def test_names_and_declared_order(K, suffix):
    z, a = K.Input((4,), name="z"), K.Input((4,), name="a")
    outputs = [K.layers.Subtract(name="minus")([a, z]), K.layers.Dense(2, name="dense")(a)]
    assert interface(convert_saved(K.Model([z, a], outputs), suffix)) == (["z", "a"], ["minus", "dense"])


@both_versions
def test_dicts_of_inputs_and_outputs(K):
    def difference():
        inputs = {"left": K.Input((4,), name="z"), "right": K.Input((4,), name="a")}
        return inputs, K.layers.Subtract()([inputs["left"], inputs["right"]])

    inputs, y = difference()
    inner = K.Model(inputs, {"y": y, "negated": K.layers.Rescaling(-1)(y)})
    inputs, _ = difference()
    converted = convert_saved(K.Model(inputs, {"out": inner(inputs)["y"]}))
    assert interface(converted) == (["left", "right"], ["out"])
    assert_close(run(converted, X, Y), [X - Y])


def test_cutting_pinning_and_fixing_shapes():
    L = keras.layers
    first, last = L.Dense(3, name="first"), L.Dense(2, name="last")
    model = functional(keras, lambda x, y: last(first(L.Add()([x, y]))), X, Y)
    assert_close(run(convert_saved(model, outputs="first"), X, Y), [first(X + Y)])
    assert_close(run(convert_saved(model, inputs="first"), X[:, :3]), [last(X[:, :3])])
    pinned = convert_saved(model, inputs={"x0": [2, 4]}, constants={"x1": Y})
    assert_close(run(pinned, X), answers(model, X, Y))
    assert pinned.signatures["serving_default"].outputs["last"].shape == (2, 2)
    with pytest.raises(tflkit.UsageError, match="Did you mean 'first'"):
        convert_saved(model, outputs="frist")


def custom_model(K):
    class Scale(K.layers.Layer):
        def build(self, shape):
            self.factor = self.add_weight(name="factor", shape=(shape[-1],))

        def call(self, x):
            return x * self.factor

    lambdas = [K.layers.Lambda(lambda x: x + 1, name=f"step{number}") for number in range(4)]
    inner = K.Sequential([K.Input((4,)), Scale(name="scale"), K.layers.Dense(4)], name="inner")
    return randomized(K.Sequential([K.Input((4,)), *lambdas, inner]))


@both_versions
@both_formats
def test_custom_layers_are_all_named(K, suffix):
    with pytest.raises(tflkit.ConversionError) as caught:
        convert_saved(custom_model(K), suffix)
    for text in ("Lambda", "step0", "step1", "step2", "step3", "Scale at 'inner/scale'", "--plugin", "SavedModel"):
        assert text in str(caught.value)


@both_versions
@both_formats
def test_plugins_lower_custom_layers(K, suffix):
    @plugin.lowers_layer("Scale")
    def scale(x, *, weights):
        [factor] = weights.values()
        return x * factor

    @plugin.lowers_layer("step0", "step1", "step2", "step3")
    def step(x):
        return x + 1

    check_model(custom_model(K), X, formats=[suffix], plugins=[scale, step])


@both_versions
@both_formats
def test_a_custom_activation_is_refused(K, suffix):
    def cubic(x):
        return x * x * x

    with pytest.raises(tflkit.ConversionError, match="activation 'cubic' is custom code"):
        convert_saved(functional(K, K.layers.Dense(2, cubic), X), suffix)


@both_versions
def test_dropout_that_is_always_on_is_refused(K):
    with pytest.raises(tflkit.ConversionError, match="training=True"):
        convert_saved(functional(K, lambda x: K.layers.Dropout(0.5)(x, training=True), X))


def test_a_subclassed_model_is_refused():
    class Mine(tf_keras.Model):
        def call(self, x):
            return x

    model = Mine()
    model(X)
    with pytest.raises(tflkit.ConversionError, match=r"Mine.*SavedModel"):
        convert_saved(model)


def test_a_model_that_keras_has_quantized_is_refused():
    model = functional(keras, keras.layers.Dense(2), X)
    model.quantize("int8")
    with pytest.raises(tflkit.ConversionError, match="--quantize"):
        convert_saved(model)


def test_bfloat16_weights():
    model = functional(keras, keras.layers.Dense(2, dtype="bfloat16"), X)
    model = keras.Model(model.input, keras.layers.Identity(dtype="float32")(model.output))
    kernel, bias = (np.asarray(weight, np.float32) for weight in model.get_weights())
    assert_close(run(convert_saved(model), X), [X @ kernel + bias])
