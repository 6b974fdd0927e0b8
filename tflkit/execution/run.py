"""Running a model on the user's data."""

from collections.abc import Mapping
from typing import SupportsBytes

import numpy as np

from tflkit.errors import UsageError
from tflkit.execution.feeds import Data, given_inputs, real, stored
from tflkit.files import PathLike
from tflkit.ir import Array, Type, dims
from tflkit.runtime import Runner

type Runnable = PathLike | bytes | SupportsBytes
"""A `.tflite` file, its content, or a `Model`."""


def run(
    model: Runnable,
    inputs: Data,
    *,
    signature: str | None = None,
    threads: int = 1,
    delegate: bool = True,
    dequantize: bool = False,
) -> dict[str, Array]:
    """The outputs of a model on LiteRT, by name.

    inputs: arrays or `.npy` files by name, an `.npz` file, or the array or `.npy` file of the only input.
    delegate: whether XNNPACK runs the ops that it can.
    dequantize: whether quantized outputs come as the real values that they stand for.
    """
    runner = load_runner(model, signature, threads=threads, delegate=delegate)
    feeds = given_inputs(inputs, runner)
    return real_outputs(runner, feeds) if dequantize else _outputs(runner, feeds)


def load_runner(model: Runnable, signature: str | None, *, threads: int = 1, delegate: bool = True) -> Runner:
    if threads < 1:
        raise UsageError(f"The number of threads should be 1 or more, not {threads}.")
    source = bytes(model) if isinstance(model, SupportsBytes) and not hasattr(model, "__fspath__") else model
    return Runner(source, signature, threads=threads, delegate=delegate)  # type: ignore[arg-type]


def real_outputs(runner: Runner, inputs: Mapping[str, Array]) -> dict[str, Array]:
    return {name: real(array, runner.outputs[name]) for name, array in _outputs(runner, inputs).items()}


def stored_inputs(runner: Runner, inputs: Mapping[str, Array]) -> dict[str, Array]:
    for name, array in inputs.items():
        if not _fits(array.shape, runner.inputs[name]):
            raise UsageError(
                f"The input {name!r} is {runner.inputs[name]}, but the data has shape {list(array.shape)}."
            )
    return {name: stored(name, array, runner.inputs[name]) for name, array in inputs.items()}


def _outputs(runner: Runner, inputs: Mapping[str, Array]) -> dict[str, Array]:
    results = [runner(stored_inputs(runner, batch)) for batch in _batches(runner, inputs)]
    if len(results) == 1:
        return results[0]
    return {name: np.concatenate([result[name] for result in results]) for name in runner.outputs}


def _batches(runner: Runner, inputs: Mapping[str, Array]) -> list[Mapping[str, Array]]:
    """A model for one example at a time takes a longer batch in turns."""
    types = [*runner.inputs.values(), *runner.outputs.values()]
    lengths = {len(array) if array.ndim else 0 for array in inputs.values()}
    if len(lengths) != 1 or not all(type.shape[:1] == (1,) for type in types):
        return [inputs]
    turns = [{name: array[at : at + 1] for name, array in inputs.items()} for at in range(lengths.pop())]
    fitting = turns and all(_fits(array.shape, runner.inputs[name]) for name, array in turns[0].items())
    return [*turns] if fitting else [inputs]


def _fits(shape: tuple[int, ...], type: Type) -> bool:
    return len(shape) == len(type.shape) and all(map(dims.may_equal, shape, type.shape, strict=True))
