"""The precisions to start from, before anything is measured: those of the scheme, weighed against their speed."""

from collections.abc import Iterator

from tflkit.ir import Graph, Module, Node
from tflkit.quantize import speed
from tflkit.quantize.layers import Layer
from tflkit.quantize.policy import Plan, Policy, Precision

_WORTHWHILE_FACTOR = 1.15  # the scheme that was asked for stands unless another is this much faster
_WORTHWHILE_TIME = 5e4  # and saves this many nanoseconds
_TIME_FOR_THE_TRUNK = 0.05  # of the model's


def fastest_wishes(policy: Policy) -> Plan:
    """int8 for every op, unless the delegate would run that clearly slower."""
    wishes = policy.uniform(Precision.INT8)
    if Precision.DYNAMIC not in policy.ladder:
        return wishes
    mixed = wishes | {node: Precision.DYNAMIC for node in policy.nodes if speed.is_slow_in_int8(node)}
    dynamic = policy.uniform(Precision.DYNAMIC)
    costs = [speed.plan_cost(policy.plan(each)) for each in (wishes, mixed, dynamic)]
    if not is_clearly_slower(costs[0], min(costs)):
        return wishes
    return mixed if costs[2] > costs[1] * _WORTHWHILE_FACTOR else dynamic  # that is the more accurate of the two


def is_clearly_slower(cost: float, other: float) -> bool:
    return cost > max(other * _WORTHWHILE_FACTOR, other + _WORTHWHILE_TIME)


def sparing_the_trunk(module: Module, policy: Policy) -> Plan:
    """Dynamic range, but float arithmetic for cheap layers that nothing bypasses. Their noise counts in full."""
    wishes = policy.uniform(Precision.DYNAMIC)
    plan = policy.plan(wishes)
    layers = (node for graph in module.roots for node in _trunk(graph) if Layer.of(node))
    trunk = [node for node in layers if plan[node] is Precision.DYNAMIC]
    prices = {node: speed.node_cost(node, Precision.INT8_WEIGHTS) - speed.node_cost(node, plan[node]) for node in trunk}
    budget = speed.plan_cost(plan) * _TIME_FOR_THE_TRUNK
    for node in sorted(trunk, key=prices.__getitem__):
        budget -= prices[node]
        if budget >= 0:
            wishes[node] = Precision.INT8_WEIGHTS
    return wishes


def _trunk(graph: Graph) -> Iterator[Node]:
    """The nodes during which no float tensor but their own waits to be read."""
    waiting = sum(len(value.users) for value in graph.inputs if value.is_float)
    for node in graph.schedule():
        waiting -= len({value for value in node.inputs if value.graph and value.is_float})
        if not waiting:
            yield node
        waiting += sum(len(value.users) for value in node.outputs if value.is_float)
