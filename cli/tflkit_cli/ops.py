"""`tflkit ops`."""

import itertools
import json
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence

import click

import tflkit
from tflkit_cli.terminal import printable

_PREFACE = """# Supported ops

These have a rule that lowers them to TFLite builtins. A rule may still refuse some types or attributes, or need a fixed
size; the error then says so. For anything else, see [Ops of your own](extending.md).

This page is the output of `tflkit ops --markdown > docs/ops.md`."""


@click.command("ops")
@click.argument("words", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print the names as JSON.")
@click.option("--markdown", is_flag=True, help="Print them as a page of documentation.")
def command(words: Sequence[str], as_json: bool, markdown: bool) -> None:
    """List the ops and layers that convert, or those whose names contain one of WORDS.

    The exit status is 1 if some word matches nothing.
    """
    if as_json and markdown:
        raise click.UsageError("Choose one of --json and --markdown.")
    found = {
        title: [name for name in names if not words or any(_contains(name, word) for word in words)]
        for title, names in tflkit.supported_ops().items()
    }
    if text := json.dumps(found, indent=2) if as_json else _markdown(found) if markdown else _text(found):
        click.echo(text)
    if missing := [
        word for word in words if not any(_contains(name, word) for name in itertools.chain(*found.values()))
    ]:
        click.echo(printable(f"Nothing that converts is named like {' or '.join(map(repr, missing))}."), err=True)
        sys.exit(1)


def _contains(name: str, word: str) -> bool:
    """So that `tf.nn.max_pool` finds MaxPool."""
    return word.strip().rpartition(".")[2].replace("_", "").casefold() in name.replace("_", "").casefold()


def _text(found: Mapping[str, Sequence[str]]) -> str:
    wrapper = textwrap.TextWrapper(shutil.get_terminal_size().columns, "  ", "  ", break_long_words=False)
    return "\n\n".join(
        f"{title} ({len(names)})\n{wrapper.fill(', '.join(names))}" for title, names in found.items() if names
    )


def _markdown(found: Mapping[str, Sequence[str]]) -> str:
    lines = [_PREFACE]
    for title, names in found.items():
        lines += ["", f"## {title} ({len(names)})", "", "| | Names |", "| --- | --- |"]
        for initial, group in itertools.groupby(names, lambda name: name[0].upper()):
            lines.append(f"| {initial} | {', '.join(f'`{name}`' for name in group)} |")
    return "\n".join(lines)
