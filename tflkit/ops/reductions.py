"""Ops that work along axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tflkit.ir import Array, Const, DType, Op, Type, Value, dims
from tflkit.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, UINT8
from tflkit.ir.op import AxisRoles, FixedRange
from tflkit.ops.registry import FREE_SCALE, ONLY_INT8, SHARED_SCALE, builtin, define, replaced, require, sizes_in


def _reduced(x: Value, axes: Value, *, keep_dims: bool = False) -> Type:
    if isinstance(axes, Const):
        reduced = {x.axis(axis) for axis in axes.ints()}
        shape = (
            1 if axis in reduced else size for axis, size in enumerate(x.shape) if keep_dims or axis not in reduced
        )
        return Type(x.dtype, tuple(shape))
    rank = x.rank if keep_dims else x.rank - len(axes.entries())
    return Type(x.dtype, tuple(dims.unknown() for _ in range(rank)))


def _reduction(name: str, reduce: Callable[..., Any], since: str, **traits: Any) -> Op:
    def kernel(x: Array, axes: Array, *, keep_dims: bool) -> Any:
        return reduce(x, axis=tuple({axis % x.ndim for axis in axes.flat}), keepdims=keep_dims)

    traits = {"dtypes": (FLOAT32, INT32, INT64), "layout": AxisRoles(axes=1), **traits}
    return define(name, _reduced, kernel=kernel, options="ReducerOptions", since=since, **traits)


def _position(name: str, find: Callable[..., Any], options: str) -> Op:
    def infer(x: Value, axis: Value, *, output_type: DType) -> Type:
        if isinstance(axis, Const):
            return Type(output_type, replaced(x.shape, x.axis(axis.item())))
        return Type(output_type, tuple(dims.unknown() for _ in x.shape[1:]))

    return define(
        name,
        infer,
        kernel=lambda x, axis, *, output_type: find(x, axis.item()),
        options=options,
        since="1.9",
        dtypes=(FLOAT32, INT32, INT8, UINT8, BOOL),
        scaling=FREE_SCALE,
        scaled_dtypes=ONLY_INT8,
        versions={2: ("1.14", INT8), 3: ("2.9", BOOL)},
    )


def _mean(x: Array, *, axis: tuple[int, ...], keepdims: bool) -> Any:
    if x.dtype.kind not in "iu":
        means = np.mean(x, axis, keepdims=True)
    else:
        total = np.sum(x, axis, keepdims=True)
        count = x.size // max(total.size, 1)
        means = (total - np.fmod(total, count)) // count  # towards zero, and exact beyond 2**53
    return means if keepdims else np.squeeze(means, axis)


def _log_softmax(x: Array) -> Array:
    shifted = x - x.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def _cumsum(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    direction = -1 if reverse else 1
    terms = np.moveaxis(x, axis.item(), 0)[::direction]
    if exclusive:
        terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
    return np.moveaxis(terms.cumsum(axis=0)[::direction], 0, axis.item())


_EXTREME_VERSIONS = {2: ("1.14", INT8), 3: ("2.5", INT16)}

# fmt: off
SUM = _reduction(
    "SUM", np.sum, "1.10", max_rank=6, on_sizes=True, scaling=FREE_SCALE, scaled_dtypes=ONLY_INT8,
    versions={2: ("1.15", INT8)},
)
MEAN = _reduction("MEAN", _mean, "1.6", max_rank=6, scaling=FREE_SCALE, versions={2: ("1.14", INT8), 3: ("2.4", INT16)})
REDUCE_PROD = _reduction("REDUCE_PROD", np.prod, "1.11", on_sizes=True, versions={2: ("2.7", (INT8, INT16))})
REDUCE_MAX = _reduction("REDUCE_MAX", np.max, "1.11", max_rank=6, scaling=SHARED_SCALE, versions=_EXTREME_VERSIONS)
REDUCE_MIN = _reduction("REDUCE_MIN", np.min, "1.11", max_rank=6, scaling=SHARED_SCALE, versions=_EXTREME_VERSIONS)
REDUCE_ANY = _reduction("REDUCE_ANY", np.any, "1.11", dtypes=(BOOL,))
REDUCE_ALL = _reduction("REDUCE_ALL", np.all, "2.6", dtypes=(BOOL,))
ARG_MAX = _position("ARG_MAX", np.argmax, "ArgMaxOptions")
ARG_MIN = _position("ARG_MIN", np.argmin, "ArgMinOptions")


@builtin(
    kernel=_cumsum, options="CumsumOptions", since="2.4", dtypes=(FLOAT32, INT32, INT64), layout=AxisRoles(axes=1),
)
def CUMSUM(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Type:
    return x.type


@builtin(
    kernel=lambda x, *, beta: np.exp(_log_softmax(x * beta)), options="SoftmaxOptions", dtypes=(FLOAT32,), max_rank=6,
    scaling=FixedRange(1 / 256, -128), versions={2: ("1.14", INT8), 3: ("2.3", INT16), 4: ("2.23", FLOAT16)},
)
def SOFTMAX(x: Value, *, beta: float) -> Type:
    """Along the last axis."""
    require(x.rank, "a scalar has no axis")
    return Type(x.dtype, x.shape)


@builtin(
    kernel=_log_softmax, since="1.14", dtypes=(FLOAT32,), scaling=FixedRange(16 / 256, 127),
    scaled_dtypes=ONLY_INT8, versions={2: ("1.14", INT8)},
)
def LOG_SOFTMAX(x: Value) -> Type:
    return Type(x.dtype, x.shape)


@builtin(
    options="L2NormOptions", dtypes=(FLOAT32,), max_rank=4, scaling=FixedRange(1 / 128, 0),
    scaled_dtypes=ONLY_INT8, versions={2: ("1.14", INT8)},
)
def L2_NORMALIZATION(x: Value) -> Type:
    """Along the last axis, with a norm of at least 1e-6."""
    return Type(x.dtype, x.shape)


@builtin(options="LocalResponseNormalizationOptions", dtypes=(FLOAT32,))
def LOCAL_RESPONSE_NORMALIZATION(x: Value) -> Type:
    return x.type


@builtin(
    since="1.7", dtypes=(FLOAT32, INT32, INT64, INT8, UINT8),
    versions={2: ("1.14", INT8), 3: ("2.13", lambda node: INT16 in [x.dtype for x in (*node.inputs, *node.outputs)])},
)
def TOPK_V2(x: Value, k: Value) -> list[Type]:
    shape = (*x.shape[:-1], *sizes_in(k))
    return [x.type.with_shape(shape), Type(INT32, shape)]
# fmt: on
