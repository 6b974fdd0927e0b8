"""Expanding the functions that are no builtins, once no pattern can use them whole."""

from tflkit import emit, ops
from tflkit.ir import Graph, Node, Value, rewrite, rewrites

_EXPANSIONS = {ops.ERF: emit.erf_series, ops.ERFC: emit.erfc_series}


@rewrites(*_EXPANSIONS)
def expand(node: Node) -> Value:
    return _EXPANSIONS[node.op](*node.inputs)


def expand_composites(graph: Graph) -> None:
    rewrite(graph, [expand], merge_and_fold=False)
