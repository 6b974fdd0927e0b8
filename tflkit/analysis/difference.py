"""What changed from one `.tflite` file to another."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tflkit.analysis.baselines import is_file, read_baseline
from tflkit.analysis.inspection import Inspection, inspect_records, layer_names, layer_of
from tflkit.analysis.interface import interface_changes
from tflkit.analysis.storage import account
from tflkit.errors import UsageError
from tflkit.files import PathLike, user_path
from tflkit.flatbuffer.archive import standalone_archive
from tflkit.flatbuffer.decoding import Span
from tflkit.flatbuffer.parser import parse_file, reporting_damage
from tflkit.flatbuffer.records import ModelRecord, TensorRecord
from tflkit.flatbuffer.tensors import constant_value
from tflkit.ir import Array, Const

_CHUNK = 1 << 20


class Change(NamedTuple):
    """A figure before and after. It is 0 on the side that lacks the thing."""

    name: str
    old: int
    new: int

    @property
    def growth(self) -> int:
        return self.new - self.old


class WeightChange(NamedTuple):
    """A layer that both files have, with other constants."""

    layer: str
    changed: int | None  # how many elements differ; None if the shapes do, or if the elements are no plain numbers
    elements: int | None
    largest_change: float | None  # in real values, so after any scale


class Difference(NamedTuple):
    old: str
    new: str
    is_identical: bool  # byte for byte
    totals: Sequence[Change]  # size, macs, peak_memory and operators, changed or not
    runtime: tuple[str | None, str | None]
    interface: Sequence[str]
    ops: Sequence[Change]  # how often each version of an op is used
    bytes: Sequence[Change]
    layers: Sequence[Change]  # bytes of weights, the most grown first
    weights: Sequence[WeightChange]
    metadata: Sequence[str]  # the entries that differ

    def render(self, format: str = "text") -> str:
        """As "text", "json" or "markdown"."""
        from tflkit.analysis.reports.difference import render

        return render(self, format)


def diff(old: PathLike, new: PathLike) -> Difference:
    """Compare two `.tflite` files. `old` may also be a Git revision, or `REVISION:PATH`."""
    path = user_path(new)
    after = parse_file(path)
    names_file = is_file(Path(old)) or (str(old).lower().endswith(".tflite") and ":" not in str(old))
    before = parse_file(user_path(old)) if names_file else read_baseline(str(old), path)
    if before is None:
        raise UsageError(f"The revision {str(old)!r} has no {path.name!r}. Name the older file as REVISION:PATH.")
    was, now = inspect_records(before), inspect_records(after)
    totals = _totals(was), _totals(now)
    is_identical = _same_bytes(before, Span(0, was.size), after, Span(0, now.size))
    return Difference(
        old=before.name,
        new=after.name,
        is_identical=is_identical,
        totals=[Change(name, totals[0][name], totals[1][name]) for name in totals[0]],
        runtime=(was.runtime, now.runtime),
        interface=interface_changes(was.signatures, now.signatures),
        ops=changes(_op_counts(was), _op_counts(now)),
        bytes=byte_changes(was, now),
        layers=layer_changes(was, now),
        weights=[] if is_identical else list(_weight_changes(before, after)),
        metadata=_metadata_changes(before, after),
    )


def changes(old: Mapping[str, int | None], new: Mapping[str, int | None]) -> list[Change]:
    """The figures that differ, the most grown first."""
    found = [Change(name, old.get(name) or 0, new.get(name) or 0) for name in {**old, **new}]
    return sorted((change for change in found if change.growth), key=lambda change: -change.growth)


def byte_changes(old: Inspection, new: Inspection) -> list[Change]:
    return changes(old.bytes._asdict(), new.bytes._asdict())


def layer_changes(old: Inspection, new: Inspection, figure: str = "weight_bytes") -> list[Change]:
    return changes(*({layer.name: getattr(layer, figure) for layer in each.layers} for each in (old, new)))


def _totals(inspection: Inspection) -> dict[str, int]:
    figures = {name: getattr(inspection, name) for name in ("size", "macs", "peak_memory")}
    return {**figures, "operators": len(inspection.steps)}


def _op_counts(inspection: Inspection) -> Counter[str]:
    return Counter({f"{use.op} v{use.version}": use.uses for use in inspection.ops})


def _metadata_changes(old: ModelRecord, new: ModelRecord) -> list[str]:
    before, after = _metadata(old), _metadata(new)
    return [name for name in {**before, **after} if before.get(name) != after.get(name)]


def _metadata(model: ModelRecord) -> dict[str, bytes]:
    with reporting_damage(model.name):
        archive = standalone_archive(model.bytes_at(model.archive))
    return {name: model.bytes_at(span) for name, span in model.metadata.items()} | {"(associated files)": archive}


def _weight_changes(old: ModelRecord, new: ModelRecord) -> Iterator[WeightChange]:
    before, after = _weights_by_layer(old), _weights_by_layer(new)
    for layer in (layer for layer in after if layer in before):
        if [tensor.shape for tensor in before[layer]] != [tensor.shape for tensor in after[layer]]:
            yield WeightChange(layer, None, None, None)
            continue
        pairs = list(zip(before[layer], after[layer], strict=True))
        if differing := [(was, now) for was, now in pairs if not _same_constant(old, was, new, now)]:
            constants = [(_numbers(old, was), _numbers(new, now)) for was, now in differing]
            figures = [_compare(was, now) for was, now in constants if was and now]
            if len(figures) < len(constants):
                yield WeightChange(layer, None, None, None)
            elif changed := sum(count for count, _ in figures):
                elements = sum(int(np.prod(now.shape)) for _, now in pairs)
                yield WeightChange(layer, changed, elements, max(largest for _, largest in figures))


def _weights_by_layer(model: ModelRecord) -> dict[str, list[TensorRecord]]:
    names = [layer_names(subgraph) for subgraph in model.subgraphs]
    layers = defaultdict(list)
    for weight in account(model, duplicates=False)[1]:
        layers[layer_of(weight, names)].append(weight.tensor)
    return layers


def _same_constant(old: ModelRecord, was: TensorRecord, new: ModelRecord, now: TensorRecord) -> bool:
    forms = [(each.type_code, each.quantization.scales, each.quantization.zero_points) for each in (was, now)]
    spans = zip((was.data, *was.sparse_indices), (now.data, *now.sparse_indices), strict=False)
    return forms[0] == forms[1] and all(_same_bytes(old, first, new, second) for first, second in spans)


def _same_bytes(old: ModelRecord, first: Span, new: ModelRecord, second: Span) -> bool:
    pieces = [(at, min(_CHUNK, first.size - at)) for at in range(0, first.size, _CHUNK)]
    return first.size == second.size and all(
        old.bytes_at(Span(first.start + at, size)) == new.bytes_at(Span(second.start + at, size)) for at, size in pieces
    )


def _numbers(model: ModelRecord, tensor: TensorRecord) -> Const | None:
    if "COMPRESSION_METADATA" in model.metadata:
        return None
    with reporting_damage(model.name):
        value = constant_value(model, tensor)
    return value if isinstance(value, Const) and value.dtype.kind not in "Oc" else None


def _compare(old: Const, new: Const) -> tuple[int, float]:
    """How many elements differ, and by how much at most."""
    arrays = old.array.reshape(-1), new.array.reshape(-1)
    changed, largest = 0, 0.0
    with np.errstate(all="ignore"):
        for start in range(0, arrays[0].size, _CHUNK):
            was, now = _real_values(old, arrays[0], start), _real_values(new, arrays[1], start)
            gaps = np.abs(now - was)[(was != now) & ~(np.isnan(was) & np.isnan(now))]
            changed += gaps.size
            largest = max(largest, float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0)))
    return changed, largest


def _real_values(constant: Const, flat: Array, start: int) -> Array:
    values = flat[start : start + _CHUNK].astype(np.float64)
    if not (quantization := constant.quantization):
        return values
    run = int(np.prod(constant.static_shape[quantization.axis + 1 :]))  # elements in a row that share a scale
    channels = np.arange(start, start + values.size) // run % len(quantization.scales)
    return np.asarray((values - np.take(quantization.zero_points, channels)) * np.take(quantization.scales, channels))
