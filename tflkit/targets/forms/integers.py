"""Quantized ops whose integer kernel a target lacks."""

import numpy as np

from tflkit import emit, ops
from tflkit.execution.feeds import real
from tflkit.ir import Const, Node, Type, Value, builder, rewrites
from tflkit.ir.dtypes import FLOAT32, INT8, INT32

_INT8_VALUES = np.arange(-128, 128)


@rewrites(*(op for op in ops.BUILTINS.values() if op.elementwise and op.kernel and op is not ops.CAST), quantized=True)
def look_up(node: Node) -> Value | None:
    """A function of one int8 is a table of 256."""
    x, y = node.inputs[0], node.output
    if len(node.inputs) > 1 or (x.dtype, y.dtype) != (INT8, INT8) or not (x.quantization and y.quantization):
        return None
    assert node.op.kernel
    ([x_scale], [x_zero]), ([y_scale], [y_zero]) = x.quantization[:2], y.quantization[:2]
    with np.errstate(all="ignore"):
        exact = node.op.kernel(
            (_INT8_VALUES - x_zero) * x_scale, **{key: node.options[key] for key in node.op.parameters}
        )
        table = np.clip(np.rint(np.nan_to_num(exact) / y_scale) + y_zero, -128, 127).astype(INT8)
    return ops.GATHER(Const(table, node.name, y.quantization), emit.cast(x, INT32) + 128)


@rewrites(*(op for op in ops.BUILTINS.values() if op.scaling and op.weight_axis is None), quantized=True)
def compute_in_float(node: Node) -> Value | None:
    if len(node.outputs) != 1 or not all(x.quantization for x in (*node.data_inputs, node.output)):
        return None
    inputs = [ops.DEQUANTIZE(x) if x.quantization else x for x in node.inputs]
    options = {name: option for name, option in node.options.items() if name != "pot_scale_int16"}
    [result] = builder.current().add(node.op, inputs, options, types=[Type(FLOAT32, node.output.shape)])
    return builder.current().add(ops.QUANTIZE, [result], {}, types=[node.output.type])[0]


@rewrites(ops.DEQUANTIZE, quantized=True)
def widen_constant(node: Node) -> Value | None:
    [stored] = node.inputs
    if not isinstance(stored, Const) or (stored.quantization and stored.quantization.blocks):
        return None
    return Const(np.asarray(real(stored.array, stored.type), FLOAT32), stored.name)


@rewrites(ops.CONV_2D, ops.DEPTHWISE_CONV_2D, ops.FULLY_CONNECTED, ops.BATCH_MATMUL, quantized=True)
def widen_weights(node: Node) -> Value | None:
    """Where no kernel takes float data with integer weights."""
    x, weights, *bias = node.inputs
    if not x.is_float or not weights.quantization or weights.quantization.blocks:
        return None
    options = {name: option for name, option in node.options.items() if name != "asymmetric_quantize_inputs"}
    return node.op(x, ops.DEQUANTIZE(weights), *bias, **options)


FORMS = (look_up, widen_constant, widen_weights)
