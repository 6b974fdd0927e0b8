"""The passes for branches and loop bodies that every conversion runs."""

from tflkit import ops
from tflkit.ir import Builder, Const, Graph, Module, Node, Value, as_value, dims
from tflkit.ir.dtypes import STRING
from tflkit.passes.outputs import copy

_OF_REGIONS = (ops.WHILE, ops.IF, ops.DYNAMIC_UPDATE_SLICE)


def optimize_regions(module: Module, *, for_speed: bool = True) -> None:
    if any(node.op in _OF_REGIONS for graph in module.roots for node in graph.nodes):
        from tflkit.passes.loops import optimize_loops  # most models have none

        optimize_loops(module, for_speed=for_speed)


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
                _compute_sizes_late(branch)


def announce_resizing(graph: Graph) -> None:
    """WHILE looks at its first step to see if sizes change, but it takes a change between 0 rows and 1 for none.

    Where that can happen, the loop gets one more variable, whose size plainly changes.
    """
    for node in graph.nodes:
        if node.op is ops.WHILE and _may_hide_resizing(node):
            start, resized = as_value([0, 0]), as_value([0, 0, 0])
            type = start.type.with_shape([dims.unknown()])
            for region in node.subgraphs:
                region.add_input(type, node.name)
            body = node.options["body_subgraph_index"]
            body.set_outputs([*body.outputs, resized])
            node.set_inputs([*node.inputs, start])
            node.outputs += (Value(type, node.name, graph, node),)


def _may_hide_resizing(loop: Node) -> bool:
    body = loop.options["body_subgraph_index"]
    for start, before, after in zip(loop.inputs, body.inputs, body.outputs, strict=True):
        if start.rank and dims.smallest(start.shape[0]) <= 1 and before.shape[0] != after.shape[0]:
            size = after.shape[0]  # one that only comes of broadcasting is the same in practice
            if isinstance(size, int) or dims.broadcast(before.shape[:1], (size,)) != (size,):
                return True
    return False


def _separate(region: Graph, unchanged: set[int]) -> None:
    results: list[Value] = []
    with Builder(region) as builder, builder.verbatim():
        for index, value in enumerate(region.outputs):
            builder.source_name = value.name
            is_plain_constant = isinstance(value, Const) and value.dtype != STRING  # the kernels overrun such a string
            shared = value in results or not (value.node or index in unchanged or is_plain_constant)
            results.append(copy(value) if shared else value)
    region.set_outputs(results)


def _compute_sizes_late(branch: Graph) -> None:
    """Kernels work out sizes while the model loads, and IF crashes on such a result. MAXIMUM always waits its turn."""
    early: set[Value] = set()
    for node in branch.schedule():
        if node.op is ops.SHAPE or all(value in early or value.graph is None for value in node.inputs):
            if node.op is not ops.MAXIMUM:
                early.update(value for value in node.outputs if value.dtype.kind == "i")
    with Builder(branch) as builder, builder.verbatim():
        branch.set_outputs([ops.MAXIMUM(value, value) if value in early else value for value in branch.outputs])
