"""The ops that read and write each float variable. They have to agree on how it is stored."""

from collections.abc import Hashable, Iterable

from tflkit import ops
from tflkit.ir import Node, Value

ACCESSES = (ops.READ_VARIABLE, ops.ASSIGN_VARIABLE)


def accesses_by_variable(nodes: Iterable[Node]) -> list[list[Node]]:
    """None at all if some handle is passed around, since that one might be any variable's."""
    accesses: dict[Hashable, list[Node]] = {}
    for node in nodes:
        if node.op in ACCESSES:
            if node.inputs[0].op is not ops.VAR_HANDLE:
                return []
            options = node.inputs[0].producer.options
            accesses.setdefault((options.get("container"), options["shared_name"]), []).append(node)
    return list(accesses.values())


def contents(access: Node) -> Value:
    return access.output if access.op is ops.READ_VARIABLE else access.inputs[1]
