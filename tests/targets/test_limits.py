"""Uses of ops at the edge of what XNNPACK and TFLite Micro take, held against the real ones."""

import numpy as np
import pytest

import tflkit
from tests.support.backends import Call, needs_device_tools, on_micro
from tests.support.graphs import build
from tests.targets.single_ops import IMAGE, single
from tflkit import Model, ops
from tflkit.ir import Const, Quantization, Type
from tflkit.ir.dtypes import FLOAT16, INT8, INT16, INT32, INT64, dtype_named
from tflkit.runtime import Runner

SHIFTED = Quantization((1 / 16,), (3,))


def plain(function, x=IMAGE):
    return Model(build(function, x)), x


def with_weights(name, dtype, quantization=None):
    model, x = single(name, integer=True)
    [node] = model.module.roots[0].nodes
    data, weights, bias = node.inputs
    levels = weights.array.clip(-7, 7).astype(dtype)
    node.set_inputs([data, Const(levels, "", quantization or weights.quantization), bias])
    return model, x


def shifted_product():
    model, x = single("BATCH_MATMUL", integer=True)
    [factor] = model.module.roots[0].inputs
    factor.type = Type(INT8, factor.shape, SHIFTED)
    return model, x


XNNPACK = {
    "shifted product": shifted_product,
    "shifted weights": lambda: with_weights("FULLY_CONNECTED", INT8, SHIFTED),
    "int4 product": lambda: with_weights("FULLY_CONNECTED", dtype_named("int4")),
    "int4 convolution": lambda: with_weights("CONV_2D", dtype_named("int4")),
    "int4 depthwise": lambda: with_weights("DEPTHWISE_CONV_2D", dtype_named("int4")),
    "blocks of one": lambda: plain(lambda x: ops.DEPTH_TO_SPACE(x, block_size=1)),
    "no axes": lambda: plain(lambda x: ops.SUM(x, np.zeros(0, INT32))),
    "open slice": lambda: plain(lambda x: ops.SLICE(x, [0, 0, 0, 0], [1, 2, -1, -1])),
    "half": lambda: plain(lambda x: ops.CAST(x, out_data_type=FLOAT16)),
}
MICRO = {
    "int4 product": XNNPACK["int4 product"],
    "int4 by unit": lambda: with_weights(
        "FULLY_CONNECTED", dtype_named("int4"), Quantization((1 / 16,) * 8, (0,) * 8, 0)
    ),
    "int64 fill": lambda: plain(lambda value: ops.FILL([2], value), np.ones((), INT64)),
    "int32 difference": lambda: plain(lambda x: ops.SQUARED_DIFFERENCE(x, x), IMAGE.astype(INT32)),
    **{
        f"int16 {op}": lambda op=op: plain(lambda x: op(x, x), IMAGE.astype(INT16) + 1)
        for op in (ops.DIV, ops.EQUAL, ops.GREATER, ops.LESS)
    },
}


@pytest.mark.parametrize("name", XNNPACK)
def test_xnnpack_takes_what_the_table_says(name):
    model, _ = XNNPACK[name]()
    assert len(tflkit.assess(model, "cpu").fallbacks) == len(Runner(bytes(model)).delegation().fallbacks)


@needs_device_tools
def test_micro_runs_what_the_table_says():
    models = [make() for make in MICRO.values()]
    outcomes = on_micro(*(Call(model, [x], 1 << 20) for model, x in models))
    for name, (model, _), outcome in zip(MICRO, models, outcomes, strict=True):
        assert tflkit.assess(model, "micro").loads == (outcome.outputs is not None), (name, outcome.log)
