"""Ops that are a whole recurrent cell, layer or stack of layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tflkit import emit, ops
from tflkit.emit.recurrent import gru_blend, gru_cell, lstm_cell
from tflkit.errors import ConversionError
from tflkit.ir import Value, as_value
from tflkit.legalize.rules import lowers
from tflkit.legalize.walker import Site

_GATES = {"lstm": 4, "gru": 3, "rnn_relu": 1, "rnn_tanh": 1}


@lowers("LSTMBlockCell")
def lstm_block_cell(
    x: Value,
    cell: Value,
    state: Value,
    weights: Value,
    *others: Value,
    forget_bias: float = 1,
    cell_clip: float = 3,
    use_peephole: bool = False,
    order: str = "icfo",
) -> list[Value]:
    *peepholes, bias = others
    gates = emit.matmul(emit.concat([x, state], 1), weights) + bias
    peepholes = peepholes if use_peephole else []
    return lstm_cell(gates, cell, order, forget_bias=forget_bias, cell_clip=cell_clip, peepholes=peepholes)


@lowers("BlockLSTM", "BlockLSTMV2")
def block_lstm(length: Value, xs: Value, cell: Value, state: Value, *parameters: Value, site: Site) -> list[Value]:
    """Steps from `length` on give zeros."""
    defaults = {"order": "ifco", "forget_bias": 0, "cell_clip": 0} if site.record.op == "BlockLSTMV2" else {}
    settings = {**defaults, **site.record.attrs}

    def step(elements: Sequence[Value], carried: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        lowered = site.lower("LSTMBlockCell", [*elements, *carried, *parameters], settings)
        results = [value for value in lowered if isinstance(value, Value)]
        return results, [results[1], results[6]]

    outputs, _ = emit.scan(step, [xs], [cell, state])
    if length.entries() == [xs.shape[0]]:
        return outputs
    is_run = emit.along(emit.arange(xs.shape[0]) < emit.int32(length), 0, 3)
    return [emit.where(is_run, output, 0) for output in outputs]


@lowers("GRUBlockCell")
def gru_block_cell(
    x: Value, state: Value, gate_weights: Value, weights: Value, gate_bias: Value, bias: Value
) -> list[Value]:
    gates = ops.LOGISTIC(emit.matmul(emit.concat([x, state], 1), gate_weights) + gate_bias)
    reset, update = emit.split(gates, 2, 1)
    candidate = ops.TANH(emit.matmul(emit.concat([x, state * reset], 1), weights) + bias)
    return [reset, update, candidate, gru_blend(update, state, candidate)]


@lowers("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
def cudnn_rnn(
    xs: Value,
    states: Value,
    cells: Value,
    parameters: Value,
    lengths: Value | None = None,
    *,
    rnn_mode: str = "lstm",
    input_mode: str = "linear_input",
    direction: str = "unidirectional",
    dropout: float = 0,
    is_training: bool = True,
    num_proj: int = 0,
    time_major: bool = True,
) -> list[Value]:
    """`states` and `cells` have a row for each direction of each layer."""
    if input_mode != "linear_input" or num_proj or (dropout and is_training):
        raise ConversionError("it drops units, skips its input weights or projects; export the layers unfused")
    is_lstm, directions = rnn_mode == "lstm", 2 if direction == "bidirectional" else 1
    starts = [states, cells] if is_lstm else [states]
    if not time_major:
        xs, *starts = (emit.move_axis(x, 0, 1) for x in (xs, *starts))
    count, units = starts[0].static_size(0), starts[0].static_size(2)
    depths = [xs.static_size(2) if index < directions else units * directions for index in range(count)]
    layers = _unpacked(parameters, rnn_mode, units, depths)
    masks = [emit.expand_dims(emit.expand_dims(emit.arange(xs.shape[0]), 1) < lengths, 2)] if lengths else []
    ends = []
    for first in range(0, count, directions):
        outputs = []
        for index in range(first, first + directions):
            start = [rows[index] for rows in starts]
            [output], end = emit.scan(partial(_step, layers[index]), [xs, *masks], start, reverse=index > first)
            outputs.append(output)
            ends.append(end)
        xs = emit.concat(outputs, 2)
    results = [xs, *(emit.stack(rows) for rows in zip(*ends, strict=True))]
    results = results if time_major else [emit.move_axis(x, 0, 1) for x in results]
    return results if is_lstm else [*results, as_value(0.0)]


@lowers("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")
def cudnn_parameters(layer_count: Value, units: Value, depth: Value, *matrices_and_biases: Value) -> Value:
    return emit.concat([emit.reshape(part, [-1]) for part in matrices_and_biases])


@dataclass
class _Layer:
    mode: str
    weights: Sequence[Value]  # for the input and for the state, each [gates * units, in]
    biases: Sequence[Value]


def _unpacked(parameters: Value, mode: str, units: int, depths: Sequence[int]) -> list[_Layer]:
    """cuDNN's buffer has the matrices of all layers, and then their biases."""
    width = _GATES[mode] * units
    sizes = [*(width * columns for depth in depths for columns in (depth, units)), *[width] * (2 * len(depths))]
    if parameters.size != sum(sizes):
        raise ConversionError(f"its layers need {sum(sizes)} parameters, not {parameters.size}")
    parts = emit.split(emit.reshape(parameters, [-1]), sizes)
    matrices = [emit.reshape(part, [width, -1]) for part in parts[: 2 * len(depths)]]
    biases = parts[2 * len(depths) :]
    return [_Layer(mode, matrices[at : at + 2], biases[at : at + 2]) for at in range(0, len(matrices), 2)]


def _step(layer: _Layer, elements: Sequence[Value], old: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    x, *mask = elements
    projections = zip((x, old[0]), layer.weights, layer.biases, strict=True)
    from_input, from_state = (emit.matmul(y, weights, transpose_y=True) + bias for y, weights, bias in projections)
    if layer.mode == "lstm":
        _, cell, *_, state = lstm_cell(from_input + from_state, old[1])
        new = [state, cell]
    elif layer.mode == "gru":
        new = [gru_cell(from_input, from_state, old[0])]
    else:
        new = [(ops.RELU if layer.mode == "rnn_relu" else ops.TANH)(from_input + from_state)]
    if not mask:
        return new[:1], new
    return [emit.where(mask[0], new[0], 0)], [emit.where(mask[0], *pair) for pair in zip(new, old, strict=True)]
