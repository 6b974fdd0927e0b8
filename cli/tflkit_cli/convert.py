"""`tflkit convert`."""

from pathlib import Path
from typing import Any

import click

import tflkit
from tflkit_cli.arguments import expanded, named_shapes, named_values
from tflkit_cli.quantization import progress_bar, quantization_options, report_text
from tflkit_cli.terminal import printable


@click.command("convert")
@click.argument("source", type=click.Path(path_type=Path))
@click.option("-o", "--out", type=click.Path(path_type=Path), help="The file to write. [default: SOURCE's name here]")
@click.option("--signature", "signatures", multiple=True, metavar="KEY", help="A signature to convert.")
@click.option("--input", "inputs", multiple=True, metavar="NAME[=SHAPE]", help="An input, as in image=1,224,224,3.")
@click.option("--output", "outputs", multiple=True, metavar="NAME", help="An output, or a tensor to end the graph at.")
@click.option("--const", "constants", multiple=True, metavar="NAME=VALUE", help="Pin a tensor, as in keep_prob=1.0.")
@click.option("--plugin", "plugins", multiple=True, metavar="FILE", help="Run this Python file for rules of your own.")
@click.option("--custom-op", "custom_ops", multiple=True, metavar="NAME", help="Keep an op for a kernel of your own.")
@click.option(
    "--target", metavar="NAME", help="Where it is to run: cpu, gpu, micro, ethos-u or edgetpu. [default: cpu]"
)
@click.option("--runtime", metavar="RELEASE", help="The oldest runtime that must load it, as in 2.9.")
@click.option("--optimize/--no-optimize", default=True, help="Whether to make the graph smaller and faster.")
@click.option("--channels-last", multiple=True, metavar="NAME", help="Turn an NCHW input or output into an NHWC one.")
@click.option("--reduce-type-precision", is_flag=True, help="Also pack constants as int4 where every value fits.")
@quantization_options
@click.option("--verify", is_flag=True, help="Compare the result with the source, run by TensorFlow.")
@click.option("--strip", is_flag=True, help="Leave out the names of inner tensors.")
@click.option("--dump-passes", type=click.Path(), metavar="DIR", help="Write the graph as text after each pass.")
def command(
    source: Path,
    out: Path | None,
    inputs: list[str],
    constants: list[str],
    verify: bool,
    report: str | None,
    **options: Any,
) -> None:
    """Convert a model to a .tflite file."""
    model = tflkit.convert(
        source, inputs=named_shapes(inputs), constants=named_values(constants), progress=progress_bar, **options
    )
    out = expanded(out or _default_output(source))
    if verify:
        from tflkit_cli.verify import verify_conversion

        verify_conversion(model, source, named_values(constants), options)
    layers = report_text(model, report) if report else ""
    model.save(out)
    if report == "-":
        click.echo(layers)
    elif report:
        tflkit.save_text(report, layers)
    click.echo(printable(summary(model, out)))


def summary(model: tflkit.Model, path: Path) -> str:
    lines = [f"Wrote {path}: {path.stat().st_size:,} bytes, for runtime {model.runtime} or later"]
    for key, interface in model.signatures.items():
        lines.append(f"  {key}")
        lines.extend(f"    input   {name}: {type}" for name, type in interface.inputs.items())
        lines.extend(f"    output  {name}: {type}" for name, type in interface.outputs.items())
    if model.quantization:
        lines.append(str(model.quantization))
    if model.placement:
        lines.append(str(model.placement))
    return "\n".join([*lines, *(f"Note: {note}" for note in model.notes)])


def _default_output(source: Path) -> Path:
    source = expanded(source).resolve()
    named = source.parent if source.stem == "saved_model" and source.is_file() else source
    out = Path(f"{named.name if named.is_dir() else named.stem}.tflite")
    if out.resolve() == source:
        raise click.UsageError("The result would replace the source. Name the output with -o, even if it is the same.")
    return out
