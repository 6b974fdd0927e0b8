"""The targets' tables, held against the real back ends."""

from collections import Counter

import pytest

import tflkit
from tests.support.backends import Call, left_by_vela, needs_device_tools, needs_gpu, on_gpu, on_micro
from tests.support.graphs import build, finished, floats
from tests.targets.single_ops import IMAGE, INTEGER_USES, USES, side_by_side, single
from tflkit import emit, ops
from tflkit.runtime import Runner


def refused(model, target):
    return Counter(fallback.op for fallback in tflkit.assess(model, target).fallbacks)


@pytest.mark.parametrize(("names", "integer"), [(USES, False), (INTEGER_USES, True)], ids=["float", "int8"])
def test_xnnpack_leaves_what_the_table_says(names, integer):
    model, _ = side_by_side(names, integer)
    assert refused(model, "cpu") == Counter(Runner(bytes(model)).delegation().fallbacks.values())


def test_partitions_form_as_in_the_runtime():
    def function(x):
        side = ops.SIGN(x)
        return ops.TANH(ops.SIGN(ops.EXP(x) + 1) + side) * ops.SIGN(ops.ABS(side))

    model = finished(build(function, floats(4)))
    predicted = [sum(each.ops.values()) for each in tflkit.assess(model).partitions if each.on_target]
    assert predicted == [len(members) for members in Runner(bytes(model)).delegation().partitions] == [3, 3]


@needs_gpu
def test_the_gpu_leaves_what_the_table_says():
    model, _ = side_by_side(USES)
    assert on_gpu(Call(model))[0].refused == set(refused(model, "gpu"))


@needs_device_tools
def test_vela_leaves_what_the_table_says():
    model, _ = side_by_side(INTEGER_USES, integer=True)
    assert left_by_vela(model) == refused(model, "ethos-u")


@needs_device_tools
def test_micro_loads_what_the_table_says_in_the_arena_that_it_says():
    cases = [(name, False) for name in USES] + [(name, True) for name in INTEGER_USES]
    models = [single(*case) for case in cases]
    placements = [tflkit.assess(model, "micro") for model, _ in models]
    sizes = [placement.arena.total if placement.loads else 1 << 20 for placement in placements]
    outcomes = on_micro(*(Call(model, [x], size) for (model, x), size in zip(models, sizes, strict=True)))
    for case, placement, outcome in zip(cases, placements, outcomes, strict=True):
        assert placement.loads == (outcome.outputs is not None), (case, outcome.log)
        if placement.loads:
            assert placement.arena.head == outcome.figure("head"), case
            assert outcome.figure("tail") <= placement.arena.tail <= outcome.figure("tail") + 96, case


def test_the_edge_tpu_takes_only_the_ops_before_the_first_refusal():
    model, _ = side_by_side(["RELU"], integer=True, then=[ops.ELU, ops.RELU6])
    assert [(each.on_target, each.op_counts) for each in tflkit.assess(model, "Edge TPU").partitions] == [
        (True, "1 RELU"),
        (False, "1 ELU"),
        (False, "1 RELU6"),
    ]


def test_the_gpu_takes_only_the_largest_partition():
    model = finished(build(lambda x: emit.softmax(ops.LOG_SOFTMAX(x + 1) * 2), IMAGE))
    assert str(tflkit.assess(model, "gpu")).splitlines() == [
        "2 of 4 ops run on the GPU",
        "  fallback  1 ADD",
        "              it could run these, but takes a single partition",
        "  fallback  1 LOG_SOFTMAX",
        "              LOG_SOFTMAX in '': it has no such op",
        "  target    1 MUL, 1 SOFTMAX",
    ]
