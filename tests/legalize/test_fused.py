import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_library, op_def_registry

from tests.support.graphs import floats
from tests.support.oracle import call, check

STATISTICS = [floats(4, seed=seed) ** 2 for seed in range(4)]
STEPS = [
    (["BiasAdd"], STATISTICS[:1], lambda y: y + STATISTICS[0]),
    (["BiasAdd", "Relu6"], STATISTICS[:1], lambda y: tf.nn.relu6(y + STATISTICS[0])),
    (["BiasAdd", "LeakyRelu"], STATISTICS[:1], lambda y: tf.nn.leaky_relu(y + STATISTICS[0], 0.3)),
    (["BiasAdd", "Add", "GeluExact"], STATISTICS[:2], lambda y: tf.nn.gelu(y + STATISTICS[0] + STATISTICS[1])),
]


def internal(name, **arguments):
    """An op that only TensorFlow's optimizers make, and that has no Python wrapper."""
    defaulted = [attribute.name for attribute in op_def_registry.get(name).attr if attribute.HasField("default_value")]
    unset = {attribute: None for attribute in defaulted if not attribute.startswith("num_")}
    return op_def_library.apply_op(name, name="fused", **{**unset, **arguments})


def normalized(y):
    scale, offset, mean, variance = STATISTICS
    return tf.nn.batch_normalization(y, mean, variance, offset, scale, 0.01)


@pytest.mark.parametrize(("steps", "extras", "rest"), [*STEPS, (["FusedBatchNorm"], STATISTICS, normalized)])
def test_fused_convolution(steps, extras, rest):
    filters = floats(3, 3, 2, 4)

    def function(x):
        options = {"strides": [1, 2, 1, 1], "padding": "SAME", "leakyrelu_alpha": 0.3, "epsilon": 0.01}
        operands = {"input": x, "filter": filters, "args": extras, "host_args": [], "num_args": len(extras)}
        return internal("_FusedConv2D", **operands, fused_ops=steps, **options)

    check(function, floats(2, 5, 4, 2), reference=lambda x: rest(tf.nn.conv2d(x, filters, (2, 1), "SAME")))


@pytest.mark.parametrize(("steps", "extras", "rest"), STEPS)
def test_fused_product(steps, extras, rest):
    weights = floats(4, 3)

    def function(x):
        options = {"transpose_b": True, "leakyrelu_alpha": 0.3}
        return internal("_FusedMatMul", a=x, b=weights, args=extras, fused_ops=steps, **options)

    check(function, floats(2, 3), unknown=(0,), reference=lambda x: rest(x @ weights.T))


@pytest.mark.parametrize(
    ("name", "convolve", "x", "filters"),
    [
        ("_FusedConv3D", tf.nn.conv3d, floats(2, 3, 5, 4, 2), floats(2, 3, 3, 2, 4)),
        ("_FusedDepthwiseConv2dNative", tf.nn.depthwise_conv2d, floats(2, 5, 4, 2), floats(3, 3, 2, 2)),
    ],
)
def test_other_fused_convolutions(name, convolve, x, filters):
    steps, extras, rest = STEPS[1]
    options = {"strides": [1] * x.ndim, "padding": "SAME"}
    check(
        lambda x: internal(name, input=x, filter=filters, args=extras, fused_ops=steps, **options),
        x,
        reference=lambda x: rest(convolve(x, filters, **options)),
    )


def test_fused_batch_norm():
    def function(x):
        statistics = dict(zip(["scale", "offset", "mean", "variance"], STATISTICS, strict=True))
        options = {"activation_mode": "Relu", "is_training": False, "epsilon": 0.01}
        return internal("_FusedBatchNormEx", x=x, **statistics, side_input=[x], **options)[0]

    check(function, floats(2, 3, 3, 4), reference=lambda x: tf.nn.relu(normalized(x) + x))


def test_composition():
    def function(x):
        return internal("_UnaryOpsComposition", x=x, op_names=["Abs", "Sqrt", "Sinh"])

    check(function, floats(5), reference=lambda x: tf.sinh(tf.sqrt(tf.abs(x))))


def test_padding_and_resizing_convolutions():
    def function(x):
        rest = [[0, 0], [1, 2], [2, 0], [0, 0]], floats(3, 2, 2, 4), "REFLECT", [1, 1, 2, 1], "VALID"
        return call("FusedPadConv2D", x, *rest), call("FusedResizeAndPadConv2D", x, [7, 6], *rest, True)

    check(function, floats(1, 4, 5, 2))  # TensorFlow gets any further image wrong


@pytest.mark.parametrize("shape", [(2, 6, 5, 4), (2, 3, 5, 6, 4)])
@pytest.mark.parametrize("spatial_axes", [2, 3])
def test_convolution_of_any_rank(shape, spatial_axes):
    shape = (2,) * (spatial_axes - 2) + shape
    batch_axes = len(shape) - 1 - spatial_axes
    filters = floats(*[3] * spatial_axes, 4, 2)

    def function(x):
        return call("Conv", x, filters, [1] * filters.ndim, "SAME", batch_dims=batch_axes)

    check(function, floats(*shape), reference=lambda x: tf.nn.convolution(x, filters, padding="SAME"))
