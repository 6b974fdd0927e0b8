"""The nodes that arithmetic on tensors and the functions of `keras.ops.numpy` leave in a functional model."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import DType, Value, as_value, dims
from tflkit.ir.dtypes import BOOL, FLOAT32, INT32, dtype_named
from tflkit.legalize.keras.borrowing import tf_op, tf_results
from tflkit.legalize.keras.merging import promoted
from tflkit.legalize.keras.reshaping import repeat
from tflkit.legalize.keras.rules import lowers_op
from tflkit.legalize.keras.walker import Site, Tensor
from tflkit.legalize.keras.windows import PerAxis, per_axis


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


# Each with the TensorFlow op that does the same.
ON_ANY_TYPE = {
    **_same("Abs", "Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "Maximum", "Minimum", "NotEqual"),
    **_same("BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift", "Sign", "Square"),
    "Absolute": "Abs",
    "Add": "AddV2",
    "Subtract": "Sub",
    "Multiply": "Mul",
    "Negative": "Neg",
    "Power": "Pow",
    "FloorDivide": "FloorDiv",
    "Mod": "FloorMod",
    "Copy": "Identity",
    "StopGradient": "Identity",
}
ON_FLOATS = {
    **_same("Ceil", "Cos", "Cosh", "Erf", "Erfc", "Erfinv", "Exp", "Expm1", "Floor", "Log", "Log1p", "Reciprocal"),
    **_same("Rsqrt", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"),
    **{f"Arc{name}": f"A{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    "Divide": "RealDiv",
    "TrueDivide": "RealDiv",
    "DivideNoNan": "DivNoNan",
    "Isfinite": "IsFinite",
    "Isinf": "IsInf",
    "Isnan": "IsNan",
}
ON_BOOLEANS = {**_same("LogicalAnd", "LogicalNot", "LogicalOr"), "LogicalXor": "NotEqual"}

_REDUCTIONS = {
    "Sum": ops.SUM,
    "Prod": ops.REDUCE_PROD,
    "Mean": ops.MEAN,
    "Any": ops.REDUCE_ANY,
    "All": ops.REDUCE_ALL,
    "Max": ops.REDUCE_MAX,
    "Amax": ops.REDUCE_MAX,
    "Min": ops.REDUCE_MIN,
    "Amin": ops.REDUCE_MIN,
}
_FORMULAS: dict[str, Callable[[Value], Value]] = {
    "Exp2": lambda x: ops.EXP(x * math.log(2)),
    "Log2": lambda x: ops.LOG(x) * (1 / math.log(2)),
    "Log10": lambda x: ops.LOG(x) * (1 / math.log(10)),
    "Trunc": lambda x: emit.where(x < 0, ops.CEIL(x), ops.FLOOR(x)),
}


def cast(x: Any, dtype: str | DType | None) -> Tensor:
    if dtype is None:
        return Tensor(as_value(x))
    wanted = dtype_named(dtype) if isinstance(dtype, str) else dtype
    y = promoted(tf_op("Cast", x, DstT=wanted))[0]
    return Tensor(y, None, wanted if y.is_float else None)


@lowers_op(*ON_ANY_TYPE, *ON_FLOATS, *ON_BOOLEANS)
def elementwise(*operands: Any, site: Site) -> Value:
    kind = site.layer.kind
    if kind in ON_ANY_TYPE:
        return tf_op(ON_ANY_TYPE[kind], *promoted(*operands))
    dtype = FLOAT32 if kind in ON_FLOATS else BOOL
    return tf_op(ON_FLOATS.get(kind) or ON_BOOLEANS[kind], *(emit.cast(operand, dtype) for operand in operands))


@lowers_op(*_FORMULAS, floating=True)
def formula(x: Value, *, site: Site) -> Value:
    return _FORMULAS[site.layer.kind](x)


@lowers_op("Cast", "ConvertToTensor", "Array", ignores=("sparse", "ragged"))
def cast_op(x: Value, *, dtype: str | None = None) -> Tensor:
    return cast(x, dtype)


@lowers_op("Round")
def round_op(x: Value, *, decimals: int = 0) -> Value:
    if not decimals:
        return tf_op("Round", x)
    return emit.cast(ops.ROUND(emit.cast(x, FLOAT32) * 10.0**decimals) / 10.0**decimals, x.dtype)


@lowers_op("Clip")
def clip(x: Value, *, x_min: Any, x_max: Any) -> Value:
    return emit.clip(*promoted(x, x_min, x_max))


@lowers_op("Where")
def where(condition: Any, x1: Any, x2: Any) -> Value:
    return emit.where(as_value(condition), *promoted(x1, x2))


@lowers_op("ZerosLike", "OnesLike", "FullLike")
def full_like(x: Value, fill_value: Any = None, *, site: Site, dtype: str | None = None) -> Tensor:
    filler = int(site.layer.kind == "OnesLike") if fill_value is None else fill_value
    return cast(emit.full(x.shape, cast(filler, dtype or x.dtype).value), dtype)


@lowers_op(*_REDUCTIONS)
def reduction(
    x: Value, *, site: Site, axis: PerAxis | None = None, keepdims: bool = False, dtype: str | None = None
) -> Value:
    op = _REDUCTIONS[site.layer.kind]
    if op in (ops.REDUCE_ANY, ops.REDUCE_ALL, ops.MEAN):
        x = emit.cast(x, FLOAT32 if op is ops.MEAN else BOOL)
    elif op in (ops.SUM, ops.REDUCE_PROD):
        x = _summable(x, dtype)
    return emit.reduce(op, x, axis, keepdims)


def _summable(x: Value, dtype: str | None) -> Value:
    if dtype is None and x.dtype.itemsize < 4:
        dtype = "uint32" if x.dtype.kind == "u" else "int32"
    return cast(x, dtype).value


@lowers_op("Var", floating=True)
def variance(x: Value, *, axis: PerAxis | None = None, keepdims: bool = False) -> Value:
    return emit.mean(ops.SQUARE(x - emit.mean(x, axis, keep_dims=True)), axis, keepdims)


@lowers_op("Std", floating=True)
def deviation(x: Value, *, axis: PerAxis | None = None, keepdims: bool = False) -> Value:
    return ops.SQRT(variance(x, axis=axis, keepdims=keepdims))


@lowers_op("Logsumexp", floating=True)
def logsumexp(x: Value, *, axis: PerAxis | None = None, keepdims: bool = False) -> Value:
    largest = emit.clip(emit.reduce(ops.REDUCE_MAX, x, axis, keep_dims=True), -3e38, 3e38)
    logarithm = ops.LOG(emit.total(ops.EXP(x - largest), axis, keepdims))
    return logarithm + emit.reshape(largest, logarithm.shape)


@lowers_op("Argmax", "Argmin")
def position(x: Value, *, site: Site, axis: int | None = None, keepdims: bool = False) -> Value:
    op = "ArgMax" if site.layer.kind == "Argmax" else "ArgMin"
    y = tf_op(op, ravel(x) if axis is None else x, axis or 0, output_type=INT32)
    return emit.expand_dims(y, *(range(x.rank) if axis is None else [axis])) if keepdims else y


@lowers_op("Cumsum", "Cumprod")
def cumulative(x: Value, *, site: Site, axis: int | None = None, dtype: str | None = None) -> Value:
    x = cast(x, dtype or (INT32 if x.dtype == BOOL else None)).value
    return tf_op(site.layer.kind, ravel(x) if axis is None else x, axis or 0)


@lowers_op("TopK", ignores=("sorted", "is_stable"))
def top_k(x: Value, *, k: int) -> Sequence[Value]:
    return tf_results("TopKV2", x, k)


@lowers_op("GetItem")
def get_item(x: Value, key: Any) -> Value:
    if isinstance(key, Value) and key.rank:
        if key.dtype == BOOL:
            raise ConversionError("indexing by a mask is not supported; use `keras.ops.where`")
        return take(x, key, axis=0)
    items = tuple(key) if isinstance(key, list | tuple) else (key,)  # older files write a tuple as a list
    if any(isinstance(item, list | tuple) or (isinstance(item, Value) and item.rank) for item in items):
        raise ConversionError("indexing by lists is not supported; use `keras.ops.take`")
    return x[items]


@lowers_op("Take")
def take(x: Value, indices: Any, *, axis: int | None = None) -> Value:
    x = ravel(x) if axis is None else x
    return emit.gather(x, _from_the_front(as_value(indices), x, axis or 0), axis or 0)


@lowers_op("TakeAlongAxis")
def take_along_axis(x: Value, indices: Value, *, axis: int | None = None) -> Value:
    x, axis = (ravel(x), 0) if axis is None else (x, axis)
    rows, chosen = emit.move_axis(x, axis, -1), emit.move_axis(_from_the_front(indices, x, axis), axis, -1)
    batch = dims.broadcast(rows.shape[:-1], chosen.shape[:-1])
    rows, chosen = (emit.broadcast_to(each, [*batch, each.shape[-1]]) for each in (rows, chosen))
    return emit.move_axis(emit.gather(rows, chosen, -1, len(batch)), -1, axis)


def _from_the_front(indices: Value, x: Value, axis: int) -> Value:
    indices = emit.int32(indices)
    return emit.where(indices < 0, indices + as_value(x.shape[axis]), indices)


@lowers_op("Slice")
def slice_op(x: Value, start_indices: Any, *, shape: Sequence[int]) -> Value:
    return emit.window(x, start_indices, shape)


@lowers_op("Ravel")
def ravel(x: Value) -> Value:
    return emit.reshape(x, [x.size])


@lowers_op("Reshape")
def reshape(x: Value, *, newshape: PerAxis) -> Value:
    return emit.reshape(x, per_axis(newshape, 1))


@lowers_op("ExpandDims")
def expand_dims(x: Value, *, axis: PerAxis) -> Value:
    return emit.expand_dims(x, *per_axis(axis, 1))


@lowers_op("Squeeze")
def squeeze(x: Value, *, axis: PerAxis | None = None) -> Value:
    return tf_op("Squeeze", x, squeeze_dims=() if axis is None else per_axis(axis, 1))


@lowers_op("Transpose")
def transpose(x: Value, *, axes: Sequence[int] | None = None) -> Value:
    return emit.transpose(x, range(x.rank)[::-1] if axes is None else axes)


@lowers_op("Swapaxes")
def swap_axes(x: Value, *, axis1: int, axis2: int) -> Value:
    return move_axis(x, source=[axis1, axis2], destination=[axis2, axis1]) if x.axis(axis1) != x.axis(axis2) else x


@lowers_op("Moveaxis")
def move_axis(x: Value, *, source: PerAxis, destination: PerAxis) -> Value:
    sources, places = (list(map(x.axis, per_axis(axes, 1))) for axes in (source, destination))
    order = [axis for axis in range(x.rank) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return emit.transpose(x, order)


@lowers_op("Concatenate")
def concatenate(xs: Sequence[Any], *, axis: int = 0) -> Value:
    return emit.concat(promoted(*xs), axis)


@lowers_op("Stack")
def stack(x: Sequence[Any], *, axis: int = 0) -> Value:
    return emit.stack(promoted(*x), axis)


@lowers_op("Unstack")
def unstack(x: Value, *, num: int | None = None, axis: int = 0) -> Sequence[Value]:
    return emit.unstack(x, axis, num)


@lowers_op("Split")
def split(x: Value, *, indices_or_sections: PerAxis, axis: int = 0) -> Sequence[Value]:
    if isinstance(indices_or_sections, int):
        return emit.split(x, indices_or_sections, axis)
    return [emit.slice_axis(x, axis, start, stop) for start, stop in pairwise([None, *indices_or_sections, None])]


@lowers_op("Tile")
def tile(x: Value, *, repeats: PerAxis) -> Value:
    times = per_axis(repeats, 1)
    x = emit.expand_dims(x, *range(len(times) - x.rank))
    return emit.tile(x, [1] * (x.rank - len(times)) + times)


@lowers_op("Repeat")
def repeat_op(x: Value, *, repeats: PerAxis, axis: int | None = None) -> Value:
    x, counts = ravel(x) if axis is None else x, per_axis(repeats, 1)
    if len(counts) == 1:
        return repeat(x, counts[0], axis or 0)
    return emit.gather(x, np.repeat(np.arange(len(counts), dtype=INT32), counts), axis or 0)


@lowers_op("BroadcastTo")
def broadcast_to(x: Value, *, shape: Sequence[int]) -> Value:
    return emit.broadcast_to(x, shape)


@lowers_op("Flip")
def flip(x: Value, *, axis: PerAxis | None = None) -> Value:
    return emit.flip(x, *(range(x.rank) if axis is None else per_axis(axis, 1)))


@lowers_op("Roll")
def roll(x: Value, *, shift: PerAxis, axis: PerAxis | None = None) -> Value:
    if axis is None:
        return emit.reshape(roll(ravel(x), shift=shift, axis=0), x.shape)
    axes = per_axis(axis, 1)
    return tf_op("Roll", x, per_axis(shift, len(axes)), axes)


@lowers_op("Pad")
def pad(x: Value, constant_values: Any = None, *, pad_width: Any, mode: str = "constant") -> Value:
    return emit.pad(x, np.broadcast_to(pad_width, (x.rank, 2)).tolist(), constant_values or 0, mode.upper())


@lowers_op("Tril", "Triu")
def triangle(x: Value, *, site: Site, k: int = 0) -> Value:
    diagonals = emit.arange(x.shape[-1]) - emit.expand_dims(emit.arange(x.shape[-2]), 1)
    return emit.where(diagonals <= k if site.layer.kind == "Tril" else diagonals >= k, x, 0)


@lowers_op("Matmul")
def matmul(x1: Any, x2: Any) -> Value:
    x, y = promoted(x1, x2)
    if x.rank == 1 or y.rank == 1:
        return emit.total(x * y, -1) if y.rank == 1 else emit.squeeze(emit.matmul(emit.expand_dims(x, 0), y), -2)
    return emit.matmul(x, y)


@lowers_op("Dot")
def dot(x1: Any, x2: Any) -> Value:
    x, y = promoted(x1, x2)
    return x * y if not x.rank or not y.rank else tensordot(x, y, axes=[-1, max(y.rank - 2, 0)])


@lowers_op("Tensordot")
def tensordot(x1: Any, x2: Any, *, axes: Any = 2) -> Value:
    x, y = promoted(x1, x2)
    pairs = (
        (range(x.rank - axes, x.rank), range(axes)) if isinstance(axes, int) else (per_axis(each, 1) for each in axes)
    )
    left, right = list("abcdefgh"[: x.rank]), list("stuvwxyz"[: y.rank])
    for x_axis, y_axis in zip(*pairs, strict=True):
        right[y_axis] = left[x_axis]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return emit.einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", x, y)


@lowers_op("Einsum")
def einsum(*operands: Any, subscripts: str) -> Value:
    return emit.einsum(subscripts, *promoted(*operands))
