import numpy as np
import pytest

from tests.support.graphs import build, finished, floats
from tests.support.runtimes import assert_close, op_names, run_everywhere
from tflkit import emit, ops


def check(function, inputs, want, unknown=()):
    model = finished(build(function, *inputs, unknown=unknown))
    for runtime, got in run_everywhere(model, *inputs).items():
        assert_close(got, want, label=runtime)
    return model


@pytest.mark.parametrize("flag", [True, False])
def test_branches_may_repeat_and_pass_on_outer_tensors(flag):
    def function(p, x, y):
        return emit.cond(p, lambda: [(z := x + y), z, y], lambda: [y, x, emit.zeros([3], x.dtype)])

    x, y = floats(3), floats(3, seed=1)
    check(function, [flag, x, y], [x + y, x + y, y] if flag else [y, x, 0 * x])


def test_a_condition_on_equal_sizes_is_decided():
    def function(x):
        return emit.cond(ops.EQUAL(x.shape[0], (-x).shape[0]), lambda: [-x], lambda: [x])

    assert op_names(check(function, [floats(3)], [-floats(3)], unknown=(0,))) == ["NEG"]


def test_a_loop_may_swap_its_variables():
    def function(x, y):
        return emit.while_loop(lambda i, *_: i < 3, lambda i, a, b: [i + 1, b, a], [0, x, y])[1:]

    check(function, [floats(3), floats(3, seed=1)], [floats(3, seed=1), floats(3)])


def test_a_loop_may_grow_a_variable():
    def function(x):
        return emit.while_loop(lambda i, _: i < 3, lambda i, a: [i + 1, emit.concat([a, x])], [0, x])[1:]

    check(function, [floats(2)], [np.tile(floats(2), 4)])


@pytest.mark.parametrize("unknown", [(), (1,), (0, 1)])
@pytest.mark.parametrize("reverse", [False, True])
def test_scan(unknown, reverse):
    def function(xs, start):
        def step(elements, state):
            return [total := elements[0] + state[0]], [total]

        outputs, state = emit.scan(step, [xs], [start], reverse=reverse)
        return [*outputs, *state]

    xs, start, order = floats(5, 2, 3), floats(2, 3), -1 if reverse else 1
    check(function, [xs, start], [start + xs[::order].cumsum(0)[::order], start + xs.sum(0)], unknown)
