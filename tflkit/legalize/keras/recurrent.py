"""Recurrent layers."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tflkit import emit, ops
from tflkit.emit import recurrent
from tflkit.errors import ConversionError
from tflkit.ir import Shape, Value
from tflkit.ir.dtypes import BOOL, FLOAT32
from tflkit.legalize.keras.core import require_inference
from tflkit.legalize.keras.rules import lowers_layer
from tflkit.legalize.keras.walker import Site, Tensor, refuse_unknown
from tflkit.legalize.keras.windows import is_channels_first, ranked, slide
from tflkit.legalize.tf.variables import Variable
from tflkit.readers.keras.records import leaves
from tflkit.readers.records import Record

_CELL_SETTINGS = (
    *("units", "activation", "recurrent_activation", "use_bias", "unit_forget_bias", "dropout", "recurrent_dropout"),
    *("implementation", "reset_after", "filters", "kernel_size", "strides", "padding", "data_format", "dilation_rate"),
)
_CELLS = ("SimpleRNNCell", "GRUCell", "LSTMCell")
_MERGES: dict[str, Callable[[Value, Value], Value]] = {
    "concat": lambda forward, backward: emit.concat([forward, backward], -1),
    "ave": lambda forward, backward: (forward + backward) * 0.5,
    "sum": operator.add,
    "mul": operator.mul,
}


class Cell(NamedTuple):
    step: Callable[[Value, Sequence[Value]], list[Value]]  # from an input and the state to the next state
    state_shapes: Sequence[Shape]  # without the batch
    output: int = 0  # the part of the state that is also the output


def _cell(site: Site, x: Value) -> Cell:
    """The cell that a layer is or has, for steps of the sequences `x`."""
    layer = site.layer
    if layer.kind == "RNN":
        return _inner_cell(site.part("cell"), x)
    if layer.kind == "StackedRNNCells":
        return _stacked([_inner_cell(site.part(role), x) for role in layer.parts])
    if layer.config.get("dropout") or layer.config.get("recurrent_dropout"):
        require_inference(site)
    owner = "" if layer.kind in _CELLS else "cell/"
    weights = (
        site.weight(f"{owner}kernel"),
        site.weight(f"{owner}recurrent_kernel"),
        site.optional_weight(f"{owner}bias"),
    )
    if layer.kind.startswith("CuDNN"):
        return _from_cudnn(*weights)
    squash = site.activation(layer.config.get("activation", "tanh"))
    gate = site.activation(layer.config.get("recurrent_activation", "sigmoid"))
    if layer.kind.startswith("ConvLSTM"):
        return _convolutional_lstm(*weights, gate, squash, layer.config, x)
    if layer.kind.startswith("GRU"):
        return _gru(*weights, gate, squash, layer.config.get("reset_after", False))
    return _lstm(*weights, gate, squash) if layer.kind.startswith("LSTM") else _simple(*weights, squash)


def _inner_cell(site: Site, x: Value) -> Cell:
    if site.layer.origin != "layer" or site.layer.kind not in (*_CELLS, "StackedRNNCells"):
        raise ConversionError(
            f"its cell {site.layer.kind} is custom code, which is never run; export a SavedModel and convert that"
        )
    if site.layer.defect:
        raise ConversionError(site.layer.defect)
    refuse_unknown(site.layer.config, _CELL_SETTINGS)
    return _cell(site, x)


def _affine(x: Value, kernel: Value, bias: Value | None) -> Value:
    return emit.matmul(x, kernel) + bias if bias else emit.matmul(x, kernel)


def _simple(kernel: Value, feedback: Value, bias: Value | None, squash: recurrent.Activation) -> Cell:
    return Cell(
        lambda x, state: [squash(_affine(x, kernel, bias) + emit.matmul(state[0], feedback))], [feedback.shape[:1]]
    )


def _lstm(
    kernel: Value, feedback: Value, bias: Value | None, gate: recurrent.Activation, squash: recurrent.Activation
) -> Cell:
    def step(x: Value, state: Sequence[Value]) -> list[Value]:
        sums = _affine(x, kernel, bias) + emit.matmul(state[0], feedback)
        _, memory, *_, output = recurrent.lstm_cell(sums, state[1], gate=gate, squash=squash)
        return [output, memory]

    return Cell(step, [feedback.shape[:1]] * 2)


def _gru(
    kernel: Value,
    feedback: Value,
    bias: Value | None,
    gate: recurrent.Activation,
    squash: recurrent.Activation,
    reset_after: bool,
) -> Cell:
    units = feedback.static_size(0)

    def reset_the_product(x: Value, state: Sequence[Value]) -> list[Value]:
        sums = _affine(x, kernel, bias and bias[0]), _affine(state[0], feedback, bias and bias[1])
        return [recurrent.gru_cell(*sums, state[0], "urc", gate=gate, squash=squash)]

    def reset_the_state(x: Value, state: Sequence[Value]) -> list[Value]:
        for_gates, for_candidate = emit.split(_affine(x, kernel, bias), [2 * units, units], -1)
        update, reset = map(gate, emit.split(for_gates + emit.matmul(state[0], feedback[:, : 2 * units]), 2, -1))
        candidate = squash(for_candidate + emit.matmul(reset * state[0], feedback[:, 2 * units :]))
        return [recurrent.gru_blend(update, state[0], candidate)]

    return Cell(reset_the_product if reset_after else reset_the_state, [(units,)])


def _from_cudnn(kernel: Value, feedback: Value, bias: Value | None) -> Cell:
    """cuDNN reads each gate's block as [out, in], and has a bias for the input and another for the state."""
    units = feedback.static_size(0)
    gates = feedback.static_size(1) // units

    def relaid(weights: Value) -> Value:
        return emit.concat(
            [emit.transpose(emit.reshape(block, [units, -1]), [1, 0]) for block in emit.split(weights, gates, 1)], 1
        )

    biases = bias and emit.reshape(bias, [2, -1])
    if gates == 3:
        return _gru(relaid(kernel), relaid(feedback), biases, ops.LOGISTIC, ops.TANH, reset_after=True)
    return _lstm(relaid(kernel), relaid(feedback), biases and emit.total(biases, 0), ops.LOGISTIC, ops.TANH)


def _convolutional_lstm(
    kernel: Value,
    feedback: Value,
    bias: Value | None,
    gate: recurrent.Activation,
    squash: recurrent.Activation,
    config: Mapping[str, Any],
    sequences: Value,
) -> Cell:
    layout = config.get("data_format")
    axis = 1 if is_channels_first(layout) else -1

    def from_input(x: Value) -> Value:
        y = slide(emit.convolve, x, kernel, config["strides"], config["padding"], layout, config["dilation_rate"])
        return y + emit.along(bias, axis, y.rank) if bias else y

    def step(x: Value, state: Sequence[Value]) -> list[Value]:
        sums = from_input(x) + slide(emit.convolve, state[0], feedback, 1, "same", layout, 1)
        operands = (emit.move_axis(each, axis, -1) for each in (sums, state[1]))
        _, memory, *_, output = recurrent.lstm_cell(next(operands), next(operands), gate=gate, squash=squash)
        return [emit.move_axis(each, -1, axis) for each in (output, memory)]

    return Cell(step, [emit.split(from_input(sequences[:, 0]), 4, axis)[0].shape[1:]] * 2)


def _stacked(cells: Sequence[Cell]) -> Cell:
    def step(x: Value, state: Sequence[Value]) -> list[Value]:
        updated: list[Value] = []
        for cell in cells:
            own = cell.step(x, state[len(updated) : len(updated) + len(cell.state_shapes)])
            x = own[cell.output]
            updated += own
        return updated

    shapes = [shape for cell in cells for shape in cell.state_shapes]
    return Cell(step, shapes, len(shapes) - len(cells[-1].state_shapes) + cells[-1].output)


@lowers_layer(*_CELLS, "StackedRNNCells", ignores=_CELL_SETTINGS, floating=True)
def single_step(inputs: Value, states: Any, *, site: Site) -> list[Value]:
    cell = _cell(site, inputs)
    state = cell.step(inputs, leaves(states))
    return [state[cell.output], *state]


@lowers_layer(
    *("RNN", "SimpleRNN", "GRU", "LSTM", "CuDNNGRU", "CuDNNLSTM", *ranked("ConvLSTM{}D")),
    ignores=(*_CELL_SETTINGS, "unroll", "use_cudnn"),
    floating=True,
)
def rnn(
    sequences: Any,
    initial_state: Any = None,
    *,
    site: Site,
    mask: Any = None,
    sequences_mask: Any = None,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    flipped: bool = False,  # `Bidirectional` wants the outputs in the opposite order
) -> list[Tensor]:
    x, *given = _sequences_and_state(sequences, initial_state)
    mask = leaves(mask)[0]
    time_axis = 0 if time_major else 1
    cell = _cell(site, x)
    state: Sequence[Value] = given or [
        emit.zeros([x.shape[1 - time_axis], *shape], FLOAT32) for shape in cell.state_shapes
    ]
    variables = _variables(site, state) if stateful else []
    if variables and not given:
        state = [variable.as_tensor() for variable in variables]

    steps = [emit.move_axis(each, time_axis, 0) for each in (x, mask and emit.cast(mask, BOOL)) if each]
    outputs, last, state = _run(cell, steps, state, go_backwards, zero_output_for_mask)
    for variable, value in zip(variables, state, strict=False):
        variable.write(value)
    if return_sequences:
        outputs = emit.flip(outputs, 0) if go_backwards != flipped else outputs
        result = Tensor(emit.move_axis(outputs, 0, time_axis), _passed_on(site, mask or leaves(sequences_mask)[0]))
    else:
        result = Tensor(last)
    return [result, *map(Tensor, state if return_state else ())]


def _passed_on(site: Site, mask: Value | None) -> Value | None:
    return mask if site.saved_before(3, 16) else None


def _sequences_and_state(sequences: Any, initial_state: Any) -> list[Value]:
    """Keras 2 saves the state as further inputs."""
    return [tensor for tensor in leaves([sequences, initial_state]) if tensor]


def _run(
    cell: Cell, steps: Sequence[Value], state: Sequence[Value], backwards: bool, zeros_where_masked: bool
) -> tuple[Value, Value, Sequence[Value]]:
    """All outputs, the last one, and the last state. `steps` are the inputs and perhaps their mask, time first."""

    def plain(inputs: Sequence[Value], state: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        state = cell.step(inputs[0], state)
        return [state[cell.output]], state

    def masked(inputs: Sequence[Value], carried: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        (x, present), (*old, output) = inputs, carried
        new = cell.step(x, old)
        present = emit.expand_dims(present, *range(present.rank, output.rank))
        output = emit.where(present, new[cell.output], 0.0 if zeros_where_masked else output)
        return [output], [*(emit.where(present, *pair) for pair in zip(new, old, strict=True)), output]

    if len(steps) == 1:
        [outputs], state = emit.scan(plain, steps, state, reverse=backwards)
        return outputs, state[cell.output], state
    no_output = emit.zeros(state[cell.output].shape, FLOAT32)
    [outputs], [*state, last] = emit.scan(masked, steps, [*state, no_output], reverse=backwards)
    return outputs, last, state


def _variables(site: Site, state: Sequence[Value]) -> list[Variable]:
    """They start from the state that Keras 3 saves, or else from zeros."""
    shared, variables = site.context.shared, []
    for number, like in enumerate(state):
        name = f"{site.name}/state_{number}"
        variable = shared.resources.get(name)
        if not isinstance(variable, Variable):
            variable = shared.resources[name] = Variable(name, Record(name, "VarHandleOp", (), (), {}), shared)
            variable.initial = site.optional_weight(f"state_{number}") or emit.zeros(like.static_shape, FLOAT32)
            shared.stateful |= {name}
        variables.append(variable)
    return variables


@lowers_layer("Bidirectional", floating=True)
def bidirectional(
    sequences: Any, initial_state: Any = None, *, site: Site, mask: Any = None, merge_mode: str | None = "concat"
) -> list[Tensor]:
    x, *given = _sequences_and_state(sequences, initial_state)
    mask = leaves(mask)[0]
    half = len(given) // 2
    settings = {"mask": mask, "zero_output_for_mask": site.layer.parts["layer"].config.get("return_sequences", False)}
    sequence = Tensor(x, site.inputs[0].mask)
    forward, *forward_state = site.part("layer").apply(sequence, given[:half], **settings)
    backward, *backward_state = site.part("backward_layer").apply(sequence, given[half:], flipped=True, **settings)
    if merge_mode is None:
        return [forward, backward, *forward_state, *backward_state]
    return [Tensor(_MERGES[merge_mode](forward.value, backward.value), forward.mask), *forward_state, *backward_state]
