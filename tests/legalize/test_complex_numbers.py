import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import complexes, floats, integers
from tests.support.oracle import check
from tests.support.runtimes import op_names

UNARY = [
    *("Angle", "Cos", "Cosh", "Exp", "Expm1", "Inv", "Log", "Log1p", "Neg", "OnesLike", "Reciprocal", "Rsqrt"),
    *("Sigmoid", "Sign", "Sin", "Sinh", "Sqrt", "Square", "Tan", "Tanh", "ZerosLike", "ComplexAbs"),
]


@pytest.mark.parametrize("unknown", [(), True])
def test_functions(unknown):
    def functions(z):
        named_x = [getattr(tf.raw_ops, name)(x=z) for name in UNARY if name != "Angle"]
        return [*named_x, tf.math.angle(z), tf.math.real(z), tf.math.imag(z), tf.math.conj(z)]

    check(functions, complexes(3, 5), unknown=unknown)


def test_functions_at_zero_and_on_the_axes():
    z = np.array([0, 1, -4, 2j, -2j, complex(-4, -0.0)], np.complex64)
    check(lambda z: [tf.sqrt(z), tf.sign(z), tf.abs(z), tf.math.angle(z), z**2, z**2.5], z)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_magnitudes_do_not_overflow(scale):
    x, y = complexes(7) * np.float32(scale), complexes(7, seed=1) * np.float32(scale)
    check(lambda x, y: [tf.math.log(tf.abs(x)), tf.sign(x)], x, y)
    check(lambda x, y: x / y, x, y, reference=lambda x, y: (x.numpy().astype(complex) / y.numpy()).astype(np.complex64))


@pytest.mark.parametrize("unknown", [(), (0,)])
def test_arithmetic(unknown):
    def arithmetic(x, y):
        gaps = y * tf.constant([0, 1, 1, 0], y.dtype)
        safe = [tf.math.divide_no_nan(x, gaps), tf.math.multiply_no_nan(x, gaps)]
        compared = [tf.equal(y, gaps), tf.not_equal(y, gaps), tf.math.squared_difference(x, y)]
        return [x + y, x - y, x * y, x / y, x**y, x * (2 - 1j), 1j / x, tf.add_n([x, x, -x]), *safe, *compared]

    check(arithmetic, complexes(3, 1), complexes(3, 4), unknown=unknown)


def test_real_operands_cost_no_complex_product():
    model = check(lambda z, gain: tf.math.imag(z * tf.cast(gain, tf.complex64)), complexes(4, 3), floats(3))
    assert op_names(model) == ["IMAG", "MUL"]


@pytest.mark.parametrize("unknown", [(), (0,)])
def test_linear_ops(unknown):
    def moves(z, indices):
        real = tf.complex(tf.math.real(z), 0.0)
        return [
            *(tf.reshape(z, [-1, 2]), tf.transpose(z), tf.linalg.adjoint(z), z[1:, ::-2], z[:, None], tf.shape(z)),
            *(tf.concat([z, real], 1), tf.stack([real, real]), *tf.split(z, 2, 1), *tf.unstack(z, axis=1)),
            *(tf.pad(z, [[1, 0], [0, 2]], constant_values=1j), tf.pad(real, [[1, 0], [0, 2]]), tf.tile(z, [2, 1])),
            *(tf.gather(z, indices, axis=1), tf.where(tf.math.real(z) > 0, z, 2j), tf.reverse(z, [1])),
            *(tf.reduce_sum(z, 0), tf.reduce_mean(z), tf.reduce_prod(z, 1), tf.cumsum(z, 1), tf.fill([2], z[0, 0])),
            tf.boolean_mask(z, tf.math.imag(z) > 0) * 1j,
        ]

    check(moves, complexes(3, 4), integers(3, low=0, high=4), unknown=unknown)


@pytest.mark.parametrize("unknown", [(), (0,)])
def test_products(unknown):
    weights = complexes(4, 5)

    def products(x, y):
        adjoints = [tf.matmul(x, y, adjoint_a=True), tf.matmul(x, y, adjoint_b=True)]
        plain = [x @ weights, tf.matmul(x[0], y[1], transpose_b=True)]
        return [*adjoints, *plain, tf.einsum("bij,bkj->bik", x, y), tf.einsum("bij->j", x)]

    check(products, complexes(2, 3, 4), complexes(2, 3, 4, seed=1), unknown=unknown)


def test_casts_and_construction():
    def casts(z, x, n):
        narrow = [tf.cast(z, tf.float32), tf.cast(z * 5, tf.int32), tf.cast(z, tf.complex128)]
        return [
            *narrow,
            tf.cast(n, tf.complex64),
            tf.complex(x, x[:1]),
            tf.complex(1.0, x),
            tf.constant([1 + 2j], z.dtype),
        ]

    check(casts, complexes(4), floats(2, 4), integers(3))


def test_double_precision_keeps_its_interface():
    z = complexes(2, 8).astype(np.complex128)
    check(lambda z: [z * (1 + 2j), tf.abs(z), tf.signal.fft(z), tf.signal.irfft(z), tf.signal.rfft(tf.abs(z))], z)


@pytest.mark.parametrize("steps", [0, 3])
def test_calls_branches_and_loops(steps):
    def iterate(x, c, steps):
        square = tf.function(lambda z: z * z + c)
        _, z = tf.while_loop(lambda i, _: i < steps, lambda i, z: (i + 1, square(z)), (0, tf.cast(x, c.dtype)))
        return tf.cond(steps > 1, lambda: z * 1j, lambda: tf.cast(x, c.dtype))

    check(iterate, floats(4) / 2, complexes(4) / 2, np.int32(steps))


def test_rarer_linear_ops():
    def moves(z):
        scattered = tf.tensor_scatter_nd_update(z, [[1]], z[:1]), tf.math.unsorted_segment_sum(z, [1, 0, 1], 2)
        diagonals = tf.linalg.diag(z), tf.linalg.diag_part(z), tf.linalg.band_part(z, 0, 1), tf.linalg.trace(z)
        return *scattered, *diagonals, tf.signal.fftshift(z), tf.one_hot([1, 0], 3, z[0, 0], z[0, 1])

    check(moves, complexes(3, 3))


def test_bitcasts():
    check(lambda z, x: [tf.bitcast(z, tf.float32), tf.bitcast(x, tf.complex64) * z], complexes(3), floats(3, 2))


def test_scalars():
    check(lambda z: z * z, np.complex64(1 - 2j))
