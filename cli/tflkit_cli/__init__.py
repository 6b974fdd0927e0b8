"""The `tflkit` command. It uses the public API alone."""

import gc
import os
import sys
from importlib import import_module

import click

from tflkit import TflkitError
from tflkit_cli.terminal import printable

UNUSABLE_INPUT = 2

# Each command is the function `command` of a module, which is imported only when it is asked for.
_COMMANDS = {
    "convert": "convert",
    "inspect": "inspect",
    "diff": "diff",
    "check": "check",
    "build": "build",
    "verify": "verify",
    "bench": "bench",
    "run": "run",
    "ops": "ops",
    "metadata": "metadata",
    "export-c": "export_c",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"tflkit_cli.{_COMMANDS[cmd_name]}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except TflkitError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            sys.exit(UNUSABLE_INPUT)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="tflkit")
def cli() -> None:
    """Convert, optimize and check TFLite models, without TensorFlow.

    The exit status is 0 when done, 1 when a check failed, and 2 for unusable input.
    """


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and slow NumPy's import by half
    gc.disable()  # a graph is many long-lived objects, and the process is short
    try:
        cli(prog_name="tflkit")
    finally:
        gc.freeze()  # or Python would search them all for cycles on its way out
