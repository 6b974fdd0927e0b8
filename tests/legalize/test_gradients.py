from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from tensorflow import raw_ops as raw

from tests.support.graphs import floats, integers
from tests.support.oracle import check, convert_function
from tests.support.runtimes import assert_close, op_names, run_everywhere

unknown_sizes = pytest.mark.parametrize("unknown", [(), (0,)])


def gradients(function):
    """The gradients of a loss that weights each of `function`'s results differently."""

    def differentiate(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = function(*inputs)
        weights = tf.reshape(tf.sin(tf.cast(tf.range(tf.size(y)), tf.float32)), tf.shape(y))
        return [tf.convert_to_tensor(gradient) for gradient in tape.gradient(y, inputs, weights)]

    return differentiate


def check_by_image(function, images, *weights, unknown=(), reference=None):
    """Like `check` on the gradients, but only the images have unknown sizes."""

    def with_weights(forward):
        return lambda x: gradients(forward)(x, *map(tf.constant, weights))

    check(with_weights(function), images, unknown=unknown, reference=reference and with_weights(reference))


def to_channels_first(x):
    return tf.transpose(x, [0, x.shape.rank - 1, *range(1, x.shape.rank - 1)])


def to_channels_last(x):
    return tf.transpose(x, [0, *range(2, x.shape.rank), 1])


@unknown_sizes
def test_elementwise(unknown):
    nn = tf.nn
    anywhere = [nn.relu, nn.relu6, nn.elu, nn.selu, nn.softplus, nn.softsign, nn.leaky_relu, tf.sigmoid, tf.tanh]
    positive = [tf.sqrt, tf.math.rsqrt, tf.math.reciprocal, lambda x: raw.Inv(x=x)]
    x = np.append(floats(20) * 4, np.float32([0, 6, -30, 30])).reshape(6, 4)
    check(lambda x: [gradients(function)(x) for function in anywhere], x, unknown=unknown)
    check(lambda x: [gradients(function)(x) for function in positive], np.abs(x) + 0.5, unknown=unknown)


@pytest.mark.parametrize("options", [{}, {"num_bits": 3, "narrow_range": True}])
def test_fake_quantization(options):
    def differentiate(x, low, high):
        quantization = tf.quantization
        return [
            gradients(lambda x: quantization.fake_quant_with_min_max_args(x, -0.4, 1.0, **options))(x),
            gradients(partial(quantization.fake_quant_with_min_max_vars, **options))(x, low[0], high[0]),
            gradients(partial(quantization.fake_quant_with_min_max_vars, **options))(x, low[0] * 0, high[0] * 0),
            gradients(partial(quantization.fake_quant_with_min_max_vars_per_channel, **options))(x, low, high),
        ]

    check(differentiate, floats(30, 3), np.float32([-0.5, 0.2, -2]), np.float32([0.7, 1, -1]), unknown=(0,))


@unknown_sizes
def test_cross_entropy(unknown):
    logits, labels = floats(5, 7) * 30, np.abs(floats(5, 7, seed=1))
    for given in (labels, labels[:1]):
        check(lambda x, y: raw.SoftmaxCrossEntropyWithLogits(features=x, labels=y), logits, given, unknown=unknown)
    for dtype in (np.int32, np.int64):
        classes = integers(5, low=0, high=7, dtype=dtype)
        check(
            lambda x, y: raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=y), logits, classes, unknown=unknown
        )


SHAPE_PAIRS = [((2, 3), (2, 3)), ((1, 3), (1, 3)), ((2, 1, 4), (3, 1)), ((1, 3), (4, 3)), ((3,), (1, 1, 3)), ((), (2,))]


@pytest.mark.parametrize("unknown", [(), (0,), True])
@pytest.mark.parametrize(("first", "second"), SHAPE_PAIRS)
def test_broadcasting(first, second, unknown):
    def axes(x, y):
        return raw.BroadcastGradientArgs(s0=tf.shape(x), s1=tf.shape(y))

    def summed_without_axes(x, y):
        return tf.reshape(tf.reduce_sum(x * y, axes(x, y)[0]), tf.shape(x))

    def everything(x, y):
        return axes(x, y), gradients(tf.multiply)(x, y), summed_without_axes(x, y)

    check(everything, floats(*first), floats(*second, seed=1), unknown=unknown)


@pytest.mark.parametrize("unknown", [(), (0,), True])
@pytest.mark.parametrize("second", [(4, 5), (1, 4, 5), (2, 4, 5)])
def test_matrix_products_broadcast_their_batch(second, unknown):
    check(gradients(lambda x, y: raw.BatchMatMulV2(x=x, y=y)), floats(2, 3, 4), floats(*second), unknown=unknown)


def test_an_unknown_batch_needs_no_axes_at_run_time():
    def offset_gradient(x):
        return tf.reduce_sum(x, raw.BroadcastGradientArgs(s0=tf.shape(x), s1=[3])[1], keepdims=True)

    assert op_names(check(offset_gradient, floats(4, 3), unknown=(0,))) == ["SUM"]


ARRAY_FUNCTIONS = {
    "slices": lambda x: x[1:, ::2, -1],
    "backwards": lambda x: x[::-1, 3:0:-2],
    "masks": lambda x: x[None, 1, ..., None, 1:3],
    "nothing": lambda x: x[:, 2:2],
    "computed": lambda x: x[:, : tf.shape(x)[0] - 1, tf.shape(x)[0]],
    "concat": lambda x: tf.concat([x, x[:, :2] * 2, x[:, :1]], -2),
    "concat_batch": lambda x: tf.concat([x, x * 2], 0),
    "sum": lambda x: tf.reduce_sum(x, [0, -1]),
    "mean": lambda x: tf.reduce_mean(x, 1),
    "max": lambda x: tf.reduce_max(x, -1),
    "reflect": lambda x: tf.pad(x, [[1, 0], [2, 3], [0, 0]], "REFLECT"),
    "symmetric": lambda x: tf.pad(x, [[0, 0], [4, 1], [2, 2]], "SYMMETRIC"),
    "gather": lambda x: tf.gather(x, [2, 0, 2]),
    "gather_inner": lambda x: tf.gather(x, [2, 0, 2], axis=1),
    "bias": lambda x: tf.nn.bias_add(x, x[0, 0]),
    "bias_channels_first": lambda x: tf.nn.bias_add(x, x[0, :, 0], "NCHW"),
}


@unknown_sizes
@pytest.mark.parametrize("name", ARRAY_FUNCTIONS)
def test_array_ops(name, unknown):
    check(gradients(ARRAY_FUNCTIONS[name]), floats(3, 4, 5), unknown=unknown)


@pytest.mark.parametrize("unknown", [(), (0, 1, 2)])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("pool", [tf.nn.max_pool, tf.nn.avg_pool])
@pytest.mark.parametrize(("window", "strides"), [((2, 2), (2, 2)), ((3, 4), (2, 1)), ((2, 3, 2), (1, 2, 2))])
def test_pools(window, strides, pool, padding, unknown):
    # TensorFlow's own kernels disagree about ties in three dimensions.
    x = integers(2, 7, 6, 3, low=-2, high=2, dtype=np.float32) if len(window) == 2 else floats(2, 7, 6, 5, 3)
    check(gradients(lambda x: pool(x, window, strides, padding)), x, unknown=unknown)


def test_other_pool_forms():
    def pooled(x, **options):
        return tf.nn.max_pool2d(x, 2, 3, "SAME", **options) + tf.nn.avg_pool2d(x, 3, 3, "SAME", **options)

    def channels_first(x):
        return to_channels_last(pooled(to_channels_first(x), data_format="NCHW"))

    x = floats(2, 7, 6, 3)
    check_by_image(channels_first, x, reference=pooled)
    check_by_image(lambda x: tf.nn.max_pool2d(x, 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]]), x)
    check_by_image(lambda x: raw.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 1, 2, 1], padding="SAME"), x)


@pytest.mark.parametrize("unknown", [(), (0,), (0, 1, 2)])
@pytest.mark.parametrize("padding", ["SAME", "VALID", [[0, 0], [1, 2], [0, 3], [0, 0]]])
@pytest.mark.parametrize("stride", [1, 2])
def test_convolutions(stride, padding, unknown):
    x, steps = floats(2, 9, 8, 3), [1, stride, stride, 1]
    check_by_image(lambda x, w: tf.nn.conv2d(x, w, steps, padding), x, floats(3, 2, 3, 4), unknown=unknown)
    filters = floats(3, 2, 3, stride)
    check_by_image(lambda x, w: tf.nn.depthwise_conv2d(x, w, steps, padding), x, filters, unknown=unknown)


@unknown_sizes
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_3d_convolutions(padding, unknown):
    def convolve(x, filters):
        return tf.nn.conv3d(x, filters, [1, 1, 2, 3, 1], padding)

    check_by_image(convolve, floats(2, 4, 6, 7, 2), floats(2, 3, 2, 2, 3), unknown=unknown)


@pytest.mark.parametrize(("convolve", "depth"), [(raw.Conv2D, 4), (raw.Conv2D, 2), (raw.DepthwiseConv2dNative, 4)])
def test_dilated_grouped_channels_first_filters(convolve, depth):
    def native(x, filters):
        options = {"strides": [1] * 4, "dilations": [1, 1, 2, 2], "padding": "SAME", "data_format": "NCHW"}
        return to_channels_last(convolve(input=to_channels_first(x), filter=filters, **options))

    def from_plain_ops(x, filters):
        if convolve is raw.DepthwiseConv2dNative:
            return tf.nn.depthwise_conv2d(x, filters, [1] * 4, "SAME", dilations=[2, 2])
        pairs = zip(tf.split(x, 4 // depth, -1), tf.split(filters, 4 // depth, -1), strict=True)
        return tf.concat([tf.nn.atrous_conv2d(*pair, 2, "SAME") for pair in pairs], -1)

    check_by_image(native, floats(2, 7, 6, 4), floats(3, 2, depth, 2), reference=from_plain_ops)


@unknown_sizes
@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize("is_training", [True, False])
def test_batch_norm(is_training, data_format, unknown):
    mean, variance = floats(3, seed=3), np.abs(floats(3, seed=4))

    def normalize(x, scale, offset):
        statistics = (None, None) if is_training else (mean, variance)
        return tf.compat.v1.nn.fused_batch_norm(x, scale, offset, *statistics, 0.01, data_format, is_training)[0]

    check_by_image(normalize, floats(2, 3, 4, 3) + 2, floats(3), floats(3, seed=1), unknown=unknown)


def test_local_response_norm():
    check_by_image(lambda x: tf.nn.lrn(x, 2, 1.5, 0.3, 0.75), floats(2, 3, 2, 7), unknown=(0,))


@pytest.mark.parametrize("unknown", [(), (0, 1, 2)])
@pytest.mark.parametrize("flags", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
@pytest.mark.parametrize("resize", [raw.ResizeBilinear, raw.ResizeNearestNeighbor, raw.ResizeBicubic])
def test_resizes(resize, flags, unknown):
    check(gradients(lambda x: resize(images=x, size=[11, 4], **flags)), floats(2, 5, 7, 3), unknown=unknown)


def test_one_model_differentiates_any_batch():
    filters, weights = floats(3, 3, 1, 4), floats(36, 5)

    def step(x):
        def loss(filters, weights):
            features = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, filters, 1, "SAME")), 2, 2, "VALID")
            return tf.reduce_mean(tf.square(tf.reshape(features, [-1, 36]) @ weights - x[:, 0, :5, 0]))

        return tf.gradients(loss(*(both := [tf.constant(filters), tf.constant(weights)])), both)

    model = convert_function(step, floats(2, 6, 6, 1), unknown=(0,))
    for x in (floats(1, 6, 6, 1), floats(5, 6, 6, 1)):
        for runtime, got in run_everywhere(model, x).items():
            assert_close(got, tf.function(step, autograph=False)(x), label=runtime)
