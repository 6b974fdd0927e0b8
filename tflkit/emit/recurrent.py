"""The arithmetic of recurrent cells. Weights are [in, out], as TensorFlow stores them."""

from collections.abc import Sequence

from tflkit import ops
from tflkit.emit.arithmetic import clip
from tflkit.emit.shapes import split
from tflkit.ir import Value


def lstm_cell(
    gates: Value,
    cell: Value,
    order: str = "ifco",
    *,
    forget_bias: float = 0,
    cell_clip: float = 0,
    peepholes: Sequence[Value] = (),
) -> list[Value]:
    """The input gate, new cell state, forget gate, output gate, candidate, squashed state and output of one step.

    `gates` has the four sums side by side in `order`. `peepholes` are for the input, forget and output gates.
    """
    sums = dict(zip(order, split(gates, 4, -1), strict=True))
    if forget_bias:
        sums["f"] += forget_bias
    if peepholes:
        sums["i"] += cell * peepholes[0]
        sums["f"] += cell * peepholes[1]
    admit, keep, candidate = ops.LOGISTIC(sums["i"]), ops.LOGISTIC(sums["f"]), ops.TANH(sums["c"])
    cell = candidate * admit + cell * keep
    if cell_clip > 0:
        cell = clip(cell, -cell_clip, cell_clip)
    show, squashed = ops.LOGISTIC(sums["o"] + cell * peepholes[2] if peepholes else sums["o"]), ops.TANH(cell)
    return [admit, cell, keep, show, candidate, squashed, squashed * show]


def gru_blend(update: Value, state: Value, candidate: Value) -> Value:
    return (state - candidate) * update + candidate


def gru_cell(from_input: Value, from_state: Value, state: Value) -> Value:
    """The form that resets after the product. Each projection has the reset, update and candidate sums side by side."""
    inputs, states = split(from_input, 3, -1), split(from_state, 3, -1)
    reset, update = ops.LOGISTIC(inputs[0] + states[0]), ops.LOGISTIC(inputs[1] + states[1])
    return gru_blend(update, state, ops.TANH(inputs[2] + reset * states[2]))
