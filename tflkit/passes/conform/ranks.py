"""Merging axes until a kernel takes the rank. Old runtimes abort the process on one that is too high."""

from collections.abc import Callable, Hashable, Sequence
from itertools import dropwhile, groupby
from typing import Any

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Const, Node, Op, Shape, Size, Value, builder, dims, rewrites
from tflkit.ir.rewrite import Replacement
from tflkit.ops.registry import replaced
from tflkit.passes.conform import blocks
from tflkit.passes.conform.integers import split_by_sizes
from tflkit.passes.conform.limits import has_unfit_rank

type Groups = list[list[int]]
"""Runs of neighbouring axes, each of which becomes one."""


@rewrites(*(op for op in ops.BUILTINS.values() if op.max_rank is not None))
def fit_rank(node: Node) -> Replacement:
    if not has_unfit_rank(node):
        return None
    if node.op is ops.SPLIT:
        return split_by_sizes(node)  # the limit is XNNPACK's, which leaves SPLIT_V alone
    assert node.op.max_rank is not None
    if not (result := at_rank(node, node.op.max_rank)):
        raise ConversionError(
            f"{node.name!r} needs {node.op.name} on {node.data_inputs[0].type}, "
            f"but the kernel takes at most {node.op.max_rank} axes. Merge some axes in the model."
        )
    return result


def at_rank(node: Node, limit: int) -> Value | None:
    """The node's result, from ops on at most `limit` axes and reshapes."""
    form = _broadcasting if node.op.elementwise else _FORMS.get(node.op)
    return form(node, limit) if form else None


def _grouped(axes: Sequence[int], kind: Callable[[int], Hashable]) -> Groups:
    return [list(run) for _, run in groupby(axes, kind)]


def _merged(shape: Shape, groups: Groups) -> list[Size]:
    return [dims.product(shape[axis] for axis in group) for group in groups]


def _broadcasting(node: Node, limit: int, core_rank: int = 0) -> Value:
    """The last `core_rank` axes of each input take no part in broadcasting."""
    outer = [value.shape[: value.rank - core_rank] for value in node.inputs]
    whole = dims.broadcast(*outer)
    outer = [(1,) * (len(whole) - len(shape)) + shape for shape in outer]

    def kind(axis: int) -> Hashable:
        sizes = [shape[axis] for shape in outer]
        certain = all(size in (1, whole[axis]) for size in sizes)  # any other size may or may not turn out to be 1
        return tuple(size == 1 for size in sizes) if certain else axis

    groups = _grouped([axis for axis, size in enumerate(whole) if size != 1], kind)
    operands = []
    for value, shape in zip(node.inputs, outer, strict=True):
        core = value.shape[value.rank - core_rank :]
        sizes = list(dropwhile(lambda size: size == 1, _merged(shape, groups)))
        operand = emit.reshape(value, [*sizes, *core])
        if len(groups) + core_rank > limit and (sizes or limit == 0):
            with builder.current().verbatim():  # a constant must not grow in the file
                operand = emit.broadcast_to(operand, [*_merged(whole, groups), *core])
            operand = emit.reshape(operand, [dims.product(whole), *core])
        operands.append(operand)
    result = node.rebuilt(*operands)
    return emit.reshape(result, [*whole, *result.shape[result.rank - core_rank :]])


def _transpose(node: Node, limit: int) -> Value | None:
    x, permutation = node.inputs
    if not isinstance(permutation, Const):
        return None
    order = [x.axis(axis) for axis in permutation.ints()]
    present = [axis for axis, size in enumerate(x.shape) if size != 1]
    moved = [axis for axis in order if axis in present]
    groups = _grouped(present, lambda axis: moved.index(axis) - present.index(axis))
    if len(groups) > limit:  # put one more axis in its place, and leave the others to a second transpose
        at = next(position for position, axis in enumerate(order) if axis != position)
        first = [*order[: at + 1], *sorted(order[at + 1 :])]
        return emit.transpose(emit.transpose(x, first), [first.index(axis) for axis in order])
    group_order = sorted(range(len(groups)), key=lambda index: order.index(groups[index][0]))
    y = emit.transpose(emit.reshape(x, _merged(x.shape, groups)), group_order)
    return emit.reshape(y, [x.shape[axis] for axis in order])


def _axis_by_axis(
    x: Value, rows: Sequence[Any], idle: Any, limit: int, apply: Callable[[Value, list[Any]], Value]
) -> Value:
    """Run an op that treats each axis by its own row of parameters, on as many axes at a time as the kernel takes."""
    pending = [axis for axis, row in enumerate(rows) if row != idle]
    while pending:
        count = max(n for n in range(1, len(pending) + 1) if len(_isolating(pending[:n], x.rank)) <= limit)
        active, pending = pending[:count], pending[count:]
        groups = _isolating(active, x.rank)
        y = apply(emit.reshape(x, _merged(x.shape, groups)), [rows[at] if at in active else idle for at, *_ in groups])
        changed = {at: size for (at, *_), size in zip(groups, y.shape, strict=True) if at in active}
        x = emit.reshape(y, [changed.get(axis, size) for axis, size in enumerate(x.shape)])
    return x


def _isolating(axes: Sequence[int], rank: int) -> Groups:
    return _grouped(range(rank), lambda axis: axis if axis in axes else None)


def _slice(node: Node, limit: int) -> Value:
    x, begin, size = node.inputs
    triples = zip(x.shape, emit.elements(begin), emit.elements(size), strict=True)
    rows = [(start, -1 if start == 0 and length == whole else length) for whole, start, length in triples]
    return _axis_by_axis(x, rows, (0, -1), limit, lambda x, rows: emit.window(x, *zip(*rows, strict=True)))


def _strided_slice(node: Node, limit: int) -> Value:
    x, *bounds = node.inputs
    rows: list[tuple[Any, ...]] = [(slice(None),)] * x.rank
    dropped = []
    for axis, (start, stop, step) in enumerate(zip(*map(emit.elements, bounds), strict=True)):
        shrinks, open_start, open_stop = (
            node.options[f"{name}_mask"] >> axis & 1 for name in ("shrink_axis", "begin", "end")
        )
        if shrinks:
            rows[axis] = (start, None)
            dropped.append(axis)
        else:
            span = slice(None if open_start else start, None if open_stop else stop, None if step == 1 else step)
            rows[axis] = (span,)
    return emit.squeeze(_axis_by_axis(x, rows, (slice(None),), limit, lambda x, rows: x[sum(rows, ())]), *dropped)


def _pad(node: Node, limit: int) -> Value:
    x, paddings, *filler = node.inputs
    amounts = emit.elements(paddings)
    rows = list(zip(amounts[::2], amounts[1::2], strict=True))
    return _axis_by_axis(x, rows, (0, 0), limit, lambda x, rows: node.rebuilt(x, emit.int32(rows), *filler))


def _reduction(node: Node, limit: int) -> Value:
    x, axes = node.inputs
    reduced = sorted({x.axis(axis) for axis in axes.ints()})
    kept = [axis for axis in range(x.rank) if axis not in reduced]
    shape = [1 if axis in reduced else x.shape[axis] for axis in (range(x.rank) if node.options["keep_dims"] else kept)]
    groups = _grouped(range(x.rank), lambda axis: axis in reduced)
    if len(groups) > limit:
        groups = [kept, reduced]
    merged = emit.reshape(emit.transpose(x, [axis for group in groups for axis in group]), _merged(x.shape, groups))
    return emit.reshape(node.rebuilt(merged, [at for at, group in enumerate(groups) if group[0] in reduced]), shape)


def _concatenation(node: Node, limit: int) -> Value:
    first, *_ = parts = node.inputs
    axis = first.axis(node.options["axis"])
    groups = _isolating([axis], first.rank)
    at = groups.index([axis])
    joined = node.rebuilt(*(emit.reshape(part, _merged(part.shape, groups)) for part in parts), axis=at)
    return emit.reshape(joined, replaced(first.shape, axis, joined.shape[at]))


def _by_rows(node: Node, limit: int) -> Value:
    x, *parameters = node.inputs
    y = node.rebuilt(emit.reshape(x, [dims.product(x.shape[:-1]), x.shape[-1]]), *parameters)
    return emit.reshape(y, [*x.shape[:-1], y.shape[-1]]) if node.output.rank == x.rank else y


_FORMS: dict[Op, Callable[[Node, int], Value | None]] = {
    ops.BATCH_MATMUL: lambda node, limit: _broadcasting(node, limit, core_rank=2),
    ops.BATCH_TO_SPACE_ND: lambda node, limit: blocks.batch_to_space(*node.inputs),
    ops.CONCATENATION: _concatenation,
    ops.FULLY_CONNECTED: _by_rows,
    ops.L2_NORMALIZATION: _by_rows,
    ops.PAD: _pad,
    ops.PADV2: _pad,
    ops.SLICE: _slice,
    ops.SOFTMAX: _by_rows,
    ops.SPACE_TO_BATCH_ND: lambda node, limit: blocks.space_to_batch(*node.inputs),
    ops.STRIDED_SLICE: _strided_slice,
    ops.TRANSPOSE: _transpose,
    **dict.fromkeys([ops.MEAN, ops.REDUCE_MAX, ops.REDUCE_MIN, ops.SUM], _reduction),
}
