"""`tflkit check`."""

import sys
from typing import Any

import click

import tflkit
from tflkit_cli.reporting import CHECK_FAILED, deliver, report_options


@click.command("check")
@click.argument("models", nargs=-1)
@click.option("--max-size", metavar="SIZE", help="As in 500000, 2MB (decimal) or 2MiB (binary).")
@click.option("--max-compressed-size", metavar="SIZE", help="Deflated, as in an app bundle.")
@click.option("--max-arena", metavar="SIZE", help="Activations at their peak; for --target micro, the whole arena.")
@click.option("--max-macs", metavar="COUNT", help="Multiply-accumulates in one run, as in 300M.")
@click.option("--baseline", metavar="OLD", help="An older file, a Git revision, or REVISION:PATH.")
@click.option("--max-growth", metavar="LIMIT", help="Over the baseline's size, as in 2% or 10KiB.")
@click.option("--same-interface/--any-interface", default=None, help="Whether inputs and outputs must stay the same.")
@click.option("--forbid-op", "forbid_ops", multiple=True, metavar="OP", help="A builtin, CUSTOM, FLEX or custom:NAME.")
@click.option("--runtime", metavar="RELEASE", help="The oldest runtime that must load it, as in 2.14.")
@click.option("--target", metavar="NAME", help="What must run every op: cpu, gpu, micro, ethos-u or edgetpu.")
@click.option(
    "--allow-fallback", multiple=True, callback=lambda *arguments: arguments[-1] or None, metavar="OP",
    help="An op that need not run on the target, or 'all'.",
)  # fmt: skip
@click.option("--config", metavar="FILE", help="The budget file. [default: the nearest tflkit.toml or pyproject.toml]")
@click.option("--no-config", is_flag=True, help="Use no budget file.")
@report_options("json", "markdown", "junit", "github")
def command(
    models: list[str], forbid_ops: list[str], no_config: bool, format: str, out: str | None, **settings: Any
) -> None:
    """Fail if a .tflite file breaks its budget.

    Without MODELS, it checks all that the budget file lists. Options take the place of the file's settings.
    """
    report = tflkit.check(models, forbid_ops=forbid_ops or None, use_config=not no_config, **settings)
    deliver(report.render(format), format, out)
    if out is not None:
        deliver(report.render(), "text", None)  # for the job's log
    sys.exit(0 if report.passed else CHECK_FAILED)
