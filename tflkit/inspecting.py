"""Describing a model of any kind."""

from pathlib import Path
from typing import TYPE_CHECKING

from tflkit.analysis.inspection import Inspection, inspect_records
from tflkit.errors import ConversionError, UsageError
from tflkit.files import PathLike, user_path
from tflkit.flatbuffer import is_tflite
from tflkit.flatbuffer.parser import parse_file

if TYPE_CHECKING:
    from tflkit.analysis.sources import SourceInspection


def inspect(
    path: PathLike, *, duplicates: bool = False, compressed: bool = False, target: str | None = None
) -> "Inspection | SourceInspection":  # noqa: UP037 - so that `inspect.signature` works without that import
    """Describe a `.tflite` file, or a model that is yet to be converted.

    duplicates: whether to look for weights that are stored twice.
    compressed: whether to work out the deflated size. Only these two options read a `.tflite` file's weights.
    target: also predict which ops run there: "cpu", "gpu", "micro", "ethos-u" or "edgetpu".
    """
    file = user_path(path)
    if is_tflite(file):
        return inspect_records(parse_file(file), duplicates=duplicates, compressed=compressed, target=target)
    source = _inspect_source(file)
    if target is not None:
        raise UsageError(f"What runs on a target is known once it is converted: tflkit convert --target {target}.")
    if duplicates or compressed:
        raise UsageError(
            f"Duplicates and the compressed size are those of a .tflite file. Convert {str(file)!r} first."
        )
    return source


def _inspect_source(path: Path) -> SourceInspection:
    """The sure way to learn what stands in the way of a conversion is to try one."""
    from tflkit.analysis import sources
    from tflkit.conversion import convert
    from tflkit.readers import is_keras, read_program

    if is_keras(path):
        from tflkit.readers.keras import read_keras

        keys, signatures, ops = [], [], sources.layer_kinds(read_keras(path))
    else:
        program = read_program(path)
        keys, signatures = list(program.signatures), sources.declared_entry_points(program)
        ops = sources.needed_ops(program)
    try:
        module = convert(path, keys, optimize=False).module
    except (ConversionError, UsageError) as error:
        return sources.SourceInspection(str(path), signatures, ops, sources.obstacles_in(error))
    return sources.SourceInspection(str(path), sources.completed(signatures, module), ops, [])
