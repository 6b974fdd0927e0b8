"""The table of builtins, and the words that their definitions share."""

from collections.abc import Callable, Sequence
from typing import Any

from tflkit.errors import ConversionError
from tflkit.ir import Array, Node, Op, Size, Type, Value, dims
from tflkit.ir.dtypes import FLOAT32, INT8, DType, dtype_name
from tflkit.ir.op import Scaling

BUILTINS: dict[str, Op] = {}

MOST_PARTS = 100_000  # that one op may cut a tensor into
MOST_TABLE_ENTRIES = 1 << 22

ALL_INPUTS = slice(None)
SHARED_SCALE, FREE_SCALE = Scaling.SHARED, Scaling.FREE
ONLY_INT8 = (INT8,)


def define(name: str, infer: Callable[..., Type | Sequence[Type]] | None, **traits: Any) -> Op:
    BUILTINS[name] = Op(name, infer, **traits)
    return BUILTINS[name]


def builtin(**traits: Any) -> Callable[[Callable[..., Type | Sequence[Type]]], Op]:
    """Define the builtin that the decorated function is named after. The function is its type rule."""
    return lambda infer: define(infer.__name__, infer, **traits)


def only_input(index: int) -> slice:
    return slice(index, index + 1)


def common_dtype(values: Sequence[Value]) -> DType:
    dtypes = list(dict.fromkeys(value.dtype for value in values))
    require(len(dtypes) == 1, f"its inputs mix the types {' and '.join(map(dtype_name, dtypes))}")
    return dtypes[0]


def require_small_table(entries: int) -> None:
    """For a rule that works out constants of a size that the model merely states."""
    require(
        entries <= MOST_TABLE_ENTRIES, f"it needs {entries:,} coefficients, where the limit is {MOST_TABLE_ENTRIES:,}"
    )


def require_few_parts(count: int) -> None:
    require(0 <= count <= MOST_PARTS, f"it would make {count:,} parts, where the limit is {MOST_PARTS:,}")


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ConversionError(complaint)


def sizes_in(vector: Value) -> list[Size]:
    """The elements of a vector of sizes, with a new unknown for each that only the runtime learns."""
    return [dims.unknown() if entry is None else entry for entry in vector.entries()]


def may_mean_rest(size: Size | None) -> bool:
    """Whether a computed size could come to -1, which some ops read as "all that is left"."""
    return isinstance(size, dims.Dim) and dims.may_be_negative(size)


def replaced(shape: Sequence[Size], axis: int, *sizes: Size) -> tuple[Size, ...]:
    """`shape` with `sizes` in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def in_range(indices: Array) -> Array:
    """NumPy would count negative indices from the end, where the runtime fails."""
    if (indices < 0).any():
        raise IndexError("an index is negative")
    return indices


def rank_above(rank: int) -> Callable[[Node], bool]:
    return lambda node: node.data_inputs[0].rank > rank


def option_set(*names: str) -> Callable[[Node], bool]:
    return lambda node: any(node.options.get(name) for name in names)


def input_is(index: int, *dtypes: DType) -> Callable[[Node], bool]:
    return lambda node: node.inputs[index].dtype in dtypes


def input_named(index: int, *names: str) -> Callable[[Node], bool]:
    """A test for types that are slow to import, such as int4."""
    return lambda node: dtype_name(node.inputs[index].dtype) in names


def both(first: Callable[[Node], object], second: Callable[[Node], object]) -> Callable[[Node], object]:
    return lambda node: first(node) and second(node)


def hybrid(node: Node) -> bool:
    """Float activations meet 8-bit weights."""
    return node.inputs[0].dtype == FLOAT32 and node.inputs[1].dtype == INT8


def per_axis(index: int) -> Callable[[Node], bool]:
    return lambda node: bool((quantization := node.inputs[index].quantization) and quantization.per_axis)
