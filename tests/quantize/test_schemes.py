import numpy as np
import pytest

from tests.support.graphs import build, finished, floats, integers
from tests.support.quantization import float_ops, quantized, snr, worst_snr
from tests.support.runtimes import op_names, run
from tflkit import ConversionError, UsageError, emit, ops
from tflkit.ir import Const
from tflkit.ir.dtypes import FLOAT32, INT8, INT16, INT32, INT64
from tflkit.runtime import Runner

IMAGES = floats(24, 1, 8, 8, 16)
ROWS = floats(24, 8, 64)
TOKENS = integers(24, 1, 16, low=0, high=200)
WINDOW = {"padding": "SAME", "stride_h": 1, "stride_w": 1}


def dense(x, units, seed=0, **options):
    weights = floats(units, x.shape[-1], seed=seed) / np.float32(x.shape[-1] ** 0.5)
    return ops.FULLY_CONNECTED(x, weights, floats(units, seed=seed) / 4, keep_num_dims=True, **options)


def network(x):
    x = ops.CONV_2D(x, floats(128, 3, 3, 16) / 12, floats(128), **WINDOW, fused_activation_function="RELU")
    x = ops.DEPTHWISE_CONV_2D(x, floats(1, 3, 3, 128) / 3, floats(128), **WINDOW, depth_multiplier=1)
    return dense(ops.MEAN(x, [1, 2]), 64)


def nodes(model, op):
    return [node for graph in model.module.graphs() for node in graph.schedule() if node.op is op]


@pytest.mark.parametrize(
    ("scheme", "decibels", "size"),
    [("float16", 60, 0.53), ("dynamic", 33, 0.33), ("int8", 30, 0.36), ("int16x8", 38, 0.36), ("int4", 20, 0.29)],
)
def test_each_scheme_is_smaller_and_close(scheme, decibels, size):
    model = quantized(network, IMAGES[1:], scheme=scheme, unknown=(0,))
    batch = IMAGES[:3, 0]
    assert worst_snr(model, network, batch) > decibels
    assert len(bytes(model)) < size * len(bytes(finished(build(network, batch))))
    assert model.quantization.outputs[0].snr == pytest.approx(worst_snr(model, network, batch), abs=4)


@pytest.mark.parametrize("scheme", ["float16", "dynamic", "int8", "int4"])
def test_the_delegate_takes_every_op(scheme):
    model = quantized(network, IMAGES, scheme=scheme, calibrate=scheme == "int8")
    assert set(Runner(bytes(model)).delegation().fallbacks.values()) <= {"DEQUANTIZE"}  # of constants, done on loading


@pytest.mark.parametrize(("scheme", "dtype", "bias_type"), [("int8", INT8, INT32), ("int16x8", INT16, INT64)])
def test_layers_follow_the_specification(scheme, dtype, bias_type):
    model = quantized(network, IMAGES, scheme=scheme)
    assert not float_ops(model)
    for op, axis in [(ops.CONV_2D, 0), (ops.DEPTHWISE_CONV_2D, 3)]:
        [node] = nodes(model, op)
        x, weights, bias = node.inputs
        assert (x.dtype, weights.dtype, bias.dtype) == (dtype, INT8, bias_type)
        assert (weights.quantization.axis, set(weights.quantization.zero_points)) == (axis, {0})
        assert weights.array.min() >= -127
        products = x.quantization.scales[0] * np.array(weights.quantization.scales)
        np.testing.assert_allclose(bias.quantization.scales, products, rtol=1e-6)
        assert dtype == INT8 or x.quantization.zero_points == (0,)


@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
@pytest.mark.parametrize("io_type", ["int8", "UINT8 ", np.int16])
def test_integer_inputs_and_outputs(scheme, io_type):
    model = quantized(network, IMAGES, scheme=scheme, io_type=io_type)
    [x], [y] = (side.values() for side in model.signatures["serving_default"])
    assert x.dtype == y.dtype == np.dtype(io_type.strip().lower() if isinstance(io_type, str) else io_type)
    ([scale], [zero]), limits = x.quantization[:2], np.iinfo(x.dtype)
    [levels] = run(model, np.rint(IMAGES[0] / scale + zero).clip(limits.min, limits.max).astype(x.dtype))
    [expected] = run(finished(build(network, IMAGES[0])), IMAGES[0])
    assert snr(expected, (levels.astype(float) - y.quantization.zero_points[0]) * y.quantization.scales[0]) > 30


@pytest.mark.parametrize("magnitude", [1e5, 1e-9, np.inf])
def test_a_constant_that_float16_cannot_hold_stays_float32(magnitude):
    def function(x):
        return x * np.full(64, magnitude, np.float32), dense(x, 8)

    model = quantized(function, ROWS, scheme="float16", calibrate=False)
    assert isinstance(nodes(model, ops.MUL)[0].inputs[1], Const)
    assert nodes(model, ops.FULLY_CONNECTED)[0].inputs[1].op is ops.DEQUANTIZE


@pytest.mark.parametrize(("scheme", "decibels", "bytes_each"), [("dynamic", 35, 1.5), ("int4", 15, 0.75)])
def test_a_tied_embedding_is_stored_once_and_keeps_its_small_rows(scheme, decibels, bytes_each):
    table = Const(floats(200, 128) * np.geomspace(1e-2, 1, 200, dtype=np.float32)[:, None])

    def function(tokens):
        rows = emit.gather(table, tokens)
        return rows * ops.RSQRT(emit.mean(rows * rows, -1, True)), emit.matmul(rows, table[None], transpose_y=True)

    model = quantized(function, TOKENS, scheme=scheme, unknown=(0,))
    assert worst_snr(model, function, TOKENS[:2, 0]) > decibels
    assert len(bytes(model)) < bytes_each * table.size + 3000


def test_a_bias_too_large_for_its_weights_does_not_overflow():
    def function(x):
        weights = floats(8, 64) * np.float32([1e-12, 0, 1, 1, 1, 1, 1, 1])[:, None]
        return ops.FULLY_CONNECTED(x, weights, np.full(8, 20, np.float32))

    assert worst_snr(quantized(function, ROWS, min_snr=0), function, ROWS[0]) > 35


def test_a_result_that_is_always_zero_runs():
    def function(x):
        dead = ops.FULLY_CONNECTED(x, floats(8, 64), np.full(8, -99, np.float32), fused_activation_function="RELU")
        return dead + dense(x, 8), x - x * 1.0

    np.testing.assert_allclose(run(quantized(function, ROWS, min_snr=-99), ROWS[0])[1], 0, atol=0.05)


@pytest.mark.parametrize("penalty", [-1e4, -1e9, -3e38])
@pytest.mark.parametrize("select", [False, True])
def test_an_attention_mask_does_not_swamp_the_scores(penalty, select):
    masks = integers(24, 1, 64, low=0, high=2)

    def function(x, mask):
        masked = emit.where(mask > 0, x, penalty) if select else x + (1.0 - emit.cast(mask, FLOAT32)) * penalty
        return emit.softmax(masked)

    model = quantized(function, ROWS * 2, masks, integer_only=True)
    assert not model.quantization.raised
    assert worst_snr(model, function, ROWS[0] * 2, masks[0]) > 25


@pytest.mark.parametrize("integer_only", [False, True])
def test_boxes_do_not_swamp_the_scores_beside_them(integer_only):
    def function(x):
        return emit.reshape(emit.concat([dense(x, 4) * 300.0, ops.LOGISTIC(dense(x, 8, seed=1))], 1), [1, 8, 12])

    [expected] = run(finished(build(function, ROWS[0])), ROWS[0])
    [actual] = run(quantized(function, ROWS, integer_only=integer_only), ROWS[0])
    assert snr(expected[..., 4:], actual[..., 4:]) > 30


def test_parts_of_like_ranges_share_a_scale():
    model = quantized(lambda x: emit.concat([dense(x, 4), emit.reshape(dense(x, 8, seed=1), [8, 8])], 1), ROWS)
    assert op_names(model).count("QUANTIZE") == 1
    assert not float_ops(model)


def test_a_rare_outlier_does_not_set_the_range():
    rows = floats(64, 256, 64).copy()
    rows[0, 0, 0] = 12
    [node] = nodes(quantized(lambda x: dense(x, 8), rows), ops.QUANTIZE)
    assert node.output.quantization.scales[0] * 255 < 14


@pytest.mark.parametrize("activation", ["RELU", "RELU6"])
def test_channels_of_unlike_ranges_are_equalized_unless_the_activation_forbids_it(activation):
    spread = np.geomspace(0.02, 3, 32, dtype=np.float32)

    def function(x):
        hidden = ops.FULLY_CONNECTED(x, floats(32, 64) * spread[:, None], None, fused_activation_function=activation)
        return ops.FULLY_CONNECTED(hidden, floats(8, 32) / spread, None)

    model = quantized(function, ROWS, min_snr=0)
    assert worst_snr(model, function, ROWS[0]) > (27 if activation == "RELU" else 20)
    scales = nodes(model, ops.FULLY_CONNECTED)[0].inputs[1].quantization.scales
    assert (max(scales) / min(scales) < 40) == (activation == "RELU")


def test_samples_make_the_rounding_of_weights_better():
    rows = floats(64, 16, 8) @ floats(8, 64) + floats(64, 16, 64) / 20 + 3

    def function(x):
        return dense(x, 64)

    plain, aware = (quantized(function, rows[1:], scheme="int4", calibrate=choice) for choice in (False, True))
    assert worst_snr(aware, function, rows[0]) > worst_snr(plain, function, rows[0]) + 10


def fragile(x):
    """Its second half needs small differences between large numbers."""
    hidden = dense(x, 64, fused_activation_function="RELU")
    offsets = np.linspace(-400, 400, 64, dtype=np.float32)
    return dense((hidden + offsets) - offsets, 32, seed=1)


@pytest.mark.parametrize("integer_only", [False, True])
def test_only_the_ops_that_hurt_are_raised(integer_only):
    assert quantized(fragile, ROWS, min_snr=-20).quantization.outputs[0].snr < 10
    model = quantized(fragile, ROWS, min_snr=25, integer_only=integer_only)
    assert worst_snr(model, fragile, ROWS[0]) > 25
    raised = {raised.op: raised.precision for raised in model.quantization.raised}
    assert raised == dict.fromkeys(["ADD", "SUB"], "int16x8" if integer_only else "float32")
    assert "(ADD) to" in str(model.quantization)


@pytest.mark.parametrize("scheme", ["int8", "int4", "dynamic", "float16", "int16x8"])
def test_any_floor_can_be_met_in_float(scheme):
    assert worst_snr(quantized(network, IMAGES[:4], scheme=scheme, min_snr=90), network, IMAGES[0]) > 90


def test_integers_that_miss_the_floor_fail_with_the_way_out():
    with pytest.raises(ConversionError, match=r"'y0' reaches .* hurt most .* --min-snr (\d+)") as error:
        quantized(fragile, ROWS, min_snr=80, integer_only=True)
    quantized(fragile, ROWS, min_snr=str(error.value).split("--min-snr ")[1].split(",")[0], integer_only=True)


def test_an_op_without_an_integer_kernel_stays_float_or_is_named():
    def function(x):
        return ops.SIN(dense(x, 8))

    assert float_ops(quantized(function, ROWS)) == ["SIN"]
    with pytest.raises(ConversionError, match="SIN has no integer kernel"):
        quantized(function, ROWS, integer_only=True)


def test_ops_that_the_delegate_runs_only_in_float_stay_float_if_they_weigh():
    def function(x):
        return ops.HARD_SWISH(dense(x, 64))

    assert not float_ops(quantized(function, ROWS))
    assert "HARD_SWISH" in float_ops(quantized(function, floats(2, 4096, 64)))


def test_keep_float():
    assert float_ops(quantized(network, IMAGES, keep_float="depthwise*")) == ["DEPTHWISE_CONV_2D"]
    with pytest.raises(UsageError, match="Did you mean 'MEAN'"):
        quantized(network, IMAGES, keep_float=["maen"])


def recurrence(x):
    def step(rows, states):
        state = ops.TANH(dense(emit.reshape(rows[0], [1, 64]), 32) + dense(states[0], 32, seed=1) * 0.5)
        return [state], [state]

    outputs, states = emit.scan(step, [x], [emit.zeros([1, 32], FLOAT32)])
    return states[0], outputs[0]


@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
def test_a_loop_is_integer_throughout(scheme):
    model = quantized(recurrence, ROWS, scheme=scheme, integer_only=True)
    assert op_names(model).count("DEQUANTIZE") == 2
    assert worst_snr(model, recurrence, ROWS[0]) > 28


def test_every_iteration_counts_for_a_range():
    fading = ROWS * np.geomspace(1, 0.01, 8, dtype=np.float32)[:, None]
    assert worst_snr(quantized(recurrence, fading, min_snr=0), recurrence, fading[0]) > 25


def test_a_branch_that_no_sample_takes_stays_float():
    def function(x, flag):
        return emit.cond(flag, lambda: [dense(x, 8)], lambda: [dense(x, 8, seed=1) * 50.0])

    model = quantized(function, ROWS, np.ones(24, bool))
    assert [node.output.dtype for node in nodes(model, ops.FULLY_CONNECTED)] == [INT8, FLOAT32]
    for flag in (True, False):
        assert worst_snr(model, function, ROWS[0], np.bool_(flag)) > 30


def test_16_bits_keep_uneven_weights_and_the_variance_of_outliers():
    sizes = np.where(np.arange(512) == 0, 100, 1).astype(np.float32)

    def function(tokens):
        rows = emit.gather(Const(floats(200, 128) * sizes[:200, None]), tokens)
        wide = ops.FULLY_CONNECTED(rows, floats(512, 128) * sizes[:, None], None, keep_num_dims=True)
        return wide[..., 1:] * 1.0, emit.mean(ops.SQUARE(wide), -1)

    model = quantized(function, TOKENS | 1, scheme="int16x8")
    assert not float_ops(model)
    assert worst_snr(model, function, TOKENS[0] | 1) > 30


def test_weights_are_balanced_without_samples():
    def function(x):
        return ops.FULLY_CONNECTED(x, floats(64, 1024), None)

    steady = 1 + floats(2, 1, 1024) / 100
    assert worst_snr(quantized(function, steady, scheme="dynamic", calibrate=False), function, steady[0]) > 45


@pytest.mark.parametrize(("window", "op"), [(8, "MEAN"), (4, "AVERAGE_POOL_2D")])
def test_a_global_pool_gets_a_scale_of_its_own(window, op):
    def function(x):
        options = {"filter_height": window, "filter_width": window, "stride_h": window, "stride_w": window}
        return ops.AVERAGE_POOL_2D(x, padding="VALID", **options)

    model = quantized(function, IMAGES)
    assert op in op_names(model)
    assert worst_snr(model, function, IMAGES[0]) > (31 if op == "MEAN" else 20)


@pytest.mark.parametrize("outlier", [1, 50])
def test_a_normalization_gets_back_the_factors_that_tame_its_outliers(outlier):
    sizes = np.where(np.arange(64) < 2, outlier, 1).astype(np.float32)

    def function(x):
        return ops.FULLY_CONNECTED(x * ops.RSQRT(emit.mean(x * x, -1, True)), floats(64, 64) / sizes, None)

    model = quantized(function, ROWS * sizes, scheme="dynamic", calibrate=False)
    assert op_names(model).count("MUL") == (3 if outlier > 1 else 2)
    assert worst_snr(model, function, ROWS[0] * sizes) > 35


def test_a_squared_difference_far_finer_than_its_operands():
    def function(x, y):
        return ops.SQUARED_DIFFERENCE(x, y) + x

    xs = floats(8, 2, 16) * 100
    model = quantized(function, xs, xs + 1e-3)
    assert "SQUARED_DIFFERENCE" in op_names(model)
    assert worst_snr(model, function, xs[0], xs[0] + 1e-3) > 30
