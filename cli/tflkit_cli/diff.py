"""`tflkit diff`."""

import sys

import click

import tflkit
from tflkit_cli.reporting import CHECK_FAILED, deliver, report_options


@click.command("diff")
@click.argument("old")
@click.argument("new")
@click.option("--exit-code", is_flag=True, help="Exit with status 1 if the files differ.")
@report_options("json", "markdown")
def command(old: str, new: str, exit_code: bool, format: str, out: str | None) -> None:
    """Show what changed between two .tflite files.

    OLD may also be a Git revision, or REVISION:PATH.
    """
    difference = tflkit.diff(old, new)
    deliver(difference.render(format), format, out)
    sys.exit(CHECK_FAILED if exit_code and not difference.is_identical else 0)
