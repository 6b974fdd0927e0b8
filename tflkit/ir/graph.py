"""Nodes, the graphs that own them, and the module that makes a file of several graphs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tflkit.ir import builder
from tflkit.ir.op import Op
from tflkit.ir.types import Type
from tflkit.ir.values import ABSENT, Operand, Value

RETURN = Op("RETURN", writes=True)
"""The user of a graph's outputs, so that they need no special case."""


class Node:
    """One use of an op. Options have their names in the schema; one that names a subgraph holds the `Graph`."""

    __slots__ = ("inputs", "name", "op", "options", "outputs", "position")
    __match_args__ = ("op", "inputs")

    def __init__(self, op: Op, inputs: Sequence[Value], options: Mapping[str, Any], name: str, position: int) -> None:
        self.op = op
        self.inputs: tuple[Value, ...] = ()
        self.options = options
        self.name = name  # of the user's layer or node that it came from
        self.position = position  # orders what data flow leaves open, such as reads and writes of a variable
        self.outputs: tuple[Value, ...] = ()
        self.set_inputs(inputs)

    def set_inputs(self, inputs: Sequence[Value]) -> None:
        for value in self.inputs:
            value.users.pop(self, None)
        self.inputs = tuple(inputs)
        for value in inputs:
            if value.graph:
                value.users[self] = value.users.get(self, 0) + 1

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.name!r}>"

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def data_inputs(self) -> Sequence[Value]:
        return [value for value in self.inputs[self.op.data] if value is not ABSENT]

    @property
    def activation(self) -> str | None:
        return self.options.get("fused_activation_function")

    @property
    def is_quantized(self) -> bool:
        return any(value.type.quantization for value in self.inputs + self.outputs)

    @property
    def subgraphs(self) -> list[Graph]:
        options = (option if isinstance(option, tuple) else (option,) for option in self.options.values())
        return [member for option in options for member in option if isinstance(member, Graph)]

    @property
    def writes(self) -> bool:
        return self.op.writes or (self.op.stateful and any(n.writes for graph in self.subgraphs for n in graph.nodes))

    @property
    def version(self) -> tuple[int, str]:
        """The lowest version of the op that is true of this node, and the first release that has that version."""
        dtype = data[0].dtype if self.op.versions and (data := self.data_inputs) else None
        for version, release, condition in self.op.version_rules:
            if condition(self) if callable(condition) else dtype in condition:
                return version, release
        return 1, self.op.since

    def rebuilt(self, *inputs: Operand | None, **options: Any) -> Value:
        """The same op on other inputs, with some options changed."""
        return builder.current().add(self.op, inputs, {**self.options, **options}, like=self)[0]


class Graph:
    """A function from tensors to tensors. Nodes are in no order until `schedule` gives them one."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.inputs: list[Value] = []
        self.nodes: dict[Node, None] = {}
        self.returns = Node(RETURN, (), {}, name, 0)
        self.output_names: Sequence[str] = ()  # of an entry point; a branch or a loop body has none
        self.notes: list[str] = []  # what the user should be told about how it was built

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.returns.inputs

    def set_outputs(self, values: Sequence[Value]) -> None:
        self.returns.set_inputs(values)

    def add_input(self, type: Type, name: str = "") -> Value:
        self.inputs.append(Value(type, name, self))
        return self.inputs[-1]

    def replace(self, old: Value, new: Value) -> None:
        """Make every user of `old` use `new`."""
        for user, count in old.users.items():
            user.inputs = tuple(new if value is old else value for value in user.inputs)
            if new.graph:
                new.users[user] = new.users.get(user, 0) + count
        old.users = {}

    def remove_dead(self, candidates: Iterable[Node]) -> list[Value]:
        """Remove the unneeded among `candidates` and all that only they needed. Returns values that lost a user."""
        pending = list(candidates)
        relieved: list[Value] = []
        while pending:
            node = pending.pop()
            if node in self.nodes and not any(value.users for value in node.outputs) and not node.writes:
                del self.nodes[node]
                for value in node.inputs:
                    value.users.pop(node, None)
                relieved.extend(node.inputs)
                pending.extend(value.node for value in node.inputs if value.node)
        return relieved

    def schedule(self) -> list[Node]:
        """The nodes by position, except that each comes after those that it reads."""
        order: dict[Node, None] = {}
        pending = sorted(self.nodes, key=lambda node: node.position)[::-1]
        while pending:
            node = pending[-1]
            if waiting := [value.node for value in node.inputs if value.node and value.node not in order]:
                pending.extend(reversed(waiting))
            else:
                order[pending.pop()] = None
        return list(order)


class Signature(NamedTuple):
    """Names for an entry point and for positions among its inputs and outputs."""

    key: str
    graph: Graph
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]

    @staticmethod
    def of(key: str, graph: Graph) -> Signature:
        """The signature that uses the graph's own names."""
        inputs = {value.name: position for position, value in enumerate(graph.inputs)}
        return Signature(key, graph, inputs, {name: position for position, name in enumerate(graph.output_names)})


@dataclass
class Module:
    """All that one `.tflite` file holds."""

    roots: list[Graph]  # the main graph first; graphs that nodes refer to need not be listed
    signatures: list[Signature]
    metadata: dict[str, bytes] = field(default_factory=dict)
    description: str = "tflkit"
    trailer: bytes = b""  # the zip of associated files that follows the model
    stored: Any = None  # the records of a `.tflite` source, for what is only to be written again

    def graphs(self) -> Iterator[Graph]:
        """Every graph once, callers first. A graph's callees are looked up after the caller has dealt with it."""
        found = list(self.roots)
        seen = set(found)
        for graph in found:
            yield graph
            for node in graph.nodes:
                if node.op.stateful:
                    unseen = [callee for callee in dict.fromkeys(node.subgraphs) if callee not in seen]
                    found.extend(unseen)
                    seen.update(unseen)
