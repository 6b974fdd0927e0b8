"""Ordering a graph's ops so that as few bytes as possible are alive at once."""

import heapq
from itertools import pairwise
from typing import NamedTuple

from tflkit.ir import Graph, Node, Value

_EFFORT = 100_000  # partial orders to look at, in all; small graphs are searched in full
_WIDEST_SEARCH = 512
_MOST_CHOICES = 8


class _Order(NamedTuple):
    """The start of an order. Sets of nodes are masks, with a bit for each position in the first order."""

    peak: int
    alive: int
    ready: tuple[int, ...]
    done: int
    steps: tuple[int, object] | None  # the last node, and the steps before it


def order_for_memory(graph: Graph) -> None:
    nodes = graph.schedule()
    search = _Search(graph, nodes)
    found = search.run(max(1, min(_WIDEST_SEARCH, _EFFORT // max(len(nodes), 1) // 4)))
    if found.peak < search.peak_as_it_is():
        steps = found.steps
        for position in reversed(range(len(nodes))):
            assert steps
            index, steps = steps  # type: ignore[assignment]
            nodes[index].position = position


class _Search:
    """A beam search over the sets of ops that have run. Of the ways to reach one set, only the best goes on."""

    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        self._nodes = nodes
        indices = {node: index for index, node in enumerate(nodes)}
        self._before = [{indices[x.node] for x in node.inputs if x.node} for node in nodes]
        stateful = [index for index, node in enumerate(nodes) if node.op.stateful]
        for earlier, later in pairwise(stateful):
            self._before[later].add(earlier)
        self._after: list[list[int]] = [[] for _ in nodes]
        for index, earlier_ones in enumerate(self._before):
            for earlier in earlier_ones:
                self._after[earlier].append(index)
        never_run = len(nodes)  # stands for the caller, who reads the outputs
        values = [*graph.inputs, *(value for node in nodes for value in node.outputs)]
        self._readers = {
            value: sorted((indices.get(user, never_run) for user in value.users), reverse=True) for value in values
        }
        sources = tuple(index for index, earlier in enumerate(self._before) if not earlier)
        self._start = _Order(0, sum(value.nbytes for value in graph.inputs if value.users), sources, 0, None)

    def peak_as_it_is(self) -> int:
        order = self._start
        for index in range(len(self._nodes)):
            order = self._extended(order, index)
        return order.peak

    def run(self, width: int) -> _Order:
        orders = [self._start]
        for _ in self._nodes:
            best: dict[int, _Order] = {}
            for order in orders:
                for index in order.ready[:_MOST_CHOICES]:
                    longer = self._extended(order, index)
                    if longer.done not in best or longer.peak < best[longer.done].peak:
                        best[longer.done] = longer
            orders = heapq.nsmallest(width, best.values(), key=lambda order: (order.peak, order.alive))
        return orders[0]

    def _extended(self, order: _Order, index: int) -> _Order:
        node, done = self._nodes[index], order.done | 1 << index
        during = order.alive + sum(value.nbytes for value in node.outputs)
        freed = sum(value.nbytes for value in {*node.inputs, *node.outputs} if self._is_spent(value, done))
        enabled = [later for later in self._after[index] if all(done >> at & 1 for at in self._before[later])]
        ready = (*enabled, *(other for other in order.ready if other != index))  # the newest first
        return _Order(max(order.peak, during), during - freed, ready, done, (index, order.steps))

    def _is_spent(self, value: Value, done: int) -> bool:
        return value in self._readers and all(done >> reader & 1 for reader in self._readers[value])
