import numpy as np
import pytest

from tests.support.graphs import build, finished, floats, optimized_ops
from tflkit import emit, ops
from tflkit.ir import as_value
from tflkit.passes import WholeModule
from tflkit.passes.loops import optimize_loops, unroll_loops

OPTIMIZE, UNROLL = [WholeModule(optimize_loops)], [WholeModule(unroll_loops)]


def dense(x, units):
    return emit.matmul(x, as_value(floats(x.shape[-1], units) / x.shape[-1]))


def recurrence(update, reverse=False, keep_outputs=True):
    def function(xs, start):
        def step(elements, state):
            return [new := ops.TANH(update(elements[0], state[0], start))], [new]

        outputs, state = emit.scan(step, [xs], [start], reverse=reverse)
        return [*outputs, *state] if keep_outputs else state

    return function


def plain(x, h, start):
    return dense(x, h.shape[-1]) + dense(h, h.shape[-1]) + floats(h.shape[-1])


def body_ops(function, *inputs, unknown=(0,)):
    """The ops left in the body of the loop, once it is shown that the answers are the same."""
    optimized_ops(function, *inputs, unknown=unknown, steps=OPTIMIZE)
    [graph] = finished(build(function, *inputs, unknown=unknown), *OPTIMIZE).module.roots
    [loop] = [node for node in graph.nodes if node.op is ops.WHILE]
    return [node.op.name for node in loop.options["body_subgraph_index"].nodes]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("update", "products"),
    [
        (plain, 1),
        (lambda x, h, start: dense(emit.concat([x, h], 1), 4), 1),
        (lambda x, h, start: dense(x * 2, 4) + h * dense(ops.TANH(start), 4), 0),
        (lambda x, h, start: dense(x * h[:, :3], 4) + dense(h, 4), 2),
    ],
)
def test_only_work_on_the_state_stays_in_the_loop(update, products, reverse):
    left = body_ops(recurrence(update, reverse), floats(6, 2, 3), floats(2, 4))
    assert left.count("FULLY_CONNECTED") == products


def test_a_convolution_of_the_input_is_hoisted():
    def update(x, h, start):
        options = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
        return ops.CONV_2D(x, floats(2, 3, 3, 3), floats(2), **options) + h

    inputs = floats(300, 2, 4, 4, 3) / 9, floats(2, 4, 4, 2)
    assert "CONV_2D" not in body_ops(recurrence(update, keep_outputs=False), *inputs, unknown=())


def test_a_lookup_that_may_fail_stays_in_a_loop_that_may_not_run():
    def function(n, x, at):
        return emit.while_loop(lambda i, _: i < n, lambda i, y: [i + 1, y + emit.gather(x, at)], [0, x])

    assert "GATHER" in body_ops(function, np.int32(0), floats(3), np.int32(9))


def test_unread_lists_and_results_are_dropped():
    assert "DYNAMIC_UPDATE_SLICE" not in body_ops(recurrence(plain, keep_outputs=False), floats(6, 2, 3), floats(2, 4))

    def branches(p, x):
        return emit.cond(p, lambda: [-x, ops.EXP(x)], lambda: [x * x, x])[:1]

    assert "EXP" not in optimized_ops(branches, True, floats(3), steps=OPTIMIZE)


@pytest.mark.parametrize(("start", "stride", "additions"), [(0, 1, 1), (1, 1, 2), (0, 2, 2)])
def test_equal_counters_merge(start, stride, additions):
    def function(n):
        return emit.while_loop(lambda i, j: i < n, lambda i, j: [i + 1, j + stride], [0, start])

    assert body_ops(function, np.int32(3)).count("ADD") == additions


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("length", "steps", "unrolled"), [(6, OPTIMIZE, True), (200, OPTIMIZE, False), (200, UNROLL, True)]
)
def test_unrolling(length, steps, unrolled, reverse):
    left = optimized_ops(recurrence(plain, reverse), floats(length, 2, 3), floats(2, 4), steps=steps)
    assert {"WHILE", "DYNAMIC_UPDATE_SLICE"}.isdisjoint(left) == unrolled


def test_inner_loops_unroll_once_their_bounds_are_fixed():
    def function(x):
        def body(i, y):
            return [i + 1, emit.while_loop(lambda j, _: j < i, lambda j, z: [j + 1, ops.SIN(z)], [0, y])[1]]

        return emit.while_loop(lambda i, _: i < 4, body, [0, x])[1:]

    assert optimized_ops(function, floats(3), steps=UNROLL) == ["SIN"] * 6


def test_a_loop_that_its_data_ends_is_not_unrolled():
    def function(x):
        return emit.while_loop(lambda i, y: (i < 4) & (y < 3), lambda i, y: [i + 1, y * 2], [0, x])

    assert "WHILE" in optimized_ops(function, np.float32(1), steps=UNROLL)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("length", "unknown"), [(203, ()), (5, (0,)), (37, (0, 1))])
def test_long_lists_are_written_in_blocks(length, unknown, reverse):
    function = recurrence(lambda x, h, start: x + h, reverse)
    inputs = floats(length, 1, 128), floats(1, 128)
    assert optimized_ops(function, *inputs, unknown=unknown, steps=OPTIMIZE).count("WHILE") == 2
