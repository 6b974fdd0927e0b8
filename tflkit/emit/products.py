"""Matrix products and einsum."""

from collections.abc import Sequence

from tflkit import ops
from tflkit.emit.arithmetic import where
from tflkit.emit.indexing import slice_axis
from tflkit.emit.reductions import total
from tflkit.emit.shapes import along, arange, expand_dims, reshape, transpose
from tflkit.errors import ConversionError
from tflkit.ir import Const, Value, dims

__all__ = ["einsum", "matmul"]

Labelled = tuple[Value, list[str]]
"""A tensor with a label for each axis."""


def matmul(x: Value, y: Value, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    """Multiply the last two axes, and broadcast the others."""
    if not x.is_float or 0 in (*x.shape, *y.shape):  # no kernel multiplies plain integer matrices, or empty ones
        rows, columns = _swapped(x) if transpose_x else x, y if transpose_y else _swapped(y)
        return total(expand_dims(rows, -2) * expand_dims(columns, -3), -1)
    if isinstance(y, Const) and y.rank <= x.rank and dims.product(y.shape[:-2]) == 1 and y.size != 0:
        weights = reshape(y, y.shape[-2:])
        rows = _swapped(x) if transpose_x else x
        dims.unify([rows.shape[-1], weights.shape[1 if transpose_y else 0]])
        return ops.FULLY_CONNECTED(rows, weights if transpose_y else _swapped(weights), None, keep_num_dims=x.rank > 2)
    return ops.BATCH_MATMUL(x, y, adj_x=transpose_x, adj_y=transpose_y)


def einsum(equation: str, *operands: Value) -> Value:
    inputs, output = _parse(equation, operands)
    result, *others = (_without_repeats(x, labels) for x, labels in zip(operands, inputs, strict=True))
    for index, other in enumerate(others):
        still_needed = [*output, *(label for _, labels in others[index + 1 :] for label in labels)]
        result = _contract(result, other, still_needed)
    return _on_diagonals(_summed(result, output), output)


def _swapped(x: Value) -> Value:
    return transpose(x, [*range(x.rank - 2), -1, -2])


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[list[str]], list[str]]:
    """The labels of the operands and of the result. The axes under an ellipsis are numbered from the right."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise ConversionError(f"the equation {equation!r} does not fit {len(operands)} operands")
    widths = [x.rank - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))

    def labels(term: str, width: int) -> list[str]:
        before, ellipsis, after = term.partition("...")
        return [*before, *(map(str, range(-width, 0)) if ellipsis else ()), *after]

    return list(map(labels, terms, widths, strict=True)), labels(right, max(widths))


def _arranged(operand: Labelled, order: Sequence[str]) -> Value:
    x, labels = operand
    return transpose(x, [labels.index(label) for label in order])


def _on_diagonals(operand: Labelled, order: Sequence[str]) -> Value:
    """Like `_arranged`, but a label may occur twice. The result is then zero where its two indices differ."""
    first_uses = [order.index(label) for label in order]
    repeats = [axis for axis, first in enumerate(first_uses) if first != axis]
    x = expand_dims(_arranged(operand, list(dict.fromkeys(order))), *repeats)
    for axis in repeats:
        steps = arange(x.shape[first_uses[axis]])
        x = where(ops.EQUAL(along(steps, axis, x.rank), along(steps, first_uses[axis], x.rank)), x, 0)
    return x


def _summed(operand: Labelled, kept: Sequence[str]) -> Labelled:
    x, labels = operand
    unwanted = [axis for axis, label in enumerate(labels) if label not in kept]
    return total(x, unwanted), [label for label in labels if label in kept]


def _without_repeats(x: Value, labels: list[str]) -> Labelled:
    """Take the diagonal wherever a label occurs twice."""
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(labels) if label == repeated][:2]
        others = [axis for axis in range(x.rank) if axis not in pair]
        side = x.shape[pair[0]]
        flat = reshape(transpose(x, others + pair), [*(x.shape[axis] for axis in others), side * side])
        x, labels = slice_axis(flat, -1, step=side + 1), [*(labels[axis] for axis in others), repeated]
    return x, labels


def _contract(left: Labelled, right: Labelled, kept: Sequence[str]) -> Labelled:
    if isinstance(left[0], Const) and not isinstance(right[0], Const):
        left, right = right, left  # weights belong on the right
    left, right = _summed(left, [*kept, *right[1]]), _summed(right, [*kept, *left[1]])
    batch = [label for label in left[1] if label in right[1] and label in kept]
    inner = [label for label in left[1] if label in right[1] and label not in kept]
    rows = [label for label in left[1] if label not in right[1]]
    columns = [label for label in right[1] if label not in left[1]]
    if not inner:  # nothing is summed, so broadcasting does it
        labels = batch + rows + columns
        x, y = (_grouped(side, [[label] if label in side[1] else [] for label in labels]) for side in (left, right))
        return x * y, labels
    if not batch and isinstance(right[0], Const):
        x = _grouped(left, [*([label] for label in rows or [""]), inner])  # the rows keep their axes
        product = matmul(x, _grouped(right, [columns, inner]), transpose_y=True)
    else:
        leading = [[label] for label in batch]
        inner_last = right[1][-1] == inner[-1]
        y = _grouped(right, [*leading, columns, inner] if inner_last else [*leading, inner, columns])
        product = matmul(_grouped(left, [*leading, rows, inner]), y, transpose_y=inner_last)
    sizes = dict(zip(left[1] + right[1], left[0].shape + right[0].shape, strict=True))
    shape = [*product.shape[: len(batch)], *(sizes[label] for label in rows + columns)]
    return reshape(product, shape), batch + rows + columns


def _grouped(operand: Labelled, groups: Sequence[Sequence[str]]) -> Value:
    """The operand with one axis for each group of labels."""
    sizes = dict(zip(operand[1], operand[0].shape, strict=True))
    x = _arranged(operand, [label for group in groups for label in group if label])
    return reshape(x, [dims.product(sizes[label] for label in group if label) for group in groups])
