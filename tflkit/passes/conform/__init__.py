"""Fitting nodes to the element types, ranks and faults of the kernels, so that rules need not care about those."""

from tflkit.ir import Graph, rewrite
from tflkit.passes.conform.limits import is_unfit


def conform(graph: Graph) -> None:
    if any(map(is_unfit, graph.nodes)):
        from tflkit.passes.conform import faults, ranks, types  # most models need none of them
        from tflkit.passes.conform.required import required

        rewrite(graph, map(required, [types.fit_type, ranks.fit_rank, *faults.RULES]), merge_and_fold=False)
