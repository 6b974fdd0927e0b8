"""Comparing tflkit's results with TensorFlow's."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import tflkit
from tests.support.runtimes import assert_close, run_everywhere
from tflkit.ir.verifier import verify


def trace(function, *inputs, unknown=()):
    """`unknown` lists the axes whose sizes the graph does not know, or is True for all of them."""

    def spec(index, array):
        shape = [None if unknown is True or axis in unknown else size for axis, size in enumerate(np.shape(array))]
        return tf.TensorSpec(shape, tf.as_dtype(np.asarray(array).dtype), f"x{index}")

    return tf.function(function, autograph=False).get_concrete_function(
        *map(spec, range(len(inputs)), inputs, strict=True)
    )


def each(names):
    """A function that applies all of these ops to its arguments."""
    return lambda *inputs: [call(name, *inputs) for name in names.split()]


def call(name, *inputs, **attributes):
    """A raw op, with its inputs by position."""
    op = getattr(tf.raw_ops, name)
    return op(**dict(zip(op.__wrapped__.__code__.co_varnames, inputs, strict=False)), **attributes)


def convert_traced(concrete, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.pb")
        path.write_bytes(concrete.graph.as_graph_def().SerializeToString())
        names = {side: [tensor.name for tensor in getattr(concrete, side)] for side in ("inputs", "outputs")}
        model = tflkit.convert(path, **names, **options)
    verify(model.module)
    return model


def convert_function(function, *inputs, unknown=(), **options):
    return convert_traced(trace(function, *inputs, unknown=unknown), **options)


def check(function, *inputs, unknown=(), tolerance=1e-5, reference=None, **options):
    """Convert `function`, run it on every runtime, and compare with TensorFlow. Returns the model.

    `reference` computes the answers in its place, for ops that TensorFlow has no CPU kernel for.
    """
    concrete = trace(function, *inputs, unknown=unknown)
    model = convert_traced(concrete, **options)
    want = [np.asarray(result) for result in tf.nest.flatten((reference or concrete)(*map(tf.constant, inputs)))]
    for runtime, got in run_everywhere(model, *inputs).items():
        assert_close(got, want, tolerance, runtime)
    return model
