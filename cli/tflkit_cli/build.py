"""`tflkit build`."""

import click

import tflkit
from tflkit_cli.terminal import printable


@click.command("build")
@click.argument("models", nargs=-1)
@click.option("--config", metavar="FILE", help="The budget file. [default: the nearest tflkit.toml or pyproject.toml]")
def command(models: list[str], config: str | None) -> None:
    """Convert the models that the budget file lists.

    MODELS chooses some of them, by the path of the .tflite file.
    """
    for built in tflkit.build(models, config=config):
        click.echo(printable(f"Wrote {built.path}: {built.size:,} bytes, for runtime {built.runtime} or later"))
        for note in built.notes:
            click.echo(printable(f"  Note: {note}"))
