import numpy as np
import pytest

from tests.support.graphs import build, finished, floats
from tests.support.runtimes import op_names, run
from tflkit import emit, ops
from tflkit.ir import Const, rewrite, rewrites
from tflkit.ir.data import Deferred


def test_shape_arithmetic_leaves_one_reshape():
    def flatten(x):
        shape = emit.shape_of(x)
        return emit.reshape(x, emit.stack([shape[0] * shape[1], emit.reduce(ops.REDUCE_PROD, shape[2:])]))

    model = finished(build(flatten, floats(2, 3, 4, 5), unknown=(0,)))
    assert op_names(model) == ["RESHAPE"]
    assert run(model, floats(7, 3, 4, 5))[0].shape == (21, 20)


def test_sizes_that_depend_on_data_can_be_computed_with():
    def doubled_shape(x, times):
        return emit.shape_of(emit.tile(x, times)) * 2 + 1

    inputs = floats(2, 3), np.array([2, 5], np.int32)
    assert run(finished(build(doubled_shape, *inputs)), *inputs)[0].tolist() == [9, 31]


def test_large_weights_are_not_read_until_they_are_written():
    loads = []
    weights = Const(Deferred(np.dtype("float32"), (200, 100), lambda: loads.append(1) or floats(200, 100)))
    model = finished(build(lambda x: emit.matmul(x, weights * 2), floats(1, 200)))
    assert not loads
    assert op_names(model) == ["FULLY_CONNECTED"]
    assert len(loads) == 1


def test_a_chain_of_folds_takes_linear_time():
    def doubled(x):
        constant = Const(np.full(5000, 2.0**-100, np.float32))
        for _ in range(100):
            constant = constant + constant
        return x * constant

    np.testing.assert_array_equal(run(finished(build(doubled, floats(5000))), floats(5000))[0], floats(5000))


def test_a_rule_that_loops_is_named():
    @rewrites(ops.ADD)
    def swap_forever(node):
        return node.rebuilt(*node.inputs[::-1])

    with pytest.raises(AssertionError, match="swap_forever"):
        rewrite(build(lambda x, y: x + y, floats(2), floats(2)).roots[0], [swap_forever])
