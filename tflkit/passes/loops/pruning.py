"""Dropping the variables of loops and the results of branches that nothing needs."""

from collections.abc import Collection, Hashable, Sequence

from tflkit.ir import Const, Graph, Node, Value
from tflkit.passes.loops.loop import Loop


def prune_loop(loop: Loop) -> None:
    node, body, condition = loop.node, loop.body, loop.condition
    _merge_counters(loop)
    for index in filter(loop.is_invariant, range(len(node.inputs))):
        start = node.inputs[index]
        loop.graph.replace(node.outputs[index], start)
        if isinstance(start, Const):
            body.replace(body.inputs[index], start)
            condition.replace(condition.inputs[index], start)
    kept = _needed_variables(loop)
    condition.inputs = _only(condition.inputs, kept)
    body.inputs = _only(body.inputs, kept)
    _keep_results(body, kept)
    _keep_operands(loop.graph, node, kept, kept)


def prune_branch(graph: Graph, node: Node) -> None:
    results = {index for index, value in enumerate(node.outputs) if value.users}
    for branch in node.subgraphs:
        _keep_results(branch, results)
    arguments = {index for branch in node.subgraphs for index, value in enumerate(branch.inputs) if value.users}
    for branch in node.subgraphs:
        branch.inputs = _only(branch.inputs, arguments)
    _keep_operands(graph, node, {0, *(index + 1 for index in arguments)}, results)


def _merge_counters(loop: Loop) -> None:
    """TensorFlow counts a loop's steps once for the user and once for itself."""
    earliest: dict[Hashable, int] = {}
    for index, (start, variable) in enumerate(zip(loop.node.inputs, loop.body.inputs, strict=True)):
        if (stride := loop.stride(variable)) and (twin := earliest.setdefault((start.key, stride), index)) != index:
            loop.graph.replace(loop.node.outputs[index], loop.node.outputs[twin])
            for region in (loop.body, loop.condition):
                region.replace(region.inputs[index], region.inputs[twin])


def _needed_variables(loop: Loop) -> set[int]:
    """Those that are read after the loop, by its condition or by a write, and all that they are computed from."""
    body = loop.body
    read_outside = zip(body.inputs, loop.node.outputs, loop.condition.inputs, strict=True)
    pending = [variable for variable, result, tested in read_outside if result.users or tested.users]
    pending.extend(value for node in body.nodes if node.writes for value in node.inputs)
    successors = dict(zip(body.inputs, body.outputs, strict=True))
    needed: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in needed:
            needed.add(value)
            pending.extend([successors[value]] if value in successors else value.inputs)
    return {index for index, variable in enumerate(body.inputs) if variable in needed}


def _keep_results(region: Graph, kept: Collection[int]) -> None:
    region.set_outputs(_only(region.outputs, kept))
    region.remove_dead(region.nodes)


def _keep_operands(graph: Graph, node: Node, inputs: Collection[int], outputs: Collection[int]) -> None:
    producers = [value.node for value in node.inputs if value.node]
    node.set_inputs(_only(node.inputs, inputs))
    node.outputs = tuple(_only(node.outputs, outputs))
    graph.remove_dead([*producers, node])


def _only[T](items: Sequence[T], kept: Collection[int]) -> list[T]:
    return [item for index, item in enumerate(items) if index in kept]
