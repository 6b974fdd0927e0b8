"""The options that `run`, `verify` and `bench` share."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from tflkit_cli.arguments import expanded, named_shapes


def _data(context: click.Context, parameter: click.Parameter, arguments: Sequence[str]) -> Any:
    """One file for all inputs, or `NAME=FILE` for each."""
    if not arguments:
        return None
    if len(arguments) == 1 and ("=" not in arguments[0] or expanded(arguments[0]).exists()):
        return Path(arguments[0])
    if not all("=" in argument for argument in arguments):
        raise click.BadParameter("give one file for all inputs, or NAME=FILE for each")
    return {name.strip(): Path(file.strip()) for name, _, file in (argument.partition("=") for argument in arguments)}


data_option = click.option(
    "--data", "inputs", multiple=True, callback=_data, metavar="[NAME=]FILE", help="Inputs, in an .npy or .npz file."
)
shape_option = click.option(
    "--input",
    "shapes",
    multiple=True,
    callback=lambda context, parameter, arguments: named_shapes(arguments),
    metavar="NAME=SHAPE",
    help="The shape of a seeded input, as in ids=1,128.",
)
signature_option = click.option("--signature", metavar="KEY", help="The signature to run.")
delegate_option = click.option("--xnnpack/--no-xnnpack", "delegate", default=True, help="Whether to use XNNPACK.")
threads_option = click.option("--threads", type=click.IntRange(1, 1024), default=1, show_default=True)
format_option = click.option(
    "--format", "as_json", type=click.Choice(["text", "json"], case_sensitive=False), default="text",
    callback=lambda context, parameter, choice: choice == "json",
)  # fmt: skip


def echo_json(report: Mapping[str, Any]) -> None:
    click.echo(json.dumps(report, indent=2))
