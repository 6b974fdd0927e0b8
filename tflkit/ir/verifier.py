"""Checks of the IR's own invariants. A failure is a bug in tflkit, so tests run them after every pass."""

from collections import Counter

from tflkit.ir.graph import Graph, Module
from tflkit.ir.values import Sizes


def verify(module: Module) -> None:
    for graph in module.graphs():
        _verify_graph(graph)


def _verify_graph(graph: Graph) -> None:
    uses = {value: Counter(value.users) for value in graph.inputs}
    for node in [*graph.schedule(), graph.returns]:
        assert node in graph.nodes or node is graph.returns, f"{node} is read, but was removed"
        for value in node.inputs:
            assert not isinstance(value, Sizes), f"{node} reads sizes that nothing computes"
            if value.graph:
                assert value in uses, f"{node} reads {value}, which is not in its graph"
                uses[value][node] -= 1
        uses.update({value: Counter(value.users) for value in node.outputs})
    for value, unaccounted in uses.items():
        assert not any(unaccounted.values()), f"the users of {value} are out of date"
