"""How far a model's outputs are from those of the float model."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tflkit.errors import RunError
from tflkit.ir import Array, Graph, Module, Value
from tflkit.ir.dtypes import STRING
from tflkit.quantize.probes import Probe
from tflkit.quantize.samples import Sample
from tflkit.quantize.speed import cost_of_float
from tflkit.quantize.weights import dequantized, quantized

_MOST_ELEMENTS_COMPARED = 1 << 19  # of one output for one sample
_TIME_FOR_A_MEASUREMENT = 5e8  # in the nanoseconds of `speed`
_FEWEST_SAMPLES, _MOST_SAMPLES = 16, 256


class Noise(NamedTuple):
    """The energy of a signal, and of the error in it."""

    signal: float = 0.0
    error: float = 0.0

    def plus(self, expected: Array, actual: Array) -> Noise:
        """Elements that are not finite in the float model count only if they differ."""
        if expected.shape != actual.shape:
            return Noise(self.signal + _energy(np.nan_to_num(expected)), self.error + _energy(np.nan_to_num(expected)))
        if expected.dtype.kind not in "fc":  # labels and the like are right or wrong
            return Noise(self.signal + expected.size, self.error + np.count_nonzero(expected != actual))
        finite = np.isfinite(expected)
        if not finite.all():
            expected, actual = expected[finite], actual[finite]
        error = _energy(actual - expected)
        return Noise(self.signal + _energy(expected), self.error + (error if error == error else math.inf))

    @property
    def share(self) -> float:
        return min(self.error / self.signal, 1e30) if self.signal else float(self.error > 0)

    @property
    def snr(self) -> float:
        """In decibels."""
        return -10 * math.log10(self.share) if self.share else math.inf


class Reference:
    """Some of the samples, evenly spread, with what the float model makes of them."""

    def __init__(self, module: Module) -> None:
        self.samples: dict[Graph, list[tuple[Sample, list[Array]]]] = {}
        self.count = 0
        self._seen: dict[Graph, int] = {}
        self._strides: dict[Graph, int] = {}
        self._has_state = any(node.writes for graph in module.roots for node in graph.nodes)
        self._most = 2 * affordable_samples(cost_of_float(module))

    def add(self, sample: Sample, outputs: Sequence[Array]) -> None:
        graph = sample.signature.graph
        kept, seen, stride = self.samples.setdefault(graph, []), self._seen.get(graph, 0), self._strides.get(graph, 1)
        self._seen[graph] = seen + 1
        self.count += 1
        if seen % stride == 0 and len(kept) == self._most and not self._has_state:  # state needs an unbroken run
            del kept[1::2]
            stride = self._strides[graph] = stride * 2
        if seen % stride == 0 and len(kept) < self._most:
            kept.append((sample, [thinned(output).copy() for output in outputs]))

    def compare(self, graphs: Mapping[Graph, Graph], most: int) -> dict[tuple[str, str], Noise]:
        """Run each entry point's stand-in on `most` samples at most. The keys are a signature's and an output's."""
        noises: dict[tuple[str, str], Noise] = {}
        for original, kept in self.samples.items():
            graph = graphs[original]
            probe = Probe(graph, graph.outputs)
            for sample, expected in kept[:: 1 if self._has_state else math.ceil(len(kept) / most)][:most]:
                try:
                    tensors = probe(stored_as(graph.inputs, original.inputs, sample.arrays))
                except RunError:  # a rounded number may have become an index that is out of range
                    return {(sample.signature.key, name): Noise(1, math.inf) for name in sample.signature.outputs}
                for name, at in sample.signature.outputs.items():
                    key, output = (sample.signature.key, name), graph.outputs[at]
                    actual = thinned(tensors[output])
                    actual = dequantized(actual, output.quantization) if original.outputs[at].is_float else actual
                    noises[key] = noises.get(key, Noise()).plus(expected[at], actual)
        return noises


def affordable_samples(cost: float) -> int:
    """How many samples to measure a model on that takes this long."""
    return min(max(int(_TIME_FOR_A_MEASUREMENT / (cost + 1)), _FEWEST_SAMPLES), _MOST_SAMPLES)


def stored_as(inputs: Sequence[Value], originals: Sequence[Value], arrays: Sequence[Array]) -> list[Array]:
    """The float model's inputs, as the quantized one takes them."""
    return [
        quantized(array, value.dtype, value.quantization) if original.is_float and value.quantization else array
        for value, original, array in zip(inputs, originals, arrays, strict=True)
    ]


def thinned(array: Array) -> Array:
    """An even choice of a very large tensor's elements. The step has no factor in common with a row's length."""
    if array.size <= _MOST_ELEMENTS_COMPARED or array.dtype == STRING:
        return array
    step = -(-array.size // _MOST_ELEMENTS_COMPARED)
    while math.gcd(step, array.size) > 1:
        step += 1
    return array.reshape(-1)[::step]


def _energy(array: Array) -> float:
    return float(np.square(np.abs(array), dtype=np.float64).sum())
