"""Changing the layout of a model's inputs and outputs, so that the transposes at its edges can go too."""

from collections.abc import Sequence

from tflkit import emit
from tflkit.errors import UsageError, unknown_name
from tflkit.ir import Builder, Graph, Module, Value


def make_channels_last(module: Module, names: Sequence[str]) -> None:
    """Move axis 1 of each named input or output to the end."""
    inputs: dict[tuple[Graph, int], str] = {}
    outputs: dict[tuple[Graph, int], str] = {}
    known: set[str] = set()
    own_names = [
        (graph, _positions([x.name for x in graph.inputs]), _positions(graph.output_names)) for graph in module.roots
    ]
    for graph, input_positions, output_positions in (*(signature[1:] for signature in module.signatures), *own_names):
        known.update(input_positions, output_positions)
        inputs.update({(graph, at): name for name, at in input_positions.items() if name in names})
        outputs.update({(graph, at): name for name, at in output_positions.items() if name in names})
    for name in names:
        if name not in known:
            raise unknown_name("input or output", name, known)
    for (graph, at), name in inputs.items():
        old = _with_channels(graph.inputs[at], name)
        graph.inputs[at] = Value(old.type.with_shape((old.shape[0], *old.shape[2:], old.shape[1])), old.name, graph)
        with Builder(graph):
            graph.replace(old, emit.move_axis(graph.inputs[at], -1, 1))
    for (graph, at), name in outputs.items():
        with Builder(graph) as builder:
            moved = emit.move_axis(_with_channels(graph.outputs[at], name), 1, -1)
            builder.finish([*graph.outputs[:at], moved, *graph.outputs[at + 1 :]])


def _positions(names: Sequence[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(names)}


def _with_channels(value: Value, name: str) -> Value:
    if value.rank < 3:
        raise UsageError(
            f"--channels-last needs a batch, channels and at least one more axis, but {name!r} is {value.type}."
        )
    return value
