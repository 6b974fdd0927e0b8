"""Moving ReLUs into the ops before them, and out again so that other passes need not know of them."""

from tflkit import ops
from tflkit.ir import Graph, Node, Op, Value, rewrite, rewrites
from tflkit.ir.dtypes import FLOAT32

# The schema also has TANH and SIGN_BIT, but the kernels silently ignore them.
_FUSABLE = {op.name: op for op in (ops.RELU, ops.RELU6, ops.RELU_N1_TO_1)}


@rewrites(*(op for op in ops.BUILTINS.values() if op.fuses_activation), quantized=True)
def split_off(node: Node) -> Value | None:
    if not node.activation or node.output.dtype != FLOAT32:
        return None
    return _FUSABLE[node.activation](node.rebuilt(*node.inputs, fused_activation_function=None))


@rewrites(*_FUSABLE.values())
def fuse(node: Node) -> Value | None:
    [y] = node.inputs
    if y.op and y.op.fuses_activation and y.used_once and not y.producer.activation and y.dtype == FLOAT32:
        return y.producer.rebuilt(*y.inputs, fused_activation_function=node.op.name)
    return None


def split_activations(graph: Graph) -> None:
    fused = [node for node in graph.nodes if node.op.fuses_activation and node.activation]
    for node in fused:
        if node.activation not in _FUSABLE or (node.output.dtype != FLOAT32 and not node.is_quantized):
            node.op = _opaque(node.op)
    if fused:
        rewrite(graph, [split_off], merge_and_fold=False)


def fuse_activations(graph: Graph) -> None:
    rewrite(graph, [fuse], merge_and_fold=False)


def _opaque(op: Op) -> Op:
    """The same builtin in the file, but one that no rule matches."""
    return Op(op.name, options=op.options, since=op.since, versions=op.versions, data=op.data)
