"""`tflkit verify`."""

import sys
from pathlib import Path
from typing import Any

import click

import tflkit
from tflkit_cli import running
from tflkit_cli.arguments import named_values
from tflkit_cli.terminal import printable

CHECK_FAILED = 1


@click.command("verify")
@click.argument("model", type=click.Path(path_type=Path))
@click.option(
    "--against", type=click.Path(path_type=Path), required=True, help="A .tflite file, an .npz, or the source model."
)
@running.data_option
@running.shape_option
@click.option("--const", "constants", multiple=True, metavar="NAME=VALUE", help="A pinned tensor of the source.")
@click.option("--tolerance", type=float, help="Of an output's largest value. [default: 0.001, or 0.1 if quantized]")
@click.option("--samples", type=click.IntRange(1, 10_000), default=4, show_default=True, help="How many seeded inputs.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@running.signature_option
@running.delegate_option
@running.format_option
def command(model: Path, constants: list[str], as_json: bool, **options: Any) -> None:
    """Check that a model computes what its reference does."""
    verification = tflkit.verify(model, constants=named_values(constants), **options)
    if as_json:
        running.echo_json(verification.as_json())
    else:
        click.echo(printable(verdict(verification)))
    sys.exit(0 if verification.passed else CHECK_FAILED)


def verify_conversion(model: tflkit.Model, source: Path, constants: dict[str, Any], options: dict[str, Any]) -> None:
    """Leave, before anything is written, unless every signature matches the source."""
    if options.get("channels_last"):
        raise click.UsageError("--verify needs the source's own layout, so it cannot go with --channels-last.")
    calibration = Path(options.get("calibration") or "")  # noise can leave the ranges that it was calibrated for
    samples = calibration if calibration.suffix.lower() in (".npy", ".npz") else None
    for signature in [*model.signatures] if model.signatures else (None,):
        verification = tflkit.verify(model, source, samples, signature=signature, constants=constants)
        click.echo(printable(verdict(verification)))
        if not verification.passed:
            click.echo("Nothing was written.")
            sys.exit(CHECK_FAILED)


def verdict(verification: tflkit.Verification) -> str:
    samples = f"{verification.samples} sample{'s' if verification.samples > 1 else ''}"
    outcome = "Matches" if verification.passed else "Does not match"
    lines = [f"{outcome} the reference on {samples}, at a tolerance of {verification.tolerance:g}"]
    for output in verification.outputs:
        if output.problem:
            finding = output.problem
        elif output.largest_difference is None:
            finding = f"{output.error:.2%} of the elements differ"
        else:
            finding = f"error {output.error:.2g}, largest difference {output.largest_difference:.2g}"
        lines.append(f"  {'ok  ' if output.passed else 'FAIL'}  {output.output}: {finding}")
    return "\n".join(lines)
