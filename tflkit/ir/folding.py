"""Evaluating ops while the graph is built: on constants, and on short vectors of sizes."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflkit.errors import ConversionError
from tflkit.ir import paging
from tflkit.ir.data import Deferred
from tflkit.ir.dtypes import INT32, INT64, STRING, Array, bit_width
from tflkit.ir.types import Type
from tflkit.ir.values import ABSENT, Const, Value

if TYPE_CHECKING:
    from tflkit.ir.op import Op

_LARGEST_COMPUTED_AT_ONCE = 16 << 10
_LARGEST_GROWTH = 32 << 20  # a few bytes of Fill must not cost gigabytes here
_MOST_DEFERRED_STEPS = 32
_LONGEST_SIZES = 64


class Recipe(NamedTuple):
    op: Op
    inputs: Sequence[Value]
    options: Mapping[str, Any]


class Folded(Const):
    """A large constant that is computed when it is read. Its recipe lets a pass undo a fold that grew too much."""

    __slots__ = ("recipe", "result", "sources", "steps")

    def __init__(self, recipe: Recipe, result: int, type: Type, name: str) -> None:
        shape = tuple(size for size in type.shape if isinstance(size, int))
        super().__init__(Deferred(type.dtype, shape, partial(_evaluate, recipe, result, type)), name, type.quantization)
        self.recipe = recipe
        self.result = result
        self.sources: dict[Hashable, int] = {}  # the sizes of the stored constants that it comes from
        for value in recipe.inputs:
            self.sources |= value.sources if isinstance(value, Folded) else {value.storage: value.nbytes}
        self.steps: int = 1 + sum(value.steps for value in recipe.inputs if isinstance(value, Folded))

    @property
    def key(self) -> Hashable:
        op, inputs, options = self.recipe
        return op, tuple(value.key for value in inputs), tuple(options.items()), self.result

    def parts(self) -> Iterator[Array]:
        if self.nbytes <= paging.BLOCK_BYTES or not self.recipe.op.elementwise or not _has_whole_bytes(self):
            yield self.array
            return
        read, length = _row_reader(self, self.data.shape), self.data.shape[0]
        step = max(paging.BLOCK_BYTES // 2 * length // self.nbytes, 1)
        for start in range(0, length, step):
            yield read(slice(start, start + step))
            paging.release_pages()


def _has_whole_bytes(value: Value) -> bool:
    return value.dtype != STRING and bit_width(value.dtype) >= 8


def _row_reader(value: Value, shape: tuple[int, ...]) -> Callable[[slice], Array]:
    """Gives what some rows of an elementwise result of `shape` need of `value`."""
    if value.rank < len(shape) or value.shape[0] != shape[0]:
        whole = value.array
        return lambda rows: whole
    if isinstance(value, Folded) and value.recipe.op.elementwise:
        readers = [_row_reader(operand, shape) for operand in value.recipe.inputs]
        return lambda rows: _apply(value.recipe, [read(rows) for read in readers], value.result, value.type)
    array = value.array
    return lambda rows: paging.contiguous(array[rows])


def source_bytes(value: Value) -> int:
    return sum(value.sources.values()) if isinstance(value, Folded) else value.nbytes


def fold_constants(recipe: Recipe, types: Sequence[Type]) -> list[Value] | None:
    """The results as constants, if all the inputs are."""
    op, inputs, _ = recipe
    if not op.kernel or not all(isinstance(value, Const) or value is ABSENT for value in inputs):
        return None
    if not _kernel_knows_options(recipe) or not all(Value(type).is_static for type in types):
        return None
    scalings = {type.quantization for type in (*(value.type for value in inputs[op.data]), *types)}
    if any(value.quantization for value in inputs) or scalings != {None}:
        scaling = scalings.pop()
        if scalings or not op.moves_data or not scaling or scaling.per_axis:
            return None  # the kernel knows nothing of scales
    name = max(inputs, key=lambda value: value.nbytes).name
    results: list[Value] = []
    for index, type in enumerate(types):
        folded = Folded(recipe, index, type, name)
        if folded.nbytes > source_bytes(folded) + _LARGEST_GROWTH:
            return None
        deferred = folded.nbytes > _LARGEST_COMPUTED_AT_ONCE and folded.steps <= _MOST_DEFERRED_STEPS
        results.append(folded if deferred else Const(folded.array, name, type.quantization))
    return results


def fold_sizes(recipe: Recipe, types: Sequence[Type]) -> list[Array] | None:
    """What is known of each element of short integer results: an int, a `Dim`, or None."""
    op, inputs, options = recipe
    if not op.kernel or not (op.on_sizes or op.moves_data) or not _kernel_knows_options(recipe):
        return None
    if not all(map(_is_short, [*types, *(value.type for value in inputs)])):
        return None
    data = range(len(inputs))[op.data]
    if not all(isinstance(value, Const) for index, value in enumerate(inputs) if index not in data):
        return None
    arrays = [_partial_contents(value) if index in data else value.array for index, value in enumerate(inputs)]
    try:
        results = op.kernel(*arrays, **options)
    except TypeError, ZeroDivisionError, IndexError:
        return None  # arithmetic on an element of which nothing is known, or an error that is the runtime's to raise
    results = results if isinstance(results, list) else [results]
    return [
        np.asarray(result, object).reshape(Value(type).static_shape)
        for result, type in zip(results, types, strict=True)
    ]


def _kernel_knows_options(recipe: Recipe) -> bool:
    """It knows nothing of a fused activation, for one."""
    return recipe.options.keys() <= recipe.op.parameters


def _is_short(type: Type) -> bool:
    if type.dtype not in (INT32, INT64) or type.quantization:
        return False
    value = Value(type)
    return value.is_static and value.nbytes <= _LONGEST_SIZES * type.dtype.itemsize


def _partial_contents(value: Value) -> Array:
    return np.array(value.entries(), object).reshape(value.static_shape)


def _evaluate(recipe: Recipe, result: int, type: Type) -> Array:
    return _apply(recipe, [None if value is ABSENT else value.array for value in recipe.inputs], result, type)


def _apply(recipe: Recipe, arrays: Sequence[Array | None], result: int, type: Type) -> Array:
    op, _, options = recipe
    assert op.kernel
    try:
        with np.errstate(all="ignore"):
            results = op.kernel(*arrays, **options)
            array = np.asarray(results[result] if isinstance(results, list) else results, type.dtype)
        if type.dtype == STRING and not op.moves_data and not all(isinstance(each, bytes) for each in array.flat):
            raise TypeError("it takes no strings")
        return array
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        raise ConversionError(f"{op.name} fails on its constant inputs: {error}") from error
