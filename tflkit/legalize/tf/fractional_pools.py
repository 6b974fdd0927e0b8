"""Fractional pools. Their regions are random, but the same on every run if there is a seed or only one choice."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count

import numpy as np

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Array, Value, as_value
from tflkit.ir.dtypes import FLOAT32, INT64
from tflkit.legalize.rules import lowers
from tflkit.ops.registry import require_few_parts, require_small_table

_WORD = (1 << 32) - 1


def _lower_pool(name: str, pool: Callable[[Value, int, Array, Array], Value]) -> None:
    @lowers(name)
    def fractional_pool(
        x: Value,
        *,
        pooling_ratio: Sequence[float],
        pseudo_random: bool = False,
        overlapping: bool = False,
        seed: int = 0,
        seed2: int = 0,
    ) -> list[Value]:
        blocks, pooled, boundaries = _philox(seed, seed2), x, []
        for axis in (1, 2):
            length = x.static_size(axis)
            regions = int(np.float32(length) / np.float32(pooling_ratio[axis]))
            require_small_table(length)
            require_few_parts(regions)
            if length % regions and not (seed or seed2):
                raise ConversionError(
                    "its regions differ from run to run; give it a seed, or ratios that divide evenly"
                )
            edges = (_staggered_edges if pseudo_random else _shuffled_edges)(length, regions, blocks)
            pooled = pool(pooled, axis, edges[:-1, None], np.minimum(edges[1:, None] + overlapping, length))
            boundaries.append(as_value(edges, INT64))
        return [pooled, *boundaries]


def _taps(starts: Array, stops: Array) -> Array:
    return np.asarray(starts + np.arange((stops - starts).max()))


def _maximum(x: Value, axis: int, starts: Array, stops: Array) -> Value:
    cells = emit.gather(x, emit.int32(np.minimum(_taps(starts, stops), stops - 1)), axis)
    return emit.reduce(ops.REDUCE_MAX, cells, axis + 1)


def _average(x: Value, axis: int, starts: Array, stops: Array) -> Value:
    if not x.is_float:
        raise ConversionError("it averages integers; cast them to floats first")
    taps = _taps(starts, stops)
    return emit.weighted_taps(x, axis, as_value(taps), as_value((taps < stops) / (stops - starts), FLOAT32))


_lower_pool("FractionalMaxPool", _maximum)
_lower_pool("FractionalAvgPool", _average)


def _shuffled_edges(length: int, regions: int, blocks: Iterator[Sequence[int]]) -> Array:
    """Regions of two neighbouring widths, in random order."""
    widths = [length // regions + (index < length % regions) for index in range(regions)]
    words = [word for _ in range(math.ceil(regions / 4)) for word in next(blocks)]
    for index in range(regions - 1):
        other = index + words[index] % (regions - index)
        widths[index], widths[other] = widths[other], widths[index]
    return np.cumsum([0, *widths])


def _staggered_edges(length: int, regions: int, blocks: Iterator[Sequence[int]]) -> Array:
    """Evenly spaced edges with a random phase, rounded up."""
    ratio, width = length / regions, length // regions
    high, low, *_ = next(blocks)
    uniform = ((high & 0xFFFFF) << 32 | low) / 2**52
    phase = uniform * min((width + 2) / ratio - 1, (length + 1 - width) / ratio - (regions - 1))
    return np.array([0, *(math.ceil(ratio * (index + phase)) - 1 for index in range(1, regions)), length])


def _philox(seed: int, seed2: int) -> Iterator[Sequence[int]]:
    """TensorFlow's random words, four at a time: Philox4x32-10 of Salmon et al. NumPy has only the 64-bit kind."""
    for counter in count():
        a, b, c, d = counter, 0, seed2 & _WORD, seed2 >> 32 & _WORD
        low_key, high_key = seed & _WORD, seed >> 32 & _WORD
        for _ in range(10):
            first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
            a, b, c, d = second >> 32 ^ b ^ low_key, second & _WORD, first >> 32 ^ d ^ high_key, first & _WORD
            low_key, high_key = low_key + 0x9E3779B9 & _WORD, high_key + 0xBB67AE85 & _WORD
        yield a, b, c, d
