"""One view of every op that has weights."""

from typing import NamedTuple

import numpy as np

from tflkit import ops
from tflkit.ir import ABSENT, Array, Const, Node, Value
from tflkit.ir.dtypes import FLOAT32


class Layer(NamedTuple):
    """A convolution or a matrix product whose weights are float constants."""

    node: Node
    x: Value
    weights: Const
    bias: Value
    axis: int  # of the weights, with one index for each output channel

    @staticmethod
    def of(node: Node) -> Layer | None:
        if node.op.weight_axis is None:
            return None
        x, weights = node.data_inputs[0], node.inputs[1]
        if not isinstance(weights, Const) or (x.dtype, weights.dtype) != (FLOAT32, FLOAT32) or weights.size == 0:
            return None
        bias = node.inputs[-1] if node.inputs[-1] not in (x, weights) else ABSENT
        return Layer(node, x, weights, bias, node.op.weight_axis)

    @property
    def units(self) -> int:
        return self.weights.static_size(self.axis)

    @property
    def depth(self) -> int:
        """How many input channels each output channel reads."""
        if self.node.op is ops.DEPTHWISE_CONV_2D:
            return 1
        return self.weights.static_size(-1 if self.axis == 0 else -2)

    @property
    def is_dense(self) -> bool:
        """Whether each output channel reads every channel on the last axis of the input."""
        return self.x.rank > 0 and self.depth == self.x.shape[-1]

    @property
    def channels(self) -> Array | None:
        """For each output channel, the input channels that it reads. None if the input's last axis is not those."""
        count = self.x.shape[-1] if self.x.rank else None
        if not isinstance(count, int) or (self.node.op is ops.FULLY_CONNECTED and not self.is_dense):
            return None
        if self.is_dense:
            return np.arange(count)[None]
        groups = np.arange(count).reshape(-1, self.depth)
        return groups.repeat(self.units // len(groups), axis=0)

    def arranged(self, weights: Array) -> Array:
        """An array like the weights as [units, taps, depth]."""
        return np.moveaxis(weights, self.axis, 0).reshape(self.units, -1, self.depth)

    def restored(self, arranged: Array) -> Array:
        shape = list(self.weights.static_shape)
        return np.moveaxis(arranged.reshape(shape.pop(self.axis), *shape), 0, self.axis)


def table_of(node: Node) -> Const | None:
    """The embedding table that `node` looks rows up in."""
    if node.op is ops.GATHER and node.options["axis"] in (0, -node.inputs[0].rank) and not node.options["batch_dims"]:
        table = node.inputs[0]
        if isinstance(table, Const) and table.dtype == FLOAT32 and table.rank == 2:
            return table
    return None


def lstm_weights(node: Node) -> list[Const]:
    """Those of the fused LSTM that a `.tflite` source may have. Its hybrid kernel wants them all in int8."""
    if node.op.name != "UNIDIRECTIONAL_SEQUENCE_LSTM":
        return []
    given = [value for value in (*node.inputs[1:12], node.inputs[16]) if value is not ABSENT]
    weights = [value for value in given if isinstance(value, Const) and value.dtype == FLOAT32]
    return weights if len(weights) == len(given) else []
