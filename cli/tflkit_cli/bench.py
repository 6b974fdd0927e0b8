"""`tflkit bench`."""

from pathlib import Path
from typing import Any

import click

import tflkit
from tflkit_cli import running
from tflkit_cli.terminal import printable


@click.command("bench")
@click.argument("models", nargs=-1, required=True, type=click.Path(path_type=Path))
@running.data_option
@running.shape_option
@click.option("--seconds", type=click.FloatRange(0), default=3.0, show_default=True, help="How long to measure.")
@click.option("--runs", type=click.IntRange(1), help="A number of runs of each model, in place of a time.")
@running.signature_option
@running.threads_option
@running.delegate_option
@running.format_option
def command(models: list[Path], as_json: bool, **options: Any) -> None:
    """Time models on LiteRT, and show what XNNPACK took."""
    benchmark = tflkit.bench(models, **options)
    if as_json:
        running.echo_json(benchmark.as_json())
        return
    first = benchmark.timings[0]
    for timing in benchmark.timings:
        ratio = "" if timing is first else f", {timing.median_ms / first.median_ms:.2f} times the first"
        spread = f"fastest {timing.fastest_ms:.4g}, 90% within {timing.p90_ms:.4g}, {timing.runs} runs"
        click.echo(printable(f"{timing.model}: {timing.median_ms:.4g} ms ({spread}){ratio}"))
        click.echo(f"  XNNPACK partitions, in ops: {', '.join(map(str, timing.partitions)) or 'none'}")
        if timing.fallbacks:
            left = ", ".join(f"{count} {op}" for op, count in timing.fallbacks.items())
            click.echo(printable(f"  On builtin kernels: {left}"))
