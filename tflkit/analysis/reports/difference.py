"""A difference as a report."""

from collections.abc import Sequence

from tflkit.analysis.difference import Change, Difference, WeightChange
from tflkit.analysis.quantities import share_text
from tflkit.documents import Section, as_json, as_markdown, as_text, rendered

_MOST_ROWS = 20
_TOTALS = {"size": "Bytes", "macs": "Multiply-accumulates", "peak_memory": "Peak activations", "operators": "Operators"}


def render(difference: Difference, format: str) -> str:
    title = f"From {difference.old} to {difference.new}"
    formats = {
        "text": lambda result: as_text(title, _sections(result)),
        "json": lambda result: as_json("difference", result),
        "markdown": lambda result: as_markdown(title, _sections(result)),
    }
    return rendered(difference, format, formats)


def _sections(difference: Difference) -> list[Section]:
    if difference.is_identical:
        return [Section("", (), [], "The files are identical.")]
    totals = _figures("", "Total", [change._replace(name=_TOTALS[change.name]) for change in difference.totals])
    runtime = ("Runtime", *(release or "unknown" for release in difference.runtime), "", "")
    parts = [change._replace(name=change.name.replace("_", " ")) for change in difference.bytes]
    layers = sorted(difference.layers, key=lambda change: -abs(change.growth))
    weights = Section("Weights", ("Layer", ">Elements changed", ">Largest change"), list(map(_row, difference.weights)))
    details = [
        Section("Interface", (), [[sentence] for sentence in difference.interface]),
        _figures("Ops", "Op", sorted(difference.ops)),
        _figures("Bytes", "Part", parts),
        _figures("Bytes by layer", "Layer", layers).shortened(_MOST_ROWS),
        weights.shortened(_MOST_ROWS),
        Section("Metadata that differs", (), [[name] for name in difference.metadata]),
    ]
    note = "" if any(section.rows for section in details) else "The files differ elsewhere, as in options or names."
    return [totals._replace(rows=[*totals.rows, runtime], note=note), *details]


def _figures(title: str, column: str, changes: Sequence[Change]) -> Section:
    rows = [
        (
            change.name,
            f"{change.old:,}",
            f"{change.new:,}",
            f"{change.growth:+,}" if change.growth else "",
            share_text(change.growth, change.old, "+") if change.growth else "",
        )
        for change in changes
    ]
    return Section(title, (column, ">Old", ">New", ">Change", ">%"), rows)


def _row(change: WeightChange) -> tuple[str, str, str]:
    if change.changed is None:
        return change.layer, "other shapes or contents", ""
    return change.layer, f"{change.changed:,} of {change.elements:,}", f"{change.largest_change:.3g}"
