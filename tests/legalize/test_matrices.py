import numpy as np
import pytest
import tensorflow as tf
from tensorflow import raw_ops as raw

from tests.support.graphs import floats, integers
from tests.support.oracle import check, convert_function
from tests.support.runtimes import op_names
from tflkit import ConversionError

BANDS = [0, 2, -1, (-1, 1), (1, 2), (-2, -1), (-2, 0)]


@pytest.mark.parametrize("unknown", [(), True])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
@pytest.mark.parametrize("shape", [(4, 4), (2, 3, 5), (2, 1, 5, 3)])
def test_band_part(shape, dtype, unknown):
    def bands(x, below, above):
        counts = [(0, 0), (-1, 0), (0, -1), (1, 2), (-1, -1), (below, above), (above, below)]
        return [tf.linalg.band_part(x, *pair) for pair in counts]

    check(bands, integers(*shape, dtype=dtype), np.int64(1), np.int64(-1), unknown=unknown)


def test_band_part_zeroes_infinities():
    check(lambda x: tf.linalg.band_part(x, -1, 0), np.full((3, 3), -np.inf, np.float32))


def test_a_constant_mask_folds():
    assert op_names(check(lambda x: x * tf.linalg.band_part(tf.ones((3, 3)), -1, 0), floats(3, 3))) == ["MUL"]


@pytest.mark.parametrize("unknown", [(), True])
@pytest.mark.parametrize("align", ["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"])
@pytest.mark.parametrize("shape", [(4, 4), (2, 3, 5), (2, 5, 3)])
def test_diagonals(shape, align, unknown):
    def take_and_put(x, background):
        results = []
        for k in BANDS:
            part = tf.linalg.diag_part(x, k=k, padding_value=9, align=align)
            part.set_shape(tf.linalg.diag_part(tf.zeros(shape), k=k).shape)  # TensorFlow cannot trace it otherwise
            sized = tf.linalg.diag(part, k=k, num_rows=shape[-2], num_cols=shape[-1], padding_value=7, align=align)
            target = background if isinstance(k, int) else tf.ensure_shape(background, shape)
            results += [part, sized, tf.linalg.set_diag(target, part, k=k, align=align)]
        return results

    check(take_and_put, floats(*shape), floats(*shape, seed=1), unknown=unknown)


@pytest.mark.parametrize("unknown", [(), (0, 2)])
def test_sizes_that_follow_from_the_diagonals(unknown):
    def build(x):
        options = [{"k": (-1, 0)}, {"k": (1, 2)}, {"k": -2}, {"k": 1, "num_rows": 6}, {"k": (-2, -1), "num_cols": 4}]
        return [tf.linalg.diag(x, **chosen) for chosen in options]

    check(build, integers(3, 2, 4), unknown=unknown)


@pytest.mark.parametrize("unknown", [(), True])
def test_older_forms(unknown):
    def apply(x):
        band = raw.MatrixDiagPartV2(input=x, k=[-1, 1], padding_value=0.0)
        band.set_shape([None, 3, 3])
        return [
            raw.Diag(diagonal=x[0]),
            raw.DiagPart(input=raw.Diag(diagonal=x[0])),
            raw.MatrixDiag(diagonal=x),
            raw.MatrixSetDiag(input=-x, diagonal=raw.MatrixDiagPart(input=x)),
            raw.MatrixSetDiagV2(input=tf.ensure_shape(-x, [2, 3, 4]), diagonal=band, k=[-1, 1]),
            raw.MatrixDiagV2(diagonal=band, k=[-1, 1], num_rows=-1, num_cols=-1, padding_value=1.0),
        ]

    check(apply, floats(2, 3, 4), unknown=unknown)


@pytest.mark.parametrize(("shape", "unknown"), [((1, 1), ()), ((3, 3), ()), ((2, 5, 5), (0,)), ((2, 3, 4, 4), (0,))])
def test_square_matrices(shape, unknown):
    def solve(x, right):
        return [
            tf.linalg.det(x),
            tf.linalg.slogdet(x),
            [tf.linalg.inv(x, adjoint) for adjoint in (False, True)],
            [tf.linalg.solve(x, right, adjoint) for adjoint in (False, True)],
            [
                tf.linalg.triangular_solve(x, right, lower, adjoint)
                for lower in (False, True)
                for adjoint in (False, True)
            ],
            tf.linalg.cholesky(tf.matmul(x, x, transpose_b=True) + np.triu(floats(*shape[-2:]), 1) + np.eye(shape[-1])),
        ]

    check(solve, floats(*shape), floats(*shape[:-1], 2, seed=1), unknown=unknown, tolerance=1e-4)


def test_pivots_and_singular_matrices():
    swapped, singular = [[0, 2, 0], [0, 0, 3], [1e-9, 1, 1]], [[0, 1, 2], [0, 3, 4], [0, 5, 7]]
    check(tf.linalg.inv, np.float32(swapped))
    check(lambda x: (tf.linalg.det(x), tf.linalg.slogdet(x)), np.float32([swapped, singular, np.ones((3, 3))]))


@pytest.mark.parametrize("shape", [(2, 5, 3), (2, 3, 5)])
def test_least_squares(shape):
    def solve(x, y):
        return raw.MatrixSolveLs(matrix=x, rhs=y, l2_regularizer=0.5)

    check(solve, floats(*shape), floats(*shape[:2], 2), unknown=(0,), tolerance=1e-4)


def test_triangular_solve_broadcasts():
    check(tf.linalg.triangular_solve, floats(2, 1, 3, 3), floats(4, 3, 2))


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(("shape", "unknown"), [((4, 4), ()), ((2, 5, 3), (0,)), ((2, 1, 2, 4), ()), ((1, 3), ())])
def test_qr(shape, unknown, full):
    check(lambda x: tf.linalg.qr(x, full), floats(*shape), unknown=unknown)


def test_qr_of_columns_that_need_no_reflection():
    check(tf.linalg.qr, np.float32([np.triu(floats(3, 3)), np.zeros((3, 3))]))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_cross(dtype):
    check(tf.linalg.cross, integers(4, 2, 3, dtype=dtype), integers(4, 2, 3, seed=1, dtype=dtype), unknown=(0,))


def test_large_matrices_are_refused():
    with pytest.raises(ConversionError, match="at most 64"):
        convert_function(tf.linalg.inv, floats(65, 65))
