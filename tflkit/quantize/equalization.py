"""Evening out the channels of an activation, by moving their differences into the weights on both sides of it.

One scale serves all channels of an activation, so a wide channel costs the narrow ones their resolution. Between two
layers this is cross-layer equalization; after a normalization it moves outliers into the weights.
"""

from collections.abc import Sequence

import numpy as np

from tflkit import ops
from tflkit.ir import ABSENT, Array, Const, Module, Node, Value
from tflkit.ir.data import Deferred
from tflkit.ir.dtypes import FLOAT32
from tflkit.quantize.layers import Layer
from tflkit.quantize.statistics import Statistics
from tflkit.quantize.weights import count_uses

_STRENGTHS = (0.25, 0.5, 0.75)  # 1 would trust the samples to have shown each channel's extremes
_MOST_GAIN = 64
_WORTHWHILE = 0.8  # of the error that there was


def equalize(module: Module, statistics: dict[Value, Statistics]) -> None:
    """The model computes what it did, and `statistics` follow the change."""
    uses = count_uses(module)
    for graph in module.graphs():
        for node in graph.schedule():
            for value in node.outputs:
                carriers, readers = _carriers(value)
                sources = _sources(value)
                weights = [layer.weights for layer in (*readers, *filter(None, map(Layer.of, sources)))]
                is_free = all(uses[constant.key] <= 1 for constant in weights)
                changed = [*(source.output for source in sources), *carriers]
                if readers and sources and is_free and all(_has_channels(x, statistics) for x in changed):
                    if (gains := _best_gains(statistics[value], readers)) is not None:
                        _apply(gains, sources, readers)
                        statistics.update((x, statistics[x].scaled(gains)) for x in changed)


def _carriers(value: Value) -> tuple[list[Value], list[Layer]]:
    """The tensors that pass the channels of `value` on, and the layers that they end in. None if they go elsewhere."""
    carriers, readers, pending = [], [], [value]
    while pending:
        x = pending.pop()
        for user in x.users:
            if (layer := Layer.of(user)) and layer.x is x and layer.channels is not None:
                readers.append(layer)
            elif _keeps_channels(user) and user.inputs[0] is x:
                carriers.append(user.output)
                pending.append(user.output)
            else:
                return [], []
    return carriers, readers


def _keeps_channels(node: Node) -> bool:
    if node.op in (ops.PAD, ops.RESHAPE, ops.MAX_POOL_2D, ops.AVERAGE_POOL_2D, ops.RELU, ops.LEAKY_RELU):
        return node.activation in (None, "RELU") and node.output.shape[-1:] == node.inputs[0].shape[-1:]
    return False


def _sources(value: Value) -> list[Node]:
    """The nodes whose constants scale the channels of `value`: a layer, or a product that perhaps a sum follows."""
    node = value.producer
    if value.dtype != FLOAT32 or node.activation not in (None, "RELU"):
        return []
    if layer := Layer.of(node):
        return [node] if layer.bias is ABSENT or isinstance(layer.bias, Const) else []
    match node:
        case Node(ops.MUL, [_, Const()]):
            return [node]
        case Node(ops.ADD, [Value(ops.MUL, [_, Const()]) as product, Const()]) if product.used_once:
            return [] if product.producer.activation else [product.producer, node]
    return []


def _has_channels(value: Value, statistics: dict[Value, Statistics]) -> bool:
    return (
        value in statistics and len(statistics[value].lows) > 1 and value.shape[-1:] == (len(statistics[value].lows),)
    )


def _best_gains(statistics: Statistics, readers: Sequence[Layer]) -> Array | None:
    """The factor for each channel that leaves the readers' results the least error, if that is clearly less."""
    peaks = np.maximum(statistics.highs, -statistics.lows)
    if not peaks.any():
        return None
    room = peaks.max() / np.maximum(peaks, peaks.max() / _MOST_GAIN)
    room[peaks == 0] = 1  # nothing is known of a channel that never fired
    power = np.square(statistics.rows).mean(axis=0)
    some_weights = [_some_weights(layer) for layer in readers]

    def error(gains: Array) -> float:
        span = (np.maximum(statistics.highs, 0) * gains).max() - (np.minimum(statistics.lows, 0) * gains).min()
        total = 0.0
        for weights, channels in some_weights:
            scaled = weights / gains[channels][:, None]
            from_input = (span / 255) ** 2 * np.square(scaled).sum()
            unit_steps = scaled.max(axis=(1, 2)) / 127
            from_weights = (unit_steps**2 * (power * gains**2)[channels].sum(axis=1)).sum() * weights.shape[1]
            total += from_input + from_weights
        return total

    best: Array = min((room**strength for strength in _STRENGTHS), key=error)
    return best if error(best) < _WORTHWHILE * error(np.ones_like(room)) else None


def _some_weights(layer: Layer) -> tuple[Array, Array]:
    """The magnitudes of enough of a layer's weights to judge by, and the channels that they read."""
    channels = layer.channels
    assert channels is not None
    step = max(layer.units // 64, 1) if layer.is_dense else 1
    return np.abs(layer.arranged(layer.weights.array)[::step]), channels[::step]


def _apply(gains: Array, sources: Sequence[Node], readers: Sequence[Layer]) -> None:
    for node in sources:
        if layer := Layer.of(node):
            _scale_weights(layer, gains[:, None, None])
        for constant in [layer.bias] if layer else node.inputs[1:]:
            if isinstance(constant, Const):
                _swap(node, constant, Const(constant.array * gains, constant.name))
    for layer in readers:
        _scale_weights(layer, 1 / gains[layer.channels][:, None])


def _scale_weights(layer: Layer, factors: Array) -> None:
    def scaled() -> Array:
        return layer.restored(layer.arranged(layer.weights.array) * factors)

    _swap(layer.node, layer.weights, Const(Deferred(FLOAT32, layer.weights.data.shape, scaled), layer.weights.name))


def _swap(node: Node, old: Value, new: Value) -> None:
    node.set_inputs([new if value is old else value for value in node.inputs])
