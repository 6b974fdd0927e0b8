"""What calibration remembers of a tensor. The memory that it takes does not grow with the number of samples."""

import copy

import numpy as np

from tflkit.ir import Array

MASKED = -1000.0  # a score below this is meant to vanish in a softmax
_HUGE = 1e30  # stands for infinity
_SAMPLES_BEFORE_THINNING = 16


class Statistics:
    """The extremes of each channel, and an even choice of rows. A row has one element for each channel."""

    def __init__(self, channels: int, most_rows: int, *, of_scores: bool = False) -> None:
        self.lows: Array = np.full(channels, np.inf, np.float32)
        self.highs: Array = np.full(channels, -np.inf, np.float32)
        self.rows_seen = 0
        self.lowest_peak = np.inf  # of a softmax's input: the least of the largest scores along its last axis
        self._of_scores = of_scores
        self._most_rows = most_rows
        self._kept: list[Array] = []
        self._rows_kept = 0
        self._stride = 0.0
        self._random = np.random.default_rng(0)

    @property
    def low(self) -> float:
        return float(self.lows.min())

    @property
    def high(self) -> float:
        return float(self.highs.max())

    @property
    def rows(self) -> Array:
        """In the order that they came in."""
        if len(self._kept) > 1:
            self._kept = [np.concatenate(self._kept)]
        return self._kept[0]

    def add(self, array: Array) -> None:
        rows = array.reshape(-1, len(self.lows))
        lows, highs = rows.min(axis=0), rows.max(axis=0)
        if not (lows.min() >= -_HUGE and highs.max() <= _HUGE):
            self.add(np.nan_to_num(array).clip(-_HUGE / 2, _HUGE / 2))
            return
        np.minimum(self.lows, lows, out=self.lows)
        np.maximum(self.highs, highs, out=self.highs)
        self.rows_seen += len(rows)
        self._keep_some(rows)
        if self._of_scores:
            peaks = array.max(axis=-1)
            self.lowest_peak = min(self.lowest_peak, float(np.min(peaks, where=peaks > MASKED, initial=np.inf)))

    def scaled(self, factors: Array) -> Statistics:
        """As they would be with each channel multiplied by a positive factor."""
        result = copy.copy(self)
        result.lows, result.highs, result._kept = self.lows * factors, self.highs * factors, [self.rows * factors]
        return result

    def _keep_some(self, rows: Array) -> None:
        self._stride = self._stride or max(len(rows) * _SAMPLES_BEFORE_THINNING / self._most_rows, 1)
        count = int(len(rows) / self._stride + self._random.random()) or int(not self._kept)
        if count:
            self._kept.append(rows[self._random.integers(len(rows), size=count)] if count < len(rows) else rows.copy())
            self._rows_kept += count
        while self._rows_kept > self._most_rows:
            self._kept = [self.rows[::2].copy()]
            self._rows_kept = len(self.rows)
            self._stride *= 2
