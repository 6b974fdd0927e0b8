"""The contents of constants."""

from collections.abc import Callable
from typing import NamedTuple

from tflkit.ir.dtypes import Array, DType


class Deferred(NamedTuple):
    """An array that is mapped or computed each time it is needed, so that large weights are never all in memory."""

    dtype: DType
    shape: tuple[int, ...]
    load: Callable[[], Array]


type Data = Array | Deferred


def load(data: Data) -> Array:
    return data.load() if isinstance(data, Deferred) else data
