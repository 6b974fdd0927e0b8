"""Running the float model on the user's samples."""

from typing import NamedTuple

from tflkit import ops
from tflkit.errors import RunError, UsageError
from tflkit.ir import Array, Module, Value
from tflkit.ir.dtypes import FLOAT32
from tflkit.quantize.accuracy import Reference
from tflkit.quantize.layers import Layer
from tflkit.quantize.probes import Tracer
from tflkit.quantize.samples import read_samples
from tflkit.quantize.settings import Settings
from tflkit.quantize.statistics import Statistics

_ROWS_FOR_A_LAYER = 2048  # enough to tell how its input's channels go together
_ELEMENTS_FOR_A_RANGE = 1 << 16
_MOST_CHANNELS = 4096


class Calibration(NamedTuple):
    statistics: dict[Value, Statistics]  # of each float tensor that the samples reached
    reference: Reference


def calibrate(module: Module, settings: Settings) -> Calibration:
    statistics: dict[Value, Statistics] = {}
    reference = Reference(module)
    tracer = Tracer()
    for sample in settings.progress(read_samples(module, settings), "Calibrating"):
        graph = sample.signature.graph
        try:
            for step, tensors in enumerate(tracer.trace(graph, sample.arrays)):
                if step == 0:
                    reference.add(sample, [tensors[value] for value in graph.outputs])
                for value, array in tensors.items():
                    _record(statistics, value, array)
        except RunError as error:
            raise UsageError(f"The float model fails on {sample.label}. {error}") from error
    return Calibration(statistics, reference)


def _record(statistics: dict[Value, Statistics], value: Value, array: Array) -> None:
    if value.dtype == FLOAT32 and value.graph and array.size:
        if value not in statistics:
            statistics[value] = _blank_statistics(value)
        statistics[value].add(array)


def _blank_statistics(value: Value) -> Statistics:
    channels = value.shape[-1] if value.rank else 1
    if isinstance(channels, int) and any(Layer.of(user) for user in value.users):
        return Statistics(channels, max(_ROWS_FOR_A_LAYER, _ELEMENTS_FOR_A_RANGE // channels))
    if not isinstance(channels, int) or channels > _MOST_CHANNELS:
        channels = 1
    of_scores = any(user.op is ops.SOFTMAX for user in value.users)
    return Statistics(channels, _ELEMENTS_FOR_A_RANGE // channels, of_scores=of_scores)
