import random
from itertools import combinations

import numpy as np
import pytest
import tensorflow as tf

import tflkit
from tests.support.backends import Call, needs_device_tools, on_micro
from tests.support.graphs import build, finished, floats
from tests.support.oracle import convert_function
from tests.support.runtimes import assert_close, op_names, run
from tests.targets.fitting import fitted
from tflkit import emit, ops
from tflkit.targets.packing import Buffer, as_on_device, best_offsets, extent

X = floats(1, 48)


def chain(x):
    """The runtime's planner leaves a gap with these sizes."""
    for size in (32, 32, 64):
        x = ops.FULLY_CONNECTED(x, floats(size, x.shape[1]), None)
    return x


def branches(x):
    """In this order all the wide tensors are alive at once."""
    wide = [ops.FULLY_CONNECTED(x, floats(256, 48, seed=seed), None) for seed in range(3)]
    return emit.concat([ops.FULLY_CONNECTED(each, floats(4, 256), None) for each in wide], 1)


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_are_alive_together_never_overlap(seed):
    dice = random.Random(seed)
    starts = [dice.randrange(10) for _ in range(12)]
    buffers = [
        Buffer(16 * dice.randint(1, 9), start, start + dice.randrange(4), tensor=index)
        for index, start in enumerate(starts)
    ]
    offsets = best_offsets(buffers)
    assert extent(buffers, offsets) <= extent(buffers, as_on_device(buffers))
    for (a, a_at), (b, b_at) in combinations(zip(buffers, offsets, strict=True), 2):
        assert a.last < b.first or b.last < a.first or a_at + a.size <= b_at or b_at + b.size <= a_at


@pytest.mark.parametrize(("function", "before", "after"), [(chain, 512, 384), (branches, 3264, 1248)])
def test_the_head_shrinks(function, before, after):
    plain, model = finished(build(function, X)), fitted(function, X, target="micro")
    assert (tflkit.assess(plain, "micro").arena.head, model.placement.arena.head) == (before, after)
    assert_close(run(model, X), run(plain, X))


def test_a_plan_is_written_only_where_it_gains_and_survives_new_metadata(tmp_path):
    assert "OfflineMemoryAllocation" not in fitted(ops.TANH, X, target="micro").module.metadata
    fitted(chain, X, target="micro").save(tmp_path / "model.tflite")
    assert tflkit.assess(tflkit.with_metadata(tmp_path / "model.tflite", name="chain"), "micro").arena.head == 384


def recurrent(x):
    weights = floats(8, 8) / 3
    return tf.scan(lambda state, row: tf.tanh(tf.matmul(state, weights) + row), x, tf.zeros([1, 8]))


@needs_device_tools
def test_the_real_interpreter_needs_the_arena_that_is_reported():
    steps = floats(12, 1, 8)
    looping = convert_function(recurrent, steps, target="micro")
    assert "WHILE" in op_names(looping)
    cases = [(fitted(chain, X, target="micro"), X), (fitted(branches, X, target="micro"), X), (looping, steps)]
    enough = on_micro(*(Call(model, [x], model.placement.arena.total) for model, x in cases))
    less = on_micro(*(Call(model, [x], int(model.placement.arena.total / 1.1)) for model, x in cases))
    assert [outcome.outputs for outcome in less] == [None] * len(cases)
    for (model, x), outcome in zip(cases, enough, strict=True):
        assert outcome.figure("head") == model.placement.arena.head
        assert_close(outcome.outputs, run(model, x))
    np.testing.assert_allclose(enough[-1].outputs[0], recurrent(steps), atol=1e-5)
