"""The quantized forms of a model's constants. Each is worked out once, however many plans are tried."""

from collections import Counter
from collections.abc import Hashable, Mapping
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from tflkit import ops
from tflkit.ir import ABSENT, Array, Const, DType, Module, Quantization, Value
from tflkit.ir.data import Data, Deferred, load
from tflkit.ir.dtypes import FLOAT16, INT8, INT32, dtype_named
from tflkit.ir.types import Blocks
from tflkit.quantize import rounding
from tflkit.quantize.layers import Layer
from tflkit.quantize.rounding import INT4_LIMITS, INT8_LIMIT
from tflkit.quantize.statistics import Statistics

BLOCK_SIZE = 32

_INT8_LIMITS = (-INT8_LIMIT, INT8_LIMIT)
_LARGEST_BIAS = 2**30  # the sum of products needs room beside it
_FLOAT16_TOLERANCE = 2**-9  # of the largest magnitude; only numbers too small for float16 exceed it


class Grain(Enum):
    """The weights that one scale serves."""

    BLOCK = auto()  # these are int4, and the others int8
    CHANNEL = auto()
    TENSOR = auto()


class Rounded(NamedTuple):
    weights: Const
    bias: Value  # still float, but corrected for the mean error of the weights


class Weights:
    def __init__(self, module: Module, statistics: Mapping[Value, Statistics]) -> None:
        self._statistics = statistics
        self._uses = count_uses(module)
        self._constants: dict[Hashable, Const] = {}
        self._layers: dict[Hashable, Rounded] = {}

    def of_layer(self, layer: Layer, grain: Grain = Grain.CHANNEL) -> Rounded:
        if (key := (layer.node, grain)) not in self._layers:
            self._layers[key] = self._round(layer, grain)
        return self._layers[key]

    def along(self, constant: Const, axis: int, grain: Grain = Grain.CHANNEL) -> Const:
        """In int8, with a scale for each index on `axis`, or with one in all."""
        if (key := (constant.key, axis, grain)) not in self._constants:
            scales = _int8_scales(np.moveaxis(constant.array, axis, 0), grain)

            def rounded() -> Array:
                return np.moveaxis(rounding.balanced(np.moveaxis(constant.array, axis, 0), scales), 0, axis)

            levels = Deferred(INT8, constant.data.shape, rounded)
            self._constants[key] = Const(self._held(levels), constant.name, per_axis(scales, axis))
        return self._constants[key]

    def by_rows(self, table: Const) -> tuple[Const, Const]:
        """The same int8 numbers as `along` gives, but with a scale of 1, and the true scales as a column."""
        if (key := (table.key, "rows")) not in self._constants:
            scaled = self.along(table, 0)
            assert scaled.quantization
            self._constants[key] = Const(scaled.data, table.name, Quantization((1.0,), (0,)))
            scales = np.array(scaled.quantization.scales, np.float32)
            self._constants[table.key, "scales"] = Const(scales[:, None], table.name)
        return self._constants[key], self._constants[table.key, "scales"]

    def in_blocks(self, matrix: Const) -> Const:
        if (key := (matrix.key, "blocks")) not in self._constants:
            scales = rounding.block_scales(matrix.array, BLOCK_SIZE)

            def levels() -> Array:
                return rounding.nearest(matrix.array, _spread(scales), INT4_LIMITS).astype(int4)

            int4 = dtype_named("int4")
            data = self._held(Deferred(int4, matrix.data.shape, levels))
            self._constants[key] = Const(data, matrix.name, _blockwise(scales))
        return self._constants[key]

    def as_float16(self, constant: Const) -> Const:
        """The constant itself if its numbers are too large or too small for float16."""
        if (key := (constant.key, FLOAT16)) not in self._constants:
            array, limits = constant.array, np.finfo(np.float16)
            peak = max(array.max(), -array.min())
            fits = peak == 0 or float(limits.smallest_subnormal) / _FLOAT16_TOLERANCE <= peak <= limits.max
            half = Deferred(FLOAT16, constant.data.shape, lambda: constant.array.astype(np.float16))
            self._constants[key] = Const(self._held(half), constant.name) if fits else constant
        return self._constants[key]

    def as_activation(self, constant: Const, dtype: DType, quantization: Quantization) -> Const:
        if (key := (constant.key, dtype, quantization)) not in self._constants:
            levels = Deferred(dtype, constant.data.shape, lambda: quantized(constant.array, dtype, quantization))
            self._constants[key] = Const(self._held(levels), constant.name, quantization)
        return self._constants[key]

    def _held(self, data: Deferred) -> Data:
        """With samples to measure on, the model is written many times, so it pays to keep the result."""
        return load(data) if self._statistics else data

    def _round(self, layer: Layer, grain: Grain) -> Rounded:
        statistics = self._statistics.get(layer.x) if layer.channels is not None else None
        is_shared = self._uses[layer.weights.key] > 1  # it must come out the same for each user
        if statistics and not is_shared:
            weights = _rounded_for(statistics.rows, layer, grain)
        elif grain is Grain.BLOCK:
            weights = self.in_blocks(layer.weights)
        else:
            weights = self.along(layer.weights, layer.axis, grain)
        return Rounded(weights, _corrected_bias(statistics.rows, layer, weights) if statistics else layer.bias)


def _rounded_for(rows: Array, layer: Layer, grain: Grain) -> Const:
    weights = layer.arranged(np.ascontiguousarray(layer.weights.array))
    if grain is Grain.BLOCK:
        dtype, limits, quantization = (
            dtype_named("int4"),
            INT4_LIMITS,
            _blockwise(rounding.block_scales(weights, BLOCK_SIZE)),
        )
    else:
        dtype, limits, quantization = INT8, _INT8_LIMITS, per_axis(_int8_scales(weights, grain), layer.axis)
    if layer.is_dense:
        levels = rounding.error_aware(weights, _arranged_scales(quantization), limits, rows)
    else:
        levels = rounding.nearest(weights, _arranged_scales(quantization), limits)
    return Const(layer.restored(levels.astype(dtype, copy=False)), layer.weights.name, quantization)


def _corrected_bias(rows: Array, layer: Layer, rounded: Const) -> Value:
    """A layer without a bias gets one if most of its input's power lies in the mean."""
    bias, mean = layer.bias, rows.mean(axis=0)
    is_needed = isinstance(bias, Const) or (bias is ABSENT and 2 * np.square(mean).mean() > np.square(rows).mean())
    if not is_needed or layer.node.op is ops.TRANSPOSE_CONV:  # that uses only some taps at a time
        return bias
    assert rounded.quantization
    errors = layer.arranged(rounded.array).astype(np.float32)
    errors *= _arranged_scales(rounded.quantization)
    errors -= layer.arranged(layer.weights.array)
    shift = np.einsum("utc,uc->u", errors, mean[layer.channels])
    return Const(-shift, rounded.name) if bias is ABSENT else Const(bias.array - shift, bias.name)


def _arranged_scales(quantization: Quantization) -> Array:
    """To go with weights as [units, taps, depth]."""
    if quantization.blocks:
        return _spread(quantization.blocks.scales.array)[:, None]
    return np.array(quantization.scales, np.float32)[:, None, None]


def with_integer_bias(layer: Layer, rounded: Rounded, input_scale: float, dtype: DType) -> Rounded:
    """The bias in steps of the products' scale. A channel whose bias would overflow gets coarser weights."""
    weights, bias = rounded
    if bias is ABSENT and dtype == INT32:
        return rounded
    if bias is ABSENT:  # without one, the kernel would add up in 32 bits
        bias = Const(np.zeros(layer.units, np.float32), weights.name)
    assert weights.quantization
    scales, values = np.array(weights.quantization.scales), bias.array.ravel().astype(np.float64)
    needed = np.abs(values) / input_scale / (_LARGEST_BIAS if dtype == INT32 else _LARGEST_BIAS << 8)
    needed = needed if len(scales) > 1 else needed.max(keepdims=True)
    if (needed > scales).any():
        coarser = np.maximum(needed, scales).astype(np.float32)
        levels = np.rint(layer.arranged(weights.array) * (scales / coarser)[:, None, None]).astype(np.int8)
        weights, scales = Const(layer.restored(levels), weights.name, per_axis(coarser, layer.axis)), coarser
    steps = (scales * input_scale).astype(np.float32)
    return Rounded(weights, Const(np.rint(values / steps).astype(dtype), bias.name, per_axis(steps, 0)))


def sums_fit_32_bits(layer: Layer, rounded: Rounded, input_scale: float) -> bool:
    """Whether no 16-bit input at all can make the layer's sums overflow."""
    weights, bias = rounded
    assert weights.quantization
    products = np.abs(layer.arranged(weights.array)).sum(axis=(1, 2), dtype=np.int64) << 15
    offsets = 0 if bias is ABSENT else np.abs(bias.array.ravel()) / input_scale / np.array(weights.quantization.scales)
    return bool(np.max(offsets) <= _LARGEST_BIAS and np.max(products + offsets) < 2**31)


def quantized(array: Array, dtype: DType, quantization: Quantization) -> Array:
    limits = np.iinfo(dtype)
    with np.errstate(over="ignore"):
        steps = np.rint(np.nan_to_num(array) / np.float32(quantization.scales[0])) + quantization.zero_points[0]
    return np.asarray(np.clip(steps, limits.min, limits.max).astype(dtype))


def dequantized(array: Array, quantization: Quantization | None) -> Array:
    if not quantization:
        return array
    return np.asarray((array.astype(np.float32) - quantization.zero_points[0]) * np.float32(quantization.scales[0]))


def count_uses(module: Module) -> Counter[Hashable]:
    """How many nodes read each float constant, by its key."""
    inputs = (value for graph in module.graphs() for node in graph.nodes for value in node.inputs)
    return Counter(value.key for value in inputs if isinstance(value, Const) and value.is_float)


def per_axis(scales: Array, axis: int) -> Quantization:
    return Quantization(tuple(scales.tolist()), (0,) * len(scales), axis if len(scales) > 1 else 0)


def _int8_scales(weights: Array, grain: Grain) -> Array:
    scales = rounding.channel_scales(weights)
    return scales.max(keepdims=True) if grain is Grain.TENSOR else scales


def _spread(scales: Array) -> Array:
    return scales.astype(np.float32).repeat(BLOCK_SIZE, axis=1)


def _blockwise(scales: Array) -> Quantization:
    return Quantization((1.0,), (0,), blocks=Blocks(BLOCK_SIZE, Const(scales, "scales")))
