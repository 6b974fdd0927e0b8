"""The GPU accelerator merges paddings and constant operands into layers, also where that changes the result."""

from collections.abc import Container

from tflkit.ir import Node, Shape, Value
from tflkit.passes.facts import is_nonnegative, scalar
from tflkit.targets.target import data, is_constant, numbers, optional_input

LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
_PADS = ("PAD", "PADV2")


def computed_input(node: Node) -> Value | None:
    """The one input that is not constant, if there is just one."""
    computed = [x for x in data(node) if not is_constant(x)]
    return computed[0] if len(computed) == 1 else None


def _is_idly_reshaped(y: Value) -> bool:
    """The accelerator gives every tensor four axes, and drops a reshape that leaves those as they are."""

    def as_image(x: Value) -> Shape:
        return (*x.shape[:1], *(1,) * (4 - x.rank), *x.shape[1:])

    return bool(y.inputs) and y.producer.op.name == "RESHAPE" and as_image(y.inputs[0]) == as_image(y)


def aliases(x: Value) -> list[Value]:
    """`x`, and what idle reshapes made it of. The last one comes from a real op, if any."""
    found = [x]
    while _is_idly_reshaped(found[-1]):
        found.append(found[-1].inputs[0])
    return found


def keeps_its_padding(node: Node) -> bool:
    """A padding of rows and columns becomes the layer's own: zeros for a convolution, and no cells for a pool."""
    x = aliases(given)[-1] if (given := computed_input(node)) else None
    if not (x and x.node and x.node.op.name in _PADS and x.rank == 4 and len(x.users) == 1):
        return True
    amounts = numbers(x.inputs[1])
    if any(amounts[:2]) or any(amounts[-2:]):
        return True
    is_zero = x.node.op.name == "PAD" or scalar(optional_input(x.node, 2)) == 0
    if node.op.name == "MAX_POOL_2D":
        source = x.inputs[0]
        return is_zero and (is_nonnegative(source) or bool(source.node and source.node.activation in ("RELU", "RELU6")))
    return is_zero and node.op.name not in POOLS


def lost_input(node: Node, partition: Container[Node]) -> Value | None:
    """What lies between two merged nodes is gone, even if it is an output or the CPU reads it."""
    between = aliases(x) if (x := computed_input(node)) else []
    if not (between and between[-1].node in partition and _may_merge(between[-1].producer, node)):
        return None
    others = {user for value in between for user in value.users} - {node, *(value.node for value in between)}
    return x if others and not any(user in partition for user in others) else None


def _may_merge(first: Node, second: Node) -> bool:
    def applies_a_constant(node: Node) -> bool:
        return node.op.name in ("ADD", "MUL") and computed_input(node) is not None

    if first.activation:
        return False
    if first.op.name in _PADS:
        return second.op.name in (*LAYERS, *POOLS)
    if first.op.name in LAYERS:
        return applies_a_constant(second)
    return applies_a_constant(first) and second.op.name in LAYERS
