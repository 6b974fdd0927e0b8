"""`tflkit export-c`."""

from pathlib import Path

import click

import tflkit
from tflkit_cli.terminal import printable


@click.command("export-c")
@click.argument("model", type=click.Path(path_type=Path))
@click.option("-o", "--out", type=click.Path(path_type=Path), default=".", metavar="DIR", help="Where to write.")
@click.option("--name", help="What the files and symbols start with. [default: MODEL's name]")
@click.option("--arena", metavar="SIZE", help="An arena size in place of the computed one, as in 96KiB.")
def command(model: Path, out: Path, name: str | None, arena: str | None) -> None:
    """Write a model as C, with an op resolver and an arena size for TFLite Micro."""
    for path in tflkit.export_c(model, out, name=name, arena=arena):
        click.echo(printable(f"Wrote {path}"))
