"""A WHILE node with its two graphs, and copying a graph's nodes into another."""

from collections.abc import Sequence

from tflkit import ops
from tflkit.ir import Builder, Const, Graph, Module, Node, Type, Value, as_value, builder, dims


class Loop:
    """Variable `i` is input and output `i` of the node and of the body, and input `i` of the condition."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self.graph, self.node = graph, node
        self.condition: Graph = node.options["cond_subgraph_index"]
        self.body: Graph = node.options["body_subgraph_index"]

    def is_invariant(self, index: int) -> bool:
        return self.body.outputs[index] is self.body.inputs[index]

    def outside(self, value: Value) -> Value | None:
        """What a tensor of the body is outside the loop, if it is the same on every step."""
        if value.graph is None:
            return value
        if value.node is None and self.is_invariant(index := self.body.inputs.index(value)):
            return self.node.inputs[index]
        return None

    def inside(self, outer: Value) -> Value:
        """Make a tensor from outside the loop available in the body."""
        if outer.graph is None:
            return outer
        self.condition.add_input(outer.type, outer.name)
        inner = self.body.add_input(outer.type, outer.name)
        self.body.set_outputs([*self.body.outputs, inner])
        self.node.set_inputs([*self.node.inputs, outer])
        self.node.outputs += (Value(outer.type, outer.name, self.graph, self.node),)
        return inner

    def stride(self, value: Value) -> int | None:
        """How much an integer scalar of the body grows on each step, if it is a counter or an offset from one."""
        if value.rank or value.dtype.kind != "i":
            return None
        match value:
            case Value(ops.ADD | ops.SUB, [left, right]) if not (left.node or right.node):
                sign = -1 if value.op is ops.SUB else 1
                if self.outside(right):
                    return self.stride(left)
                return sign * stride if self.outside(left) and (stride := self.stride(right)) else None
            case Value(None) if value.graph:
                match self.body.outputs[self.body.inputs.index(value)]:
                    case Value(ops.ADD | ops.SUB as op, [counter, Const() as step]) if counter is value:
                        return int(-step.item() if op is ops.SUB else step.item())
        return None

    def nodes_within(self) -> list[Node]:
        """Those of the body, and of its own branches and loops."""
        return [node for graph in Module([self.body], []).graphs() for node in graph.nodes]

    def builder_before(self) -> Builder:
        outer = Builder(self.graph)
        outer.move_to(self.node)
        return outer


def inline(graph: Graph, arguments: Sequence[Value]) -> list[Value]:
    """Add the nodes of `graph` to the one being built, folding what the arguments make constant."""
    copies = dict(zip(graph.inputs, arguments, strict=True))
    for node in graph.schedule():
        builder.current().source_name = node.name
        copies.update(zip(node.outputs, copy_node(node, [copies.get(x, x) for x in node.inputs]), strict=True))
    return [copies.get(value, value) for value in graph.outputs]


def copy_node(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    if node.op is ops.SHAPE and inputs[0].is_static:
        return [as_value(inputs[0].shape, node.output.dtype)]
    if node.op is ops.IF and isinstance(inputs[0], Const):
        return inline(node.options["then_subgraph_index" if inputs[0].item() else "else_subgraph_index"], inputs[1:])
    if not node.op.infer:
        options = {name: _clone(x) if isinstance(x, Graph) and node.outputs else x for name, x in node.options.items()}
        return builder.current().add(node.op, inputs, options, types=[_anew(value.type) for value in node.outputs])
    results = builder.current().add(node.op, inputs, node.options, like=node)
    for old, new in zip(node.outputs, results, strict=True):
        if new.node:  # the type rule cannot see all that was known when the original was built
            sizes = zip(old.shape, new.shape, strict=True)
            new.type = new.type.with_shape(was if isinstance(was, int) else now for was, now in sizes)
    return results


def _clone(graph: Graph) -> Graph:
    with Builder(clone := Graph(graph.name)) as inner:
        inner.finish(inline(graph, [clone.add_input(_anew(value.type), value.name) for value in graph.inputs]))
    clone.notes = graph.notes
    return clone


def _anew(type: Type) -> Type:
    return type.with_shape(size if isinstance(size, int) else dims.unknown() for size in type.shape)
