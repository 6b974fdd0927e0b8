"""What the commands that print a report share."""

import sys
from collections.abc import Callable
from typing import Any

import click

import tflkit

CHECK_FAILED = 1


def report_options[Command: Callable[..., Any]](*formats: str) -> Callable[[Command], Command]:
    choice = click.Choice(["text", *formats], case_sensitive=False)
    format = click.option("--format", type=choice, default="text", show_default=True)
    out = click.option("-o", "--out", metavar="FILE", help="Write the report to a file instead.")
    return lambda command: format(out(command))


def deliver(report: str, format: str, out: str | None) -> None:
    if out is not None:
        tflkit.save_text(out, report)
    else:
        encoding = getattr(sys.stdout, "encoding", None) if format == "text" else "utf-8"
        click.echo(report.encode(encoding or "utf-8", "backslashreplace"), nl=False)
