"""Finished models on their targets."""

from pathlib import Path

from tflkit.analysis.quantities import parse_size
from tflkit.errors import ConversionError, UsageError, listing
from tflkit.files import PathLike, replacing, user_path
from tflkit.flatbuffer.parser import parse, parse_file
from tflkit.flatbuffer.records import ModelRecord
from tflkit.model import Model
from tflkit.targets import c_source, target_named
from tflkit.targets.arena import arena_size
from tflkit.targets.assessment import assess_records
from tflkit.targets.placement import Placement


def assess(model: Model | PathLike, target: str = "cpu") -> Placement:
    """Predict which ops of a model the target runs, why it refuses the others, and for "micro" the arena's size."""
    return assess_records(_records(model), target_named(target))


def export_c(
    model: Model | PathLike, folder: PathLike = ".", *, name: str | None = None, arena: int | str | None = None
) -> list[Path]:
    """Write NAME.c and NAME.h with the model's bytes and arena size, and NAME_ops.h with its op resolver.

    name: the default is the file's own.
    arena: a size in place of the computed one. Custom ops need it, since their memory is unknown.
    """
    wished = None if arena is None else parse_size("arena", arena)
    records = _records(model)
    customs = {operator.label for operator in records.operators() if operator.op == "CUSTOM"}
    placement = assess_records(records, target_named("micro"))
    if any(fallback.op not in customs for fallback in placement.fallbacks):
        raise ConversionError(f"{placement}\nConvert it with --target micro first.")
    if records.has_outside_buffers:
        raise ConversionError(
            f"{records.name!r} keeps its weights where TFLite Micro cannot find them. Convert it again."
        )
    size = arena_size(records)
    if wished is None and not size.is_complete:
        raise UsageError(
            f"The memory that the custom ops {listing(sorted(customs))} need is unknown. "
            f"Give the arena's size with --arena; the rest of the model takes {size.total:,} bytes."
        )
    if wished is not None and wished < size.head:
        raise UsageError(f"An arena of {wished:,} bytes is too small: activations alone take {size.head:,}.")
    symbol = c_source.identifier(name or ("model" if isinstance(model, Model) else Path(model).stem))
    paths = []
    for file_name, text in c_source.sources(records, symbol, wished or size.total).items():
        paths.append(Path(folder, file_name))
        with replacing(paths[-1]) as file:
            file.write(text.encode("ascii"))
    return paths


def _records(model: Model | PathLike) -> ModelRecord:
    return parse(bytes(model), "the model") if isinstance(model, Model) else parse_file(user_path(model))
