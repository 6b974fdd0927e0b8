"""Convolutions, pools and matrix products. Images have their channels last."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tflkit.ir import ABSENT, Array, Node, Op, Size, Type, Value, dims
from tflkit.ir.dtypes import FLOAT32, INT8, INT16
from tflkit.ops.registry import (
    FREE_SCALE,
    SHARED_SCALE,
    both,
    builtin,
    define,
    hybrid,
    input_is,
    input_named,
    only_input,
    option_set,
    per_axis,
    require,
    sizes_in,
)

_LAYER: dict[str, Any] = {"dtypes": (FLOAT32,), "fuses_activation": True, "scaling": FREE_SCALE}
_INT4_WEIGHTS = input_named(1, "int4")
_TYPED_BIAS = option_set("quantized_bias_type")


def _slide(
    x: Value, window: Sequence[Size], strides: Sequence[int], dilations: Sequence[int], padding: str
) -> list[Size]:
    """The batch size, and how often a window fits along each spatial axis."""
    require(x.rank == len(window) + 2, f"its input should have rank {len(window) + 2}, but is {x.type}")
    require(min(*strides, *dilations) > 0, "its strides and dilations should be positive")
    counts = []
    for size, width, stride, dilation in zip(x.shape[1:-1], window, strides, dilations, strict=True):
        require(width != 0 or dilation == 1, "its window is empty")
        room = size if padding == "SAME" else size - (width - 1) * dilation
        counts.append((room + stride - 1) // stride)
    require(all(count >= 0 for count in counts if isinstance(count, int)), f"its window is larger than {x.type}")
    return [x.shape[0], *counts]


def _grouped(node: Node) -> bool:
    return not dims.may_equal(node.inputs[0].shape[-1], node.inputs[1].shape[-1])


def _has_int2_or_blocks(node: Node) -> bool:
    quantization = node.inputs[1].quantization
    return input_named(1, "int2")(node) or bool(quantization and quantization.blocks)


def _dilated(node: Node) -> bool:
    return (node.options["dilation_h_factor"], node.options["dilation_w_factor"]) != (1, 1)


def _fully_connected(x: Array, weights: Array, bias: Array | None = None, *, keep_num_dims: bool) -> Array:
    rows = x if keep_num_dims else x.reshape(-1, weights.shape[1])
    return np.asarray(rows @ weights.T + (0 if bias is None else bias))


def _batch_matmul(x: Array, y: Array, *, adj_x: bool, adj_y: bool) -> Array:
    return np.asarray((x.swapaxes(-1, -2) if adj_x else x) @ (y.swapaxes(-1, -2) if adj_y else y))


def _pooled(x: Value, *, padding: str, stride_h: int, stride_w: int, filter_height: int, filter_width: int) -> Type:
    return x.type.with_shape(
        (*_slide(x, (filter_height, filter_width), (stride_h, stride_w), (1, 1), padding), x.shape[3])
    )


def _pool(name: str) -> Op:
    traits = {**_LAYER, "scaling": SHARED_SCALE}
    return define(name, _pooled, options="Pool2DOptions", versions={2: ("1.14", INT8), 3: ("2.3", INT16)}, **traits)


MAX_POOL_2D = _pool("MAX_POOL_2D")
AVERAGE_POOL_2D = _pool("AVERAGE_POOL_2D")


# fmt: off
@builtin(
    options="Conv2DOptions", weight_axis=0, **_LAYER,
    versions={2: ("1.14", hybrid), 3: ("1.14", INT8), 4: ("2.3", INT16), 5: ("2.4", both(hybrid, per_axis(1))),
              6: ("2.9", _grouped), 7: ("2.12", _INT4_WEIGHTS), 8: ("2.15", both(input_is(0, INT16), _TYPED_BIAS))},
)
def CONV_2D(
    x: Value, weights: Value, bias: Value, *,
    padding: str, stride_h: int, stride_w: int, dilation_h_factor: int = 1, dilation_w_factor: int = 1,
) -> Type:
    """The weights are [out, height, width, in / groups]."""
    require(dims.may_equal(x.shape[-1] % weights.shape[3], 0), f"weights {weights.type} do not fit {x.type}")
    sizes = _slide(x, weights.shape[1:3], (stride_h, stride_w), (dilation_h_factor, dilation_w_factor), padding)
    return Type(x.dtype, (*sizes, weights.shape[0]))


@builtin(
    options="DepthwiseConv2DOptions", weight_axis=3, **_LAYER,
    versions={2: ("1.12", _dilated), 3: ("1.14", INT8), 4: ("2.2", hybrid), 5: ("2.3", INT16),
              6: ("2.4", both(hybrid, per_axis(1))), 7: ("2.13", _INT4_WEIGHTS)},
)
def DEPTHWISE_CONV_2D(
    x: Value, weights: Value, bias: Value, *,
    padding: str, stride_h: int, stride_w: int, dilation_h_factor: int = 1, dilation_w_factor: int = 1,
) -> Type:
    """The weights are [1, height, width, in * multiplier]."""
    sizes = _slide(x, weights.shape[1:3], (stride_h, stride_w), (dilation_h_factor, dilation_w_factor), padding)
    return Type(x.dtype, (*sizes, weights.shape[3]))


@builtin(
    options="TransposeConvOptions", since="1.9", data=only_input(2), weight_axis=0, **_LAYER,
    versions={2: ("2.2", input_is(1, INT8)),
              3: ("2.3", lambda node: len(node.inputs) > 3 and node.inputs[3] is not ABSENT),
              4: ("2.13", option_set("fused_activation_function")), 5: ("2.15", both(input_is(2, INT16), _TYPED_BIAS))},
)
def TRANSPOSE_CONV(shape: Value, weights: Value, x: Value, bias: Value = ABSENT) -> Type:
    """The weights are [out, height, width, in]."""
    return Type(x.dtype, (x.shape[0], *sizes_in(shape)[1:3], weights.shape[0]))


@builtin(options="Conv3DOptions", since="2.5", dtypes=(FLOAT32,), fuses_activation=True, weight_axis=4)
def CONV_3D(
    x: Value, weights: Value, bias: Value = ABSENT, *, padding: str, stride_d: int, stride_h: int, stride_w: int,
    dilation_d_factor: int = 1, dilation_h_factor: int = 1, dilation_w_factor: int = 1,
) -> Type:
    """The weights are [depth, height, width, in, out]."""
    dilations = (dilation_d_factor, dilation_h_factor, dilation_w_factor)
    sizes = _slide(x, weights.shape[:3], (stride_d, stride_h, stride_w), dilations, padding)
    return Type(x.dtype, (*sizes, weights.shape[4]))


@builtin(options="Conv3DOptions", since="2.6", dtypes=(FLOAT32,), data=only_input(2))
def CONV_3D_TRANSPOSE(shape: Value, weights: Value, x: Value, bias: Value = ABSENT) -> Type:
    """The weights are [depth, height, width, out, in]."""
    return Type(x.dtype, (x.shape[0], *sizes_in(shape)[1:4], weights.shape[3]))


@builtin(
    kernel=_fully_connected, options="FullyConnectedOptions", max_rank=6, weight_axis=0, **_LAYER,
    versions={2: ("1.10", option_set("weights_format")), 3: ("1.14", hybrid), 4: ("1.14", INT8),
              5: ("2.0", option_set("keep_num_dims")), 6: ("2.1", lambda node: len(node.inputs) == 2),
              7: ("2.3", INT16), 9: ("2.4", both(hybrid, option_set("asymmetric_quantize_inputs"))),
              10: ("2.13", _INT4_WEIGHTS), 11: ("2.15", both(input_is(0, INT16), _TYPED_BIAS)),
              12: ("2.17", both(hybrid, per_axis(1))), 13: ("2.18", both(input_is(0, INT16), _INT4_WEIGHTS)),
              14: ("2.21", _has_int2_or_blocks)},
)
def FULLY_CONNECTED(x: Value, weights: Value, bias: Value = ABSENT, *, keep_num_dims: bool = False) -> Type:
    """The weights are [out, in]. Without `keep_num_dims`, `x` is taken as rows of `in` elements."""
    units, depth = weights.shape
    if keep_num_dims:
        dims.unify([x.shape[-1], depth])
    return Type(x.dtype, (*x.shape[:-1], units) if keep_num_dims else (x.size // depth, units))


@builtin(
    kernel=_batch_matmul, options="BatchMatMulOptions", since="2.3", dtypes=(FLOAT32,), max_rank=5, data=slice(2),
    scaling=FREE_SCALE,
    versions={2: ("2.3", INT8), 3: ("2.4", INT16), 4: ("2.5", both(hybrid, option_set("asymmetric_quantize_inputs")))},
)
def BATCH_MATMUL(x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False) -> Type:
    rows, x_depth = x.shape[:-3:-1] if adj_x else x.shape[-2:]
    y_depth, columns = y.shape[:-3:-1] if adj_y else y.shape[-2:]
    dims.unify([x_depth, y_depth])
    return Type(x.dtype, (*dims.broadcast(x.shape[:-2], y.shape[:-2]), rows, columns))
# fmt: on
