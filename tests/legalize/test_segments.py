import numpy as np
import pytest
import tensorflow as tf
from tensorflow import raw_ops as raw

from tests.support.graphs import floats, integers
from tests.support.oracle import check
from tests.support.runtimes import op_names

unknown_sizes = pytest.mark.parametrize("unknown", [(), (0,)])
WITH_GAPS = np.int32([1, 1, 2, 5, 5, 5])


@unknown_sizes
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
@pytest.mark.parametrize("shape", [(6,), (6, 2, 3)])
def test_sorted(shape, dtype, unknown):
    reductions = [raw.SegmentSum, raw.SegmentProd, raw.SegmentMax, raw.SegmentMin, raw.SegmentMean]
    x = integers(*shape, dtype=dtype)
    check(lambda x, ids: [op(data=x, segment_ids=ids) for op in reductions], x, WITH_GAPS, unknown=unknown)
    check(lambda x: [op(data=x, segment_ids=WITH_GAPS.astype(np.int64)) for op in reductions], x, unknown=unknown)


@unknown_sizes
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32, np.int64])
@pytest.mark.parametrize("ids", [np.int64([3, -1, 0, 3]), np.int32([[0, 4], [4, -2], [1, 1], [0, 0]]), np.int32(2)])
def test_unsorted(ids, dtype, unknown):
    reductions = [raw.UnsortedSegmentSum, raw.UnsortedSegmentProd, raw.UnsortedSegmentMax, raw.UnsortedSegmentMin]

    def reduce_all(x, ids, count):
        return [op(data=x, segment_ids=ids, num_segments=n) for op in reductions for n in (5, count)]

    check(reduce_all, integers(4, 2, 3, dtype=dtype), ids, np.int64(6), unknown=unknown, tolerance=0)


def test_sums_keep_64_bits():
    check(lambda x: tf.math.unsorted_segment_sum(x, [1, -1, 1], 2), np.int64([1 << 40, 5, 3]))


def test_constants_fold():
    def shifted(x):
        return x + tf.math.unsorted_segment_prod(floats(4), [2, -1, 0, 2], 3)

    assert op_names(check(shifted, floats(3))) == ["ADD"]


LOOKUPS = [tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n]


@unknown_sizes
@pytest.mark.parametrize("count", [None, 8])
@pytest.mark.parametrize("shape", [(5,), (5, 3), (5, 2, 2)])
def test_sparse_segments(shape, count, unknown):
    def look_up(table, rows, ids):
        return [op(table, rows, ids, num_segments=count) for op in LOOKUPS]

    model = check(look_up, floats(*shape), np.int64([4, 0, 0, 2, 1, 4]), WITH_GAPS, unknown=unknown)
    assert op_names(model).count("EMBEDDING_LOOKUP_SPARSE") == (3 if len(shape) > 1 else 0)


@pytest.mark.parametrize("count", [None, 2])
def test_no_rows_at_run_time(count):
    def look_up(x, ids):
        ids = tf.boolean_mask(ids, ids > 9)
        sums = tf.math.segment_sum(tf.gather(x, ids), ids)
        return [sums, *(op(x, ids, ids, num_segments=count) for op in LOOKUPS)]

    check(look_up, floats(6, 2), WITH_GAPS)


@pytest.mark.parametrize(("weights", "fused"), [((6, 1), True), ((1, 1), True), ((6, 3), False), ((3,), False)])
def test_only_a_weight_for_each_row_makes_a_lookup(weights, fused):
    def look_up(rows, weights):
        return tf.math.segment_sum(tf.gather(floats(5, 3), rows) * weights, WITH_GAPS)

    model = check(look_up, np.int64([4, 0, 0, 2, 1, 4]), floats(*weights))
    assert ("EMBEDDING_LOOKUP_SPARSE" in op_names(model)) == fused


def test_sparse_segment_gradients():
    gradients = [raw.SparseSegmentSumGrad, raw.SparseSegmentMeanGrad, raw.SparseSegmentSqrtNGrad]

    def differentiate(dy, rows, ids):
        return [op(grad=dy, indices=rows, segment_ids=ids, output_dim0=7) for op in gradients]

    check(differentiate, floats(6, 3), np.int32([4, 0, 0, 2, 1, 4]), WITH_GAPS, unknown=(0,))


@unknown_sizes
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("shape", [(9,), (3, 4)])
def test_bincounts(shape, dtype, unknown):
    def count(values, weights):
        size, none = tf.constant(5, dtype), tf.zeros([0], dtype)
        return [
            raw.Bincount(arr=tf.cast(values, tf.int32), size=5, weights=weights),
            raw.DenseBincount(input=values, size=size, weights=weights),
            raw.DenseBincount(input=values, size=tf.reduce_max(values) + 1, weights=none),
            raw.DenseBincount(input=values, size=size, weights=none, binary_output=True),
        ]

    check(count, integers(*shape, low=0, high=8, dtype=dtype), floats(*shape), unknown=unknown)


@unknown_sizes
def test_sparse_and_ragged_bincounts(unknown):
    def count(indices, values, splits, weights):
        common = {"values": values, "size": 4, "weights": weights}
        return [
            raw.SparseBincount(indices=indices, dense_shape=[4, 3], **common),
            raw.SparseBincount(indices=indices[:, :1], dense_shape=[4], **common),
            raw.RaggedBincount(splits=splits, **common),
        ]

    indices = np.int64([[0, 0], [0, 2], [2, 1], [2, 2], [3, 0]])
    check(count, indices, np.int32([1, 1, 7, 0, 3]), np.int64([0, 0, 2, 2, 5, 5]), floats(5), unknown=unknown)


@unknown_sizes
@pytest.mark.parametrize("partitions", [np.int32([2, 0, 2, 0]), np.int32([[0, 1], [1, 1], [0, 2], [2, 0]])])
def test_partition(partitions, unknown):
    def both_ways(x, given):
        return tf.dynamic_partition(x, given, 3), tf.dynamic_partition(x, partitions, 3)

    check(both_ways, floats(4, 2, 3), partitions, unknown=unknown)


@unknown_sizes
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_stitch_lets_the_last_row_win(dtype, unknown):
    indices = [np.int32(4), np.int32([[0, 2], [4, 1]]), np.int32([3, 0])]

    def both_ways(a, b, c, *given):
        return tf.dynamic_stitch(list(given), [a, b, c]), tf.dynamic_stitch(indices, [a, b, c])

    check(both_ways, *(integers(*ids.shape, 3, dtype=dtype) for ids in indices), *indices, unknown=unknown)
