"""`tflkit inspect`."""

import click

import tflkit
from tflkit_cli.reporting import deliver, report_options


@click.command("inspect")
@click.argument("model")
@click.option("--duplicates", is_flag=True, help="Also look for weights that are stored twice.")
@click.option("--compressed", is_flag=True, help="Also give the deflated size, as in an app bundle.")
@click.option("--target", metavar="NAME", help="Also show what runs on cpu, gpu, micro, ethos-u or edgetpu.")
@report_options("json", "markdown", "html")
def command(model: str, duplicates: bool, compressed: bool, target: str | None, format: str, out: str | None) -> None:
    """Show what is in a .tflite file, or in a model to convert."""
    deliver(
        tflkit.inspect(model, duplicates=duplicates, compressed=compressed, target=target).render(format), format, out
    )
