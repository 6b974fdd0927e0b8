import operator
import random

import numpy as np
import pytest

from tests.support.graphs import build, finished
from tests.support.runtimes import run
from tflkit.errors import ConversionError
from tflkit.ir import as_value, dims

OPERATORS = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)


def expressions(sizes, numbers, seed):
    """Random formulas in `sizes`, each with what it comes to for `numbers`."""
    choose = random.Random(seed).choice
    pool = [*zip(sizes, numbers, strict=True)] * 3 + [(number, number) for number in (-2, 1, 2, 3, 4)]
    for _ in range(12):
        combine, (a, a_number), (b, b_number) = choose(OPERATORS), choose(pool), choose(pool)
        if b_number != 0 and abs(combine(a_number, b_number)) < 1000:
            pool.append((combine(a, b), combine(a_number, b_number)))
    return pool


@pytest.mark.parametrize("seed", range(100))
def test_formulas_have_the_value_that_integers_give(seed):
    """The runtime evaluates each canonical form."""
    x = np.zeros(np.random.default_rng(seed).integers(1, 8, 3), np.float32)
    wanted = []

    def function(tensor):
        formulas, numbers = zip(*expressions(tensor.shape, x.shape, seed), strict=True)
        wanted.extend(numbers)
        return as_value(formulas)

    [got] = run(finished(build(function, x, unknown=(0, 1, 2))), x)
    assert got.tolist() == wanted


def test_equal_formulas_have_one_form():
    a, b = dims.unknown(), dims.unknown()
    assert (a + b) * (a - b) == a * a - b * b
    assert (6 * a * b) // (2 * b) == 3 * a
    assert (4 * a + 3) // 2 == 2 * a + 1
    assert (4 * a + 3) % 2 == 1
    assert a - a == 0
    assert a // 2 * 2 != a
    assert a != b


def test_broadcast():
    a, b = dims.unknown(), dims.unknown()
    assert dims.broadcast((a, 1), (b,)) == (a, b)
    assert dims.broadcast((a,), (3,)) == (3,)
    [either] = dims.broadcast((a,), (b,))
    assert either not in (a, b)
    assert dims.broadcast((b,), (either,)) == (either,)
    with pytest.raises(ConversionError, match="do not broadcast"):
        dims.broadcast((2,), (3,))


def test_unify_prefers_a_number():
    assert dims.unify([dims.unknown(), 4]) == 4
    with pytest.raises(ConversionError, match="should be equal"):
        dims.unify([3, 4])
