"""Branches and loops. Their functions may use any tensor of the enclosing graphs."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tflkit import ops
from tflkit.emit.arithmetic import cast
from tflkit.emit.indexing import gather, window
from tflkit.emit.shapes import expand_dims, int32, reshape, zeros
from tflkit.errors import ConversionError
from tflkit.ir import Builder, Const, Graph, Operand, Size, Type, Value, as_value, builder, dims
from tflkit.ir.dtypes import BOOL

__all__ = ["cond", "scan", "while_loop", "with_row"]

Step = Callable[[Sequence[Value], Sequence[Value]], tuple[Sequence[Value], Sequence[Value]]]
"""From one element of each sequence and the state, to this step's outputs and the next state."""


class Region(NamedTuple):
    """A branch, or a loop's condition or body, that no node calls yet."""

    builder: Builder
    results: Sequence[Value]


def nested_builder(role: str) -> Builder:
    outer = builder.current()
    return Builder(Graph(f"{outer.source_name}/{role}"), outer)


def decided(predicate: Value) -> bool | None:
    """The value of a scalar condition, if it is the same on every run."""
    if isinstance(predicate, Const):
        return bool(predicate.item())
    if predicate.op in (ops.EQUAL, ops.NOT_EQUAL, ops.LESS, ops.LESS_EQUAL, ops.GREATER, ops.GREATER_EQUAL):
        left, right = (side.entries()[0] for side in predicate.inputs)
        if left is not None and right is not None and not predicate.inputs[0].is_float:
            difference = left - right
            if isinstance(difference, int):
                return bool(predicate.producer.op(difference, 0).item())
    return None


def cond(
    predicate: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> list[Value]:
    """The results of one of two functions. Only that one runs."""
    predicate = reshape(cast(predicate, BOOL), [])
    if (choice := decided(predicate)) is not None:
        return list(then() if choice else otherwise())
    regions = []
    for role, branch in (("then", then), ("else", otherwise)):
        with nested_builder(role) as inner:
            regions.append(Region(inner, branch()))
    return choose(predicate, *regions)


def choose(predicate: Value, then: Region, otherwise: Region) -> list[Value]:
    """`cond`, for branches that have been built."""
    types = [_either(*pair) for pair in zip(then.results, otherwise.results, strict=True)]
    captured = _finish([then, otherwise])
    options = {"then_subgraph_index": then.builder.graph, "else_subgraph_index": otherwise.builder.graph}
    return list(builder.current().add(ops.IF, [predicate, *captured], options, types=types))


def while_loop(
    condition: Callable[..., Value], body: Callable[..., Sequence[Value]], initial: Sequence[Operand]
) -> list[Value]:
    """Replace some tensors by `body` of them for as long as `condition` of them holds.

    The body may change their sizes. It is then called again, on tensors whose types leave those sizes unknown.
    """
    start = [as_value(value) for value in initial]
    types = [value.type for value in start]
    while True:
        step = _region("body", body, types)
        changes = [_changed_axes(value, type) for value, type in zip(step.results, types, strict=True)]
        wider = [
            _unknown_along(type, [axis for axis in axes if type.shape[axis] == value.shape[axis]])
            for type, value, axes in zip(types, start, changes, strict=True)
        ]
        if wider == types:
            break
        types = wider
    test = _region("condition", lambda *state: [reshape(cast(condition(*state), BOOL), [])], types)
    captured = _finish([test, step])
    graph = step.builder.graph
    graph.set_outputs([*graph.outputs, *graph.inputs[len(start) :]])
    types = [_unknown_along(type, _changed_axes(value, type)) for type, value in zip(types, start, strict=True)]
    options = {"cond_subgraph_index": test.builder.graph, "body_subgraph_index": graph}
    types += [value.type for value in captured]
    return list(builder.current().add(ops.WHILE, [*start, *captured], options, types=types)[: len(start)])


def scan(
    step: Step, sequences: Sequence[Value], initial_state: Sequence[Value], *, reverse: bool = False
) -> tuple[list[Value], list[Value]]:
    """Run `step` along the first axis of `sequences`. Returns its outputs, stacked, and the last state.

    With `reverse` it starts from the last element. Either way, each output lies where its element does.
    The optimizer takes work that needs no state out of the loop, drops unused outputs and unrolls where that pays.
    """
    length = dims.unify(sequence.shape[0] for sequence in sequences)
    with nested_builder("trial"):
        first_outputs, second_state = step([gather(x, as_value(0)) for x in sequences], initial_state)
    # A step keeps the state's shape, but it may know a size better, or by another name.
    pairs = zip(initial_state, second_state, strict=True)
    names = {new: old for before, after in pairs for old, new in zip(before.shape, after.shape, strict=True)}
    stacks = [
        zeros([room_for(as_value(length)), *_renamed(output.shape, names)], output.dtype) for output in first_outputs
    ]

    def body(count: Value, *carried: Value) -> list[Value]:
        index = int32(length - 1) - count if reverse else count
        outputs, state = step([gather(x, index) for x in sequences], carried[len(stacks) :])
        for new, old in zip(state, initial_state, strict=True):
            if new.graph is builder.current().graph and not new.is_static:
                new.type = new.type.with_shape(map(dims.unify, zip(old.shape, new.shape, strict=True)))
        return [count + 1, *(with_row(*pair, index) for pair in zip(carried, outputs, strict=False)), *state]

    _, *results = while_loop(lambda count, *_: count < int32(length), body, [0, *stacks, *initial_state])
    return [first_rows(rows, as_value(length)) for rows in results[: len(stacks)]], results[len(stacks) :]


def room_for(count: Value) -> Value:
    """The rows that a list needs. A body that writes to an empty one fails to load, even if it never runs."""
    return count if isinstance(count, Const) and count.item() > 0 else count + 1


def first_rows(rows: Value, count: Value) -> Value:
    return window(rows, [0] * rows.rank, [count, *[-1] * (rows.rank - 1)])


def with_row(rows: Value, row: Value, index: Operand) -> Value:
    """`rows` with `row` in the place of `rows[index]`."""
    return ops.DYNAMIC_UPDATE_SLICE(rows, expand_dims(row, 0), int32([index, *[0] * row.rank]))


def _renamed(shape: Sequence[Size], names: Mapping[Size, Size]) -> list[Size]:
    return [size if isinstance(size, int) else names.get(size, size) for size in shape]


def _region(role: str, function: Callable[..., Sequence[Value]], types: Sequence[Type]) -> Region:
    with nested_builder(role) as inner:
        return Region(inner, function(*(inner.graph.add_input(type, inner.source_name) for type in types)))


def _finish(regions: Sequence[Region]) -> list[Value]:
    """End the regions' inputs with the same outer tensors, all that any of them uses. Returns those."""
    for inner, results in regions:
        with inner:
            inner.finish(results)
    uses = (outer for inner, _ in regions for outer, stand_in in inner.captures.items() if stand_in.users)
    captured = list(dict.fromkeys(uses))
    for inner, _ in regions:
        own_inputs = inner.graph.inputs[: len(inner.graph.inputs) - len(inner.captures)]
        inner.graph.inputs = [*own_inputs, *map(inner.tensor, captured)]
    return captured


def _changed_axes(value: Value, type: Type) -> list[int]:
    if value.dtype != type.dtype or value.rank != len(type.shape):
        raise ConversionError(f"one of its results may be {type} or {value.type}, but a tensor has one type and rank")
    return [axis for axis, size in enumerate(type.shape) if size != value.shape[axis]]


def _unknown_along(type: Type, axes: Sequence[int]) -> Type:
    return type.with_shape(dims.unknown() if axis in axes else size for axis, size in enumerate(type.shape))


def _either(first: Value, second: Value) -> Type:
    return _unknown_along(first.type, _changed_axes(second, first.type))
