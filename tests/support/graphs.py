"""Building IR by hand, for tests of passes and of the writer."""

import zlib

import numpy as np

from tests.support.runtimes import assert_close, op_names, run, run_everywhere
from tflkit import Model, passes
from tflkit.ir import Builder, Graph, Module, Signature, Type, Value, dims
from tflkit.ir.verifier import verify


def floats(*shape, seed=0, dtype=np.float32):
    """Normal noise that depends only on the arguments."""
    return np.random.default_rng([seed, zlib.crc32(repr(shape).encode())]).standard_normal(shape).astype(dtype)


def complexes(*shape, seed=0):
    return floats(*shape, 2, seed=seed).view(np.complex64)[..., 0]


def integers(*shape, low=-9, high=10, seed=0, dtype=np.int32):
    return np.random.default_rng([seed, zlib.crc32(repr(shape).encode())]).integers(low, high, shape).astype(dtype)


def build(function, *inputs, unknown=()):
    """A module of what `function` builds from tensors like `inputs`. `unknown` lists axes of unknown size."""
    graph = Graph("serving_default")
    with Builder(graph) as builder:
        for index, array in enumerate(map(np.asarray, inputs)):
            shape = tuple(dims.unknown() if axis in unknown else size for axis, size in enumerate(array.shape))
            graph.add_input(Type(array.dtype, shape), f"x{index}")
        results = function(*graph.inputs)
        builder.finish([results] if isinstance(results, Value) else results)
    graph.output_names = [f"y{index}" for index in range(len(graph.outputs))]
    return Module([graph], [Signature.of(graph.name, graph)])


def finished(module, *steps):
    """The model after these passes, and after those that every model needs."""
    pipeline = passes.Pipeline(module)
    for step in (*steps, *passes.FITTING):
        pipeline.run([step])
        verify(module)
    return Model(module)


def optimized_ops(function, *inputs, unknown=(), steps=passes.OPTIMIZATIONS, tolerance=1e-5):
    """The ops that the passes leave of `function`, once it is shown that its answers are the same."""
    want = run(finished(build(function, *inputs, unknown=unknown)), *inputs, delegate=False)
    model = finished(build(function, *inputs, unknown=unknown), *steps)
    for runtime, got in run_everywhere(model, *inputs).items():
        assert_close(got, want, tolerance, runtime)
    return op_names(model)
