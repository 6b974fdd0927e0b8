"""Each form keeps the answers, leaves nothing that its destination refuses, and stays away where it is not needed."""

import numpy as np
import pytest

import tflkit
from tests.support.backends import Call, needs_device_tools, needs_gpu, on_gpu, on_micro
from tests.support.graphs import build, finished, floats, integers
from tests.support.runtimes import assert_close, op_names, run, runtime_of
from tests.targets.fitting import fitted
from tests.targets.single_ops import SLIDE, single
from tflkit import emit, ops, passes
from tflkit.ir import Quantization, Type, Value, builder
from tflkit.ir.dtypes import BOOL, FLOAT32, INT8, INT32, UINT8
from tflkit.targets.destination import Destination

X, ROWS, IMAGE, FLAT = floats(2, 3, 4), floats(3, 4), floats(1, 4, 6, 4), floats(2, 24)
IDS = integers(2, 3, low=0, high=3)
RIM = [[0, 0], [1, 1], [1, 1], [0, 0]]
WINDOW = {"filter_height": 3, "filter_width": 3, "stride_h": 1, "stride_w": 1, "padding": "VALID"}


def convolved(x):
    return ops.CONV_2D(x, floats(4, 3, 3, x.shape[3]), floats(4), stride_h=1, stride_w=1, padding="VALID")


def with_five_axes(function):
    return lambda x: emit.reshape(function(emit.reshape(x, [2, 2, 3, 2, 2])), [1, -1])


def upsampled(x, **options):
    return ops.TRANSPOSE_CONV(
        [1, 6, 6, 2], floats(2, 3, 3, 4), x, floats(2), padding="SAME", stride_h=2, stride_w=2, **options
    )


# Of these, the accelerator takes the node as it is, and gets it wrong or crashes.
GPU_FAULTS = {
    "pad": (lambda x: emit.pad(x, [[1, 0], [0, 1], [0, 0]]), X),
    "cumsum": (lambda x: ops.CUMSUM(x, 0, exclusive=True, reverse=True), ROWS),
    "reverse": (lambda x: emit.flip(x, 1), floats(2, 5)),
    "vector softmax": (emit.softmax, floats(5)),
    "steep leaky relu": (lambda x: ops.LEAKY_RELU(x, alpha=1.5), X),
    "transposed convolution": (upsampled, floats(1, 3, 3, 4)),
    "split and join": (lambda x: emit.concat(emit.split(x, 4, 1), 0), ROWS),
    "widened layer": (lambda x: ops.FULLY_CONNECTED(x, floats(1, 4), None) + floats(2), floats(1, 4)),
    "reshaped and widened": (
        lambda x: ops.RESHAPE(ops.FULLY_CONNECTED(x, floats(1, 4), None), [3, 1, 1]) * floats(2),
        ROWS,
    ),
    "integer constant": (lambda x: x + np.int32([1, 20, 300]), IDS),
    "integers first": (lambda x: np.int32([[1, 20, 300]]) - x, IDS),
    "computed weights": (lambda x, w: ops.FULLY_CONNECTED(x, w, floats(2)), ROWS, floats(2, 4)),
    "update": (ops.DYNAMIC_UPDATE_SLICE, ROWS, floats(1, 2), np.int32([2, 1])),
    "one hot": (lambda i: ops.ONE_HOT(i, 4, 1.0, 0.0, axis=-1), IDS[None]),
    "select": (lambda x, y: emit.where(y > 0, x, 1.0), X, floats(3, 1)),
    "zeros, then a maximum": (lambda x: ops.MAX_POOL_2D(ops.PAD(x - 3, RIM), **WINDOW), IMAGE),
    "zeros, then a mean": (lambda x: ops.AVERAGE_POOL_2D(ops.PAD(x, RIM), **WINDOW), IMAGE),
    "twos, then a layer": (lambda x: convolved(ops.PADV2(x, RIM, 2.0)), IMAGE),
    "a layer's result that is kept": (lambda x: (lambda y: [y, y * 3])(convolved(x)), IMAGE),
    "a layer's input that is kept": (lambda x: (lambda y: [y, convolved(y)])(x * floats(4)), IMAGE),
    "logarithm, then a layer": (lambda x: convolved(ops.LOG(ops.ABS(x)) + 1), floats(1, 4, 4, 3)),
    "logarithm of moved lanes": (
        lambda x: ops.FULLY_CONNECTED(ops.LOG(ops.TRANSPOSE(ops.EXP(x), [1, 0])), floats(4, 2), None),
        floats(2, 2),
    ),
    "quotient, then a sum": (lambda x: ops.SUM(x / np.float32([1, 2, 4]), [1]), floats(2, 3)),
    "largest of negatives": (lambda x: ops.ARG_MAX(x, -1, output_type=INT32), floats(2, 5) - 9),
    "best of five": (lambda x: ops.TOPK_V2.results(x, 5), floats(1, 5) - 2),
    "powers": (lambda x: [ops.POW(x, 9.0), ops.POW(x, 0.0), ops.POW(x, -1.0)], np.float32([[-1.5, 1.25, -1, 0.5]])),
    "computed powers": (ops.POW, np.float32([[-2, -2, 0, 0, 3]]), np.float32([[3, -2, 0, 2, 0.5]])),
    "multiplied channels": (
        lambda x: ops.DEPTHWISE_CONV_2D(x, floats(1, 1, 1, 8), floats(8), **SLIDE, depth_multiplier=2),
        IMAGE,
    ),
    "wrapping": (lambda i: [emit.cast(i * 150 - 140, dtype) for dtype in (INT8, UINT8)], IDS),
    "integer pad": (lambda i: ops.PADV2(i, RIM, 7), integers(1, 2, 3, 2)),
    "infinite pad": (lambda x: ops.LOGISTIC(ops.PADV2(x, RIM, -np.inf)), IMAGE),
    "parts that meet": (lambda x: ops.GELU(ops.MINIMUM(*emit.split(x * 2, 2, -1))), FLAT),
    "first truth": (lambda x: ops.ARG_MAX(x > 1, 0, output_type=INT32), np.float32([[0, 2], [2, 0], [0, 0]])),
    "slopes for a batch": (lambda x: ops.PRELU(x, floats(2, 3, 4)), floats(2, 2, 3, 4)),
    "negative axis": (lambda x: ops.CUMSUM(x, -1), IMAGE),
    "one choice": (lambda x: ops.SELECT_V2(x > 0, x, x), X),
    "one part": (lambda x: emit.stack([x, x], 1), X),
    "bytes": (lambda x, b: ops.SELECT_V2(x > 0, b, np.int8([1, -2, 3, 4])), floats(4), np.int8([5, -6, 7, 8])),
}
GPU_REFUSALS = {
    "gather": (lambda i: ops.GATHER(ROWS, i), IDS),
    "float16 table": (lambda i: ops.GATHER(ops.DEQUANTIZE(ROWS.astype(np.float16)), i), IDS[0]),
    "batched gather": (lambda x, i: ops.GATHER(x, i, axis=1, batch_dims=1), X, IDS),
    "gather_nd": (ops.GATHER_ND, X, np.int32([[1, 2], [0, 1]])),
    "squeeze": (lambda x: ops.SQUEEZE(ops.TANH(x), squeeze_dims=(0,)), IMAGE),
    "early start": (lambda x: ops.STRIDED_SLICE(x, [0, -9, 0, 0], [1, 4, 6, 4], [1, 2, 1, 1]), IMAGE),
    "backward slice": (lambda x: x[1, ::-2], X),
    "mirror": (lambda x: emit.pad(x, [[0, 0], [2, 1], [1, 0], [0, 0]], mode="SYMMETRIC"), IMAGE),
    "broadcast product": (ops.BATCH_MATMUL, floats(2, 1, 3, 4), floats(2, 3, 4, 2)),
    "constant on the left": (lambda x: ops.BATCH_MATMUL(floats(5, 3), x), ROWS),
    "choices": (lambda x, y: emit.where(x > 0, x, y), X, floats(4)),
    "old select": (lambda x: ops.SELECT(np.array([True, False]), x, x * 2) + ops.LOG_SOFTMAX(x), X),
    "twice the same": (lambda x: ops.BATCH_MATMUL(x, x, adj_y=True) + emit.total(x / x), X),
    "l2": (ops.L2_NORMALIZATION, X),
    "smallest": (lambda x: ops.ARG_MIN(x, 1, output_type=INT32), X),
    "scalar": (lambda x: x - emit.mean(x), X),
    "integer sums": (lambda i: ops.CUMSUM(i * 3001, 1), integers(2, 7, low=0, high=9)),
    "one slope": (lambda x: ops.PRELU(x, [0.25]), X),
    "blocks": (lambda x: ops.SPACE_TO_BATCH_ND(x, [2, 2], [[0, 0], [0, 0]]), IMAGE),
    "5 axes, transposed": (with_five_axes(lambda x: ops.TRANSPOSE(x, [4, 2, 0, 3, 1])), FLAT),
    "5 axes, reduced": (with_five_axes(lambda x: ops.MEAN(x * floats(3, 1, 2), [0, 2, 3])), FLAT),
    "5 axes, joined": (with_five_axes(lambda x: emit.softmax(emit.concat([x, ops.TANH(x)], 2))), FLAT),
    "5 axes, cut": (with_five_axes(lambda x: ops.GATHER(emit.split(x, [1, 2], 2)[1], [1, 1], axis=3)), FLAT),
}
MICRO = {
    "gelu": (lambda x: [ops.GELU(x * 3), ops.GELU(x * 3, approximate=True)], X),
    "clamps": (lambda x: [ops.RELU_0_TO_1(x), ops.RELU_N1_TO_1(x), ops.SIGN(x)], X),
    "powers": (lambda x: [ops.POW(x, 3.0), ops.POW(ops.ABS(x), 0.3), ops.POW(2.0, x), ops.POW(x + 9, -2.0)], X),
    "copy for the GPU": (lambda x: ops.TANH(ops.TILE(x, [1, 1, 1])), X),
    "tile": (lambda x: ops.TILE(x, [1, 23, 2]), X),
    "one hot": (lambda i: [ops.ONE_HOT(i, 4, 1.0, 0.0, axis=1), ops.ONE_HOT(i, 3, 5.0, -1.0, axis=-1)], IDS),
    "any": (lambda x: ops.REDUCE_ANY(x > 1, [1]), X),
    "truth": (lambda i: emit.cast(i, BOOL), IDS),
    "integers": (lambda i: [ops.ABS(i - 1), -i, ops.SQUARED_DIFFERENCE(i, 5)], IDS),
    "integer sums": (
        lambda i: [ops.CUMSUM(i, -1), ops.CUMSUM(i, 0, exclusive=True, reverse=True), ops.SUM(i, [0, -1])],
        integers(3, 2, 7),
    ),
    "5 axes": (with_five_axes(lambda x: x[:, :, ::2, :, 1:]), FLAT),
}
OLD_RUNTIMES = {
    "gelu": ("2.8", ops.GELU, X),
    "hard swish": ("1.14", ops.HARD_SWISH, X),
    "broadcast": ("2.4", lambda x: ops.BROADCAST_TO(x, [2, 3, 4]), floats(3, 1)),
    "groups": ("2.8", lambda x: ops.CONV_2D(x, floats(6, 2, 2, 2), floats(6), **SLIDE), IMAGE),
    "fused": ("2.2", lambda x: upsampled(x, fused_activation_function="RELU"), floats(1, 3, 3, 4)),
    "dense": ("1.15", lambda x: ops.FULLY_CONNECTED(x, floats(5, 4), keep_num_dims=True), X),
    "all": ("2.5", lambda x: ops.REDUCE_ALL(x > -1, [2]), X),
}
CASES = {"gpu": GPU_FAULTS | GPU_REFUSALS, "micro": MICRO}


def answers(function, *inputs):
    return run(finished(build(function, *inputs)), *inputs, delegate=False)


@pytest.mark.parametrize(("target", "name"), [(target, name) for target, cases in CASES.items() for name in cases])
def test_a_form_keeps_the_answers_and_suits_the_target(target, name):
    function, *inputs = CASES[target][name]
    original = finished(build(function, *inputs))
    before = tflkit.assess(original, target)
    assert before.faults if target == "gpu" and name in GPU_FAULTS else before.fallbacks
    model = fitted(function, *inputs, target=target)
    assert not model.placement.fallbacks
    assert_close(run(model, *inputs, delegate=False), answers(function, *inputs))
    assert op_names(fitted(function, *inputs, runtime="2.14")) == op_names(original)


@pytest.mark.parametrize("name", OLD_RUNTIMES)
def test_an_old_runtime_gets_old_ops(name):
    release, function, x = OLD_RUNTIMES[name]
    limit = (*map(int, release.split(".")), 0)
    model = fitted(function, x, runtime=release)
    assert runtime_of(model) <= limit < runtime_of(finished(build(function, x)))
    assert_close(run(model, x), answers(function, x))


def test_an_op_that_an_old_runtime_lacks_is_named():
    with pytest.raises(tflkit.ConversionError, match=r"CUMSUM version 1 .* needs runtime 2\.4"):
        fitted(lambda x: ops.CUMSUM(x, 0), X, runtime="2.3")


def test_a_mean_of_integers_is_taken_at_once():
    x = integers(3, 2, 5, 2, 3, low=0, high=99)
    mean = fitted(lambda x: ops.MEAN(x, [0, 2, 4]), x, target="gpu")
    assert_close(run(mean, x), [x.sum((0, 2, 4), np.int32) // 45], tolerance=0)


def together(cases):
    """One model of several cases, since the accelerator takes long to start."""
    inputs = [x for _, *own in cases.values() for x in own]

    def function(*tensors):
        remaining = iter(tensors)
        results = [case(*(next(remaining) for _ in own)) for case, *own in cases.values()]
        return [part for result in results for part in ([result] if isinstance(result, Value) else result)]

    return function, inputs


@needs_gpu
def test_the_real_gpu_computes_the_forms():
    function, inputs = together(GPU_FAULTS | GPU_REFUSALS)
    [outcome] = on_gpu(Call(fitted(function, *inputs, target="gpu"), inputs))
    assert outcome.outputs, outcome.log
    assert_close(outcome.outputs, answers(function, *inputs), tolerance=1e-2)


@needs_gpu
def test_the_real_gpu_has_the_faults():
    outcomes = on_gpu(*(Call(finished(build(*case)), case[1:]) for case in GPU_FAULTS.values()))
    for (name, case), outcome in zip(GPU_FAULTS.items(), outcomes, strict=True):
        assert not outcome.refused, name
        if outcome.outputs:
            pairs = zip(outcome.outputs, answers(*case), strict=True)
            assert not all(np.allclose(got, want, atol=0.02) for got, want in pairs), name


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: ops.MAX_POOL_2D(ops.PAD(ops.RELU(x), RIM), **WINDOW), IMAGE),
        (lambda x: convolved(ops.PAD(x, RIM)), IMAGE),
        (lambda x: convolved(ops.LOG(ops.ABS(x) + 0.01)), floats(1, 4, 4, 3)),
        (lambda x: convolved(ops.LOG(ops.ABS(x))), IMAGE),
        (lambda x: (lambda y: y + convolved(ops.PAD(y, RIM)))(x * floats(4)), IMAGE),
        (lambda x: emit.cast(ops.ARG_MAX(x, 3, output_type=INT32), UINT8), IMAGE),
        (lambda x: [ops.POW(x, 3.0), ops.POW(ops.ABS(x), 4.0)], X),
    ],
)
def test_what_only_resembles_a_fault_stays(function, x):
    original = finished(build(function, x))
    assert not tflkit.assess(original, "gpu").faults
    assert op_names(fitted(function, x, target="gpu")) == op_names(original)


def test_a_tensor_that_a_later_partition_reads_is_kept():
    def function(x):
        y = convolved(x)
        return y + ops.UNSORTED_SEGMENT_SUM(ops.TANH(ops.SIN(y * 3)), [0], 1)

    assert [fault.op for fault in tflkit.assess(finished(build(function, IMAGE)), "gpu").faults] == ["MUL"]
    model = fitted(function, IMAGE, target="gpu")
    assert op_names(model)[:3] == ["CONV_2D", "TILE", "MUL"]
    assert_close(run(model, IMAGE), answers(function, IMAGE))


@pytest.mark.parametrize("target", ["gpu", "micro"])
def test_empty_tensors_are_refused(target):
    with pytest.raises(tflkit.ConversionError, match="no empty tensors"):
        fitted(lambda x: x, floats(0, 3), target=target)


@needs_device_tools
def test_the_real_micro_computes_the_forms():
    calls = [Call(fitted(function, *inputs, target="micro"), inputs) for function, *inputs in MICRO.values()]
    for (name, (function, *inputs)), outcome in zip(MICRO.items(), on_micro(*calls), strict=True):
        assert outcome.outputs, outcome.log
        assert_close(outcome.outputs, answers(function, *inputs), label=name)


@pytest.mark.parametrize(("name", "made"), [("GELU", "GATHER"), ("EXP", "GATHER"), ("RELU", "RELU")])
def test_an_int8_function_that_micro_lacks_becomes_a_table(name, made):
    model, x = single(name, integer=True)
    [want] = run(model, x, delegate=False)
    passes.Pipeline(model.module).run(Destination.of("micro", None, (), integer_only=True).last_passes())
    assert op_names(model)[-1] == made
    assert np.abs(run(model, x, delegate=False)[0].astype(int) - want).max() <= 1


def attention(scores, mask):
    return emit.softmax(scores + (1 - emit.cast(mask, FLOAT32)) * -1e9)


def stabilized_attention(scores, mask):
    logits = (scores + (1 - emit.cast(mask, FLOAT32)) * -1e8) * (1 / 32)
    return emit.softmax((logits - emit.reduce(ops.REDUCE_MAX, logits, -1, keep_dims=True)) * 32)


def layer_norm(x):
    centered = x - emit.mean(x, -1, keep_dims=True)
    return centered * ops.RSQRT(emit.mean(ops.SQUARE(centered), -1, keep_dims=True) + 1e-12)


MASK = np.int32([1, 1, 0, 1])
LARGE = np.concatenate([floats(2, 8) * 2000, floats(1, 8) / 20, np.zeros((1, 8), np.float32)])


def test_half_precision_forms_keep_the_answers():
    for function, *inputs in [(attention, X, MASK), (stabilized_attention, X, MASK), (layer_norm, LARGE)]:
        assert_close(run(fitted(function, *inputs, target="gpu"), *inputs), answers(function, *inputs))


@pytest.mark.parametrize("function", [lambda x: x + 1e9, lambda x: emit.softmax(ops.TANH(x) * 1e5)])
def test_a_large_number_that_is_no_mask_stays(function):
    model = fitted(function, X, target="gpu")
    assert not model.notes
    assert_close(run(model, X), answers(function, X))


def test_a_mask_that_is_scaled_down_again_and_again_stays():
    def function(scores, mask):
        logits = scores + (1 - emit.cast(mask, FLOAT32)) * -1e9
        for _ in range(3):
            logits = logits * (1 / 64) + scores
        return emit.softmax(logits)

    assert_close(run(fitted(function, X, MASK, target="gpu"), X, MASK), answers(function, X, MASK))


@needs_gpu
def test_masks_and_norms_survive_half_precision():
    masks = {"mask": (attention, X, MASK), "rescaled mask": (stabilized_attention, X, MASK)}
    function, inputs = together(masks | {"norm": (layer_norm, LARGE)})
    [outcome] = on_gpu(Call(fitted(function, *inputs, target="gpu"), inputs))
    assert_close(outcome.outputs, answers(function, *inputs), tolerance=5e-3)


def test_quantized_operands_get_one_rank_on_the_gpu():
    def function(x, y):
        return ops.DEQUANTIZE(as_int8(ops.ADD, as_int8(ops.QUANTIZE, x), as_int8(ops.QUANTIZE, y)))

    def as_int8(op, *inputs):
        return builder.current().add(op, inputs, {}, types=[Type(INT8, inputs[0].shape, Quantization((0.05,), (0,)))])[
            0
        ]

    inputs = (ROWS, floats(4))
    assert tflkit.assess(finished(build(function, *inputs)), "gpu").faults
    assert_close(run(fitted(function, *inputs, target="gpu"), *inputs, delegate=False), answers(function, *inputs))


def test_a_sort_of_several_rows_is_kept_off_the_gpu():
    def function(x):
        return ops.TOPK_V2.results(x, 2)

    model = fitted(function, X, target="gpu")
    assert "TOPK_V2" in [fallback.op for fallback in model.placement.fallbacks]
    assert_close(run(model, X), answers(function, X))
