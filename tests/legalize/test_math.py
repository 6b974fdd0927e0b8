import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import floats, integers
from tests.support.oracle import call, check, each
from tests.support.runtimes import op_names

raw = tf.raw_ops
SIZES = pytest.mark.parametrize("unknown", [(), True], ids=["fixed", "unknown"])
INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.int64]


@SIZES
@pytest.mark.parametrize("shape", [(), (3, 5), (2, 1, 3, 2, 1, 2, 2)], ids=len)
def test_unary(shape, unknown):
    x = floats(*shape) * 3
    check(each("Abs Ceil Cos Erf Erfc Exp Expm1 Floor Inv Neg Reciprocal Rint Round Sigmoid"), x, unknown=unknown)
    check(each("Sign Sin Square Tanh Elu Relu Relu6 Selu Softplus Softsign LeakyRelu"), x, unknown=unknown)
    check(each("Log Log1p Rsqrt Sqrt"), np.abs(x), unknown=unknown)


def test_the_reciprocal_root_of_zero_is_infinite():
    def normalize_degrees(degrees):
        factors = tf.math.rsqrt(degrees)
        return tf.where(tf.math.is_inf(factors), 0.0, factors), tf.minimum(factors, 5.0)

    check(normalize_degrees, np.float32([0, 1, 4, 0, 9]))


def test_a_reciprocal_root_with_an_epsilon_is_one_op():
    model = check(lambda x: [tf.math.rsqrt(x + 1e-6), tf.math.rsqrt(tf.maximum(1e-12, x))], np.float32([0, 1, 4]))
    assert sorted(op_names(model)) == ["ADD", "MAXIMUM", "RSQRT", "RSQRT"]


@SIZES
@pytest.mark.parametrize("shapes", [((), ()), ((4, 1), (3,)), ((2, 1, 3, 2, 2, 1), (3, 1, 1, 1, 2))], ids=str)
def test_binary(shapes, unknown):
    x, y = floats(*shapes[0]), floats(*shapes[1], seed=1)
    check(each("Add AddV2 Sub Mul Div RealDiv DivNoNan FloorDiv FloorMod SquaredDifference"), x, y, unknown=unknown)
    check(each("Maximum Minimum Equal NotEqual Less LessEqual Greater GreaterEqual"), x, y, unknown=unknown)
    check(each("Pow"), np.abs(x), y, unknown=unknown)
    check(lambda x, y: [x & y, x | y, ~x, tf.equal(x, y)], x > 0, y > 0, unknown=unknown)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_round_as_in_tensorflow(dtype):
    limits = np.iinfo(dtype)
    x = integers(50, low=limits.min, high=limits.max, dtype=dtype)
    y = integers(50, low=max(limits.min, -100), high=100, dtype=dtype) | 2
    y[y == -1] = 5
    check(each("AddV2 Sub Mul Div FloorDiv FloorMod Maximum Minimum Less GreaterEqual Equal"), x, y)
    check(each("Square Relu Relu6" + (" Abs Neg Sign" if limits.min else "")), x)
    check(lambda x, y: [tf.add_n([x, y, x]), tf.clip_by_value(x, 3, 99), tf.where(x > y, x, y)], x, y)


def test_powers():
    check(lambda x: [x**2, x**3, x**0.0, x**-1.0, x**1.0], floats(9))
    check(tf.pow, np.float32([-2, -2, 0, 0, -1.5, 4]), np.float32([3, 2, 0, 2, 0.5, 0.5]))
    check(tf.pow, np.int64([3, -7, -1, 2, 0]), np.int64([39, 21, 101, 62, 0]))
    check(tf.pow, np.int32([3, -7, 0]), np.int32([19, 3, 0]))


def test_halves_round_to_even():
    check(each("Round Rint"), np.arange(-4, 4, 0.5, np.float32))


def test_nan_is_passed_on():
    x = np.float32([np.nan, 1, -1, np.nan] * 5)
    check(each("Abs Ceil Cos Erf Exp Expm1 Floor Neg Round Sin Square Sqrt Softplus Softsign"), x)
    check(lambda x: [x + 1, 2 * x, x / 3, x < 1, x != x, tf.where(x > 0, x, 0), tf.reduce_sum(x)], x)


def test_infinities_saturate():
    check(each("Abs Erf Erfc Exp Neg Sigmoid Sign Tanh Relu6 Floor"), np.float32([np.inf, -np.inf, 0, 100, -100]))


def test_small_arguments_keep_their_digits():
    for scale in (1e-3, 1e-10):
        check(each("Log1p Expm1 Erf"), floats(20) * np.float32(scale))
    check(each("Softplus"), np.float32([-12, -12.5, -13]), tolerance=1e-4)
    check(each("Erfc"), np.float32([3, 3.1, 3.2]), tolerance=1e-4)


def test_zero_divisors():
    check(each("DivNoNan"), np.float32([1, 0, np.inf, 6]), np.float32([0, 0, 0, 3]))


def test_comparing_shapes_that_do_not_fit():
    def function(x, y):
        return [call(name, x, y, incompatible_shape_error=False) for name in ("Equal", "NotEqual")]

    check(function, integers(3), integers(4))
    check(function, integers(3), integers(4, 1))


@SIZES
def test_select(unknown):
    x, y = floats(3, 4), floats(3, 4, seed=1)
    for condition in (np.array(True), floats(3) > 0, x > 0):
        check(each("Select"), condition, x, y, unknown=unknown)
    check(each("SelectV2"), floats(2, 1, 1) > 0, x, floats(4), unknown=unknown)


@pytest.mark.parametrize("source", [np.bool_, np.uint8, np.int16, np.int64, np.uint64, np.float16, np.float64])
def test_cast(source):
    targets = (tf.bool, tf.int8, tf.uint16, tf.uint32, tf.int64, tf.uint64, tf.float16, tf.float32, tf.float64)
    check(lambda x: [tf.cast(x, target) for target in targets], (np.arange(20) * 2.75).astype(source))


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.parametrize("narrow", [tf.float16, tf.bfloat16], ids=repr)
def test_narrow_floats_keep_their_rounding(narrow, truncate):
    def function(x):
        return tf.cast(raw.Cast(x=x, DstT=narrow, Truncate=truncate), tf.float32)

    check(function, floats(50), tolerance=0)


def test_bfloat16_meets_other_types():
    weights = floats(4, dtype=ml_dtypes.bfloat16)
    check(lambda x: tf.cast(tf.cast(x, tf.bfloat16) * weights * 0 + 3, tf.int32), integers(4))


def test_float64_keeps_its_interface_and_is_noted():
    model = check(lambda x: tf.tanh(x @ floats(3, 2, dtype=np.float64)), floats(2, 3, dtype=np.float64))
    assert any("float32" in note for note in model.notes)
    assert any("float32" in note for note in check(lambda x: tf.cast(x, tf.float64) / 3, integers(4)).notes)


@SIZES
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int32, np.int64])
def test_reductions(dtype, unknown):
    def function(x):
        settings = [([], False), (0, False), ([-1, 0], True), ([0, 1, 2], False), ([1], True)]
        names = ["Sum", "Mean", "Prod", "Max", "Min"]
        return [call(name, x, axes, keep_dims=keep) for name in names for axes, keep in settings]

    check(function, integers(2, 3, 4, low=-3, high=4).astype(dtype), unknown=unknown)


@SIZES
def test_logical_reductions(unknown):
    check(
        lambda x: [tf.reduce_all(x, 1), tf.reduce_any(x), tf.reduce_any(x, 0, True)], floats(4, 2) > 0, unknown=unknown
    )


def test_reductions_of_nothing():
    def function(x):
        return [call(name, x, 0) for name in ("Sum", "Prod", "Max", "Min", "Mean")]

    check(function, floats(0, 3))
    check(lambda x: [tf.reduce_sum(x, 0), tf.reduce_prod(x, 0), tf.reduce_any(x > 0)], floats(0, 3), unknown=(0,))


@pytest.mark.parametrize("keep", [False, True])
def test_computed_axes(keep):
    def function(x, axis):
        sums = [call(name, x, axis[None], keep_dims=keep) for name in ("Sum", "Mean", "Max")]
        return *sums, tf.argmax(x, axis), tf.cumsum(x, axis), tf.math.cumprod(x, axis)

    check(function, floats(2, 3, 4), np.int64(-2))


@SIZES
@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.int64])
def test_positions_and_top_k(dtype, unknown):
    def function(x, k):
        positions = tf.argmax(x, 0), tf.argmin(x, -1, tf.int32), tf.argmax(x, 1, tf.int16)
        return *positions, *tf.math.top_k(x, 2), *tf.math.top_k(x, k, index_type=tf.int64)

    check(function, integers(4, 9, low=-3, high=3, dtype=dtype), np.int32(3), unknown=unknown)


@SIZES
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64])
def test_running_totals(dtype, unknown):
    def function(x):
        flags = [(exclusive, reverse) for exclusive in (False, True) for reverse in (False, True)]
        return [total(x, -2, *pair) for total in (tf.cumsum, tf.math.cumprod) for pair in flags]

    check(function, integers(2, 7, 3, low=-4, high=5, dtype=dtype), unknown=unknown)


@SIZES
@pytest.mark.parametrize("flips", [(False, False), (True, False), (False, True), (True, True)], ids=str)
@pytest.mark.parametrize(
    "shapes",
    [
        ((), ()),
        ((2,), ()),
        ((), (2,)),
        ((2, 1), (3,)),
        ((2,), (1, 1)),
        ((1, 2, 1, 1, 2), ()),
        ((2, 1, 2, 2), (3, 1, 2)),
    ],
    ids=str,
)
def test_matmul(shapes, flips, unknown):
    x = floats(*shapes[0], *((4, 3) if flips[0] else (3, 4)))
    y = floats(*shapes[1], *((5, 4) if flips[1] else (4, 5)))

    def function(x, computed):
        options = {"adjoint_a": flips[0], "adjoint_b": flips[1]}
        return tf.matmul(x, computed, **options), tf.matmul(x, y, **options)

    check(function, x, y, unknown=unknown)


def test_matmul_of_other_types():
    check(tf.matmul, integers(2, 3, 4, dtype=np.int64) << 30, integers(4, 5, dtype=np.int64))
    check(lambda x, y: tf.matmul(x, y, output_type=tf.int32), *(integers(3, 3, dtype=np.int8) * n for n in (9, 11)))
    check(tf.matmul, floats(3, 0), floats(0, 2))
    check(lambda y: tf.matmul(floats(2, 3), y), floats(3, 4))


@SIZES
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ab->ba", [(2, 3)]),
        ("aab->b", [(3, 3, 2)]),
        ("ab->aa", [(2, 3)]),
        ("ab,bc->ca", [(2, 3), (3, 4)]),
        ("a,a->", [(3,), (3,)]),
        ("a,b->ab", [(3,), (2,)]),
        ("ab,ab->ab", [(2, 3), (2, 3)]),
        (",ab->b", [(), (2, 3)]),
        ("bqhd,bkhd->bhqk", [(2, 3, 2, 4), (2, 5, 2, 4)]),
        ("abc,cde->abde", [(2, 3, 4), (4, 2, 3)]),
        ("...ij,...jk->...ik", [(2, 1, 3, 4), (3, 4, 2)]),
        ("i...,ij->j...", [(3, 2, 2), (3, 4)]),
    ],
)
def test_einsum(equation, shapes, unknown):
    operands = [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]

    def function(*computed):
        with_constant = [*computed[:1], *operands[1:]]
        return [raw.Einsum(inputs=inputs, equation=equation) for inputs in (computed, with_constant)]

    check(function, *operands, unknown=unknown)


def test_dense_layer_is_one_op():
    assert op_names(check(lambda x: tf.einsum("abc,cd->abd", x, floats(4, 5)), floats(2, 3, 4))) == ["FULLY_CONNECTED"]
