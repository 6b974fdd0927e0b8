"""`tflkit run`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

import tflkit
from tflkit_cli import running
from tflkit_cli.terminal import printable


@click.command("run")
@click.argument("model", type=click.Path(path_type=Path))
@running.data_option
@click.option("-o", "--out", type=click.Path(path_type=Path), help="The .npz file to write, or .npy for one output.")
@click.option("--dequantize", is_flag=True, help="Give quantized outputs as real values.")
@running.signature_option
@running.threads_option
@running.delegate_option
def command(model: Path, inputs: Any, out: Path | None, **options: Any) -> None:
    """Run a model on LiteRT, and show or save its outputs."""
    outputs = tflkit.run(model, {} if inputs is None else inputs, **options)
    if out:
        tflkit.save_arrays(out, outputs)
        click.echo(printable(f"Wrote {out}"))
    for name, array in outputs.items():
        click.echo(printable(f"{name}: {array.dtype}{list(array.shape)}"))
        if not out:
            click.echo(printable(np.array2string(array, threshold=100, max_line_width=120)))
