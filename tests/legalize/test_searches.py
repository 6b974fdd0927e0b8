import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import floats, integers
from tests.support.oracle import call, check

SIZES = pytest.mark.parametrize("unknown", [(), True], ids=["fixed", "unknown"])
TYPES = pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64])


@SIZES
def test_in_top_k(unknown):
    predictions = integers(12, 5, low=0, high=4, dtype=np.float32)
    predictions[0, 1] = np.nan

    def function(predictions, targets):
        return call("InTopK", predictions, targets, 2), call("InTopKV2", predictions, targets, np.int64(3))

    check(function, predictions, integers(12, low=-1, high=6, dtype=np.int64), unknown=unknown)


@SIZES
@TYPES
def test_nth_element(dtype, unknown):
    def function(x, n):
        return call("NthElement", x, 1), call("NthElement", x, n), call("NthElement", x, n, reverse=True)

    check(function, integers(3, 7, dtype=dtype), np.int32(2), unknown=unknown)


def test_top_k_along_an_axis():
    def reference(x):
        values, indices = tf.math.top_k(-tf.transpose(x), 2)
        return -tf.transpose(values), tf.transpose(indices)

    check(lambda x: tf.math.approx_min_k(x, 2, reduction_dimension=0), floats(6, 3), reference=reference)


@SIZES
@TYPES
@pytest.mark.parametrize("length", [5, 64, 77])
def test_sorted_search(length, dtype, unknown):
    def function(rows, values):
        return tf.searchsorted(rows, values), tf.searchsorted(rows, values, "right", tf.int64)

    rows = np.sort(integers(2, length, dtype=dtype))
    check(function, rows, np.tile(np.arange(-11, 12, dtype=dtype), (2, 1)), unknown=unknown)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_bucketize(dtype):
    check(
        lambda x: [call("Bucketize", x, boundaries) for boundaries in ([-3, 0, 0.5, 4], [])],
        integers(5, 6, dtype=dtype),
    )


@SIZES
@TYPES
def test_unique(dtype, unknown):
    def function(x):
        columns = call("UniqueWithCountsV2", tf.reshape(x % 2, [2, 10]), [1])
        return *tf.unique(x), *tf.unique_with_counts(x, tf.int64), *columns, *call("ListDiff", x, x[3:6])

    check(function, integers(20, low=-3, high=4, dtype=dtype), unknown=unknown)


def test_unique_strings():
    check(tf.unique, np.array([b"b", b"a", b"b", b"", b"a"], object))
