"""The quantization options of `tflkit convert`."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click

import tflkit


def _numbers(context: click.Context, parameter: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(number) for number in re.split(r"[\s,]+", text.strip("[]() "))]
    except ValueError:
        raise click.BadParameter(f"{text!r} should be one number, or one for each channel: 124,116,104") from None


_OPTIONS = [
    click.option("--quantize", metavar="SCHEME", help="float16, dynamic, int8, int16x8 or int4."),
    click.option("--calibration", metavar="PATH", help="Samples: an .npz or .npy, or a folder of those or of images."),
    click.option("--image-mean", metavar="M", callback=_numbers, help="Subtract this from calibration images' pixels."),
    click.option("--image-std", metavar="S", callback=_numbers, help="Then divide them by this."),
    click.option("--io-type", metavar="TYPE", help="float32, int8, uint8 or int16 for the inputs and outputs."),
    click.option("--min-snr", metavar="DB", help="Raise ops' precision until each output has this SNR. [default: 15]"),
    click.option("--keep-float", multiple=True, metavar="PATTERN", help="Do not quantize ops of this name or type."),
    click.option("--integer-only", is_flag=True, help="Fail rather than leave any op in float."),
    click.option("--report", metavar="FILE", help="Write the error layer by layer, as a table or .json; - prints it."),
]


def quantization_options[Command: Callable[..., Any]](command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def progress_bar(steps: Iterable[Any], title: str) -> Iterator[Any]:
    if not sys.stderr.isatty():
        yield from steps
        return
    with click.progressbar(steps, label=title, show_pos=True, file=sys.stderr) as bar:
        yield from bar


def report_text(model: tflkit.Model, destination: str) -> str:
    if model.quantization is None:
        raise click.UsageError("--report describes quantization, and there was none. Add a scheme with --quantize.")
    return model.quantization.render("json" if Path(destination).suffix.lower() == ".json" else "text")
