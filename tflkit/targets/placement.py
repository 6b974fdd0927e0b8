"""Predicting which ops of a model a target runs, and how the others cut it into partitions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from tflkit.ir import Graph, Module, Node, Value
from tflkit.targets.target import Target, first_broken, is_constant, kernel_name

_INDENT = " " * 14


class Fallback(NamedTuple):
    """An op that the target refuses."""

    op: str
    layer: str
    reason: str
    fatal: bool = False  # the model cannot load at all


class Partition(NamedTuple):
    """Ops that run one after another in the same place."""

    graph: str
    on_target: bool
    ops: dict[str, int]
    fallbacks: list[Fallback]  # none if it is off the target only because that takes a single partition
    faults: list[Fallback]  # ops that it takes, but computes wrongly

    @property
    def op_counts(self) -> str:
        return ", ".join(f"{count} {op}" for op, count in self.ops.items())


class Arena(NamedTuple):
    """The bytes that a model needs on TFLite Micro."""

    head: int  # activations and scratch space
    tail: int  # what lasts
    total: int  # also enough for the interpreter to set itself up, which can take more than the head
    is_complete: bool  # false if custom ops need more, by an unknown amount

    def __str__(self) -> str:
        unknown = "" if self.is_complete else ", and what its custom ops need"
        return f"{self.total:,} bytes (head {self.head:,}, tail {self.tail:,}){unknown}"


class Placement(NamedTuple):
    target: str
    title: str
    partitions: list[Partition]
    arena: Arena | None = None

    @property
    def fallbacks(self) -> list[Fallback]:
        return [fallback for partition in self.partitions for fallback in partition.fallbacks]

    @property
    def faults(self) -> list[Fallback]:
        return [fault for partition in self.partitions for fault in partition.faults]

    @property
    def loads(self) -> bool:
        return not any(fallback.fatal for fallback in self.fallbacks)

    @property
    def summary(self) -> str:
        if not self.loads:
            return f"the model cannot load on {self.title}"
        if self.faults:
            return f"the model gives wrong results on {self.title}"
        total = sum(sum(partition.ops.values()) for partition in self.partitions)
        taken = sum(sum(partition.ops.values()) for partition in self.partitions if partition.on_target)
        return f"{'all' if taken == total else f'{taken:,} of'} {total:,} ops run on {self.title}"

    def __str__(self) -> str:
        return "\n".join([self.summary[0].upper() + self.summary[1:], *self._details()])

    def _details(self) -> Iterator[str]:
        if not self.loads:
            yield from _reasons([fallback for fallback in self.fallbacks if fallback.fatal], "  ")
        elif self.faults:
            yield from _reasons(self.faults, "  ")
        elif self.arena:
            yield f"Arena: {self.arena}"
        elif self.fallbacks:
            several_graphs = len({partition.graph for partition in self.partitions}) > 1
            for partition in self.partitions:
                graph = f"{partition.graph}: " if several_graphs else ""
                yield f"  {'target  ' if partition.on_target else 'fallback'}  {graph}{partition.op_counts}"
                yield from _reasons(partition.fallbacks, _INDENT)
                if not partition.on_target and not partition.fallbacks:
                    yield f"{_INDENT}it could run these, but takes a single partition"


def _reasons(fallbacks: Sequence[Fallback], indent: str) -> Iterator[str]:
    layers: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for fallback in fallbacks:
        layers[fallback.op, fallback.reason][fallback.layer] = None
    for (op, reason), names in layers.items():
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        yield f"{indent}{op} in {next(iter(names))!r}{more}: {reason}"


def place(module: Module, target: Target, versions: Mapping[str, int] | None = None) -> Placement:
    """`versions` are those that the model's file gives its ops, by name."""
    partitions = [each for graph in module.graphs() for each in _partitions(graph, target, versions or {})]
    for signature in module.signatures if target.is_microcontroller else ():
        if signature.graph is not module.roots[0]:
            refusal = Fallback("Signature", signature.key, "it runs only one; choose it with --signature", fatal=True)
            partitions.append(Partition(signature.graph.name, False, {}, [refusal], []))
    return Placement(target.name, target.title, partitions)


def lost_inputs(graph: Graph, target: Target) -> dict[Node, Value]:
    """The nodes of the target's partitions that would lose an input which is also needed outside."""
    return _lost_inputs(_Cut.of(graph, target, {}).taken, target) if target.lost_input else {}


class _Cut(NamedTuple):
    """A graph in runs of nodes that the target takes, or refuses."""

    runs: list[list[Node]]
    taken: list[list[Node]]
    reasons: dict[Node, str | None]

    @staticmethod
    def of(graph: Graph, target: Target, versions: Mapping[str, int]) -> _Cut:
        nodes = graph.schedule()
        reasons = {
            node: first_broken(target.vital, node) or target.refusal(node, versions.get(node.op.name)) for node in nodes
        }
        if not target.is_microcontroller:
            _follow_users(nodes, reasons)
        stages = _stages(nodes, reasons)
        runs = [list(run) for _, run in groupby(sorted(nodes, key=stages.__getitem__), stages.__getitem__)]
        able = [run for run in runs if not reasons[run[0]]]
        taken = {"all": able, "largest": sorted(able, key=len, reverse=True)[:1], "first": able[:1]}[target.takes]
        return _Cut(runs, taken, reasons)


def _lost_inputs(runs: Sequence[Sequence[Node]], target: Target) -> dict[Node, Value]:
    if not target.lost_input:
        return {}
    return {node: x for run in map(dict.fromkeys, runs) for node in run if (x := target.lost_input(node, run))}


def _partitions(graph: Graph, target: Target, versions: Mapping[str, int]) -> list[Partition]:
    runs, taken, reasons = _Cut.of(graph, target, versions)
    losses = dict.fromkeys(_lost_inputs(taken, target), "it loses its input, which others need")
    faults = {node: target.fault(node) or losses.get(node) for run in taken for node in run}
    starts = {run[0] for run in taken}
    return [
        Partition(
            graph.name,
            run[0] in starts,
            dict(Counter(map(kernel_name, run)).most_common()),
            [_fallback(node, reason, target) for node in run if (reason := reasons[node])],
            [_fallback(node, fault, target)._replace(fatal=True) for node in run if (fault := faults.get(node))],
        )
        for run in runs
    ]


def _follow_users(nodes: Sequence[Node], reasons: dict[Node, str | None]) -> None:
    """A delegate unpacks a constant while it loads, but only if no op that it refused needs the result."""
    for node in reversed(nodes):
        if not reasons[node] and node.outputs and is_constant(node.output):
            if refused := next((user for user in node.output.users if reasons.get(user)), None):
                reasons[node] = f"it feeds a {kernel_name(refused)} that falls back"


def _stages(nodes: Sequence[Node], reasons: Mapping[Node, str | None]) -> dict[Node, int]:
    """The runtime takes every ready op of one kind before it turns to the other. Even stages are of the first kind."""
    stages: dict[Node, int] = {}
    last_stateful = 0
    for node in nodes:
        ready = max((stages[value.node] for value in node.inputs if value.node), default=0)
        ready = max(ready, last_stateful) if node.op.stateful else ready
        stages[node] = ready + (ready + (bool(reasons[node]) != bool(reasons[nodes[0]]))) % 2
        last_stateful = stages[node] if node.op.stateful else last_stateful
    return stages


def _fallback(node: Node, reason: str, target: Target) -> Fallback:
    layer = node.name.partition(";")[0]  # a fused op lists several
    if isinstance(target.host, Target) and (hopeless := target.host.refusal(node)):
        return Fallback(kernel_name(node), layer, f"{reason}; on {target.host.title}, {hopeless}", fatal=True)
    return Fallback(kernel_name(node), layer, reason, target.host is None or bool(first_broken(target.vital, node)))
