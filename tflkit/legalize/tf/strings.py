"""No builtin reads or writes the bytes of a string. These ops convert where their few results are known beforehand."""

import numpy as np

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Const, Value
from tflkit.ir.dtypes import INT64, STRING
from tflkit.legalize.failures import NO_RULE
from tflkit.legalize.rules import lowers

_MOST_CLASSES = 1 << 20
_KEEP_ELEMENTS = (ops.RESHAPE, ops.EXPAND_DIMS, ops.SQUEEZE, ops.TILE)


@lowers("AsString")
def as_string(x: Value, *, width: int = -1, fill: str = "") -> Value:
    """An estimator's `classes` are the digits of an ArgMax, or of constants."""
    if x.dtype.kind in "iu" and width == -1 and not fill:
        if isinstance(x, Const):
            return Const(x.array.astype("S").astype(STRING))
        if count := _class_count(x):
            return emit.gather(Const(np.arange(count).astype("S").astype(STRING)), x)
    raise ConversionError(NO_RULE)


def _class_count(x: Value) -> int | None:
    while x.op in _KEEP_ELEMENTS:
        x = x.inputs[0]
    match x:
        case Value(ops.ARG_MAX | ops.ARG_MIN, [scores, Const() as axis]):
            count = scores.shape[axis.item()]
            return count if isinstance(count, int) and count <= _MOST_CLASSES else None
    return None


@lowers("StringToHashBucket", "StringToHashBucketFast")
def hash_bucket(words: Value, *, num_buckets: int) -> Value:
    """A vocabulary often sends all unknown words to one bucket."""
    if num_buckets != 1:
        raise ConversionError(NO_RULE)
    return emit.zeros(words.shape, INT64)
