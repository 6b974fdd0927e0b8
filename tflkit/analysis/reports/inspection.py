"""An inspection as a report."""

from collections.abc import Sequence

from tflkit.analysis.inspection import Inspection
from tflkit.analysis.interface import EntryPoint
from tflkit.analysis.quantities import bytes_text, count_text, share_text, size_text
from tflkit.documents import Section, as_json, as_markdown, as_text, rendered

_MOST_LAYERS = 15
_MOST_PEAKS = 5


def render(inspection: Inspection, format: str) -> str:
    formats = {
        "text": lambda result: as_text(result.path, _short_sections(result)),
        "json": lambda result: as_json("inspection", result),
        "markdown": lambda result: as_markdown(result.path, _short_sections(result)),
        "html": _html,
    }
    return rendered(inspection, format, formats)


def signature_sections(entries: Sequence[EntryPoint]) -> list[Section]:
    return [
        Section(
            "Main graph" if entry.key is None else f"Signature {entry.key}",
            (),
            [
                (kind, tensor.name, tensor.describe())
                for kind, tensors in (("input", entry.inputs), ("output", entry.outputs))
                for tensor in tensors
            ],
        )
        for entry in entries
    ]


def _html(inspection: Inspection) -> str:
    from tflkit.analysis.reports import page

    blocks: list[Section | str] = [
        _summary(inspection),
        *signature_sections(inspection.signatures),
        page.treemap(inspection),
        *_storage(inspection),
        *page.timelines(inspection),
        _peaks(inspection),
        _ops(inspection),
        *_placement(inspection),
        _layers(inspection),
    ]
    return page.page(inspection.path, blocks)


def _short_sections(inspection: Inspection) -> list[Section]:
    return [
        _summary(inspection),
        *signature_sections(inspection.signatures),
        _ops(inspection),
        *_placement(inspection),
        *_storage(inspection),
        _layers(inspection).shortened(_MOST_LAYERS),
        _peaks(inspection),
    ]


def _summary(inspection: Inspection) -> Section:
    runtime = f"{inspection.runtime} or later" if inspection.runtime else "unknown: an op is in no known release"
    if any(use.is_custom for use in inspection.ops):
        runtime += ", with its custom ops registered"
    at_defaults = ", at the default sizes" if inspection.is_resizable else ""
    subgraphs = f" in {len(inspection.subgraphs):,} subgraphs" if len(inspection.subgraphs) > 1 else ""
    rows = [
        ("Size", _exact_size(inspection.size)),
        ("Compressed", "" if inspection.compressed_size is None else _exact_size(inspection.compressed_size)),
        ("Runtime", runtime),
        ("Operators", f"{len(inspection.steps):,}{subgraphs}"),
        ("Multiply-accumulates", count_text(inspection.macs) + at_defaults),
        ("Peak activations", _exact_size(inspection.peak_memory) + at_defaults),
        ("Metadata", ", ".join(inspection.metadata)),
        ("Description", inspection.description),
    ]
    return Section("", (), [row for row in rows if row[1]])


def _placement(inspection: Inspection) -> list[Section]:
    if not (placement := inspection.placement):
        return []
    partitions = [
        ("target" if partition.on_target else "fallback", partition.op_counts) for partition in placement.partitions
    ]
    note = f"{placement.summary}." + (f" Its arena takes {placement.arena}." if placement.arena else "")
    refusals = [(f"{op} at {layer}", reason) for op, layer, reason, _ in (*placement.faults, *placement.fallbacks)]
    return [
        Section(f"Partitions on {placement.title}", (), partitions, note[0].upper() + note[1:]),
        Section("Ops that it refuses or gets wrong", (), refusals),
    ]


def _ops(inspection: Inspection) -> Section:
    rows = [
        (use.op, str(use.version), f"{use.uses:,}", "custom" if use.is_custom else use.since or "unknown")
        for use in inspection.ops
    ]
    return Section("Ops", ("Op", ">Version", ">Uses", "Since"), rows)


def _storage(inspection: Inspection) -> list[Section]:
    def rows(sizes: Sequence[tuple[str, int]]) -> list[tuple[str, str, str]]:
        return [(name, f"{size:,}", share_text(size, inspection.size)) for name, size in sizes]

    parts = [(part.replace("_", " "), size) for part, size in inspection.bytes._asdict().items() if size]
    note = "No weights are stored twice." if inspection.bytes.duplicate_weights == 0 else ""
    return [
        Section("Bytes", ("Part", ">Bytes", ">Share"), rows([*parts, ("total", inspection.size)]), note),
        Section("Weights by type", ("Type", ">Bytes", ">Share"), rows(list(inspection.weights_by_type.items()))),
    ]


def _layers(inspection: Inspection) -> Section:
    rows = [
        (
            layer.name,
            ", ".join(layer.ops),
            ", ".join(layer.weight_types),
            f"{layer.weight_bytes:,}",
            share_text(layer.weight_bytes, inspection.size),
            count_text(layer.macs) if layer.macs else "",
        )
        for layer in inspection.layers
    ]
    return Section("Layers", ("Layer", "Ops", "Weights", ">Bytes", ">Share", ">MACs"), rows)


def _peaks(inspection: Inspection) -> Section:
    rows = [(str(step.position), step.op, step.layer) for step in inspection.peak_steps]
    return Section("Where activations peak", (">Step", "Op", "Layer"), rows).shortened(_MOST_PEAKS)


def _exact_size(size: int) -> str:
    return f"{size_text(size)} ({bytes_text(size)})" if size >= 1000 else bytes_text(size)
