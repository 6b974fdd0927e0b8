"""Folding the arithmetic around a layer into its weights and bias.

The arithmetic on weights is ordinary tensor code, so it folds lazily and leaves the source's tensors as they are.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tflkit import emit, ops
from tflkit.ir import ABSENT, Const, Node, Rule, Value, rewrites
from tflkit.ir.dtypes import FLOAT32
from tflkit.passes.facts import fits_within, is_finite, per_channel, scalar
from tflkit.passes.norms import is_normalized
from tflkit.passes.reshapes import source_of_reshape
from tflkit.passes.sharing import Sharing

_LONGEST_WAY_TO_A_LAYER = 4


class Layer(NamedTuple):
    """A node with constant float weights, in the terms that all such ops have in common."""

    node: Node
    x: Value
    weights: Value
    bias: Value

    @staticmethod
    def of(node: Node | None) -> Layer | None:
        if not node or node.op.weight_axis is None or node.is_quantized:
            return None
        [x], weights = node.data_inputs, node.inputs[1]
        bias = node.inputs[-1] if node.inputs[-1] not in (x, weights) else ABSENT
        if isinstance(weights, Const) and weights.dtype == FLOAT32 and (isinstance(bias, Const) or bias is ABSENT):
            return Layer(node, x, weights, bias)
        return None

    def having(self, x: Value, weights: Value, bias: Value) -> Value:
        leading = (self.node.inputs[0], weights, x) if self.node.op is ops.TRANSPOSE_CONV else (x, weights)
        return self.node.rebuilt(*leading, bias)

    def shifted_bias(self, addend: Value) -> Value:
        addend = emit.broadcast_to(emit.reshape(addend, [-1]), self.node.output.shape[-1:])
        return addend if self.bias is ABSENT else emit.reshape(self.bias, [-1]) + addend

    def scaled(self, factor: Value) -> Value:
        """The layer's result times a per-channel factor."""
        assert self.node.op.weight_axis is not None
        weights = self.weights * emit.along(factor, self.node.op.weight_axis, self.weights.rank)
        return self.having(self.x, weights, ABSENT if self.bias is ABSENT else self.bias * emit.reshape(factor, [-1]))

    @property
    def reads_channels_last(self) -> bool:
        """The last axis of the weights runs over the channels of `x`, one to one."""
        same_channels = self.x.shape[-1:] == self.weights.shape[-1:]
        return same_channels and self.node.op in (ops.FULLY_CONNECTED, ops.CONV_2D, ops.DEPTHWISE_CONV_2D)

    @property
    def pads(self) -> bool:
        return self.node.options.get("padding") == "SAME" and self.weights.shape[1:3] != (1, 1)


@rewrites(ops.ADD)
def addend_into_bias(node: Node) -> Value | None:
    """layer(x, w, bias) + k  becomes  layer(x, w, bias + k)."""
    y, k = node.inputs
    if y.used_once and per_channel(k, y) and (layer := Layer.of(y.node)):
        return layer.having(layer.x, layer.weights, layer.shifted_bias(k))
    return None


@rewrites(ops.BATCH_MATMUL)
def constant_matrix_as_weights(node: Node) -> Value | None:
    x, y = node.inputs
    if isinstance(y, Const) and y.dtype == FLOAT32 and y.rank <= x.rank and y.size == y.shape[-2] * y.shape[-1] != 0:
        return None if node.options["adj_x"] else emit.matmul(x, y, transpose_y=node.options["adj_y"])
    return None


class WeightRules:
    """The rules that change weights. They leave shared ones alone."""

    def __init__(self, sharing: Sharing) -> None:
        self._sharing = sharing

    @property
    def rules(self) -> Sequence[Rule]:
        layers = (ops.FULLY_CONNECTED, ops.CONV_2D, ops.DEPTHWISE_CONV_2D)
        return (
            addend_into_bias,
            constant_matrix_as_weights,
            rewrites(ops.MUL)(self.scale_after_layer),
            rewrites(ops.MUL)(self.scale_after_attention),
            rewrites(*layers)(self.scale_before_layer),
            rewrites(*layers)(self.shift_before_layer),
            rewrites(ops.FULLY_CONNECTED)(self.transpose_before_dense),
        )

    def scale_after_layer(self, node: Node) -> Value | None:
        """layer(x, w, bias) * k  becomes  layer(x, w * k, bias * k)."""
        y, k = node.inputs
        layer = Layer.of(y.node) if y.used_once and per_channel(k, y) else None
        if layer and _is_absorbable(k) and self._sharing.may_scale_output(layer.weights):
            return layer.scaled(k)
        return None

    def scale_after_attention(self, node: Node) -> Value | None:
        """A scalar factor goes back through a matrix product, reshapes and transposes, to a layer that can take it."""
        y, k = node.inputs
        return self._scaled(y, k) if scalar(k) and fits_within(k, y) and _is_absorbable(k) else None

    def _scaled(self, y: Value, k: Value, steps: int = _LONGEST_WAY_TO_A_LAYER) -> Value | None:
        if not y.op or not y.used_once:
            return None
        if layer := Layer.of(y.node):
            return layer.scaled(k) if self._sharing.may_change(layer.weights) else None
        if steps and (y.op.reshapes or y.op in (ops.TRANSPOSE, ops.BATCH_MATMUL)):
            for index, operand in enumerate(y.producer.data_inputs):
                if scaled := self._scaled(operand, k, steps - 1):
                    return y.producer.rebuilt(*y.inputs[:index], scaled, *y.inputs[index + 1 :])
        return None

    def scale_before_layer(self, node: Node) -> Value | None:
        """layer(x * k, w)  becomes  layer(x, w * k), if that frees every user of the product."""
        match node.inputs[0]:
            case Value(ops.MUL, [x, k]) as y if per_channel(k, x) and _is_absorbable(k):
                if (layer := Layer.of(node)) and all(self._takes_input_terms(user, y) for user in y.users):
                    return layer.having(x, layer.weights * emit.reshape(k, [-1]), layer.bias)
        return None

    def shift_before_layer(self, node: Node) -> Value | None:
        """layer(x + k, w, bias)  becomes  layer(x, w, bias + w . k), after a norm.

        Elsewhere `k` may be there to cancel a large offset in `x`, which would then swamp the products.
        """
        match node.inputs[0]:
            case Value(ops.ADD, [x, Const() as k]) as y if per_channel(k, x):
                if not is_normalized(x.inputs[0] if x.op is ops.MUL and isinstance(x.inputs[1], Const) else x):
                    return None
                layers = [Layer.of(user) for user in y.users if self._takes_input_terms(user, y)]
                if len(layers) == len(y.users) and not any(layer and layer.pads for layer in layers) and is_finite(k):
                    layer = Layer.of(node)
                    assert layer
                    return layer.having(x, layer.weights, layer.shifted_bias(_response(layer, k)))
        return None

    def transpose_before_dense(self, node: Node) -> Value | None:
        """dense(flatten(transpose(x)), w)  becomes  dense(flatten(x), w with its columns in the other order)."""
        match source_of_reshape(node.inputs[0]):
            case Value(ops.TRANSPOSE, [x, Const() as permutation]) as y if y.used_once and node.inputs[0].used_once:
                layer, axes = Layer.of(node), [x.axis(axis) for axis in permutation.ints()]
                if layer and axes[0] == 0 and layer.x.shape == (y.shape[0], layer.weights.shape[1]):
                    if all(isinstance(size, int) for size in y.shape[1:]) and self._sharing.may_change(layer.weights):
                        columns = emit.reshape(layer.weights, [-1, *y.shape[1:]])
                        weights = emit.transpose(columns, [axes.index(axis) for axis in range(x.rank)])
                        rows = emit.reshape(x, layer.x.shape)
                        return layer.having(rows, emit.reshape(weights, layer.weights.shape), layer.bias)
        return None

    def _takes_input_terms(self, node: Node, x: Value) -> bool:
        layer = Layer.of(node)
        return bool(layer and layer.x is x and layer.reads_channels_last and self._sharing.may_change(layer.weights))


def _is_absorbable(k: Value) -> bool:
    """An infinite factor turns a zero weight into NaN, and an extreme one may overflow."""
    return isinstance(k, Const) and bool((abs(k.array) < 1e18).all())


def _response(layer: Layer, k: Value) -> Value:
    """What the layer, less its bias, gives for an input that is `k` everywhere."""
    channels = layer.weights.shape[-1]
    vector = emit.broadcast_to(emit.reshape(k, [-1]), [channels])
    if layer.node.op is ops.DEPTHWISE_CONV_2D:
        return emit.total(layer.weights, (0, 1, 2)) * vector
    taps = ops.FULLY_CONNECTED(emit.reshape(vector, [1, -1]), emit.reshape(layer.weights, [-1, channels]))
    return emit.total(emit.reshape(taps, [layer.weights.shape[0], -1]), 1)
