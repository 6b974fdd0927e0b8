"""The range that each activation's integers should cover."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tflkit import ops
from tflkit.ir import Array, Const, DType, Module, Node, Quantization, Value
from tflkit.ir.dtypes import FLOAT32, INT8, INT16
from tflkit.quantize.statistics import MASKED, Statistics

_CANDIDATES = np.linspace(1, 0.05, 39)  # the shares of an extreme that a range may keep
_CLIPPING_WEIGHT = 4.0  # clipping always errs the same way, and strikes the values that matter most
_INT16_HEADROOM = 1.25  # for values beyond those of the samples; 16 bits can spare it
_NEGLIGIBLE_SCORE = 12.0  # this far below the largest score, a softmax gives less than one step
_NARROWEST = 1e-20
_RANKING = (ops.ARG_MAX, ops.ARG_MIN, ops.TOPK_V2)


class Range(NamedTuple):
    low: float
    high: float

    @property
    def span(self) -> float:
        return self.high - self.low

    def joined(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high))

    def with_zero(self) -> Range:
        return self.joined(Range(0, 0))

    def within(self, limits: Range) -> Range:
        return Range(*(min(max(end, limits.low), limits.high) for end in self))

    def quantization(self, dtype: DType) -> Quantization:
        """int8 has a zero point, and int16 has none. Zero is always exact."""
        low, high = self.with_zero()
        if high - low < _NARROWEST:
            low, high = -1.0, 1.0
        if dtype != INT8:
            return Quantization((float(np.float32(max(-low, high) / 32767)),), (0,))
        scale = float(np.float32((high - low) / 255))
        return Quantization((scale,), (round(-128 - low / scale),))

    @staticmethod
    def covered_by(int8: Quantization) -> Range:
        return Range(*(int8.scales[0] * (level - int8.zero_points[0]) for level in (-128, 127)))

    @staticmethod
    def of(array: Array) -> Range:
        ends = np.nan_to_num([array.min(initial=0), array.max(initial=0)]).clip(-1e30, 1e30)
        return Range(*ends.tolist())


EVERYTHING = Range(-math.inf, math.inf)

# Outside these, an op's result does not change by a step of 16 bits.
_RESPONSIVE = {
    ops.ELU: Range(-11, math.inf),
    ops.GELU: Range(-5, math.inf),
    ops.HARD_SWISH: Range(-3, math.inf),
    ops.LOGISTIC: Range(-11, 11),
    ops.RELU: Range(0, math.inf),
    ops.RELU6: Range(0, 6),
    ops.RELU_0_TO_1: Range(0, 1),
    ops.RELU_N1_TO_1: Range(-1, 1),
    ops.TANH: Range(-6, 6),
}


class Ranges:
    """Chooses ranges from calibration. Values that no reader can tell apart, such as masked scores, get no room."""

    def __init__(
        self, module: Module, statistics: Mapping[Value, Statistics], trained: Mapping[Value, Quantization]
    ) -> None:
        self.statistics = statistics
        self.trained = trained  # these hold for int8, whatever the samples show
        self._scores = {value for graph in module.roots for value in graph.outputs}
        self._scores.update(node.inputs[0] for graph in module.graphs() for node in graph.nodes if node.op in _RANKING)
        self._limits: dict[Value, Range] = {}
        self._constant_limits: dict[tuple[Node, Value], Range] = {}
        self._chosen: dict[tuple[Value, DType], Range] = {}
        for graph in module.graphs() if statistics else ():
            for node in [graph.returns, *reversed(graph.schedule())]:
                self._limit_inputs(node)

    def is_known(self, value: Value, dtype: DType) -> bool:
        return value in self.statistics or (dtype != INT16 and value in self.trained)

    def of(self, value: Value, dtype: DType) -> Range:
        if value in self.trained and value not in self.statistics:
            return Range.covered_by(self.trained[value])
        if value not in self.statistics:  # a constant, or a tensor of a branch that no sample took
            return Range.of(value.array) if isinstance(value, Const) else Range(0, 0)
        if (value, dtype) not in self._chosen:
            self._chosen[value, dtype] = self._choose(value, dtype)
        return self._chosen[value, dtype]

    def of_constant(self, constant: Const, reader: Node) -> Range:
        return Range.of(constant.array).within(self._constant_limits.get((reader, constant), EVERYTHING))

    def limits(self, value: Value) -> Range:
        return self._limits.get(value, EVERYTHING)

    def seen(self, value: Value) -> Range:
        """The extremes, as far as they matter."""
        return self._extremes(value).within(self.limits(value))

    def _choose(self, value: Value, dtype: DType) -> Range:
        limits, (low, high) = self.limits(value), self.seen(value)
        if dtype != INT8:
            return Range(low * _INT16_HEADROOM, high * _INT16_HEADROOM).within(limits)
        if value in self._scores:  # clipping would make the best ones tie
            return Range(low, high)
        return least_error(self.statistics[value], Range(low, high))

    def _extremes(self, value: Value) -> Range:
        statistics = self.statistics.get(value)
        return Range(statistics.low, statistics.high) if statistics else self.of(value, INT8)

    def _limit_inputs(self, node: Node) -> None:
        for index, value in enumerate(node.inputs):
            if value.dtype == FLOAT32:
                limits = self._responsive_range(node, index)
                if isinstance(value, Const):
                    self._constant_limits[node, value] = limits
                else:
                    self._limits[value] = limits.joined(self._limits.get(value, limits))

    def _responsive_range(self, node: Node, index: int) -> Range:
        """The range of one input outside which all values have the same effect on the model."""
        value = node.inputs[index]
        if node.op in _RESPONSIVE:
            return _RESPONSIVE[node.op]
        if node.op is ops.SOFTMAX and value in self.statistics and node.options["beta"] > 0:
            peak = self.statistics[value].lowest_peak
            return Range(peak - _NEGLIGIBLE_SCORE / node.options["beta"], math.inf) if peak < math.inf else EVERYTHING
        if len(node.outputs) != 1 or node.activation:
            return EVERYTHING
        limits = self.limits(node.output)
        if limits == EVERYTHING or node.op.moves_data or node.op in (ops.SELECT, ops.SELECT_V2, ops.MAX_POOL_2D):
            return limits
        if node.op not in (ops.ADD, ops.SUB, ops.MUL):
            return EVERYTHING
        other = self.seen(node.inputs[1 - index])
        if node.op is ops.MUL:  # a mask of zeros and ones, times a huge negative constant
            is_mask = (
                isinstance(value, Const) and self._extremes(value).low <= MASKED and self._is_binary(node, 1 - index)
            )
            return Range(min(limits.low, 0), math.inf) if is_mask else EVERYTHING
        if node.op is ops.SUB and index == 1:
            return Range(-math.inf, other.high - limits.low)
        return Range(limits.low - (other.high if node.op is ops.ADD else -other.low), math.inf)

    def _is_binary(self, node: Node, index: int) -> bool:
        statistics = self.statistics.get(node.inputs[index])
        return statistics is not None and bool(np.isin(statistics.rows, (0, 1)).all())


def least_error(statistics: Statistics, extremes: Range) -> Range:
    """The part of `extremes` that gives int8 the least squared error: a narrower one clips more and rounds less."""
    rows = statistics.rows
    values = rows[:: max(rows.size >> 17, 1)].ravel().clip(*extremes).astype(np.float64)
    weight = statistics.rows_seen * rows.shape[1] / values.size  # how many elements each of them stands for
    rarest = np.concatenate([statistics.lows, statistics.highs]).clip(*extremes).astype(np.float64)
    lows, highs = min(extremes.low, 0) * _CANDIDATES, max(extremes.high, 0) * _CANDIDATES
    below = weight * _clipping_errors(-values, -lows) + _clipping_errors(-rarest, -lows)
    above = weight * _clipping_errors(values, highs) + _clipping_errors(rarest, highs)
    rounding = weight * np.count_nonzero(values) * ((highs - lows[:, None]) / 255) ** 2 / 12
    errors = rounding + _CLIPPING_WEIGHT * (below[:, None] + above)
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return Range(float(lows[low]), float(highs[high]))


def _clipping_errors(values: Array, ceilings: Array) -> Array:
    tail = np.sort(values[values > ceilings.min()])[::-1]
    counts = np.searchsorted(-tail, -ceilings)
    sums, squares = (np.concatenate([[0], np.cumsum(terms)])[counts] for terms in (tail, tail**2))
    return np.asarray(squares - 2 * ceilings * sums + counts * ceilings**2)
