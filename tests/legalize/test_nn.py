import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import floats, integers
from tests.support.oracle import check

raw = tf.raw_ops
SIZES = pytest.mark.parametrize("unknown", [(), (0, 1, 2)], ids=["fixed", "unknown"])
PADDINGS = pytest.mark.parametrize("padding", ["SAME", "VALID"])


@pytest.mark.parametrize("unknown", [(), (0,), (0, 1, 2)])
@pytest.mark.parametrize("padding", ["SAME", "VALID", [[0, 0], [1, 2], [0, 3], [0, 0]]])
@pytest.mark.parametrize(("strides", "dilations"), [(1, 1), ((2, 3), 1), (1, (2, 3))])
def test_conv2d(strides, dilations, padding, unknown):
    filters = floats(3, 2, 4, 5)
    check(
        lambda x: tf.nn.conv2d(x, filters, strides, padding, dilations=dilations), floats(2, 9, 8, 4), unknown=unknown
    )


def channels_first(function, *inputs, **options):
    """Check `function(x, data_format)` in a layout that TensorFlow's CPU kernels may lack."""

    def reference(x):
        return tf.transpose(function(tf.transpose(x, [0, 2, 3, 1]), "NHWC"), [0, 3, 1, 2])

    check(lambda x: function(x, "NCHW"), *inputs, reference=reference, **options)


@SIZES
@PADDINGS
def test_other_convolutions(padding, unknown):
    def function(x, filters):
        return (
            tf.nn.conv2d(x, floats(3, 2, 2, 6), 2, padding),
            tf.nn.conv2d(x, floats(3, 2, 1, 8), 1, padding),
            tf.nn.conv2d(x, floats(1, 1, 4, 3), 3, padding),
            tf.nn.conv2d(x, tf.reshape(filters, [2, 2, 4, 3]), 1, padding),
            tf.nn.conv2d(tf.stack([x, x + 1]), floats(2, 2, 4, 3), 1, padding),
            tf.nn.conv1d(x[:, 0], floats(3, 4, 2), 2, padding),
            tf.nn.depthwise_conv2d(x, floats(3, 1, 4, 2), [1, 2, 2, 1], padding),
            tf.nn.depthwise_conv2d(x, floats(2, 3, 4, 1), [1, 1, 1, 1], padding, dilations=[2, 2]),
            tf.nn.atrous_conv2d(x, floats(2, 3, 4, 2), 2, padding),
        )

    check(function, floats(2, 7, 8, 4), floats(48), unknown=unknown)


@SIZES
@pytest.mark.parametrize("window", [(1, 3), (2, 1), (2, 2)])
def test_filters_narrower_than_their_stride(window, unknown):
    def function(x):
        depthwise = tf.nn.depthwise_conv2d(x, floats(*window, 4, 1), [1, 3, 3, 1], "SAME")
        return depthwise, tf.nn.conv2d(x, floats(*window, 4, 2), 3, "SAME")

    check(function, floats(2, 6, 7, 4), unknown=unknown)


def test_unknown_channels():
    def function(x):
        return tf.nn.conv2d(x, floats(2, 2, 3, 4), 1, "SAME"), tf.nn.depthwise_conv2d(
            x, floats(2, 2, 3, 2), [1] * 4, "SAME"
        )

    check(function, floats(2, 5, 5, 3), unknown=True)
    check(lambda x: [tf.nn.max_pool(x, 2, 2, "SAME"), tf.nn.bias_add(x, floats(3))], floats(2, 5, 5, 3), unknown=True)


@SIZES
@PADDINGS
def test_three_dimensions(padding, unknown):
    def function(x):
        return (
            tf.nn.conv3d(x, floats(2, 3, 2, 4, 3), [1, 2, 1, 2, 1], padding),
            tf.nn.max_pool3d(x, (2, 3, 2), (2, 1, 2), padding),
            tf.nn.avg_pool3d(x, (3, 2, 1), (2, 2, 1), padding),
            tf.nn.max_pool3d(x, (1, 2, 2), 2, padding),
        )

    check(function, floats(2, 5, 6, 4, 4), unknown=unknown)


def test_grouped_and_dilated_in_three_dimensions():
    x, filters = floats(1, 5, 5, 5, 4), floats(2, 2, 2, 2, 6)

    def reference(x):
        pairs = zip(tf.split(x, 2, -1), tf.split(filters, 2, -1), strict=True)
        return tf.concat([tf.nn.convolution(*pair, padding="SAME", dilations=2) for pair in pairs], -1)

    check(lambda x: tf.nn.conv3d(x, filters, [1] * 5, "SAME", dilations=[1, 2, 2, 2, 1]), x, reference=reference)


@pytest.mark.parametrize("unknown", [(), (0,)])
@pytest.mark.parametrize("padding", ["SAME", "VALID", [[0, 0], [1, 0], [2, 1], [0, 0]]], ids=str)
@pytest.mark.parametrize(("window", "strides"), [((3, 3), 1), ((3, 2), 2), ((1, 2), 3), ((4, 4), (2, 3))])
def test_transposed_convolution(window, strides, padding, unknown):
    filters, shape = floats(*window, 3, 4), [2, 8, 9, 3]
    x = floats(*tf.nn.conv2d(floats(*shape), filters, strides, padding).shape)

    def function(x):
        return tf.nn.conv2d_transpose(x, filters, [tf.shape(x)[0], *shape[1:]], strides, padding)

    check(function, x, unknown=unknown)


def test_transposed_convolution_to_a_computed_size():
    def function(x):
        return tf.nn.conv2d_transpose(x, floats(3, 3, 2, 4), tf.shape(x) * [1, 2, 2, 0] + [0, 0, -1, 2], 2)

    check(function, floats(2, 3, 4, 4), unknown=(0, 1, 2))


@pytest.mark.parametrize(("groups", "dilation"), [(2, 1), (1, 2)])
def test_grouped_or_dilated_transposed_convolution(groups, dilation):
    filters, shape = floats(3, 2, 2, 4), [2, 6, 5, 2 * groups]

    def reference(x):
        with tf.GradientTape() as tape:
            tape.watch(image := tf.zeros(shape))
            pairs = zip(tf.split(image, groups, -1), tf.split(filters, groups, -1), strict=True)
            y = tf.concat([tf.nn.atrous_conv2d(*pair, dilation, "SAME") for pair in pairs], -1)
        return tape.gradient(y, image, x)

    check(
        lambda x: tf.nn.conv2d_transpose(x, filters, shape, 1, dilations=dilation),
        floats(2, 6, 5, 4),
        reference=reference,
    )


@PADDINGS
def test_transposed_convolution_in_three_dimensions(padding):
    filters, shape = floats(2, 3, 2, 3, 4), [2, 5, 6, 4, 3]
    x = floats(*tf.nn.conv3d(floats(*shape), filters, [1, 2, 2, 1, 1], padding).shape)
    check(lambda x: tf.nn.conv3d_transpose(x, filters, shape, (2, 2, 1), padding), x)


@SIZES
@PADDINGS
def test_pools(padding, unknown):
    def function(x):
        settings = [(2, 2), ((3, 2), 1), (1, 2), (2, 3), ((1, 3), (2, 1)), (1, 1), ((7, 8), 1)]
        return [pool(x, *setting, padding) for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d) for setting in settings]

    check(function, floats(2, 7, 8, 3), unknown=unknown)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_other_max_pools(dtype):
    def function(x):
        return (
            tf.nn.max_pool2d(x, 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]]),
            raw.MaxPool(input=x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"),
            raw.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 2, 1, 1], padding="SAME"),
        )

    check(function, (floats(2, 5, 6, 4) * 20 - 30).astype(dtype))


@pytest.mark.parametrize("unknown", [(), (0,)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, layout: tf.nn.conv2d(x, floats(3, 2, 4, 5), (2, 1), "SAME", layout),
        lambda x, layout: tf.nn.depthwise_conv2d(x, floats(3, 2, 4, 2), [1] * 4, "VALID", layout),
        lambda x, layout: tf.nn.max_pool2d(x, (3, 2), (1, 2), "SAME", layout),
        lambda x, layout: tf.nn.avg_pool2d(x, (3, 2), (1, 2), "VALID", layout),
        lambda x, layout: tf.nn.bias_add(x, floats(4), layout),
        lambda x, layout: tf.nn.depth_to_space(x, 2, layout),
        lambda x, layout: tf.nn.space_to_depth(x, 2, layout),
        lambda x, layout: tf.compat.v1.nn.fused_batch_norm(x, floats(4), floats(4, seed=1), data_format=layout)[0],
    ],
)
def test_channels_first(function, unknown):
    channels_first(function, floats(2, 4, 6, 8), unknown=unknown)


@SIZES
@pytest.mark.parametrize(("is_training", "factor"), [(False, 1.0), (True, 1.0), (True, 0.25)])
def test_batch_norm(is_training, factor, unknown):
    parameters = {name: floats(3, seed=seed) ** 2 for seed, name in enumerate(["scale", "offset", "mean", "variance"])}

    def function(x):
        results = raw.FusedBatchNormV3(x=x, **parameters, is_training=is_training, exponential_avg_factor=factor)
        return results[: 5 if is_training else 3]

    check(function, floats(2, 4, 5, 3) + 2, unknown=unknown)


@SIZES
def test_activations_and_norms(unknown):
    def function(x):
        leaky = [tf.nn.leaky_relu(x, alpha) for alpha in (0.0, -0.5, 3.0)]
        softmaxes = tf.nn.softmax(x), tf.nn.softmax(x, 1), tf.nn.log_softmax(x * 50), tf.nn.softmax(x[0, 0, 0])
        return *leaky, *softmaxes, tf.nn.lrn(x), tf.nn.lrn(x, 1, 2.0, 0.5, 0.75), tf.nn.l2_loss(x)

    check(function, floats(2, 3, 4, 5), unknown=unknown)


@SIZES
@pytest.mark.parametrize("flags", [{}, {"align_corners": True}, {"half_pixel_centers": True}], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int32])
def test_resizes(dtype, flags, unknown):
    def function(x):
        sizes = [(7, 3), (1, 1), tf.shape(x)[1:3] * 2]
        return [
            op(images=x, size=size, **flags) for op in (raw.ResizeBilinear, raw.ResizeNearestNeighbor) for size in sizes
        ]

    check(function, integers(2, 4, 5, 3, low=0, high=200, dtype=dtype), unknown=unknown)
