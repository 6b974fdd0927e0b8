"""Keeping kernels that work in place from overwriting a tensor that something else has yet to read.

Runtime 2.14 lets a reshape share its input's memory, and lets some ops write over an input that has no other reader.
It counts the readers at both ends of such a chain, but not in its middle: in `s = a + 1; y = reshape(s) * 2; z = s + y`
the product destroys `s`.
"""

from tflkit import ops
from tflkit.ir import Builder, Graph, Value

# By name, since the runtime treats an opaque node just the same.
_VIEWS = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "BITCAST"}
_OVERWRITTEN_INPUTS = {"ADD": 2, "SUB": 2, "MUL": 2, "DIV": 2, "SOFTMAX": 1, "DYNAMIC_UPDATE_SLICE": 1}


def prevent_overwrites(graph: Graph) -> None:
    with Builder(graph) as builder, builder.verbatim():
        for node in [node for node in graph.nodes if node.op.name in _OVERWRITTEN_INPUTS and node.outputs]:
            for x in node.inputs[: _OVERWRITTEN_INPUTS[node.op.name]]:
                if _is_view(x) and _may_be_overwritten(x, node.output) and _has_uncounted_readers(x):
                    builder.move_to(node)
                    node.set_inputs([_copy(x) if value is x else value for value in node.inputs])


def _is_view(x: Value) -> bool:
    return bool(x.op and x.op.name in _VIEWS and x.inputs and x.inputs[0].node)


def _may_be_overwritten(x: Value, result: Value) -> bool:
    """Scalars never are. Sizes that are not known yet may turn out equal."""
    has_room = not (x.is_static and result.is_static) or x.nbytes == result.nbytes
    return bool(x.node and x.used_once and x.size != 1 and has_room)


def _has_uncounted_readers(x: Value) -> bool:
    """Whether a tensor in the middle of the chain behind a view has its data read elsewhere."""
    while _is_view(x):
        x = x.inputs[0]
        if sum(count for user, count in x.users.items() if user.op is not ops.SHAPE) > 1:
            sources = x.inputs[: _OVERWRITTEN_INPUTS.get(x.producer.op.name, 0)]
            return _is_view(x) or any(_may_be_overwritten(source, x) for source in sources)
    return False


def _copy(x: Value) -> Value:
    """Of the ops that always copy, delegates take SLICE, and CONCATENATION takes any rank."""
    if x.rank > (ops.SLICE.max_rank or 0):
        return ops.CONCATENATION(x)
    return ops.SLICE(x, [0] * x.rank, x.shape if x.is_static else [-1] * x.rank)
