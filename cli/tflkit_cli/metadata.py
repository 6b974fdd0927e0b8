"""`tflkit metadata`."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import tflkit
from tflkit_cli import running
from tflkit_cli.arguments import expanded
from tflkit_cli.terminal import printable

_FORMAT_VERSION = 1


def _numbers(context: click.Context, parameter: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(number) for number in re.split(r"[\s,]+", text.strip("[]() "))]
    except ValueError:
        raise click.BadParameter(f"{text!r} should be a number, or one for each channel, as in 124,116,104") from None


def _renames(context: click.Context, parameter: click.Parameter, arguments: Sequence[str]) -> dict[str, str] | None:
    if not all("=" in argument for argument in arguments):
        raise click.BadParameter("it should be OLD=NEW")
    return {old.strip(): new.strip() for old, _, new in (argument.rpartition("=") for argument in arguments)} or None


def _labels(context: click.Context, parameter: click.Parameter, arguments: Sequence[str]) -> Any:
    named = [("", "", text) if expanded(text).exists() else text.rpartition("=") for text in arguments]
    return {output.strip() or None: Path(file.strip()) for output, _, file in named} or None


@click.command("metadata")
@click.argument("model", type=click.Path(path_type=Path))
@click.option("-o", "--out", type=click.Path(path_type=Path), help="The file to write. [default: MODEL itself]")
@click.option("--name", help="The model's name.")
@click.option("--description")
@click.option("--version")
@click.option("--author")
@click.option("--license")
@click.option("--mean", callback=_numbers, metavar="N[,N,N]", help="Images go in as (pixel - mean) / std.")
@click.option("--std", callback=_numbers, metavar="N[,N,N]", help="For pixels from 0 to 255.")
@click.option("--sample-rate", type=click.IntRange(1), metavar="HZ", help="The input is sound at this rate.")
@click.option("--channels", type=click.IntRange(1), help="Of the sound. [default: 1]")
@click.option("--labels", multiple=True, callback=_labels, metavar="[OUTPUT=]FILE", help="A label on each line.")
@click.option("--vocabulary", type=click.Path(path_type=Path), help="A token on each line.")
@click.option("--rename", multiple=True, callback=_renames, metavar="OLD=NEW", help="Name an input or output.")
@click.option("--file", "files", multiple=True, type=click.Path(path_type=Path), help="A further file to pack.")
@click.option("--from-json", "base", type=click.Path(path_type=Path), help="Start from this whole description.")
@click.option("--clear", is_flag=True, help="Start from nothing.")
@running.format_option
def command(model: Path, out: Path | None, clear: bool, as_json: bool, **options: Any) -> None:
    """Show a model's metadata, or change it."""
    changes = {name: value for name, value in options.items() if value not in (None, ())}
    if changes or clear or out:
        tflkit.with_metadata(model, **{"base": {} if clear else None, **changes}).save(out or model)
        click.echo(printable(f"Wrote {out or model}"), err=as_json)
    metadata = tflkit.read_metadata(out or model)
    sizes = {name: len(content) for name, content in metadata.files.items()}
    if as_json:
        running.echo_json({"format_version": _FORMAT_VERSION, "metadata": metadata.description, "files": sizes})
        return
    lines = [*_outline(metadata.description), *(f"Packed file {name}: {size:,} bytes" for name, size in sizes.items())]
    for line in lines or ["The model has no metadata."]:
        click.echo(printable(line.replace("\n", " ")))


def _outline(table: dict[str, Any]) -> Iterator[str]:
    for field, value in table.items():
        members = value if isinstance(value, list) else [value]
        if not isinstance(members[0], dict):
            yield f"{field}: {value if isinstance(value, str) else json.dumps(value)}"
            continue
        for member in filter(None, members):
            yield f"{field}:"
            yield from (f"  {line}" for line in _outline(member))
