"""The inputs and outputs of a file, as a caller sees them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tflkit.flatbuffer.options import type_name
from tflkit.flatbuffer.records import ModelRecord, SignatureRecord, SubgraphRecord


class TensorInfo(NamedTuple):
    name: str
    type: str
    shape: tuple[int | None, ...] | None  # with None for an unknown size; None if the rank is not given
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()

    def describe(self) -> str:
        sizes = "" if self.shape is None else f"[{', '.join('?' if n is None else str(n) for n in self.shape)}]"
        match self.scales, self.zero_points:
            case [scale], [zero_point]:
                return f"{self.type}{sizes} (scale {scale:.9g}, zero {zero_point})"
        return f"{self.type}{sizes}" + (f" ({len(self.scales)} scales)" if self.scales else "")


class EntryPoint(NamedTuple):
    key: str | None  # None for a main graph that has no signature
    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]

    @property
    def label(self) -> str:
        return "(main graph)" if self.key is None else self.key


def entry_points(model: ModelRecord) -> list[EntryPoint]:
    """Tensors are in the graph's order, and bear the signature's names where it has any."""
    entries = [_entry_point(model, signature.key, signature) for signature in model.signatures]
    if all(signature.subgraph for signature in model.signatures):
        entries.insert(0, _entry_point(model, None, SignatureRecord("", 0, {}, {})))
    return entries


def interface_changes(old: Sequence[EntryPoint], new: Sequence[EntryPoint]) -> list[str]:
    """A sentence for each difference that a caller could notice."""
    before, after = ({entry.key: entry for entry in entries} for entries in (old, new))
    changes = [f"signature {entry.label} is gone" for entry in old if entry.key not in after]
    changes += [f"signature {entry.label} is new" for entry in new if entry.key not in before]
    for entry in new:
        if earlier := before.get(entry.key):
            place = f" of {entry.label}" if len(new) > 1 else ""
            changes += _side_changes("input", place, earlier.inputs, entry.inputs)
            changes += _side_changes("output", place, earlier.outputs, entry.outputs)
    return changes


def _entry_point(model: ModelRecord, key: str | None, signature: SignatureRecord) -> EntryPoint:
    graph = model.subgraphs[signature.subgraph]
    return EntryPoint(key, _side(graph, graph.inputs, signature.inputs), _side(graph, graph.outputs, signature.outputs))


def _side(subgraph: SubgraphRecord, indices: Sequence[int], aliases: Mapping[str, int]) -> list[TensorInfo]:
    names: dict[int, list[str]] = {index: [] for index in indices}
    for name, index in aliases.items():
        names.setdefault(index, []).append(name)
    infos = []
    for index, its_names in names.items():
        tensor = subgraph.tensors[index]
        shape = tensor.declared_shape if tensor.has_rank else None
        scaling = (
            (tensor.quantization.scales, tensor.quantization.zero_points) if tensor.quantization.scales else ((), ())
        )
        infos += [TensorInfo(name, type_name(tensor.type_code), shape, *scaling) for name in its_names or [tensor.name]]
    return infos


def _side_changes(kind: str, place: str, old: Sequence[TensorInfo], new: Sequence[TensorInfo]) -> list[str]:
    old_names, new_names = [tensor.name for tensor in old], [tensor.name for tensor in new]
    changes = []
    if old_names == new_names:
        pairs = list(zip(old, new, strict=True))
    else:
        before, after = dict(zip(old_names, old, strict=True)), set(new_names)
        changes += [f"{kind} {name}{place} is gone" for name in old_names if name not in after]
        changes += [f"{kind} {each.name}{place} is new: {each.describe()}" for each in new if each.name not in before]
        changes = changes or [f"the {kind}s{place} were {', '.join(old_names)}, and are {', '.join(new_names)}"]
        pairs = [(before[tensor.name], tensor) for tensor in new if tensor.name in before]
    for was, now in pairs:
        if was.shape is None or (now.shape is None and not was.shape):
            was = was._replace(shape=now.shape)  # a shape that one file leaves out is not one that differs
        if was != now:
            changes.append(f"{kind} {now.name}{place} was {was.describe()}, and is {now.describe()}")
    return changes
