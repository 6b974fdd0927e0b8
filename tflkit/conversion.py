"""The pipeline from a source model to a `.tflite` one."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from tflkit import passes
from tflkit.errors import UsageError
from tflkit.files import PathLike, user_path
from tflkit.flatbuffer import is_tflite
from tflkit.ir import Module
from tflkit.ir.garbage import collect_earlier_graphs, collector_paused
from tflkit.legalize.request import Plugin, Request
from tflkit.model import Model
from tflkit.progress import Progress
from tflkit.quantize.settings import INTEGER_SCHEMES, Settings
from tflkit.readers import is_keras
from tflkit.readers.records import DeclaredShape


def convert(
    source: PathLike | object,
    signatures: Iterable[str] | str | None = None,
    inputs: Mapping[str, Sequence[int | None] | None] | Iterable[str] | None = None,
    outputs: Iterable[str] | str | None = None,
    constants: Mapping[str, Any] | None = None,
    *,
    plugins: Iterable[Plugin] | Plugin | None = None,
    custom_ops: Iterable[str] | str | None = None,
    target: str | None = None,
    runtime: str | None = None,
    optimize: bool = True,
    channels_last: Iterable[str] | str | None = None,
    reduce_type_precision: bool = False,
    quantize: str | None = None,
    calibration: Any = None,
    image_mean: float | Sequence[float] | None = None,
    image_std: float | Sequence[float] | None = None,
    io_type: Any = None,
    min_snr: float | None = None,
    keep_float: Iterable[str] | str | None = None,
    integer_only: bool = False,
    progress: Progress | None = None,
    strip: bool = False,
    dump_passes: PathLike | None = None,
) -> Model:
    """Convert a model, or raise a `TflkitError` that says why not.

    source: the path of a SavedModel, a GraphDef or a Keras file; or a Keras model, `tf.Module` or concrete function.
    signatures: the keys to convert. The default is "serving_default", or all if there is no such key.
    inputs: names with their shapes. None keeps a declared shape; a size of None or -1 stays resizable.
    outputs: the names of the outputs to keep. For a graph, these and `inputs` may name any tensor.
    constants: inputs or tensors to pin to a value.
    plugins: Python files, modules or functions with rules for ops of your own (see `tflkit.plugin`).
    custom_ops: the ops to keep as they are, for kernels that the application registers.
    target: "cpu", "gpu", "micro", "ethos-u" or "edgetpu". The default is "cpu", without a report on what falls back.
    runtime: the oldest release that must load the model, as in "2.9".
    optimize: whether to run the passes that only make the model smaller or faster.
    channels_last: inputs and outputs whose axis 1 moves to the end, as from NCHW to NHWC.
    reduce_type_precision: whether to narrow constants, still without loss, even if that needs a newer runtime.
    quantize: "float16", "dynamic", "int8", "int16x8" or "int4". Ranges that the model was trained with always apply.
    calibration: samples, as a path, as stacked arrays, or as an iterable (or a function that returns one).
    image_mean, image_std: calibration images are fed as (pixel - mean) / std, for pixels from 0 to 255.
    io_type: "float32", "int8", "uint8" or "int16", for the inputs and outputs that are float in the source.
    min_snr: the decibels that each output must reach on the samples. The default is 15.
    keep_float: patterns for the names or types of ops that are not to be quantized.
    integer_only: whether to fail rather than leave an op in float.
    progress: wraps the steps of a long stage, here or in `save`, given its title, as `tqdm` does.
    strip: whether to leave out the names of inner tensors.
    dump_passes: a folder that gets the graphs as text after each pass.
    """
    collect_earlier_graphs()
    request = Request(
        _names(signatures),
        _shapes(inputs),
        _names(outputs),
        dict(constants or {}),
        _plugins(plugins),
        _names(custom_ops),
    )
    settings = Settings.of(
        quantize,
        calibration=calibration,
        image_mean=image_mean,
        image_std=image_std,
        io_type=io_type,
        min_snr=min_snr,
        keep_float=keep_float,
        integer_only=integer_only,
        progress=progress,
    )
    read = partial(_read_extended if request.plugins or request.custom_ops else _read, source)
    destination = None
    if target is not None or runtime is not None:
        from tflkit.analysis.quantities import parse_release
        from tflkit.targets.destination import Destination

        release = None if runtime is None else parse_release("runtime", runtime)
        destination = Destination.of(target, release, request.custom_ops, integer_only=integer_only)
        settings = destination.restricted(settings, io_is_chosen=io_type is not None)
    for_cpu = destination is None or destination.is_recent_cpu
    module = destination.read(read, request) if destination else read(request)
    pipeline = passes.Pipeline(module, dump_passes)
    pipeline.run(destination.first_passes() if destination else ())
    if channels_last:
        pipeline.run([passes.WholeModule(passes.make_channels_last, {"names": _names(channels_last)})])
    if optimize:
        pipeline.run(destination.optimizations() if destination else passes.OPTIMIZATIONS)
    if optimize and for_cpu and settings.scheme not in INTEGER_SCHEMES:
        pipeline.run([passes.suit_cpu_kernels])
    report = None
    if settings.applies_to(module):
        from tflkit.quantize.pipeline import quantize_module

        pipeline.run(destination.float_passes() if destination else ())
        pipeline.run(passes.FITTING)  # calibration runs the model
        report = quantize_module(module, settings)
        pipeline.dump("quantize")
    if (optimize and for_cpu) or reduce_type_precision:
        pipeline.run([passes.WholeModule(passes.narrow_constants, {"thorough": reduce_type_precision})])
    pipeline.run(passes.FITTING)
    model = Model(module, strip=strip, progress=settings.progress)
    model.quantization = report
    if destination:
        pipeline.run(destination.last_passes())
        model.placement = destination.finish(module)
    return model


@collector_paused()
def _read(source: PathLike | object, request: Request) -> Module:
    if not isinstance(source, str | os.PathLike):
        from tflkit.live import read_live

        return read_live(source, request)
    if is_keras(user_path(source)):
        from tflkit.legalize.keras.model import legalize_keras
        from tflkit.readers.keras import read_keras

        return legalize_keras(read_keras(user_path(source)), request)
    if is_tflite(user_path(source)):
        from tflkit.loading import read_tflite

        return read_tflite(user_path(source), request)
    from tflkit.legalize.program import legalize_program
    from tflkit.readers import read_program

    return legalize_program(read_program(user_path(source)), request)


def _read_extended(source: PathLike | object, request: Request) -> Module:
    from tflkit.legalize.extensions import Extensions

    extensions = Extensions(request)
    with extensions.applied():
        module = _read(source, request)
    module.roots[0].notes.extend(extensions.notes())
    return module


def _plugins(plugins: Iterable[Plugin] | Plugin | None) -> list[Plugin]:
    if isinstance(plugins, Iterable) and not isinstance(plugins, str):
        return list(plugins)
    return [] if plugins is None else [plugins]


def _names(names: Iterable[str] | str | None) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))


def _shapes(inputs: Mapping[str, Sequence[int | None] | None] | Iterable[str] | None) -> dict[str, DeclaredShape]:
    if not isinstance(inputs, Mapping):
        return dict.fromkeys(_names(inputs))
    return {name: None if shape is None else _shape(name, shape) for name, shape in inputs.items()}


def _shape(name: str, shape: Sequence[int | None]) -> DeclaredShape:
    try:
        sizes = tuple(None if size is None or size == -1 else operator.index(size) for size in shape)
        if all(size is None or 0 <= size < 1 << 31 for size in sizes):
            return sizes
    except TypeError:
        pass
    raise UsageError(f"The shape {shape!r} of {name!r} should list whole numbers, with None or -1 for an unknown size.")
