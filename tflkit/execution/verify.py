"""Checking that a model computes what its reference does."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from os import PathLike as FilePath
from pathlib import Path
from typing import Any

import numpy as np

from tflkit.errors import UsageError, listing
from tflkit.execution import REPORT_FORMAT, feeds
from tflkit.execution.feeds import Data, Shapes
from tflkit.execution.run import Runnable, load_runner, real_outputs
from tflkit.files import user_path
from tflkit.ir import Array, Type, dims
from tflkit.ir.dtypes import is_float
from tflkit.readers.files import opened
from tflkit.runtime import Runner

FLOAT_TOLERANCE = 1e-3
QUANTIZED_TOLERANCE = 0.1
_NEGLIGIBLE = 1e-7  # so that rounding noise around zero is no error
_LARGEST_FLOAT = float(np.finfo(np.float32).max)

type Arrays = Mapping[str, Array]
type Sample = tuple[Arrays, Arrays]  # inputs, and the outputs that they should give


@dataclass(frozen=True)
class Deviation:
    """How far one output is from the reference, over all samples."""

    output: str
    passed: bool
    error: float | None = None  # relative to the reference's largest magnitude; of exact types, the share that differ
    largest_difference: float | None = None
    problem: str | None = None  # why there is no figure


@dataclass(frozen=True)
class Verification:
    signature: str | None
    samples: int
    tolerance: float
    outputs: list[Deviation]

    @property
    def passed(self) -> bool:
        return all(output.passed for output in self.outputs)

    def as_json(self) -> dict[str, Any]:
        return {"format_version": REPORT_FORMAT, "passed": self.passed, **asdict(self)}


def verify(
    model: Runnable,
    against: Runnable,
    inputs: Data | None = None,
    *,
    signature: str | None = None,
    tolerance: float | None = None,
    shapes: Shapes | None = None,
    constants: Mapping[str, Any] | None = None,
    samples: int = 4,
    seed: int = 0,
    delegate: bool = True,
) -> Verification:
    """Run a model and its reference on the same inputs, and measure the error of each output.

    against: another `.tflite` model, an `.npz` of recorded `in/NAME` and `out/NAME` arrays, or the source model.
    inputs: as for `run`. The default is `samples` seeded ones, of the given `shapes` where sizes are open.
    tolerance: the default is 0.001, or 0.1 if either model has quantized tensors.
    constants: the values at which tensors of the source model were pinned.
    """
    if samples < 1 or seed < 0 or (tolerance is not None and not 0 <= tolerance < math.inf):
        raise UsageError("Verifying needs one sample or more, and a seed and a tolerance that are not negative.")
    runner = load_runner(model, signature, delegate=delegate)
    lossy = runner.is_quantized

    def chosen_inputs(types: Mapping[str, Type]) -> Sequence[Arrays]:
        if inputs is None:
            return feeds.seeded_inputs(types, shapes or {}, samples, seed)
        return [{name: feeds.real(array, types[name]) for name, array in feeds.given_inputs(inputs, runner).items()}]

    path = user_path(against) if isinstance(against, str | FilePath) else None
    if path and path.suffix.lower() == ".npz":
        if inputs is not None:
            raise UsageError("A recording brings its own inputs. Leave out the others.")
        cases = [_recorded(path, runner)]
    elif path and not _is_tflite(path):
        from tflkit.execution.sources import source_function

        function = source_function(path, runner, constants or {})
        cases = [(sample, function(sample)) for sample in chosen_inputs(runner.inputs)]
    else:
        reference = load_runner(against, signature, delegate=delegate)
        lossy |= reference.is_quantized
        names = _counterparts(runner.inputs, reference.inputs)
        if len(names) != len(runner.inputs) or len(names) != len(reference.inputs):
            raise UsageError(
                f"The model takes {listing(runner.inputs)}, but the reference {listing(reference.inputs)}."
            )
        types = {name: _narrower(runner.inputs[name], reference.inputs[other]) for name, other in names.items()}
        cases = [
            (sample, real_outputs(reference, {names[name]: array for name, array in sample.items()}))
            for sample in chosen_inputs(types)
        ]
    if tolerance is None:
        tolerance = QUANTIZED_TOLERANCE if lossy else FLOAT_TOLERANCE
    return Verification(runner.signature, len(cases), tolerance, _deviations(runner, cases, tolerance, lossy))


def _is_tflite(path: Path) -> bool:
    if path.is_dir():
        return False
    with opened(path) as file:
        return file.read(8)[4:] == b"TFL3" or path.suffix.lower() == ".tflite"


def _recorded(path: Path, runner: Runner) -> Sample:
    arrays = feeds.named_arrays(path)
    outputs = feeds.with_prefix(arrays, feeds.OUTPUT_PREFIX)
    if not outputs:
        raise UsageError(f"{str(path)!r} records no outputs. Name its arrays 'in/NAME' and 'out/NAME'.")
    inputs = feeds.with_prefix(arrays, feeds.INPUT_PREFIX)
    renamed = {name: inputs[other] for name, other in _counterparts(runner.inputs, inputs).items()}
    return feeds.given_inputs(renamed or inputs, runner), outputs


def _counterparts(names: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """By name, or by position if the two have no name in common."""
    mine, theirs = list(names), list(others)
    return feeds.paired(mine, theirs) or (dict(zip(mine, theirs, strict=True)) if len(mine) == len(theirs) else {})


def _narrower(mine: Type, theirs: Type) -> Type:
    """A type whose values suit both models."""
    if len(mine.shape) != len(theirs.shape) or not all(
        map(dims.may_equal, mine.shape[1:], theirs.shape[1:], strict=True)
    ):
        raise UsageError(f"The model takes {mine}, but the reference {theirs}.")
    shape = [own if isinstance(own, int) else other for own, other in zip(mine.shape, theirs.shape, strict=True)]
    return (theirs if theirs.quantization and not mine.quantization else mine).with_shape(shape)


def _deviations(runner: Runner, cases: Sequence[Sample], tolerance: float, lossy: bool) -> list[Deviation]:
    results = [real_outputs(runner, inputs) for inputs, _ in cases]
    names = _counterparts(runner.outputs, cases[0][1])
    deviations = [
        _deviation(
            name,
            [result[name] for result in results],
            [feeds.real(wanted[other], runner.outputs[name]) for _, wanted in cases],
            tolerance,
            lossy,
        )
        for name, other in names.items()
    ]
    extra = [name for name in runner.outputs if name not in names]
    missing = [other for other in cases[0][1] if other not in names.values()]
    deviations += [Deviation(name, False, problem="the reference has no such output") for name in extra]
    return deviations + [Deviation(name, False, problem="the model has no such output") for name in missing]


def _deviation(
    name: str, results: Sequence[Array], wanted: Sequence[Array], tolerance: float, lossy: bool
) -> Deviation:
    for result, expected in zip(results, wanted, strict=True):
        if result.shape != expected.shape:
            return Deviation(name, False, problem=f"its shape is {list(result.shape)}, not {list(expected.shape)}")
    got, want = (np.concatenate([_comparable(array).ravel() for array in arrays]) for arrays in (results, wanted))
    if (got.dtype.kind == "S") != (want.dtype.kind == "S"):
        return Deviation(name, False, problem="only one of the two is text")
    if want.dtype.kind not in "fc" and got.dtype.kind not in "fc":
        share = float(np.mean(got != want)) if want.size else 0.0
        return Deviation(name, share <= (tolerance if lossy else 0), share)
    numbers = ~np.isnan(want)
    if want.size and not numbers.any():
        return Deviation(name, False, problem="the reference gives only NaN; give inputs that suit the model")
    if (np.isnan(got) == numbers).any():
        return Deviation(name, False, problem="it has NaN in other places than the reference")
    got, want = got[numbers], want[numbers]
    difference = float(np.abs(got - want).max(initial=0))
    scale = float(np.abs(want[np.abs(want) < _LARGEST_FLOAT]).max(initial=0))
    error = difference / max(scale, _NEGLIGIBLE)
    return Deviation(name, error <= tolerance or (tolerance > 0 and difference <= _NEGLIGIBLE), error, difference)


def _comparable(array: Array) -> Array:
    if array.dtype.kind in "OU":
        return np.char.encode(array) if array.dtype.kind == "U" else array.astype("S")
    if is_float(array.dtype):  # some kernels turn an infinity into the largest finite number
        return np.asarray(np.clip(array.astype(np.float64), -_LARGEST_FLOAT, _LARGEST_FLOAT))
    return array
