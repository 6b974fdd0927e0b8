"""Rewriting float ops into equal forms that can be quantized."""

from collections.abc import Iterable

import numpy as np

from tflkit import emit, ops
from tflkit.ir import ABSENT, Array, Const, Graph, Node, Rule, Value, dims, rewrite, rewrites
from tflkit.ir.data import Deferred
from tflkit.ir.dtypes import FLOAT16, FLOAT32
from tflkit.ir.folding import Folded
from tflkit.quantize.layers import Layer, table_of
from tflkit.quantize.settings import Settings

_UNEVEN = 3  # one scale for all would cost the usual row this factor of its resolution
_FEWEST_UNITS_TO_TELL = 32  # with fewer, a column of weights may be small by chance


def prepare(graph: Graph, settings: Settings) -> None:
    rules: list[Rule] = [widen_float16, read_tied_weights_directly]
    if settings.is_integer:
        rules += [multiply_for_division, multiply_for_negation, multiply_for_square, add_in_pairs]
    if settings.is_integer and settings.hybrid:
        rules.append(mean_for_global_pool)
    if settings.integer_only or settings.scheme == "int16x8":
        rules += [multiply_for_squared_difference, average_for_sum, product_for_mean_square]
        rules += [convolve_for_uneven_units, scale_uneven_rows]
    if settings.scheme != "float16" and settings.hybrid and not settings.integer_only:
        rules.append(scale_after_normalization)
    rewrite(graph, rules, merge_and_fold=False)


def _of_floats(values: Iterable[Value]) -> bool:
    return all(value.dtype == FLOAT32 for value in values)


@rewrites(ops.DEQUANTIZE)
def widen_float16(node: Node) -> Value | None:
    """The source's own float16 weights are quantized like any others."""
    [half] = node.inputs
    if not isinstance(half, Const) or half.dtype != FLOAT16:
        return None
    return Const(Deferred(FLOAT32, half.data.shape, lambda: half.array.astype(np.float32)), half.name)


@rewrites(ops.FULLY_CONNECTED)
def read_tied_weights_directly(node: Node) -> Value | None:
    """Reshaped there and back, an embedding table would not be known for the same, and would be stored twice."""
    x, weights, *bias = node.inputs
    source = weights
    while isinstance(source, Folded) and source.recipe.op.reshapes:
        source = source.recipe.inputs[0]
    return node.rebuilt(x, source, *bias) if source is not weights and source.shape == weights.shape else None


@rewrites(ops.FULLY_CONNECTED)
def scale_after_normalization(node: Node) -> Value | None:
    """Take a normalization's factors out of the weights again, where they are what tames its outlying channels."""
    layer = Layer.of(node)
    if not layer or not layer.is_dense or layer.x.op is not ops.MUL or ops.RSQRT not in [x.op for x in layer.x.inputs]:
        return None
    sizes = np.sqrt(np.square(layer.weights.array[:: max(layer.units // 256, 1)]).mean(axis=0))
    if not np.median(sizes) > _UNEVEN * sizes.min() or layer.units < _FEWEST_UNITS_TO_TELL:
        return None
    factors = np.maximum(sizes / np.median(sizes), 1 / 256)
    return node.rebuilt(layer.x * factors, layer.weights / factors, *node.inputs[2:])


@rewrites(ops.DIV)
def multiply_for_division(node: Node) -> Value | None:
    match node.inputs:
        case [x, Const() as divisor] if _of_floats([x]) and divisor.array.all():
            return ops.MUL(x, 1 / divisor, fused_activation_function=node.activation)
        case [x, Value(ops.SQRT, [square])]:
            return ops.MUL(x, ops.RSQRT(square), fused_activation_function=node.activation)
    return None


@rewrites(ops.NEG)
def multiply_for_negation(node: Node) -> Value | None:
    return node.inputs[0] * -1.0 if _of_floats(node.inputs) else None


@rewrites(ops.ADD_N)
def add_in_pairs(node: Node) -> Value | None:
    return sum(node.inputs[1:], node.inputs[0]) if _of_floats(node.inputs) else None


@rewrites(ops.MEAN)
def product_for_mean_square(node: Node) -> Value | None:
    """Squares span twice the bits of their roots, so most would round to zero. A matrix product never stores them."""
    match node.inputs:
        case [Value(ops.MUL, [x, y]) as squares, Const() as axes] if x is y and _of_floats([x]) and squares.used_once:
            is_last_axis = [x.axis(axis) for axis in axes.ints()] == [x.rank - 1]
            if is_last_axis and isinstance(count := x.shape[-1], int) and count and not squares.producer.activation:
                rows = emit.reshape(x, [-1, 1, count])
                return emit.reshape(ops.BATCH_MATMUL(rows, rows, adj_y=True) * (1 / count), node.output.shape)
    return None


@rewrites(ops.FULLY_CONNECTED)
def convolve_for_uneven_units(node: Node) -> Value | None:
    """With 16-bit activations, only a convolution has a scale for each unit on every runtime."""
    layer = Layer.of(node)
    if not layer or not _is_uneven(_row_peaks(layer.weights)):
        return None
    pixels = emit.reshape(layer.x, [1, -1, 1, layer.depth])
    filters = emit.reshape(layer.weights, [layer.units, 1, 1, layer.depth])
    bias = emit.zeros([layer.units], FLOAT32) if layer.bias is ABSENT else layer.bias
    options = {"padding": "VALID", "stride_h": 1, "stride_w": 1, "fused_activation_function": node.activation}
    return emit.reshape(ops.CONV_2D(pixels, filters, bias, **options), node.output.shape)


@rewrites(ops.GATHER)
def scale_uneven_rows(node: Node) -> Value | None:
    """GATHER knows one scale only, so each row's own comes from a second table."""
    table = table_of(node)
    if not table or not _is_uneven(peaks := _row_peaks(table)):
        return None
    peaks, indices = np.maximum(peaks, peaks.max() / 64), node.inputs[1]
    if not _is_uneven(_row_peaks(evened := table / peaks[:, None])):
        return emit.gather(evened, indices) * emit.expand_dims(emit.gather(Const(peaks, table.name), indices), -1)
    return None


def _row_peaks(matrix: Value) -> Array:
    array = matrix.array
    return np.asarray(np.maximum(array.max(axis=1), -array.min(axis=1)))


def _is_uneven(peaks: Array) -> bool:
    return bool(peaks.max() > _UNEVEN * np.median(peaks) > 0)


@rewrites(ops.AVERAGE_POOL_2D)
def mean_for_global_pool(node: Node) -> Value | None:
    """A pool has to keep its input's scale, though its results are far smaller. XNNPACK also takes only MEAN."""
    [x] = node.inputs
    window = node.options["filter_height"], node.options["filter_width"]
    if _of_floats([x]) and x.shape[1:3] == window and node.output.shape[1:3] == (1, 1) and not node.activation:
        return emit.mean(x, [1, 2], keep_dims=True)
    return None


@rewrites(ops.SUM)
def average_for_sum(node: Node) -> Value | None:
    """Only MEAN has a 16-bit kernel everywhere."""
    x, axes = node.inputs
    if not _of_floats([x]) or not isinstance(axes, Const):
        return None
    count = dims.product(x.shape[axis] for axis in {x.axis(axis) for axis in axes.ints()})
    return ops.MEAN(x, axes, **node.options) * float(count) if isinstance(count, int) and count else None


@rewrites(ops.SQUARE)
def multiply_for_square(node: Node) -> Value | None:
    [x] = node.inputs
    return x * x if _of_floats([x]) else None


@rewrites(ops.SQUARED_DIFFERENCE)
def multiply_for_squared_difference(node: Node) -> Value | None:
    if not _of_floats(node.inputs):
        return None
    difference = ops.SUB(*node.inputs)
    return difference * difference
