"""The passes for branches and loop bodies that every conversion runs."""

from tflkit import ops
from tflkit.ir import Builder, Const, Graph, Module, Value
from tflkit.passes.outputs import copy

_OF_REGIONS = (ops.WHILE, ops.IF, ops.DYNAMIC_UPDATE_SLICE)


def optimize_regions(module: Module) -> None:
    if any(node.op in _OF_REGIONS for graph in module.roots for node in graph.nodes):
        from tflkit.passes.loops import optimize_loops  # most models have none

        optimize_loops(module)


def separate_region_results(graph: Graph) -> None:
    """The kernels share memory between a region and its caller, so each result needs a tensor of its own.

    Otherwise a loop that swaps two variables overwrites one of them, and a repeated result of a branch stays unset.
    """
    for node in graph.nodes:
        if node.op is ops.WHILE:
            body = node.options["body_subgraph_index"]
            _separate(body, {index for index, value in enumerate(body.inputs) if body.outputs[index] is value})
        elif node.op is ops.IF:
            for branch in node.subgraphs:
                _separate(branch, set())


def _separate(region: Graph, unchanged: set[int]) -> None:
    results: list[Value] = []
    with Builder(region) as builder, builder.verbatim():
        for index, value in enumerate(region.outputs):
            builder.source_name = value.name
            shared = value in results or not (value.node or index in unchanged or isinstance(value, Const))
            results.append(copy(value) if shared else value)
    region.set_outputs(results)
