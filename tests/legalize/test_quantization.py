import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import floats
from tests.support.oracle import check
from tests.support.runtimes import op_names

X = floats(5, 6, 4) * 2
LOWS, HIGHS = np.float32([-1, -3.1, 0, -0.5]), np.float32([1, 2.2, 4, 0])
q = tf.quantization


@pytest.mark.parametrize(("bits", "narrow"), [(8, False), (8, True), (4, False), (2, True), (16, False)])
def test_fake_quant(bits, narrow):
    def function(x, low, high):
        options = {"num_bits": bits, "narrow_range": narrow}
        ranges = [(-6.0, 6.0), (-1.0, 1.0), (0.0, 6.0), (0.5, 3.0), (-4.0, -1.0), (-0.7, 2.9)]
        return [
            *(q.fake_quant_with_min_max_args(x, *bounds, **options) for bounds in ranges),
            *(q.fake_quant_with_min_max_vars(x, *bounds, **options) for bounds in [*ranges, (0.0, 0.0)]),
            q.fake_quant_with_min_max_vars(x, low[1], high[1], **options),
            q.fake_quant_with_min_max_vars_per_channel(x, LOWS, HIGHS, **options),
            q.fake_quant_with_min_max_vars_per_channel(x, low, high, **options),
            x + q.fake_quant_with_min_max_vars_per_channel(X, LOWS, HIGHS, **options),
        ]

    check(function, X, LOWS, HIGHS, tolerance=1e-4)


@pytest.mark.parametrize(
    "options",
    [{}, {"narrow_range": True}, {"signed_input": False}, {"num_bits": 5, "round_mode": "HALF_UP"}],
    ids=str,
)
def test_quantize_and_dequantize(options):
    def function(x):
        x = x if options.get("signed_input", True) else tf.abs(x)
        return [
            q.quantize_and_dequantize_v2(x, -1.5, 2.5, range_given=True, **options),
            q.quantize_and_dequantize_v2(x, 0.0, 0.0, **options),
            tf.raw_ops.QuantizeAndDequantizeV3(input=x, input_min=-1.0, input_max=3.0, num_bits=6),
            tf.raw_ops.QuantizeAndDequantizeV3(input=x, input_min=LOWS, input_max=HIGHS + 1, num_bits=8, axis=2),
        ]

    check(function, X)


# For MIN_FIRST with quint8, TensorFlow has two kernels that round differently, and picks one by the machine.
@pytest.mark.parametrize(
    ("mode", "dtype"),
    [
        ("MIN_COMBINED", "qint8"),
        ("MIN_COMBINED", "quint8"),
        ("MIN_FIRST", "qint8"),
        ("SCALED", "qint8"),
        ("SCALED", "quint8"),
    ],
)
def test_quantize_then_dequantize(mode, dtype):
    def function(x, low):
        results = []
        for bounds, axis in [((-1.3, 2.7), None), ((low, 3.1), None), ((LOWS, HIGHS + 1), 2)][: 3 - ("FIRST" in mode)]:
            levels, *used = q.quantize(x, *bounds, dtype, mode, axis=axis)
            results += [q.dequantize(levels, *used, mode, axis=axis), *used]
        return results

    check(function, X, np.float32(-2.2))


def test_a_scaled_pair_keeps_its_range():
    model = check(lambda x: q.dequantize(*q.quantize(x, -2.0, 2.0, tf.qint8, "SCALED"), "SCALED"), X)
    assert op_names(model) == ["QUANTIZE", "DEQUANTIZE"]
