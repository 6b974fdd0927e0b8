"""Keeping the runtime from preparing a region for shapes that it will never run on.

IF prepares both its branches, and WHILE its body, for the shapes at hand. That fails if the condition is there to
rule those shapes out. After a reshape whose target is not known beforehand, ops are prepared only when they run.
"""

from collections import Counter
from collections.abc import Iterable

from tflkit import ops
from tflkit.ir import Builder, Graph, Module, Node, Value, as_value

_SIZED_BY_DATA = {"WHERE", "UNIQUE", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"}


def defer_guarded_regions(module: Module) -> None:
    graphs = list(module.graphs())
    callers = Counter(region for graph in graphs for node in graph.nodes for region in node.subgraphs)
    guarded: set[Graph] = set()
    for graph in graphs if callers else ():
        is_dynamic = graph in guarded or any(node.op.name in _SIZED_BY_DATA for node in graph.nodes)
        for node in list(graph.nodes):
            if any(callers[region] > 1 for region in node.subgraphs):
                continue
            if node.op is ops.IF and (is_dynamic or _tests_sizes(node.inputs[0])):
                _defer(graph, node, {branch: _exposed(branch.inputs) for branch in node.subgraphs})
                guarded.update(node.subgraphs)
            elif node.op is ops.WHILE and _tests_sizes(node.options["cond_subgraph_index"].outputs[0]):
                body = node.options["body_subgraph_index"]
                changing = (old for old, new in zip(body.inputs, body.outputs, strict=True) if old is not new)
                _defer(graph, node, {body: _exposed(changing)})


def _tests_sizes(predicate: Value) -> bool:
    pending, seen = [predicate], {predicate}
    while pending:
        value = pending.pop()
        if value.op is ops.SHAPE:
            return True
        unseen = [parent for parent in value.inputs if parent.rank < 2 and parent.is_static and parent not in seen]
        pending.extend(unseen)
        seen.update(unseen)
    return False


def _exposed(inputs: Iterable[Value]) -> list[Value]:
    """The inputs that some op may refuse. A file that was converted before has none left."""
    resizable = (x for x in inputs if not x.is_static and x.dtype.kind in "biuf")
    return [x for x in resizable if not all(user.op is ops.SHAPE or _defers(user) for user in x.users)]


def _defers(node: Node) -> bool:
    match node:
        case Node(ops.RESHAPE, [_, Value(ops.ADD, [Value(ops.SHAPE), Value(None) as zero])]):
            return zero.graph is not None
    return False


def _defer(graph: Graph, caller: Node, exposed: dict[Graph, list[Value]]) -> None:
    """The regions get one more input, a 0 that they cannot know to be constant."""
    if not any(exposed.values()):
        return
    zero = as_value(0)
    caller.set_inputs([*caller.inputs, zero])
    for region in caller.subgraphs:
        handed = region.add_input(zero.type, caller.name)
        for x in exposed.get(region, ()):
            _reshape_in_place(region, x, handed)
    if caller.op is ops.WHILE:
        body = caller.options["body_subgraph_index"]
        body.set_outputs([*body.outputs, body.inputs[-1]])
        caller.outputs += (Value(zero.type, caller.name, graph, caller),)


def _reshape_in_place(region: Graph, x: Value, zero: Value) -> None:
    with Builder(region) as builder, builder.verbatim():
        builder.source_name = x.name
        shape = ops.SHAPE(x)
        target = ops.ADD(shape, zero)
        [deferred] = builder.add(ops.RESHAPE, [x, target], {}, types=[x.type])
    region.replace(x, deferred)
    shape.producer.set_inputs([x])
    deferred.producer.set_inputs([x, target])
