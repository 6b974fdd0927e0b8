"""Moving work that needs no state of a loop to before it, where one large op does what many small ones did."""

from collections.abc import Sequence

from tflkit import emit, ops
from tflkit.ir import ABSENT, Builder, Const, Node, Value, dims, rewrite, rewrites
from tflkit.ir.dtypes import BOOL
from tflkit.passes.loops.loop import Loop, copy_node

_LARGEST_ROW = 256 << 10  # a hoisted result is kept for all steps at once


def hoist(loop: Loop) -> None:
    outer = loop.builder_before()

    @rewrites(*{node.op for node in loop.body.nodes if not node.op.stateful})
    def invariant_work(node: Node) -> Sequence[Value] | None:
        """An op on integers could fail for a loop that never runs, and sizes are of most use where they are."""
        operands = [loop.outside(value) for value in node.inputs]
        tensors = [value for value in node.inputs if value.graph]
        if not all(operands) or not tensors or node.op is ops.SHAPE:
            return None
        if not all(value.is_float or value.dtype == BOOL for value in tensors):
            return None
        with outer.resumed():
            outer.source_name = node.name
            return [loop.inside(value) for value in copy_node(node, list(filter(None, operands)))]

    @rewrites(ops.FULLY_CONNECTED, ops.CONV_2D, *(op for op in ops.BUILTINS.values() if op.elementwise))
    def work_on_rows(node: Node) -> Value | None:
        """op(rows[i], k)  becomes  op(rows, k)[i]."""
        if not node.inputs or not (rows := _stepped_through(loop, node.inputs[0])) or node.output.nbytes > _LARGEST_ROW:
            return None
        if any(value.graph for value in node.inputs[1:]) or node.output.rank != node.inputs[0].rank:
            return None
        stacked = _on_all_rows(outer, node, rows)
        return stacked and emit.gather(loop.inside(stacked), node.inputs[0].inputs[1])

    @rewrites(ops.FULLY_CONNECTED)
    def separate_input_from_state(node: Node) -> Value | None:
        """dense(concat(rows[i], state))  becomes  dense(rows[i]) + dense(state)."""
        match (*node.inputs, ABSENT)[:3]:
            case [Value(ops.CONCATENATION, [x, *others]) as joined, Const() as weights, bias]:
                depth, is_plain = x.shape[-1], joined.shape[-1] == weights.shape[1] and not node.activation
                on_last_axis = joined.axis(joined.producer.options["axis"]) == joined.rank - 1
                if is_plain and on_last_axis and others and isinstance(depth, int) and _stepped_through(loop, x):
                    from_state = node.rebuilt(emit.concat(others, -1), weights[:, depth:], None)
                    return node.rebuilt(x, weights[:, :depth], bias) + from_state
        return None

    @rewrites(ops.ADD)
    def bias_to_the_input(node: Node) -> Value | None:
        """(rows[i] + y) + k  becomes  (rows[i] + k) + y, if the layer that made `rows` can take `k` as its bias."""
        match node.inputs:
            case [Value(ops.ADD, terms) as total, Const() as bias] if total.used_once and total.is_float:
                for x, y in (terms, terms[::-1]):
                    rows = _stepped_through(loop, x)
                    if rows and rows.op is ops.FULLY_CONNECTED and not (node.activation or total.producer.activation):
                        return x + bias + y
        return None

    rules = [invariant_work, work_on_rows, separate_input_from_state, bias_to_the_input]
    rewrite(loop.body, rules, merge_and_fold=False)


def _stepped_through(loop: Loop, value: Value) -> Value | None:
    """The float tensor outside the loop of which `value` is the next row on each step."""
    match value:
        case Value(ops.GATHER, [rows, index]) if value.is_float and value.producer.options["axis"] == 0:
            return loop.outside(rows) if loop.stride(index) in (1, -1) else None
    return None


def _on_all_rows(outer: Builder, node: Node, rows: Value) -> Value | None:
    parameters = node.inputs[1:]
    with outer.resumed():
        outer.source_name = node.name
        if node.op is ops.CONV_2D:
            count, batch, *image = rows.shape
            if not all(isinstance(size, int) for size in image) or (type(count), type(batch)) == (dims.Dim, dims.Dim):
                return None
            result = node.rebuilt(emit.reshape(rows, [count * batch, *image]), *parameters)
            return emit.reshape(result, [count, batch, *result.shape[1:]])
        if node.op is ops.FULLY_CONNECTED:
            fits = rows.shape[-1] == parameters[0].shape[1] and rows.rank > 1
            return node.rebuilt(rows, *parameters, keep_num_dims=True) if fits else None
        return node.rebuilt(rows, *parameters)
