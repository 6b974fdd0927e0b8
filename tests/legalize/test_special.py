import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import floats, integers
from tests.support.oracle import call, check, convert_function, each
from tests.support.runtimes import run_everywhere

WIDE = np.float32(10) ** np.linspace(-20, 20, 161, dtype=np.float32)
UNIT = np.float32([*np.linspace(0, 1, 101), *(1 - 0.5 ** np.arange(8, 24)), 1e-10, 1e-4])


def signed(x):
    return np.concatenate([x, -x])


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("Tan", signed(np.linspace(0, 10, 51))),
        ("Atan", signed(WIDE)),
        ("Asin", signed(np.append(UNIT, 2))),
        ("Acos", signed(np.append(UNIT, 2))),
        ("Sinh", signed(np.append(WIDE[WIDE < 80], 89))),
        ("Cosh", signed(np.append(WIDE[WIDE < 80], 89))),
        ("Asinh", signed(WIDE)),
        ("Acosh", signed(WIDE + 1)),
        ("Atanh", signed(np.append(UNIT, 2))),
        ("Lgamma", [*WIDE, *np.linspace(-9, 9, 145)]),
        ("Digamma", [*WIDE, *np.linspace(-9, 9, 145)]),
        ("Erfinv", signed(UNIT)),
        ("Ndtri", [*UNIT, *WIDE[WIDE < 1]]),
        *((f"BesselI{order}", signed(WIDE[WIDE < 50])) for order in ("0", "1", "0e", "1e")),
    ],
    ids=lambda parameter: parameter if isinstance(parameter, str) else "",
)
def test_each_element_is_accurate(name, x):
    x = np.float32(x)
    want = call(name, np.float64(x)).numpy()
    near_roots = 3e-6 if "gamma" in name else 0
    for runtime, [got] in run_everywhere(convert_function(each(name), x, unknown=True), x).items():
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=near_roots, err_msg=runtime)


@pytest.mark.parametrize("unknown", [(), True])
def test_binary(unknown):
    x, y = floats(4, 1) * 5, floats(3)
    check(each("Atan2 Mod TruncateMod TruncateDiv MulNoNan Xdivy"), x, y, unknown=unknown)
    check(each("Xlogy Xlog1py"), x, np.abs(y), unknown=unknown)


def test_zeros_win_over_nan():
    x, y = np.float32([0, 0, 0, 2]), np.float32([0, np.nan, -1, 3])
    check(lambda x, y: [*each("Xlogy Xlog1py Xdivy")(x, y), call("MulNoNan", y, x)], x, y)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_truncating_division(dtype):
    x = np.append(integers(40, low=-99, high=99, dtype=dtype), np.iinfo(dtype).min).astype(dtype)
    check(each("Mod TruncateMod TruncateDiv"), x[:, None], np.array([-7, 3, 1], dtype))


def test_classifying():
    x = np.float32([0, 1, -2, np.nan, np.inf, -np.inf, np.finfo(np.float32).max])
    check(each("IsNan IsInf IsFinite"), x)
    check(lambda x: each("IsNan IsInf IsFinite")(tf.reshape(1 / x, [2, 3])), x[:6])
    check(lambda x, y: call("ApproximateEqual", x, y, tolerance=0.5), floats(20), floats(20, seed=1))


@pytest.mark.parametrize("unknown", [(), True])
def test_log_sum_exp_and_norms(unknown):
    def function(x):
        flags = [(False, False), (False, True), (True, False)]
        sums = [call("CumulativeLogsumexp", x, 1, exclusive=first, reverse=back) for first, back in flags]
        return *sums, tf.math.reduce_euclidean_norm(x, 0), call("L2Loss", x)

    check(function, floats(3, 6) * 60, unknown=unknown)
    check(lambda x: call("CumulativeLogsumexp", x, 0), np.float32([-np.inf, -np.inf, 2, -np.inf]), unknown=unknown)


SHAPES = np.float32([0.01, 0.5, 1, 2.5, 7, 30])[:, None]


@pytest.mark.parametrize("unknown", [(), True])
@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("Zeta", [[0.5], [1], [1.1], [2], [3], [7.5], [20]], [-20.5, -2, -0.25, 0.1, 1, 4.5, 30]),
        ("Polygamma", [[0], [1], [2], [5], [1.5]], [-2.25, 0.1, 1, 4.5, 300]),
        ("Igamma", SHAPES, [-1, 0, 1e-3, 0.5, 1, 3, 8, 29, 45, np.inf]),
        ("Igammac", SHAPES, [-1, 0, 1e-3, 0.5, 1, 3, 8, 29, 45, np.inf]),
    ],
)
def test_functions_of_two_arguments(name, first, second, unknown):
    inputs = np.float32(first), np.float32(second)
    want = call(name, *(x.astype(np.float64) for x in inputs))
    model = convert_function(lambda a, b: call(name, a, b), *inputs, unknown=unknown)
    for [got] in run_everywhere(model, *inputs).values():
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-6 if name == "Igammac" else 1e-30)  # it may be 1 - P


def test_incomplete_beta():
    a, b, x = np.broadcast_arrays(SHAPES[:, None], SHAPES, np.float32([-1, 0, 0.01, 0.3, 0.5, 0.9, 1, 2]))
    check(tf.math.betainc, a.copy(), b.copy(), x.copy(), unknown=(0,), tolerance=1e-4)


def test_next_after():
    x = np.float32([-np.inf, -3, -1e-30, 0, 1e-30, 1, np.inf, np.nan])
    for [got] in run_everywhere(convert_function(tf.math.nextafter, x[:, None], x), x[:, None], x).values():
        np.testing.assert_array_equal(got, np.nextafter(x[:, None], x))
