"""Ops that combine the rows of a tensor by group."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tflkit.ir import Array, DType, Op, Type, Value
from tflkit.ir.dtypes import FLOAT32, INT32
from tflkit.ops.registry import builtin, define, only_input, sizes_in


def _limits(dtype: DType) -> Any:
    return np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)


def _by_segment(name: str, combine: np.ufunc, initial: Callable[[DType], Any], since: str) -> Op:
    """Rows with a negative id are left out. The ids and their count must be int32."""

    def infer(x: Value, ids: Value, count: Value) -> Type:
        return x.type.with_shape((*sizes_in(count), *x.shape[ids.rank :]))

    def kernel(x: Array, ids: Array, count: Array) -> Array:
        result = np.full((count.item(), *x.shape[ids.ndim :]), initial(x.dtype), x.dtype)
        combine.at(result, ids[ids >= 0], x[ids >= 0])
        return result

    return define(name, infer, kernel=kernel, since=since, dtypes=(FLOAT32, INT32))


UNSORTED_SEGMENT_SUM = _by_segment("UNSORTED_SEGMENT_SUM", np.add, lambda dtype: 0, "2.10")
UNSORTED_SEGMENT_PROD = _by_segment("UNSORTED_SEGMENT_PROD", np.multiply, lambda dtype: 1, "2.10")
UNSORTED_SEGMENT_MAX = _by_segment("UNSORTED_SEGMENT_MAX", np.maximum, lambda dtype: _limits(dtype).min, "2.10")
UNSORTED_SEGMENT_MIN = _by_segment("UNSORTED_SEGMENT_MIN", np.minimum, lambda dtype: _limits(dtype).max, "2.11")


@builtin(options="EmbeddingLookupSparseOptions", dtypes=(FLOAT32,), data=only_input(4))
def EMBEDDING_LOOKUP_SPARSE(ids: Value, indices: Value, shape: Value, weights: Value, table: Value) -> Type:
    """The entries of one row must be adjacent, and the result must not be empty."""
    return Type(FLOAT32, (*sizes_in(shape)[:-1], *table.shape[1:]))
