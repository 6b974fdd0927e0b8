"""Layers without the features that came in later versions of their ops."""

import numpy as np

from tflkit import emit, ops
from tflkit.ir import ABSENT, Const, Node, Value, rewrites
from tflkit.passes.fused_activations import split_off
from tflkit.targets.target import optional_input


@rewrites(ops.TRANSPOSE_CONV)
def separate_activation(node: Node) -> Value | None:
    result = split_off.apply(node)
    return result if isinstance(result, Value) else None


@rewrites(ops.TRANSPOSE_CONV)
def separate_bias(node: Node) -> Value | None:
    bias = optional_input(node, 3)
    return None if bias is ABSENT or node.activation else node.rebuilt(*node.inputs[:3]) + bias


@rewrites(ops.FULLY_CONNECTED, quantized=True)
def flat_product(node: Node) -> Value | None:
    """The first kernel drops the leading axes, and wants three inputs."""
    if not node.options["keep_num_dims"] and len(node.inputs) > 2:
        return None
    return emit.reshape(node.rebuilt(*(*node.inputs, ABSENT)[:3], keep_num_dims=False), node.output.shape)


@rewrites(ops.CONV_2D)
def convolve_each_group(node: Node) -> Value | None:
    x, weights, bias = node.inputs
    groups = x.shape[3] // weights.shape[3]
    if not isinstance(groups, int) or groups == 1:
        return None
    parts = zip(emit.split(x, groups, 3), emit.split(weights, groups), emit.split(bias, groups), strict=True)
    return emit.concat([node.rebuilt(*part) for part in parts], 3)


@rewrites(ops.BATCH_MATMUL)
def constant_on_the_right(node: Node) -> Value | None:
    """x y  is  (yᵀ xᵀ)ᵀ."""
    x, y = node.inputs
    if not isinstance(x, Const) or isinstance(y, Const):
        return None
    return emit.move_axis(emit.matmul(y, x, not node.options["adj_y"], not node.options["adj_x"]), -1, -2)


@rewrites(ops.PRELU)
def slope_for_each_channel(node: Node) -> Value | None:
    x, slope = node.inputs
    if isinstance(slope, Const) and slope.size == 1 and x.is_static and x.rank and x.shape[-1] != 1:
        return node.rebuilt(x, np.full(x.static_size(-1), slope.item(), x.dtype)) if slope.rank <= x.rank else None
    return ops.RELU(x) + slope * emit.minimum(x, 0)


FORMS = (
    separate_activation,
    separate_bias,
    flat_product,
    convolve_each_group,
    constant_on_the_right,
    slope_for_each_channel,
)
