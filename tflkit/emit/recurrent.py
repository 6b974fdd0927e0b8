"""The arithmetic of recurrent cells. Weights are [in, out], as TensorFlow stores them."""

from collections.abc import Callable, Sequence

from tflkit import ops
from tflkit.emit.arithmetic import clip
from tflkit.emit.shapes import split
from tflkit.ir import Value

type Activation = Callable[[Value], Value]


def lstm_cell(
    gates: Value,
    cell: Value,
    order: str = "ifco",
    *,
    forget_bias: float = 0,
    cell_clip: float = 0,
    peepholes: Sequence[Value] = (),
    gate: Activation = ops.LOGISTIC,
    squash: Activation = ops.TANH,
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
    admit, keep, candidate = gate(sums["i"]), gate(sums["f"]), squash(sums["c"])
    cell = candidate * admit + cell * keep
    if cell_clip > 0:
        cell = clip(cell, -cell_clip, cell_clip)
    show, squashed = gate(sums["o"] + cell * peepholes[2] if peepholes else sums["o"]), squash(cell)
    return [admit, cell, keep, show, candidate, squashed, squashed * show]


def gru_blend(update: Value, state: Value, candidate: Value) -> Value:
    return (state - candidate) * update + candidate


def gru_cell(
    from_input: Value,
    from_state: Value,
    state: Value,
    order: str = "ruc",
    *,
    gate: Activation = ops.LOGISTIC,
    squash: Activation = ops.TANH,
) -> Value:
    """The form that resets after the product. Each projection has the reset, update and candidate sums in `order`."""
    inputs, states = (dict(zip(order, split(sums, 3, -1), strict=True)) for sums in (from_input, from_state))
    reset, update = gate(inputs["r"] + states["r"]), gate(inputs["u"] + states["u"])
    return gru_blend(update, state, squash(inputs["c"] + reset * states["c"]))
