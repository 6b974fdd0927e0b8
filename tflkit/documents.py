"""A report as titled tables, and the formats that all reports share. Names from a model are escaped here."""

import html
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tflkit.errors import unknown_name

FORMAT_VERSION = 1

_WIDEST_TERMINAL_CELL = 72
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|~&$!#]|(?<![^\W_])_|_(?![^\W_])")
_AUTOLINKS = re.compile(r"@|:(?=\S)|(?<=www)\.", re.IGNORECASE)  # mentions, emoji and addresses


class Section(NamedTuple):
    title: str
    columns: Sequence[str]  # empty for rows that need no heading; one that starts with ">" is aligned to the right
    rows: Sequence[Sequence[str]]
    note: str = ""

    @property
    def headings(self) -> list[str]:
        return [column.removeprefix(">") for column in self.columns]

    def is_figure(self, column: int) -> bool:
        return bool(self.columns) and self.columns[column].startswith(">")

    def shortened(self, most: int) -> Section:
        if len(self.rows) <= most:
            return self
        return self._replace(rows=self.rows[:most], note=f"And {len(self.rows) - most:,} more. {self.note}".strip())


def rendered[Result](result: Result, format: str, formats: Mapping[str, Callable[[Result], str]]) -> str:
    name = format.strip().lower()
    if name not in formats:
        raise unknown_name("format", format, formats)
    return formats[name](result)


def printable(text: str) -> str:
    """On one line, and with nothing that could steer a terminal or that an encoder would refuse."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def as_json(kind: str, result: object, **more: object) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **more, **_plain(result)}, indent=2) + "\n"


def as_text(title: str, sections: Iterable[Section]) -> str:
    lines = [printable(title)]
    for section in _filled(sections):
        rows = [[printable(cell) for cell in row] for row in section.rows]
        if section.columns:
            rows = [section.headings, *([_clipped(cell) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["", printable(section.title)] if section.title else []
        for row in rows:
            cells = (
                cell.rjust(widths[at]) if section.is_figure(at) else cell.ljust(widths[at])
                for at, cell in enumerate(row)
            )
            lines.append(f"  {'  '.join(cells)}".rstrip())
        lines += [f"  {printable(section.note)}"] if section.note else []
    return "\n".join(lines) + "\n"


def as_markdown(title: str, sections: Iterable[Section]) -> str:
    blocks = [f"## {markdown_text(title)}"]
    for section in _filled(sections):
        blocks += [f"### {markdown_text(section.title)}"] if section.title else []
        if section.columns and section.rows:
            rule = ["---:" if section.is_figure(at) else "---" for at in range(len(section.columns))]
            rows = [section.headings, rule, *([markdown_text(cell) for cell in row] for row in section.rows)]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        elif section.rows:
            blocks.append("\n".join(f"- {': '.join(map(markdown_text, row))}" for row in section.rows))
        blocks += [markdown_text(section.note)] if section.note else []
    return "\n\n".join(blocks) + "\n"


def markdown_text(text: str) -> str:
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text))
    return _AUTOLINKS.sub(r"<!---->\g<0><!---->", escaped)


def html_text(text: str) -> str:
    return html.escape(printable(text))


def html_section(section: Section) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        classes = [' class="figure"' if section.is_figure(at) else "" for at in range(len(cells))]
        parts = (f"<{tag}{kind}>{html_text(cell)}</{tag}>" for cell, kind in zip(cells, classes, strict=True))
        return f"<tr>{''.join(parts)}</tr>\n"

    if not _filled([section]):
        return ""
    title = f"<h2>{html_text(section.title)}</h2>" if section.title else ""
    heading = row(section.headings, "th") if section.columns else ""
    body = "".join(row(cells, "td") for cells in section.rows)
    note = f'<p class="note">{html_text(section.note)}</p>' if section.note else ""
    return f'<section>{title}<div class="rows"><table>\n{heading}{body}</table></div>{note}</section>\n'


def _filled(sections: Iterable[Section]) -> list[Section]:
    return [section for section in sections if section.rows or section.note]


def _clipped(cell: str) -> str:
    """The end of a long name tells the most."""
    return cell if len(cell) <= _WIDEST_TERMINAL_CELL else f"...{cell[3 - _WIDEST_TERMINAL_CELL :]}"


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = {**({"passed": value.passed} if hasattr(value, "passed") else {}), **value._asdict()}
    if isinstance(value, Mapping):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value  # JSON has no such number
