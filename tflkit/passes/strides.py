"""Not computing pixels that a later stride skips.

Where only strided 1x1 convolutions read a feature map, as at the end of each stage of a ResNet, three quarters of it
go unread. The stride moves up to the convolutions that make the map.
"""

import numpy as np

from tflkit import emit
from tflkit.ir import Builder, Const, Graph, Node, Value
from tflkit.ir.dtypes import FLOAT32
from tflkit.passes.convolutions import CONVOLUTIONS, strides_of, window_of
from tflkit.passes.facts import per_channel

Strides = tuple[int, int]


def move_strides_up(graph: Graph) -> None:
    if not any(_is_pointwise(node) and strides_of(node) != (1, 1) for node in graph.nodes):
        return
    order = graph.schedule()
    sampled = _sampled_nodes(order)
    small: dict[Value, Value] = {}  # the pixels that are read of each sampled tensor
    with Builder(graph) as builder:
        for node in order:
            builder.move_to(node)
            follows_sampled = any(value in small for value in node.inputs)
            if node in sampled and node.op.elementwise and follows_sampled:
                operands = [small.get(value) or _sample(value, sampled[node]) for value in node.inputs]
                small[node.output] = node.rebuilt(*operands)
            elif node in sampled and node.op in CONVOLUTIONS:
                x = small.get(node.inputs[0])
                small[node.output] = node.rebuilt(x, *node.inputs[1:]) if x else _strided(node, sampled[node])
            elif follows_sampled:
                graph.replace(
                    node.output, node.rebuilt(small[node.inputs[0]], *node.inputs[1:], stride_h=1, stride_w=1)
                )
    graph.remove_dead(graph.nodes)


def _sampled_nodes(order: list[Node]) -> dict[Node, Strides]:
    """The nodes whose results are read only at every so many pixels, and that could compute just those."""
    sampled: dict[Node, Strides] = {}
    for node in reversed(order):
        if _can_sample(node):
            reads = {_reading_strides(user, node.output, sampled) for user in node.output.users}
            if len(reads) == 1 and (strides := reads.pop()) != (1, 1):
                sampled[node] = strides
    return sampled


def _reading_strides(user: Node, value: Value, sampled: dict[Node, Strides]) -> Strides:
    if _is_pointwise(user) and value not in user.inputs[1:]:
        return sampled.get(user, strides_of(user))
    return sampled.get(user, (1, 1)) if user.op.elementwise else (1, 1)


def _can_sample(node: Node) -> bool:
    if node.op in CONVOLUTIONS:
        return strides_of(node) == (1, 1) and node.inputs[1].is_static and not node.is_quantized
    if (
        not node.op.elementwise
        or node.is_quantized
        or node.output.rank != 4
        or not isinstance(node.output.shape[3], int)
    ):
        return False
    y = node.output
    return all(per_channel(x, y) or (x.shape == y.shape and x.dtype == FLOAT32) for x in node.inputs)


def _is_pointwise(node: Node) -> bool:
    return node.op in CONVOLUTIONS and node.inputs[1].shape[1:3] == (1, 1) and not node.is_quantized


def _strided(conv: Node, strides: Strides) -> Value:
    x, *parameters = conv.inputs
    if conv.options["padding"] == "SAME":  # which would center a strided window elsewhere
        x = emit.pad(x, [(0, 0), *(emit.same_padding(1, window, 1) for window in window_of(conv)), (0, 0)])
    return conv.rebuilt(x, *parameters, padding="VALID", stride_h=strides[0], stride_w=strides[1])


def _sample(x: Value, strides: Strides) -> Value:
    """A depthwise convolution by ones, since delegates take neither a strided slice nor a 1x1 pool."""
    if isinstance(x, Const):
        return x if per_channel(x, x) else x[:, :: strides[0], :: strides[1]]
    ones = Const(np.ones((1, 1, x.static_size(3), 1), FLOAT32))
    return emit.convolve_depthwise(x, ones, strides, (1, 1), "VALID")
