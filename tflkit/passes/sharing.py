"""Which stored weights have several uses, so that changing them for one would store them twice."""

from collections import defaultdict
from collections.abc import Hashable

from tflkit import ops
from tflkit.ir import Const, Module, Node, Value
from tflkit.ir.folding import Folded

_LARGEST_WORTH_COPYING = 16 << 10


def origin(constant: Value) -> Value:
    """The stored tensor that a folded constant mostly comes from."""
    while isinstance(constant, Folded):
        constant = max(constant.recipe.inputs, key=lambda value: value.nbytes)
    return constant


class Sharing:
    def __init__(self, module: Module) -> None:
        self._uses: dict[Hashable, list[Hashable]] = defaultdict(list)
        for graph in module.graphs():
            for node in graph.nodes:
                for value in node.inputs:
                    if isinstance(value, Const) and value.nbytes > _LARGEST_WORTH_COPYING:
                        self._uses[origin(value).storage].append(_next_factor(node))

    def may_change(self, weights: Value) -> bool:
        return len(self._uses.get(origin(weights).storage, ())) < 2

    def may_scale_output(self, weights: Value) -> bool:
        """Uses that are all scaled alike, as in the towers of a siamese net, still share the result."""
        factors = set(self._uses.get(origin(weights).storage, ()))
        return self.may_change(weights) or (len(factors) == 1 and None not in factors)


def _next_factor(node: Node) -> Hashable:
    """The constant that the node's result is multiplied by, perhaps after biases are added."""
    while len(node.outputs) == 1 and node.output.used_once:
        [node] = node.output.users
        constants = [value for value in node.inputs if isinstance(value, Const)]
        if node.op is ops.MUL and constants:
            return constants[0].key
        if not constants or not (node.op in (ops.ADD, ops.SUB, ops.TRANSPOSE) or node.op.reshapes):
            break
    return None
