"""All that can be told of a `.tflite` file without running it."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tflkit import ops
from tflkit.analysis.arena import live_bytes
from tflkit.analysis.arithmetic import operator_macs
from tflkit.analysis.interface import EntryPoint, entry_points
from tflkit.analysis.storage import Bytes, Weight, account, compressed_size
from tflkit.flatbuffer.footprints import weight_sources, with_missing_shapes
from tflkit.flatbuffer.parser import reporting_damage
from tflkit.flatbuffer.records import ModelRecord, SubgraphRecord
from tflkit.flatbuffer.versions import OUTSIDE_BUFFERS_SINCE, latest

if TYPE_CHECKING:
    from tflkit.targets.placement import Placement

OUTPUTS = "(constant outputs)"


class OpUse(NamedTuple):
    op: str  # a builtin's name, or a custom op's code
    version: int
    uses: int  # 0 for one that the file only lists, which a runtime must still have
    is_custom: bool
    since: str | None  # the first runtime that has it; None if it is custom, or in no release that tflkit knows


class Step(NamedTuple):
    """One operator."""

    subgraph: int
    position: int
    op: str
    layer: str
    macs: int  # with those of any subgraph that it calls, as is the next figure
    live_bytes: int


class Layer(NamedTuple):
    """The operators that bear one name."""

    name: str
    ops: Sequence[str]
    weight_bytes: int
    weight_types: Sequence[str]
    macs: int


class Inspection(NamedTuple):
    path: str
    size: int
    compressed_size: int | None  # None unless it was asked for
    description: str
    runtime: str | None  # the oldest that loads the file; None if an op is in no release that tflkit knows
    signatures: Sequence[EntryPoint]
    subgraphs: Sequence[str]
    ops: Sequence[OpUse]
    macs: int  # of the dearest entry point
    peak_memory: int  # bytes of activations alive at once
    peak_steps: Sequence[Step]
    is_resizable: bool  # so that `macs` and `peak_memory` hold only for the default sizes
    bytes: Bytes
    weights_by_type: Mapping[str, int]
    layers: Sequence[Layer]  # those with weights or arithmetic, the largest first
    metadata: Mapping[str, int]
    steps: Sequence[Step]
    # If a target was named.
    placement: "Placement | None" = None  # noqa: UP037 - so that `inspect.signature` works without that import

    def render(self, format: str = "text") -> str:
        """As "text", "json", "markdown" or "html"."""
        from tflkit.analysis.reports.inspection import render

        return render(self, format)


def inspect_records(
    model: ModelRecord, *, duplicates: bool = False, compressed: bool = False, target: str | None = None
) -> Inspection:
    placement = None if target is None else _placement(model, target)
    signatures = entry_points(model)
    model = with_missing_shapes(model)
    parts, weights = account(model, duplicates=duplicates)
    with reporting_damage(model.name):
        macs = operator_macs(model)
    live = live_bytes(model)
    names = [layer_names(subgraph) for subgraph in model.subgraphs]
    steps = [
        Step(index, at, operator.label, names[index][at], macs[index][at], live[index][at])
        for index, subgraph in enumerate(model.subgraphs)
        for at, operator in enumerate(subgraph.operators)
    ]
    entries = model.entries
    peak = max((step.live_bytes for step in steps if step.subgraph in entries), default=0)
    uses = _op_uses(model)
    by_type: Counter[str] = Counter()
    for weight in weights:
        by_type[weight.type] += weight.size
    return Inspection(
        path=model.name,
        size=len(model.content),
        compressed_size=compressed_size(model) if compressed else None,
        description=model.description,
        runtime=_runtime(model, uses),
        signatures=signatures,
        subgraphs=[subgraph.name for subgraph in model.subgraphs],
        ops=uses,
        macs=max(sum(macs[index]) for index in entries),
        peak_memory=peak,
        peak_steps=[step for step in steps if step.subgraph in entries and step.live_bytes == peak],
        is_resizable=any(-1 in tensor.signature for subgraph in model.subgraphs for tensor in subgraph.tensors),
        bytes=parts,
        weights_by_type=dict((+by_type).most_common()),
        layers=_layers(model, steps, weights, names),
        metadata={name: span.size for name, span in model.metadata.items()},
        steps=steps,
        placement=placement,
    )


def _placement(model: ModelRecord, target: str) -> Placement:
    from tflkit.targets import target_named
    from tflkit.targets.assessment import assess_records

    return assess_records(model, target_named(target))


def layer_names(subgraph: SubgraphRecord) -> list[str]:
    """For each operator, the name that its author is likeliest to know. Without one, it is numbered within its op."""
    sources = weight_sources(subgraph)
    outputs = set(subgraph.outputs)
    seen: Counter[str] = Counter()
    names = []
    for operator in subgraph.operators:
        seen[operator.label] += 1
        name = next((subgraph.tensors[at].name for at in operator.outputs if at >= 0), "")
        if not outputs.isdisjoint(operator.outputs):  # the name of an output says nothing of its layer
            weights = [subgraph.tensors[sources[at]] for at in operator.inputs if at in sources]
            named = [tensor for tensor in weights if "/" in tensor.name and len(tensor.shape) > 1]
            name = max(named, key=lambda tensor: tensor.data.size).name if named else name
        names.append(name.partition(";")[0] or f"{operator.label} #{seen[operator.label]}")  # fused ops list several
    return names


def layer_of(weight: Weight, names: Sequence[Sequence[str]]) -> str:
    return OUTPUTS if weight.operator is None else names[weight.subgraph][weight.operator]


def _op_uses(model: ModelRecord) -> list[OpUse]:
    counts = Counter(dict.fromkeys(model.opcodes, 0))
    counts.update((operator.op, operator.version, operator.custom_code) for operator in model.operators())
    uses = [
        OpUse(code, version, count, True, None)
        if op == "CUSTOM"
        else OpUse(op, version, count, False, ops.first_release(op, version))
        for (op, version, code), count in counts.items()
    ]
    return sorted(uses, key=lambda use: (-use.uses, use.op, use.version))


def _runtime(model: ModelRecord, uses: Sequence[OpUse]) -> str | None:
    releases = [use.since for use in uses if not use.is_custom]
    if model.has_outside_buffers:
        releases.append(OUTSIDE_BUFFERS_SINCE)
    if span := model.metadata.get("min_runtime_version"):  # it may know of needs that no version shows
        if stated := re.match(rb"[12]\.\d{1,2}\.\d{1,2}(?!\d)", model.bytes_at(span)):
            releases.append(stated[0].decode())
    return None if None in releases else latest(filter(None, releases))


def _layers(
    model: ModelRecord, steps: Sequence[Step], weights: Sequence[Weight], names: Sequence[Sequence[str]]
) -> list[Layer]:
    steps_of, weights_of = defaultdict(list), defaultdict(list)
    for step in steps:
        if not model.subgraphs[step.subgraph].operators[step.position].callees:
            steps_of[step.layer].append(step)
    for weight in weights:
        if weight.size:
            weights_of[layer_of(weight, names)].append(weight)
    layers = []
    for name in dict.fromkeys([*steps_of, *weights_of]):
        largest_first = sorted(weights_of[name], key=lambda weight: -weight.size)
        layer = Layer(
            name=name,
            ops=list(dict.fromkeys(step.op for step in steps_of[name])),
            weight_bytes=sum(weight.size for weight in largest_first),
            weight_types=list(dict.fromkeys(weight.type for weight in largest_first)),
            macs=sum(step.macs for step in steps_of[name]),
        )
        if layer.weight_bytes or layer.macs:
            layers.append(layer)
    return sorted(layers, key=lambda layer: (-layer.weight_bytes, -layer.macs))
