import numpy as np
import pytest
import tensorflow as tf

import tflkit
from tests.support.graphs import floats, integers
from tests.support.oracle import check, convert_function

IMAGES = floats(2, 11, 14, 3)
shapes = pytest.mark.parametrize("unknown", [(), (0, 1, 2)])
paddings = pytest.mark.parametrize("padding", ["SAME", "VALID"])


@shapes
@paddings
@pytest.mark.parametrize(
    ("sizes", "strides", "rates"),
    [((3, 2), (1, 1), (1, 1)), ((4, 4), (4, 2), (1, 1)), ((2, 3), (2, 3), (3, 2)), ((1, 2), (3, 4), (1, 1))],
)
def test_image_patches(sizes, strides, rates, padding, unknown):
    unknown = unknown[:1] if padding == "SAME" and sizes < (2, 2) else unknown  # gaps between windows need a size
    steps = [[1, *pair, 1] for pair in (sizes, strides, rates)]
    check(lambda x: tf.image.extract_patches(x, *steps, padding), IMAGES, unknown=unknown)


@shapes
@paddings
def test_volume_patches(padding, unknown):
    volumes = integers(2, 5, 6, 7, 2)
    check(lambda x: tf.extract_volume_patches(x, [1, 2, 3, 2, 1], [1, 2, 1, 2, 1], padding), volumes, unknown=unknown)


@shapes
@paddings
@pytest.mark.parametrize("make", [floats, integers])
@pytest.mark.parametrize(("strides", "rates"), [((1, 1), (2, 1)), ((3, 2), (1, 1))])
def test_dilation_and_erosion(strides, rates, make, padding, unknown):
    given = make(3, 2, 3), [1, *strides, 1], padding, "NHWC", [1, *rates, 1]
    check(lambda x: [tf.nn.dilation2d(x, *given), tf.nn.erosion2d(x, *given)], make(2, 8, 9, 3), unknown=unknown)


@shapes
@paddings
@pytest.mark.parametrize(("size", "stride", "with_batch"), [(2, 2, False), ((3, 4), (2, 1), True)])
def test_max_pool_with_argmax(size, stride, with_batch, padding, unknown):
    def pool(x):
        return tf.nn.max_pool_with_argmax(x, size, stride, padding, include_batch_in_index=with_batch)

    check(pool, np.round(IMAGES), unknown=unknown)


@pytest.mark.parametrize("pool", [tf.nn.fractional_max_pool, tf.nn.fractional_avg_pool])
@pytest.mark.parametrize("pseudo_random", [False, True])
@pytest.mark.parametrize("overlapping", [False, True])
@pytest.mark.parametrize(("ratios", "seed"), [((1, 2), 0), ((1.44, 1.73), 7), ((2.5, 1.2), 123456)])
def test_fractional_pools(ratios, seed, overlapping, pseudo_random, pool):
    check(lambda x: pool(x, [1, *ratios, 1], pseudo_random, overlapping, seed), IMAGES, unknown=(0,))


def test_fractional_pool_with_random_regions_is_refused():
    with pytest.raises(tflkit.ConversionError, match="seed"):
        convert_function(lambda x: tf.nn.fractional_max_pool(x, [1, 1.44, 1.44, 1]), IMAGES)
