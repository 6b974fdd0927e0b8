"""Finding the fastest plan whose outputs are accurate enough."""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tflkit.errors import ConversionError, listing
from tflkit.ir import Graph, Node
from tflkit.quantize import speed
from tflkit.quantize.accuracy import Noise, Reference, affordable_samples
from tflkit.quantize.policy import Plan, Policy, Precision
from tflkit.quantize.preferences import is_clearly_slower
from tflkit.quantize.ranges import Ranges
from tflkit.quantize.settings import Settings
from tflkit.quantize.variables import ACCESSES

_MARGIN = 1.0  # in decibels: other data fares a little worse than what the ranges came from
_TIME_FOR_RANKING = 1e9
_FEWEST_TRIALS, _MOST_TRIALS = 16, 96


class Search:
    """Raises the ops that hurt most, as few and as little as the floor allows."""

    def __init__(
        self,
        policy: Policy,
        ranges: Ranges,
        reference: Reference,
        build: Callable[[Plan], Mapping[Graph, Graph]],
        settings: Settings,
    ) -> None:
        self._policy = policy
        self._ranges = ranges
        self._reference = reference
        self._build = build
        self._settings = settings
        self._samples = affordable_samples(max(self._cost(policy.uniform(rung)) for rung in policy.ladder[:2]))
        self._measured: dict[tuple[Precision, ...], dict[tuple[str, str], Noise]] = {}

    def measure(self, wishes: Plan) -> dict[tuple[str, str], Noise]:
        plan = self._policy.plan(wishes)
        if (key := tuple(plan.values())) not in self._measured:
            self._measured[key] = self._reference.compare(self._build(plan), self._samples)
        return self._measured[key]

    def improve(self, start: Plan) -> Plan:
        floor = self._settings.min_snr
        if self._snr(start) >= floor:
            return start
        rungs = self._policy.ladder[1:]
        attempts = ((goal, top) for goal in (floor + _MARGIN, floor) for top in rungs)
        reached = ((goal, top) for goal, top in attempts if self._snr(_raised(start, start, top)) >= goal)
        goal, top = next(reached, (floor, None))
        if top is None:
            raise self._shortfall(_raised(start, start, self._policy.ladder[-1]))
        raised = self._by_harm(start, [node for node in start if start[node] < top])
        wishes = start
        for rung in [rung for rung in reversed(rungs) if rung <= top]:
            # Of the ops still in question, the worst go to this rung, and the rest try the next one down.
            lower = self._policy.ladder[self._policy.ladder.index(rung) - 1]
            others = _raised(wishes, raised, lower)
            count = self._fewest(others, raised, rung, goal)
            wishes, raised = _raised(wishes, raised[:count], rung), raised[count:]
        everything = _raised(start, start, top)
        is_faster = top is Precision.DYNAMIC and is_clearly_slower(self._cost(wishes), self._cost(everything))
        return everything if is_faster else wishes

    def _fewest(self, wishes: Plan, nodes: Sequence[Node], rung: Precision, goal: float) -> int:
        """How many of `nodes` have to be raised. It is known that all of them are enough."""
        return bisect.bisect(
            range(len(nodes)), False, key=lambda n: self._snr(_raised(wishes, nodes[:n], rung)) >= goal
        )

    def _by_harm(self, wishes: Plan, nodes: Sequence[Node]) -> list[Node]:
        """The worst first: by the error that each causes in a model that is otherwise float, for what raising costs.

        A large model cannot afford a trial for each op, so ops that look alike share one.
        """
        plan, policy = self._policy.plan(wishes), self._policy
        lossy = [node for node in nodes if plan[node] is not Precision.FLOAT32 and not _follows(node, plan)]
        lossy.sort(key=lambda node: (node.op.name, self._coarseness(node)))
        affordable = _TIME_FOR_RANKING / (speed.plan_cost(policy.uniform(Precision.FLOAT32)) + 1)
        size = math.ceil(len(lossy) / min(max(affordable, _FEWEST_TRIALS), _MOST_TRIALS)) or 1
        prices = {node: self._price(node, plan[node]) for node in lossy}
        basic_price = sum(prices.values()) / (len(lossy) or 1) + 1
        harm: dict[Node, float] = {}
        for trial in self._settings.progress(_batches(lossy, size), "Finding the ops that hurt most"):
            noises = self._reference.compare(self._build({node: plan[node] for node in trial}), self._samples // 4)
            error = max(noise.share for noise in noises.values())
            weights = {node: self._coarseness(node) for node in trial}
            for node, weight in weights.items():
                harm[node] = error * weight / sum(weights.values()) / (prices[node] + basic_price)
        return sorted(nodes, key=lambda node: -harm.get(node, 0.0))

    def _price(self, node: Node, precision: Precision) -> float:
        """What it takes to raise an op: time if it computes in integers, and otherwise room."""
        return speed.node_cost(node, Precision.INT16) if precision.has_integer_activations else speed.weight_bytes(node)

    def _coarseness(self, node: Node) -> float:
        """A guess at the harm, from how wide the ranges of the op's tensors are beside their usual values."""
        ratios = [1.0]
        for value in (*node.inputs, *node.outputs):
            if statistics := self._ranges.statistics.get(value):
                usual = np.abs(statistics.rows[:: max(statistics.rows.size >> 14, 1)]).mean(dtype=np.float64)
                ratios.append(self._ranges.seen(value).span / usual if usual else 1.0)
        return float(max(ratios))

    def _snr(self, wishes: Plan) -> float:
        return min((noise.snr for noise in self.measure(wishes).values()), default=math.inf)

    def _cost(self, wishes: Plan) -> float:
        return speed.plan_cost(self._policy.plan(wishes))

    def _shortfall(self, best: Plan) -> ConversionError:
        (_, output), noise = min(self.measure(best).items(), key=lambda item: item[1].snr)
        culprits = dict.fromkeys(node.name for node in self._by_harm(best, list(best)))
        cause = f"The tensors that hurt most come from {listing(list(culprits)[:5])}."
        if not self._settings.integer_only:
            cause = "Every op is float, so the loss lies in --io-type, or the model gives other results on each run."
        floor = self._settings.min_snr
        return ConversionError(
            f"The output {output!r} reaches {noise.snr:.1f} dB at best, below the floor of {floor:g} dB. "
            f"{cause} To accept the loss, give --min-snr {math.floor(noise.snr)}"
            + (", or allow float ops by leaving out --integer-only." if self._settings.integer_only else ".")
        )


def _raised(wishes: Plan, nodes: Sequence[Node] | Plan, precision: Precision) -> Plan:
    return {**wishes, **{node: max(wishes[node], precision) for node in nodes}}


def _follows(node: Node, plan: Plan) -> bool:
    """Whether it only copies what another op of the plan has made."""
    return node.op in ACCESSES or (node.op.moves_data and any(value.node in plan for value in node.data_inputs))


def _batches(nodes: Sequence[Node], size: int) -> list[list[Node]]:
    batches: list[list[Node]] = []
    for node in nodes:
        if not batches or len(batches[-1]) == size or batches[-1][0].op is not node.op:
            batches.append([])
        batches[-1].append(node)
    return batches
