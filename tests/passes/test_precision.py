import numpy as np
import pytest

from tests.support.graphs import build, finished, floats, integers, optimized_ops
from tests.support.runtimes import runtime_of
from tflkit import emit, ops, passes
from tflkit.ir import Const, Quantization, Type, builder
from tflkit.ir.dtypes import FLOAT32, INT8

ROWS = floats(2, 256)
INDICES = integers(5, low=0, high=256)
NIBBLES = integers(256, 256, low=-7, high=8, dtype=np.int8)


def bits_per_weight(function, x, thorough):
    """Also checks that the answers stay the same."""
    step = passes.WholeModule(passes.narrow_constants, {"thorough": thorough})
    optimized_ops(function, x, steps=[step])
    model = finished(build(function, x), step)
    assert thorough or runtime_of(model) <= (2, 14, 0)
    return round(8 * len(bytes(model)) / 256**2)


@pytest.mark.parametrize(
    ("weights", "by_default", "if_thorough"),
    [
        (floats(256, 256), 32, 32),
        (floats(256, 256, dtype=np.float16), 16, 16),
        (np.append(floats(256**2 - 1, dtype=np.float16), 0.1), 32, 32),
        (np.append(floats(256**2 - 1, dtype=np.float16), 2.0**-25), 32, 32),
        (np.append(floats(256**2 - 1, dtype=np.float16), 2.0**16), 32, 32),
        (integers(256, 256, low=-100, high=100), 8, 8),
        (NIBBLES, 8, 4),
    ],
)
@pytest.mark.parametrize(("use", "x"), [(emit.matmul, ROWS), (lambda i, table: emit.gather(table, i), INDICES)])
def test_floats(weights, by_default, if_thorough, use, x):
    constant = Const(weights.astype(np.float32).reshape(256, 256))
    assert bits_per_weight(lambda x: use(x, constant), x, thorough=False) == by_default
    assert bits_per_weight(lambda x: use(x, constant), x, thorough=True) == if_thorough


@pytest.mark.parametrize(("high", "bits"), [(100, 8), (1000, 16), (1 << 40, 64)])
def test_integer_table(high, bits):
    table = Const(integers(256, 256, high=high, dtype=np.int64))
    assert bits_per_weight(lambda i: emit.gather(table, i), INDICES, thorough=False) == bits


@pytest.mark.parametrize(("table", "bits"), [(NIBBLES, 4), (NIBBLES + 1, 8)])
def test_int4_through_gather(table, bits):
    scaled = Const(table, quantization=Quantization((0.5,), (0,)))
    assert bits_per_weight(lambda i: emit.cast(emit.gather(Const(table), i), FLOAT32), INDICES, thorough=True) == bits
    assert bits_per_weight(lambda i: ops.DEQUANTIZE(emit.gather(scaled, i)), INDICES, thorough=True) == bits


def test_int4_needs_a_consumer_that_takes_it():
    assert bits_per_weight(lambda i: emit.gather(Const(NIBBLES), i), INDICES, thorough=True) == 8


def test_int4_weights_of_an_integer_layer():
    def layer(x):
        def add(op, inputs, shape, scale):
            return builder.current().add(op, inputs, {}, types=[Type(INT8, shape, Quantization((scale,), (0,)))])[0]

        weights = Const(NIBBLES, quantization=Quantization((1.0,), (0,)))
        rows = add(ops.QUANTIZE, [x], x.shape, 1.0)
        return ops.DEQUANTIZE(add(ops.FULLY_CONNECTED, [rows, weights, None], x.shape, 1.0))

    assert bits_per_weight(layer, ROWS, thorough=True) == 4
