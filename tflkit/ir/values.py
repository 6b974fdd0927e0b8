"""Tensors: the edges of a graph."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tflkit.errors import ConversionError
from tflkit.ir import dims
from tflkit.ir.data import Data, load
from tflkit.ir.dims import Dim, Shape, Size
from tflkit.ir.dtypes import FLOAT32, INT32, STRING, Array, DType, bit_width, is_float
from tflkit.ir.types import Quantization, Type

if TYPE_CHECKING:
    from tflkit.ir.graph import Graph, Node
    from tflkit.ir.op import Op

type Operand = Value | Array | np.generic | float | Dim | Sequence[Any]
"""A tensor, or plain data that stands for a constant one."""

NOTATION: dict[str, Callable[..., Value]] = {}
"""What `+`, `[]` and the like build. `tflkit.emit` fills it in, since the IR knows no particular op."""

_LARGEST_COMPARED_BY_CONTENT = 16 << 10
_MOST_ENTRIES = 1 << 17


def _operator(symbol: str, *, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    if reflected:
        return lambda self, other: NOTATION[symbol](other, self)
    return lambda self, other: NOTATION[symbol](self, other)


class Value:
    """A graph's input or a node's result. As a pattern, `Value(op, inputs)` looks at the node that made it."""

    __slots__ = ("graph", "known", "name", "node", "stored", "type", "users")
    __match_args__ = ("op", "inputs")
    __array_ufunc__ = None  # so that `array * value` comes to us

    def __init__(self, type: Type, name: str = "", graph: Graph | None = None, node: Node | None = None) -> None:
        self.type = type
        self.name = name
        self.graph = graph  # None for a constant, which any graph may use
        self.node = node
        self.users: dict[Node, int] = {}  # with the number of uses by each; not kept for constants
        self.known: Array | None = None  # of a short integer tensor: an int, a Dim or None for each element
        self.stored: Any = None  # what a `.tflite` source says of it beyond its type, to be written again

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else type(self).__name__} {self.name!r}: {self.type}>"

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def quantization(self) -> Quantization | None:
        return self.type.quantization

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> Size:
        return dims.product(self.type.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take when every unknown is 1, or just large enough to leave some."""
        sizes = (max(dims.smallest(size), 1) if isinstance(size, Dim) else size for size in self.type.shape)
        return (math.prod(sizes) * bit_width(self.dtype) + 7) // 8

    @property
    def is_float(self) -> bool:
        return is_float(self.type.dtype)

    @property
    def is_static(self) -> bool:
        return Dim not in map(type, self.type.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        return tuple(self.static_size(axis) for axis in range(self.rank))

    def static_size(self, axis: int) -> int:
        size = self.shape[axis]
        if isinstance(size, Dim):
            raise ConversionError(f"it needs a fixed size on axis {axis} of {self.type}; give shapes with --input")
        return size

    def axis(self, axis: int) -> int:
        """`axis` counted from the front."""
        return normalized_axis(axis, self.rank)

    @property
    def op(self) -> Op | None:
        return self.node.op if self.node else None

    @property
    def inputs(self) -> Sequence[Value]:
        return self.node.inputs if self.node else ()

    @property
    def producer(self) -> Node:
        assert self.node
        return self.node

    @property
    def used_once(self) -> bool:
        """Being an output of the graph counts as a use."""
        return len(self.users) == 1 and 1 in self.users.values()

    @property
    def key(self) -> Hashable:
        """Values with equal keys hold the same data."""
        return self

    @property
    def storage(self) -> Hashable:
        """Equal for constants that are the same stored bytes, even if their shapes differ."""
        return self

    @property
    def array(self) -> Array:
        """The contents, for callers that can do nothing with a computed tensor."""
        raise ConversionError(f"it needs {self.name!r} to be constant; pin that with --const, or shapes with --input")

    def ints(self) -> list[int]:
        return [int(element) for element in self.array.flat]

    def item(self) -> Any:
        return self.array.item()

    def entries(self) -> list[Size | None]:
        """What is known of each element of a short integer tensor."""
        if self.known is not None:
            return cast("list[Size | None]", self.known.ravel().tolist())
        if (count := math.prod(self.static_shape)) > _MOST_ENTRIES:
            raise ConversionError(f"it needs a short list of sizes or axes, not {self.type}")
        return [None] * count

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __and__, __or__ = _operator("&"), _operator("|")

    def __neg__(self) -> Value:
        return NOTATION["neg"](self)

    def __invert__(self) -> Value:
        return NOTATION["~"](self)

    def __getitem__(self, index: Any) -> Value:
        return NOTATION["[]"](self, index)

    __iter__ = None  # indexing must not make a tensor look like a sequence


class Const(Value):
    """A tensor whose contents are known. Reading `array` may map a file or do arithmetic, so check sizes first."""

    __slots__ = ("_key", "data")

    def __init__(self, data: Data, name: str = "", quantization: Quantization | None = None) -> None:
        super().__init__(Type(data.dtype, data.shape, quantization), name)
        self.data = data
        self._key: Hashable = None

    @property
    def array(self) -> Array:
        return load(self.data)

    def parts(self) -> Iterator[Array]:
        """The contents, cut along the first axis if that spares computing them all at once."""
        yield self.array

    @property
    def nbytes(self) -> int:
        return (math.prod(self.data.shape) * bit_width(self.data.dtype) + 7) // 8

    @property
    def key(self) -> Hashable:
        if self._key is None and self.nbytes <= _LARGEST_COMPARED_BY_CONTENT:
            self._key = (self.type, tuple(self.array.flat) if self.dtype == STRING else self.array.tobytes())
        return self._key or self

    def entries(self) -> list[Size | None]:
        return list(self.ints())

    def is_all(self, number: float) -> bool:
        if self.quantization or self.size == 0:
            return False
        array = self.array
        return bool(array.flat[0] == number and (array == number).all())


class Sizes(Value):
    """A short integer tensor of ints and `Dim`s. It becomes nodes only if some op has to read it at run time."""

    __slots__ = ()

    def __init__(self, known: Array, dtype: DType) -> None:
        super().__init__(Type(dtype, known.shape), "sizes")
        self.known = known


class State(Value):
    """A tensor that a fused recurrent kernel updates in place. It starts as zeros and lasts between calls."""

    __slots__ = ()


ABSENT = Value(Type(FLOAT32, (0,)), "absent")
"""Stands in a node's inputs for an optional one that is left out."""


def as_value(operand: Operand, dtype: DType | None = None) -> Value:
    """Make a tensor of plain data. Without `dtype`, Python's numbers become float32 or int32."""
    if isinstance(operand, Value):
        return operand
    array = np.asarray(operand)
    if array.dtype == object and Dim in map(type, array.flat):
        return Sizes(array, INT32 if dtype is None else dtype)
    if dtype is None and not isinstance(operand, np.ndarray | np.generic):
        dtype = INT32 if array.dtype.kind == "i" or not array.size else FLOAT32 if array.dtype.kind == "f" else None
    if dtype == STRING and array.size and array.dtype.kind in "biufc":
        raise ConversionError("it takes numbers, not strings")
    array = array if dtype is None else array.astype(dtype, copy=False)
    if array.dtype == STRING and not all(isinstance(element, bytes | str) for element in array.flat):
        raise ConversionError("it is given something that is no tensor")
    return Const(array)


def normalized_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ConversionError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank
