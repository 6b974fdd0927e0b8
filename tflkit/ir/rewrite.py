"""The worklist driver that applies rewrite rules until none fits."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from tflkit.ir.builder import Builder, UnavailableSize
from tflkit.ir.dims import may_equal
from tflkit.ir.folding import Recipe, fold_constants
from tflkit.ir.graph import Graph, Node
from tflkit.ir.op import Op
from tflkit.ir.values import Value

type Replacement = Value | Sequence[Value] | None
"""What takes the place of a node's results, or None if the rule does not fit."""

_MOST_EDITS_PER_NODE = 100
_MOST_SIBLINGS_REVISITED = 4


class Rule(NamedTuple):
    apply: Callable[[Node], Replacement]
    roots: Sequence[Op]
    quantized: bool


def rewrites(*roots: Op, quantized: bool = False) -> Callable[[Callable[[Node], Replacement]], Rule]:
    """Declare a rule for nodes of these ops. It sees quantized ones only if it says that it keeps their answers."""
    return lambda apply: Rule(apply, roots, quantized)


def rewrite(graph: Graph, rules: Iterable[Rule], *, merge_and_fold: bool = True) -> bool:
    """Apply `rules` in the order given, and tell whether any fitted.

    Dead nodes go at once. With `merge_and_fold`, equal nodes merge and constant ones fold.
    """
    return _Driver(graph, rules, merge_and_fold).run()


class _Driver:
    def __init__(self, graph: Graph, rules: Iterable[Rule], merge_and_fold: bool) -> None:
        self.graph = graph
        self.merge_and_fold = merge_and_fold
        self.builder = Builder(graph)
        self.rules: dict[Op, list[Rule]] = defaultdict(list)
        for rule in rules:
            for root in rule.roots:
                self.rules[root].append(rule)
        has_work = merge_and_fold or any(node.op in self.rules for node in graph.nodes)
        self.worklist = deque(
            node for node in (graph.schedule() if has_work else ()) if merge_and_fold or node.op in self.rules
        )
        self.queued = set(self.worklist)
        self.expressions: dict[Hashable, Node] = {}
        self.edits = 0
        self.most_edits = _MOST_EDITS_PER_NODE * (len(graph.nodes) + 10)

    def run(self) -> bool:
        with self.builder:
            while self.worklist:
                node = self.worklist.popleft()
                self.queued.discard(node)
                if node in self.graph.nodes and node.op.infer:
                    self._visit(node)
        return self.edits > 0

    def _visit(self, node: Node) -> None:
        if self.merge_and_fold and not node.op.stateful:
            recipe = Recipe(node.op, node.inputs, node.options)
            if results := fold_constants(recipe, [value.type for value in node.outputs]) or self._twin(node):
                self._replace(node, results, ())
                return
        if rules := self.rules.get(node.op):
            quantized = node.is_quantized
            for rule in rules:
                if (rule.quantized or not quantized) and self._try(rule, node):
                    return

    def _twin(self, node: Node) -> Sequence[Value] | None:
        key = _expression(node)
        twin = self.expressions.setdefault(key, node)
        if twin is not node and twin in self.graph.nodes and _expression(twin) == key:
            return twin.outputs
        self.expressions[key] = node
        return None

    def _try(self, rule: Rule, node: Node) -> bool:
        self.builder.move_to(node)
        try:
            replacement = rule.apply(node)
            results = [replacement] if isinstance(replacement, Value) else replacement or ()
            results = [self.builder.tensor(value) for value in results]
        except UnavailableSize:
            results = []
        if not results:
            if self.builder.created:
                self.graph.remove_dead(self.builder.created)
            return False
        self.edits += 1
        assert self.edits < self.most_edits, f"rewriting does not end: {rule.apply.__name__} still fires on {node}"
        for old, new in zip(node.outputs, results, strict=True):
            assert _fits(old, new), f"{rule.apply.__name__} turned {old} into {new}"
        self._replace(node, results, self.builder.created)
        return True

    def _replace(self, node: Node, results: Sequence[Value], created: Sequence[Node]) -> None:
        neighbours = [*created, *(user for old in node.outputs for user in old.users)]
        for old, new in zip(node.outputs, results, strict=True):
            self.graph.replace(old, new)
        for value in self.graph.remove_dead([*created, node]):
            if len(value.users) <= _MOST_SIBLINGS_REVISITED:  # rules that the lost user held back may fit now
                neighbours.extend(value.users)
        for neighbour in reversed(neighbours):
            if neighbour not in self.queued:
                self.queued.add(neighbour)
                self.worklist.appendleft(neighbour)


def _expression(node: Node) -> Hashable:
    inputs = tuple([value.key for value in node.inputs])
    return node.op, inputs, frozenset(node.options.items()), tuple([value.type.quantization for value in node.outputs])


def _fits(old: Value, new: Value) -> bool:
    same_elements = old.dtype == new.dtype and old.quantization == new.quantization
    return same_elements and old.rank == new.rank and all(map(may_equal, old.shape, new.shape, strict=True))
