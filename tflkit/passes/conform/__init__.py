"""Fitting nodes to the element types and ranks that the kernels take, so that rules need not care about either."""

from tflkit.ir import Graph, rewrite
from tflkit.passes.conform.limits import has_unfit_rank, has_unfit_type


def conform(graph: Graph) -> None:
    if any((has_unfit_type(node) or has_unfit_rank(node)) and not node.is_quantized for node in graph.nodes):
        from tflkit.passes.conform.ranks import fit_rank  # most models need neither
        from tflkit.passes.conform.types import fit_type

        rewrite(graph, [fit_type, fit_rank], merge_and_fold=False)
