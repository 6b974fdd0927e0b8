"""The nodes that `keras.ops` and TensorFlow's functions leave in functional models."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import ops as o
from tf_keras.src.engine.base_layer import TensorFlowOpLayer

import tflkit
from tests.support.graphs import floats, integers
from tests.support.keras_models import check, convert_saved, functional
from tflkit.legalize.keras import activations, operations, tf_functions

X, Y, N = floats(2, 4, 6), floats(2, 4, 6, seed=1), integers(2, 4, 6, low=-3, high=4)
IMAGES = floats(2, 6, 4, 4)

KERAS_OPS = {
    "operators": lambda x, y, n: [
        2 - x,
        x / y,
        x * np.float32([1, 2, 3, 4, 5, 6]),
        -x,
        x**2,
        n // 2,
        n % 3,
        n / 2,
        n * 0.5,
        x + n,
        (x > 0) & (n <= 1),
        ~(x < y),
    ],
    "indexing": lambda x, y, n: [
        x[:, 1],
        x[..., ::2],
        x[:, None, 1:-1],
        o.take(x, [0, -1], axis=2),
        o.take_along_axis(x, n, axis=2),
    ],
    "reductions": lambda x, y, n: [
        *(
            reduce(x, axis=1)
            for reduce in (
                o.sum,
                o.mean,
                o.max,
                o.min,
                o.prod,
                o.var,
                o.std,
                o.argmax,
                o.argmin,
                o.logsumexp,
                o.cumsum,
                o.cumprod,
            )
        ),
        *(
            o.sum(x > 0),
            o.mean(n, (1, 2), keepdims=True),
            o.any(n, -1),
            o.all(x > -1, -1),
            *o.top_k(x, 2),
            *o.moments(x, [1]),
        ),
    ],
    "shapes": lambda x, y, n: [
        *(
            o.reshape(x, (-1, 8, 3)),
            o.transpose(x, (0, 2, 1)),
            o.squeeze(o.expand_dims(x, 1), 1),
            o.swapaxes(x, 1, 2),
            o.moveaxis(x, -1, 1),
        ),
        *(
            o.concatenate([x, n], 1),
            o.stack([x, y], -1),
            *o.split(x, [1, 4], 2),
            *o.split(x, 2, 1),
            *o.unstack(x, axis=1),
            o.tile(x, (2, 1)),
        ),
        *(
            o.repeat(x, 2, 1),
            o.flip(x, 1),
            o.roll(x, 2, 2),
            o.pad(x, ((0, 0), (1, 2), (0, 1)), "reflect"),
            o.tril(x),
            o.triu(x, 1),
            o.ravel(x),
        ),
    ],
    "values": lambda x, y, n: [
        *(
            o.where(n > 0, x, 0),
            o.clip(x, -0.5, 1),
            o.round(x, 1),
            o.cast(x * 3, "int32"),
            o.zeros_like(n),
            o.ones_like(x),
            o.full_like(x, 3),
        ),
        *(o.log2(o.abs(x)), o.log10(o.abs(x)), o.exp2(x), o.trunc(x * 3), o.one_hot(n + 3, 7), o.logical_xor(n, x > 0)),
    ],
    "others": lambda x, y, n: [
        *(o.amax(x, 1), o.amin(x, 2), o.logical_or(n, x > 0), keras.src.activations.activations.Mish()(x)),
        *(keras.src.ops.numpy.Array("float32")(n), o.convert_to_tensor(x, "float32"), o.slice(x, (0, 1, 2), (2, 2, 3))),
        o.broadcast_to(x[:1, :, :1], (3, 4, 2)),
    ],
    "products": lambda x, y, n: [
        x @ o.swapaxes(y, 1, 2),
        o.matmul(x, X[0, 0]),
        o.einsum("bij,bik->bjk", x, y),
        o.dot(x, X[0].T),
        o.tensordot(x, X[0], 2),
    ],
    "norms": lambda x, y, n: [
        o.normalize(x),
        o.normalize(x, 1, 1),
        o.rms_normalization(x),
        o.layer_normalization(x, X[0, 0], Y[0, 0]),
    ],
    "activations": lambda x, y, n: [
        *(
            getattr(o, name)(x)
            for name in activations.FUNCTIONS.keys() - {"linear", "exponential", "mish", "threshold"}
        ),
        *(keras.activations.relu(x, 0.1, 1.0), o.threshold(x, 0.2, 3.0), o.gelu(x, False), o.softmax(x, 1)),
    ],
}

TF_FUNCTIONS = {
    "operators": lambda x, y, n: [
        2 - x,
        x / y,
        x * np.float32([1, 2, 3, 4, 5, 6]),
        -x,
        x**2,
        n // 2,
        n % 3,
        (x > 0) & (n <= 1),
        tf.equal(n, 1),
        x[:, None, 1:-1, 0],
        x[..., ::2],
    ],
    "reductions": lambda x, y, n: [
        *(
            reduce(x, 1)
            for reduce in (
                tf.reduce_sum,
                tf.reduce_mean,
                tf.reduce_max,
                tf.argmax,
                tf.math.reduce_std,
                tf.reduce_logsumexp,
                tf.cumsum,
            )
        ),
        *(
            tf.reduce_min(x, [1, 2], keepdims=True),
            tf.reduce_any(x > 1),
            tf.norm(x, axis=-1),
            tf.nn.l2_normalize(x, 1),
            *tf.math.top_k(x, 2),
        ),
    ],
    "shapes": lambda x, y, n: [
        *(
            tf.reshape(x, [tf.shape(x)[0], -1]),
            tf.transpose(x, [0, 2, 1]),
            tf.squeeze(tf.expand_dims(x, 1), 1),
            tf.concat([x, y], 1),
            tf.stack([x, y], -1),
        ),
        *(
            *tf.split(x, [1, 5], 2),
            *tf.unstack(x, axis=1),
            tf.tile(x, [1, 2, 1]),
            tf.repeat(x, 2, 1),
            tf.reverse(x, [1]),
            tf.roll(x, 2, 2),
        ),
        *(
            tf.pad(x, [[0, 0], [1, 2], [0, 1]], constant_values=2),
            tf.slice(x, [0, 1, 2], [-1, 2, 3]),
            tf.gather(x, [3, 0], axis=1),
            x[:, : tf.shape(x)[0]],
        ),
    ],
    "values": lambda x, y, n: [
        *(
            tf.where(n > 0, x, 0.0),
            tf.clip_by_value(x, -0.5, 1),
            tf.cast(x * 3, tf.int32),
            tf.zeros_like(n),
            tf.ones_like(x, tf.int32),
            tf.one_hot(n + 3, 7),
        ),
        *(
            tf.add_n([x, y]),
            tf.range(tf.shape(x)[0]),
            tf.zeros([tf.shape(x)[0], 2]),
            tf.fill([tf.shape(x)[0], 2], 3.0),
            tf.matmul(x, y, transpose_b=True),
        ),
        *(
            tf.nn.softmax(x, 1),
            tf.nn.log_softmax(x),
            tf.nn.gelu(x),
            tf.nn.silu(x),
            tf.nn.leaky_relu(x, 0.1),
            tf.nn.bias_add(x, X[0, 0]),
        ),
    ],
}


@pytest.mark.parametrize("case", KERAS_OPS)
def test_keras_ops(case):
    check(keras, KERAS_OPS[case], X, Y, N)


def test_keras_elementwise_ops():
    def applied(x, y, n):
        results = []
        for kind in [*operations.ON_ANY_TYPE, *operations.ON_FLOATS]:
            op = next(
                getattr(home, kind)
                for home in (keras.src.ops.numpy, keras.src.ops.math, keras.src.ops.core)
                if hasattr(home, kind)
            )()
            operands = (
                (n + 3, n + 4) if "Bit" in kind or "Shift" in kind else (x + 1, y) if kind == "Arccosh" else (x, y)
            )
            results.append(op(*operands[: op.call.__code__.co_argcount - 1]))
        return results

    check(keras, applied, np.abs(np.tanh(X)), np.abs(Y) + 0.1, N, formats=["keras"])


def test_keras_image_ops():
    kernel = floats(3, 3, 4, 2)
    check(
        keras,
        lambda x: [
            *(
                o.conv(x, kernel, 2, "same"),
                o.depthwise_conv(x, kernel),
                o.max_pool(x, 2),
                o.average_pool(x, 3, 1, "same"),
            ),
            *(o.image.resize(x, (4, 9)), o.depth_to_space(x, 2), o.dot_product_attention(x, x, x, is_causal=True)),
            o.space_to_depth(x, 2),
        ],
        IMAGES,
    )


@pytest.mark.parametrize("case", TF_FUNCTIONS)
def test_tensorflow_functions(case):
    check(tf_keras, TF_FUNCTIONS[case], X, Y, N, formats=["h5"])


def test_tensorflow_elementwise_functions():
    def applied(x, y):
        results = []
        for name in tf_functions.ELEMENTWISE:
            function = getattr(tf.math, name, None) or getattr(tf.nn, name, None)
            if function and not name.startswith(("logical", "scalar")):
                is_binary = "y" in inspect.signature(function).parameters
                results.append(function(x, y) if is_binary else function(x + 1 if name == "acosh" else x))
        return results

    check(tf_keras, applied, np.abs(np.tanh(X)), np.abs(Y) + 0.1, formats=["keras"])


def test_tensorflow_image_functions():
    check(tf_keras, lambda x: [tf.image.resize(x, tf.shape(x)[1:3] * 2), tf.nn.depth_to_space(x, 2)], IMAGES)


def test_graph_nodes_of_keras_before_2_4():
    def node(op, constants, **attrs):
        attr = {"T": {"type": "DT_FLOAT"}, **attrs}
        return TensorFlowOpLayer({"name": op, "op": op, "input": ["a", "b"], "attr": attr}, op, constants)

    def applied(x):
        halved = node("Mul", {0: np.float32(0.5)})([x])
        return node("Mean", {1: np.int32([1])}, keep_dims={"b": True}, Tidx={"type": "DT_INT32"})([halved])

    check(tf_keras, applied, X, formats=["h5"])


def test_a_function_without_a_rule_is_named():
    with pytest.raises(tflkit.ConversionError, match=r"tf\.linalg\.trace.*SavedModel"):
        convert_saved(functional(tf_keras, tf.linalg.trace, X), "h5")
