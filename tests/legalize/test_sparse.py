import numpy as np
import pytest
import tensorflow as tf
from tensorflow import raw_ops as raw

from tests.support.graphs import floats, integers
from tests.support.oracle import check
from tests.support.runtimes import op_names

pytestmark = pytest.mark.parametrize("unknown", [(), (0,)])
INDICES = np.int64([[0, 1], [0, 3], [2, 0], [2, 1], [2, 2], [4, 3]])
SHUFFLED = INDICES[[3, 0, 5, 2, 1, 4]]
SHAPE = np.int64([6, 4])


def check_sparse(function, indices, values, unknown):
    """`function` gets a sparse tensor whose shape is constant, or else is an input."""

    def apply(indices, values, shape):
        results = function(tf.SparseTensor(indices, values, tf.ensure_shape(shape, [2]) if unknown else SHAPE))
        return tf.nest.flatten(results, expand_composites=True)

    return check(apply, indices, values, SHAPE, unknown=unknown)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8, bool])
def test_to_dense(dtype, unknown):
    def to_dense(x):
        return tf.sparse.to_dense(x), tf.sparse.to_dense(x, tf.ones([], dtype))

    check_sparse(to_dense, INDICES, integers(6, low=0, dtype=dtype), unknown)


def test_to_dense_with_repeats_and_scalars(unknown):
    def to_dense(indices, values):
        common = {"output_shape": [5], "default_value": 0.0, "validate_indices": False}
        return [
            raw.SparseToDense(sparse_indices=indices, sparse_values=values, **common),
            raw.SparseToDense(sparse_indices=indices, sparse_values=values[0], **common),
            raw.SparseToDense(sparse_indices=indices[0], sparse_values=values[0], **common),
        ]

    check(to_dense, np.int32([3, 1, 3]), floats(3), unknown=unknown)


def test_reshape(unknown):
    def reshape(x):
        shapes = [[6, 4], [-1], [2, -1, 3], [x.indices[0, 1] * -1, 8], [x.indices[1, 1], -1]]
        return [raw.SparseReshape(input_indices=x.indices, input_shape=x.dense_shape, new_shape=to) for to in shapes]

    check_sparse(reshape, INDICES, floats(6), unknown)


def test_reorder(unknown):
    check_sparse(tf.sparse.reorder, SHUFFLED, floats(6), unknown)


@pytest.mark.parametrize("indices", [INDICES, SHUFFLED, np.int64([[row, 0] for row in range(6)])])
@pytest.mark.parametrize("smallest", [-99, 99])
def test_fill_empty_rows(indices, smallest, unknown):
    def fill(x):
        x = tf.sparse.retain(x, x.values > smallest)
        return raw.SparseFillEmptyRows(indices=x.indices, values=x.values, dense_shape=x.dense_shape, default_value=7)

    check_sparse(fill, indices, integers(6), unknown)


def test_fill_empty_rows_gradient(unknown):
    def differentiate(places, dy):
        return raw.SparseFillEmptyRowsGrad(reverse_index_map=places, grad_values=dy)

    check(differentiate, np.int64([0, 3, 1]), floats(5), unknown=unknown)


def test_concat_and_slice(unknown):
    def rearrange(x):
        slices = [
            tf.sparse.slice(x, start, size) for start, size in (([1, 1], [2, 2]), ([2, 0], [9, 9]), ([5, 0], [1, 4]))
        ]
        return slices, tf.sparse.concat(-1, [x, x * 2.0, x]), tf.sparse.concat(0, [x, x])

    check_sparse(rearrange, INDICES, floats(6), unknown)


def test_ragged_ops(unknown):
    def apply(values, outer, inner, chosen):
        nested = tf.RaggedTensor.from_nested_row_splits(values, [outer, inner], validate=False)
        ranges = [
            tf.ragged.range(chosen),
            tf.ragged.range(9, chosen, -2),
            tf.ragged.range(chosen, 1),
            tf.ragged.range(3),
        ]
        return tf.nest.flatten([nested.to_sparse(), tf.gather(nested, chosen), ranges], expand_composites=True)

    check(
        apply, floats(7), np.int64([0, 2, 2, 5]), np.int64([0, 1, 4, 4, 6, 7]), np.int32([2, 1, 0, 2]), unknown=unknown
    )


def test_products_and_sums(unknown):
    def combine(x):
        multiply = tf.sparse.sparse_dense_matmul
        return [
            multiply(x, floats(4, 3)),
            multiply(x, floats(2, 6), adjoint_a=True, adjoint_b=True),
            tf.sparse.add(x, tf.constant(floats(6, 4))),
            (x * floats(6, 1)).values,
            (x / floats(4)).values,
            raw.SparseDenseCwiseAdd(sp_indices=x.indices, sp_values=x.values, sp_shape=x.dense_shape, dense=2.0),
            tf.sparse.reduce_sum(x, -1),
            tf.sparse.reduce_sum(x, 0, keepdims=True),
            tf.sparse.reduce_sum(x, [0, 1]),
            tf.sparse.reduce_max(x, 1),
            tf.sparse.softmax(x),
        ]

    check_sparse(combine, INDICES, floats(6), unknown)


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("look_up", [tf.nn.embedding_lookup_sparse, tf.nn.safe_embedding_lookup_sparse])
def test_embeddings(look_up, weighted, combiner, unknown):
    def embed(ids):
        weights = ids.with_values(tf.constant([1, 0.5, 2, -2, 0, 3])) if weighted else None
        return look_up(tf.constant(floats(9, 4)), ids, weights, combiner=combiner)

    model = check_sparse(embed, INDICES, np.int64([8, 1, 1, 4, 0, 8]), unknown)
    assert "EMBEDDING_LOOKUP_SPARSE" in op_names(model)


@pytest.mark.parametrize("shape", [None, [2, 2, None], [7, None, 4]])
@pytest.mark.parametrize("partition", ["row_splits", "value_rowids"])
def test_ragged_to_dense(partition, shape, unknown):
    outer, inner = {
        "row_splits": ([0, 2, 2, 5], [0, 1, 4, 4, 6, 7]),
        "value_rowids": ([0, 0, 2, 2, 2], [0, 1, 1, 1, 3, 3, 4]),
    }[partition]
    build = getattr(tf.RaggedTensor, f"from_{partition}")

    def to_dense(values, outer, inner):
        nested = build(build(values, inner, validate=False), outer, validate=False)
        return nested.to_tensor(-1.0, shape=shape and [*shape, 2]), build(
            values[:, 0], inner, validate=False
        ).to_tensor()

    check(to_dense, floats(7, 2), np.int64(outer), np.int64(inner), unknown=unknown)


@pytest.mark.parametrize("threshold", [0, 3])
def test_sum_of_sparse_tensors(threshold, unknown):
    def function(x, y):
        total = tf.sparse.add(tf.sparse.from_dense(x), tf.sparse.from_dense(y), threshold)
        return total.indices, total.values, total.dense_shape

    check(function, np.float32([[1, 0, 2], [0, 0, 4]]), np.float32([[-1, 1, 0], [2, 0, 4]]), unknown=unknown)
