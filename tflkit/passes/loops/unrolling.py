"""Replacing a loop by copies of its body."""

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Builder, Const, Graph, Node, Value, rewrites
from tflkit.passes.loops.loop import Loop, inline


def unroll(loop: Loop, most_steps: int) -> bool:
    """Unroll the loop if its number of steps is fixed, and at most `most_steps`."""
    graph, node = loop.graph, loop.node
    if node not in graph.nodes or any(_has_own_state(member) for member in loop.nodes_within()):
        return False
    steps = _count_steps(loop, most_steps)
    if steps is None:
        return False
    order = graph.schedule()
    with loop.builder_before() as builder:
        state = list(node.inputs)
        try:
            for _ in range(steps):
                state = inline(loop.body, state)
            state = [builder.tensor(value) for value in state]
        except ConversionError:  # such as an index out of range, which is the runtime's to report
            _discard(graph, builder.created)
            return False
    for old, new in zip(node.outputs, state, strict=True):
        graph.replace(old, new)
    at = order.index(node)
    for position, member in enumerate([*order[:at], *builder.created, *order[at:]]):
        member.position = position
    graph.notes.extend(loop.body.notes)
    _discard(graph, [node])
    return True


@rewrites(ops.DYNAMIC_UPDATE_SLICE)
def join_written_rows(node: Node) -> Value | None:
    """Writing every row of a tensor in turn is a concatenation."""
    if all(user.op is node.op for user in node.output.users):
        return None  # the last write deals with them all
    rows: dict[int, Value] = {}
    written = node.output
    while written.op is node.op:
        written, row, start = written.inputs
        if not isinstance(start, Const) or row.shape != (1, *node.output.shape[1:]):
            break
        rows.setdefault(start.ints()[0], row)
    if len(rows) != node.output.shape[0] or sorted(rows) != list(range(len(rows))):
        return None
    return emit.concat([rows[index] for index in sorted(rows)])


def _has_own_state(node: Node) -> bool:
    """Copies of a seeded random op, for one, would all draw the same numbers."""
    return node.op.stateful and node.op not in (ops.IF, ops.WHILE, ops.READ_VARIABLE, ops.ASSIGN_VARIABLE)


def _count_steps(loop: Loop, most: int) -> int | None:
    """Try the condition on the values that the counters take."""
    if any(node.op.stateful for node in loop.condition.nodes):
        return None
    with Builder(trial := Graph("trial")):
        state, strides = [], {}
        for index, (start, variable) in enumerate(zip(loop.node.inputs, loop.body.inputs, strict=True)):
            stride = loop.stride(variable)
            is_known = isinstance(start, Const) and (stride or loop.is_invariant(index))
            state.append(start if is_known else trial.add_input(variable.type))
            if is_known and stride:
                strides[index] = stride
        for steps in range(most + 1):
            [goes_on] = inline(loop.condition, state)
            if not isinstance(goes_on, Const):
                return None
            if not goes_on.item():
                return steps
            for index, stride in strides.items():
                state[index] += stride
    return None


def _discard(graph: Graph, nodes: list[Node]) -> None:
    """Remove nodes even if they write, and then all that is dead."""
    for node in nodes:
        node.set_inputs(())
        del graph.nodes[node]
    graph.remove_dead(graph.nodes)
