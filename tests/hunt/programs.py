"""A program is lines of TensorFlow code, each `name = expression`. The last one lists the `outputs`.

It runs twice, on two sets of inputs. An axis whose size differs between the two is unknown to the converter.
"""

import os
import re
from functools import lru_cache

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # answers come from plain kernels, run one at a time

import numpy as np
import tensorflow as tf

RUNS = (0, 1)
NAME = re.compile(r"\bv\d+\b")


@lru_cache(maxsize=256)
def data(seed, shape, kind):
    """`kind` is a type, or one of the float32 flavours "positive", "weights", "halves" and "wild"."""
    random = np.random.default_rng(seed)
    if kind == "bool":
        return np.asarray(random.random(shape) < 0.5)
    if "int" in kind:
        low, high = (-100, 101) if kind == "int8" else (0, 256) if kind == "uint8" else (-9, 10)
        return np.asarray(random.integers(low, high, shape), kind)
    array = np.asarray(random.standard_normal(shape) * 2)
    if kind == "positive":
        array = random.uniform(0.5, 2, shape)
    elif kind == "weights":
        array = array / 2 / np.sqrt(max(np.prod(shape[:-1]), 1))
    elif kind == "halves":
        array = np.round(array * 2) / 2
    elif kind == "wild":
        array = np.where(random.random(shape) < 0.15, random.choice([np.nan, np.inf, -np.inf, 0], shape), array)
    return np.asarray(array, np.float32)


@tf.autograph.experimental.do_not_convert
def execute(code, names):
    exec(code, names)
    return names


def scope(feed):
    """The names that a program may use."""
    return {"tf": tf, "inf": np.inf, "feed": feed, "const": lambda *recipe: tf.constant(data(*recipe))}


def eager_scope(run, fed=None):
    def feed(seed, shapes, kind):
        array = data(seed + run, shapes[run], kind)
        if fed is not None:
            fed.append(array)
        return tf.constant(array)

    return scope(feed)


def evaluate(program, run):
    """The inputs, and TensorFlow's answers. Eager execution leaves its graph optimizer no part in them."""
    inputs = []
    names = eager_scope(run, inputs)
    execute(program, names)
    return inputs, [np.asarray(output) for output in names["outputs"]]


def trace(program):
    """The graph, with its inputs and outputs."""
    inputs = []

    def feed(seed, shapes, kind):
        shape = [first if first == second else None for first, second in zip(*shapes, strict=True)]
        inputs.append(tf.compat.v1.placeholder(data(seed, shapes[0], kind).dtype, shape, f"x{len(inputs)}"))
        return inputs[-1]

    names = scope(feed)
    with tf.Graph().as_default() as graph:
        execute(program, names)
        outputs = [tf.identity(output, f"y{index}") for index, output in enumerate(names["outputs"])]
    return graph, inputs, outputs


def as_function(program, inputs):
    """The same as a concrete function, given the placeholders of its graph."""

    def function(*tensors):
        unread = iter(tensors)
        return execute(program, scope(lambda *recipe: next(unread)))["outputs"]

    return tf.function(function, autograph=False).get_concrete_function(*map(tf.TensorSpec.from_tensor, inputs))
