"""The type of a tensor."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from tflkit.ir.dims import Shape, Size
from tflkit.ir.dtypes import DType, dtype_name

if TYPE_CHECKING:
    from tflkit.ir.values import Value


class Blocks(NamedTuple):
    """One scale for each run of `size` elements along the last axis."""

    size: int
    scales: Value  # a float16 constant


class Quantization(NamedTuple):
    """real = scale * (stored - zero_point), with one pair in all, or one for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0
    blocks: Blocks | None = None  # these take the place of the other fields

    @property
    def per_axis(self) -> bool:
        return len(self.scales) > 1


class Type(NamedTuple):
    """The rank is always known; a size may not be."""

    dtype: DType
    shape: Shape
    quantization: Quantization | None = None

    def with_shape(self, shape: Iterable[Size]) -> Type:
        return Type(self.dtype, tuple(shape), self.quantization)

    def __str__(self) -> str:
        text = f"{dtype_name(self.dtype)}{list(self.shape)}"
        match self.quantization:
            case Quantization(blocks=Blocks(size)):
                return f"{text} (scaled in blocks of {size})"
            case Quantization([scale], [zero_point]):
                return f"{text} (scale {scale:g}, zero {zero_point})"
            case Quantization(axis=axis):
                return f"{text} (scaled along axis {axis})"
        return text
