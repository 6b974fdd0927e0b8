import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import floats, integers
from tests.support.oracle import check, convert_function, each
from tflkit.errors import ConversionError


@pytest.mark.parametrize("unknown", [(), True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64])
def test_bitwise(dtype, unknown):
    limits = np.iinfo(dtype)
    x, y = (np.random.default_rng(seed).integers(limits.min, limits.max, 20, dtype) for seed in (0, 1))
    check(each("BitwiseAnd BitwiseOr BitwiseXor"), x[:, None], y, unknown=unknown)
    check(lambda x: [*each("Invert PopulationCount")(x), *(x & mask for mask in (0, 15, 6))], x, unknown=unknown)
    counts = np.arange(max(limits.min, -2), limits.bits + 2).astype(dtype)
    check(each("LeftShift RightShift"), x[:, None], counts, unknown=unknown)


@pytest.mark.parametrize("unknown", [(), (0,)])
def test_bitcast(unknown):
    def function(x):
        others = [tf.bitcast(x, dtype) for dtype in (tf.float32, tf.int32, tf.uint8, tf.int64)]
        return *others, tf.bitcast(tf.cast(x, tf.float16), tf.int16)

    check(function, floats(3, 2), unknown=unknown)
    check(lambda x: tf.bitcast(x, tf.int32), floats(3, dtype=np.float64), unknown=unknown)
    check(lambda x: tf.bitcast(x, tf.float16) * 2, integers(3, low=9000, high=20000, dtype=np.int16), unknown=unknown)


def test_bits_of_a_computed_float64_are_refused():
    with pytest.raises(ConversionError, match="bits of a float64"):
        convert_function(lambda x: tf.bitcast(x * 3, tf.int64), floats(3, dtype=np.float64))
