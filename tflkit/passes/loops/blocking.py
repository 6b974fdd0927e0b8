"""Sparing a long loop the copying of its output lists.

The runtime copies each variable of a loop twice on every step, so filling a list row by row takes quadratic time.
An inner loop that fills a block of rows, and an outer one that puts the blocks in the list, copy far less.
"""

from collections.abc import Sequence

from tflkit import emit, ops
from tflkit.ir import Const, Value, as_value, builder
from tflkit.passes.loops.loop import Loop, copy_node, inline

_BLOCK = 16  # rows
_SMALLEST_LIST = 64 << 10  # bytes
_LIKELY_LENGTH = 256  # of a list whose length is unknown


def write_in_blocks(loop: Loop) -> None:
    positions = {index: row for index in range(len(loop.node.inputs)) if (row := _written_row(loop, index))}
    if not positions or loop.node.writes or any(node.op.stateful for node in [*loop.condition.nodes, *loop.body.nodes]):
        return
    changing = [index for index in range(len(loop.node.inputs)) if not loop.is_invariant(index)]
    with loop.builder_before():
        results = _Blocked(loop, positions, changing).build()
    for index, result in zip(changing, results, strict=True):
        loop.graph.replace(loop.node.outputs[index], result)
    loop.graph.remove_dead([loop.node])


def _written_row(loop: Loop, index: int) -> Value | None:
    """If a variable is a large list that each step only writes the next row of, the position of that row."""
    rows, written = loop.body.inputs[index], loop.body.outputs[index]
    match written:
        case Value(ops.DYNAMIC_UPDATE_SLICE, [target, row, Value(ops.PACK, [position, *others])]) if target is rows:
            count = rows.shape[0]
            size = row.nbytes * (count if isinstance(count, int) else _LIKELY_LENGTH)
            is_long = size >= _SMALLEST_LIST and (not isinstance(count, int) or count > 2 * _BLOCK)
            is_row = row.shape == (1, *rows.shape[1:]) and all(isinstance(other, Const) for other in others)
            is_unread = rows.used_once and written.used_once and not loop.condition.inputs[index].users
            if is_long and is_row and is_unread and loop.stride(position) in (1, -1):
                return position
    return None


class _Blocked:
    def __init__(self, loop: Loop, positions: dict[int, Value], changing: Sequence[int]) -> None:
        self.loop, self.positions, self.changing = loop, positions, changing
        self.lengths = {index: as_value(loop.node.inputs[index].shape[0]) for index in positions}
        self.sizes = {index: emit.minimum(length, _BLOCK) for index, length in self.lengths.items()}
        self.offsets = {index: emit.arange(size) for index, size in self.sizes.items()}

    def build(self) -> list[Value]:
        return emit.while_loop(self._goes_on, self._block, [self.loop.node.inputs[index] for index in self.changing])

    def _arguments(self, state: Sequence[Value]) -> list[Value]:
        current = dict(zip(self.changing, state, strict=True))
        return [current.get(index, start) for index, start in enumerate(self.loop.node.inputs)]

    def _goes_on(self, *state: Value) -> Value:
        return inline(self.loop.condition, self._arguments(state))[0]

    def _block(self, *state: Value) -> list[Value]:
        whole = self._arguments(state)
        starts = {index: self._start(index, whole) for index in self.positions}
        blocks = [
            emit.gather(whole[index], self.offsets[index] + starts[index]) if index in starts else whole[index]
            for index in self.changing
        ]

        def step(count: Value, *inner: Value) -> list[Value]:
            arguments = self._arguments(inner)
            results = inline(self.loop.body, [whole[i] if i in starts else x for i, x in enumerate(arguments)])
            for index, start in starts.items():
                _, row, corner = results[index].inputs
                position = corner.inputs[0] - start
                results[index] = ops.DYNAMIC_UPDATE_SLICE(arguments[index], row, _corner(position, row))
            return [count + 1, *(results[index] for index in self.changing)]

        name = builder.current().source_name = self.loop.node.name
        _, *filled = emit.while_loop(lambda count, *inner: (count < _BLOCK) & self._goes_on(*inner), step, [0, *blocks])
        builder.current().source_name = name
        return [
            ops.DYNAMIC_UPDATE_SLICE(whole[index], value, _corner(starts[index], value)) if index in starts else value
            for index, value in zip(self.changing, filled, strict=True)
        ]

    def _start(self, index: int, arguments: Sequence[Value]) -> Value:
        """The first row of a block that holds all that the next steps write."""
        position, copies = self.positions[index], dict(zip(self.loop.body.inputs, arguments, strict=True))
        if position.node:
            [first] = copy_node(position.node, [copies.get(value, value) for value in position.inputs])
        else:
            first = copies[position]
        lowest = first if self.loop.stride(position) == 1 else first - (_BLOCK - 1)
        return emit.clip(lowest, 0, self.lengths[index] - self.sizes[index])


def _corner(position: Value, block: Value) -> Value:
    return emit.int32([position, *[0] * (block.rank - 1)])
