"""Ops that share a rule with a common one, or that TensorFlow's Python functions seldom or no longer write."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow import raw_ops as raw

import tflkit
from tests.support.graphs import complexes, floats, integers
from tests.support.oracle import call, check, each, trace
from tests.support.runtimes import assert_close, run_everywhere

X, IMAGES = floats(4, 3), floats(2, 5, 4, 3)
STATISTICS = [floats(3, seed=seed) ** 2 for seed in range(4)]
SQUARES = floats(2, 3, 3) @ floats(2, 3, 3).transpose(0, 2, 1) + np.eye(3, dtype=np.float32)
SEED = np.int32([3, 4])
STEPS = {"strides": [1, 2, 1, 1], "padding": "SAME"}


def listed(x):
    return raw.TensorListFromTensor(tensor=x[:, None], element_shape=[1, 3])


def stacked(items):
    return raw.TensorListStack(input_handle=items, element_shape=-1, element_dtype=tf.float32)


def batch_norm_gradient(name):
    return lambda x: call(name, x * x, x, *STATISTICS[:3], is_training=False)[:3]


RARE = {
    "copies": (each("Snapshot StopGradient PreventGradient GuaranteeConst DebugIdentityV2"), X),
    "checks": (lambda x: [call(name, x, "message") for name in ("CheckNumerics", "CheckNumericsV2")], X),
    "prints": (lambda x: [raw.Print(input=x, data=[x]), (tf.print(x), -x)[1]], X),
    "sums": (lambda x: [raw.AccumulateNV2(inputs=[x, x * x, x], shape=X.shape), call("BiasAddV1", x, x[0])], X),
    "clip": (lambda x: call("ClipByValue", x, -0.5, 0.25), X),
    "products": (lambda x: [call("SparseMatMul", x, x, True), call("BatchMatMul", x[None], x[None], adj_y=True)], X),
    "gradients": (lambda x: each("EluGrad SeluGrad InvGrad")(x, tf.sin(x * 3)), X),
    "batch norm": (lambda x: call("FusedBatchNormV2", x, *STATISTICS, is_training=False)[0], IMAGES),
    "batch norm gradient": (batch_norm_gradient("FusedBatchNormGrad"), IMAGES),
    "batch norm gradient 2": (batch_norm_gradient("FusedBatchNormGradV2"), IMAGES),
    "stitch": (lambda x: call("ParallelDynamicStitch", [[2, 0], [1, 3]], [x[:2], -x[2:]]), X),
    "stack": (lambda x: tf.parallel_stack([x[0], x[2]]), X),
    "scatter": (lambda x: call("ScatterNdNonAliasingAdd", x, [[1], [1]], x[:2]), X),
    "unique rows": (lambda x: call("UniqueV2", x, [0]), integers(9, 2, low=0, high=2)),
    "truth": (lambda x: [call("ToBool", each) for each in (x, x[:0], x[0, 0], x[0, 0] - x[0, 0])], X),
    "rounding": (lambda x: call("QuantizeAndDequantizeV2", x, -1.0, 2.0, range_given=True), X),
    "one bucket": (lambda x: call("StringToHashBucket", x, 1), np.array([b"a", b"bc"])),
    "normal": (lambda seed: call("StatelessRandomNormal", [5], seed), SEED),
    "integers": (lambda seed: call("StatelessRandomUniformInt", [5], seed, -3, 9), SEED),
    "bits": (lambda seed: call("StatelessRandomUniformFullInt", [5], seed, tf.int32), SEED),
    "algorithm": (
        lambda seed: [seed + raw.StatelessRandomGetAlg(), call("StatelessRandomGetKeyCounterAlg", seed)[2]],
        SEED,
    ),
    "list concat": (
        lambda x: raw.TensorListConcat(input_handle=listed(x), element_dtype=tf.float32, element_shape=[1, 3]),
        X,
    ),
    "list shape": (lambda x: x[0, :2] * tf.cast(call("TensorListElementShape", listed(x), tf.int32), tf.float32), X),
    "list resize": (lambda x: [stacked(call("TensorListResize", listed(x), size)) for size in (2, 6)], X),
    "list scatter": (lambda x: stacked(call("TensorListScatter", x, [3, 0, 5, 1], [3])), X),
    "list scatter 2": (lambda x: stacked(call("TensorListScatterV2", x, [3, 0, 5, 1], [3], 8)), X),
}

# TensorFlow refuses to run the first of each pair, which the second replaced.
RETIRED = [
    ("BatchCholesky", "Cholesky", [SQUARES]),
    ("BatchMatrixDeterminant", "MatrixDeterminant", [SQUARES]),
    ("BatchMatrixInverse", "MatrixInverse", [SQUARES]),
    ("BatchMatrixSolve", "MatrixSolve", [SQUARES, floats(2, 3, 2)]),
    ("BatchMatrixTriangularSolve", "MatrixTriangularSolve", [SQUARES, floats(2, 3, 2)]),
    ("BatchMatrixSolveLs", "MatrixSolveLs", [SQUARES, floats(2, 3, 2), np.float64(0.5)]),
    ("BatchMatrixBandPart", "MatrixBandPart", [SQUARES, np.int64(1), np.int64(0)]),
    *(
        (f"Batch{name}", name, [complexes(2, 4, 3, 2)])
        for name in ("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D")
    ),
]


def check_graph(folder, graph_def, x, want):
    (folder / "graph.pb").write_bytes(graph_def.SerializeToString())
    for runtime, got in run_everywhere(tflkit.convert(folder / "graph.pb"), x).items():
        assert_close(got, [want.numpy()], 1e-5, runtime)


@pytest.mark.parametrize("unknown", [(), (0,)])
@pytest.mark.parametrize("name", RARE)
def test_rare_op(name, unknown):
    function, x = RARE[name]
    check(function, x, unknown=() if name == "sums" else unknown)


@pytest.mark.parametrize(("old", "new", "inputs"), RETIRED, ids=[old for old, _, _ in RETIRED])
def test_retired_op(tmp_path, old, new, inputs):
    concrete = trace(lambda x: call(new, x, *inputs[1:]), inputs[0])
    graph_def = concrete.graph.as_graph_def()
    next(node for node in graph_def.node if node.op == new).op = old
    check_graph(tmp_path, graph_def, inputs[0], concrete(tf.constant(inputs[0])))


@pytest.mark.parametrize("is_scaled", [False, True])
def test_the_first_batch_norm(tmp_path, is_scaled):
    graph_def = trace(lambda x: raw.AddN(inputs=[x, *STATISTICS]), IMAGES[0, 0, 0]).graph.as_graph_def()
    node = next(node for node in graph_def.node if node.op == "AddN")
    node.op = "BatchNormWithGlobalNormalization"
    node.attr["variance_epsilon"].f, node.attr["scale_after_normalization"].b = 0.01, is_scaled
    del node.attr["N"]
    mean, variance, offset, scale = STATISTICS
    want = tf.nn.batch_normalization(IMAGES[0, 0, 0], mean, variance, offset, scale if is_scaled else None, 0.01)
    check_graph(tmp_path, graph_def, IMAGES[0, 0, 0], want)


def test_segments_with_a_count():
    """Only XLA has kernels for these."""
    compiled = tf.function(each("SegmentSumV2 SegmentProdV2 SegmentMaxV2 SegmentMinV2"), jit_compile=True)
    check(lambda x: compiled(x, [0, 0, 1, 1], 2), X)


def test_transposed_convolutions_that_take_an_example_of_their_result():
    filters, dy = floats(2, 3, 3, 2), floats(2, 3, 4, 2)
    check(
        lambda x, dy: call("Conv2DBackpropInputV2", x, filters, dy, **STEPS),
        *(IMAGES, dy),
        reference=lambda x, dy: call("Conv2DBackpropInput", x.shape, filters, dy, **STEPS),
    )
