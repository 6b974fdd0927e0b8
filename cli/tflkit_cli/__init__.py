"""The `tflkit` command. It uses the public API alone."""

import errno
import gc
import io
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from tflkit import TflkitError
from tflkit_cli.terminal import printable

UNUSABLE_INPUT = 2
INTERRUPTED, PIPE_CLOSED, TERMINATED = 130, 141, 143  # as shells report these signals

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
        except click.ClickException, click.exceptions.Exit:
            raise
        except KeyboardInterrupt, click.Abort:
            _stop("Interrupted.", INTERRUPTED)
        except Exception as error:
            if _is_closed_pipe(error):
                _stop("", PIPE_CLOSED)
            if os.environ.get("TFLKIT_TRACEBACK"):
                raise
            _stop(f"Error: {_explanation(error)}", UNUSABLE_INPUT)


def _is_closed_pipe(error: Exception) -> bool:
    on_windows = os.name == "nt" and isinstance(error, OSError) and error.errno == errno.EINVAL and not error.filename
    return on_windows or isinstance(error, BrokenPipeError)


def _explanation(error: Exception) -> str:
    if isinstance(error, TflkitError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory for this model. Close other programs, or use a larger machine."
    if isinstance(error, OSError):
        return f"{error.strerror or error}{f': {error.filename!r}' if error.filename else ''}."
    return (
        f"tflkit failed unexpectedly ({type(error).__name__}: {error}). If the input is sound, that is a bug: "
        "set TFLKIT_TRACEBACK=1, run it again, and report what it prints."
    )


def _stop(message: str, status: int) -> NoReturn:
    try:
        click.echo("", nl=False)
    except OSError:  # Python would try to flush it again on its way out, and complain
        sys.stdout = io.StringIO()
    if message:
        click.echo(printable(message), err=True)
    sys.exit(status)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="tflkit")
def cli() -> None:
    """Convert, optimize and check TFLite models, without TensorFlow.

    The exit status is 0 when done, 1 when a check failed, and 2 for unusable input.
    """


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and slow NumPy's import by half
    gc.disable()  # a graph is many long-lived objects, and the process is short
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(TERMINATED))  # so that half-written files are removed
    try:
        cli(prog_name="tflkit")
    finally:
        gc.freeze()  # or Python would search them all for cycles on its way out
