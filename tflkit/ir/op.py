"""What the IR knows of an op: a type rule, perhaps a kernel, and traits for passes to ask about."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from tflkit.ir import builder
from tflkit.ir.dtypes import INT8, INT16, DType
from tflkit.ir.types import Type

if TYPE_CHECKING:
    from tflkit.ir.graph import Node
    from tflkit.ir.values import Operand, Value

type Condition = DType | tuple[DType, ...] | Callable[[Node], object]
"""A test on a node. A bare type is a test on its first data input."""


class Scaling(Enum):
    """How the result of an op's integer kernel may be quantized."""

    SHARED = auto()  # exactly as its data inputs are
    FREE = auto()


class FixedRange(NamedTuple):
    """The kernel's int8 result always has this scale and zero point."""

    scale: float
    zero_point: int


class AxisRoles(NamedTuple):
    """Where an op that works in any layout names axes, so that it can be moved to another layout."""

    option: str | None = None  # an option that holds one axis
    axes: int | None = None  # an input that lists axes
    rows: tuple[int, ...] = ()  # inputs that have one row for each axis


@dataclass(eq=False, repr=False)
class Op:
    """One TFLite builtin. Calling it adds a node to the graph being built, or folds it to a constant."""

    name: str
    infer: Callable[..., Type | Sequence[Type]] | None = None  # None for an opaque op, which is never rewritten
    kernel: Callable[..., Any] | None = None  # NumPy's version, given the same arguments as `infer`
    options: str | None = None  # its table in the schema

    since: str = "1.5"  # the first release of the runtime that has it
    versions: Mapping[int, tuple[str, Condition]] = field(default_factory=dict)  # later ones: release, when needed
    dtypes: Collection[DType] | None = None  # what the kernel takes as unquantized data; None for anything
    max_rank: int | None = None  # for an elementwise op, this binds only when it broadcasts

    data: slice = field(default_factory=lambda: slice(1))  # the inputs that share one type, unlike axes or indices
    elementwise: bool = False
    commutative: bool = False
    moves_data: bool = False  # every element of a result is a copy of a data element
    reshapes: bool = False  # and they stay in order
    on_sizes: bool = False  # the kernel also works on `Dim`s
    layout: AxisRoles | None = None
    fuses_activation: bool = False
    weight_axis: int | None = None  # a layer with weights (input 1) and a bias (its last input): their output axis
    scaling: Scaling | FixedRange | None = None  # None if it has no integer kernel
    scaled_dtypes: Collection[DType] = (INT8, INT16)  # the quantized types that such a kernel takes
    stateful: bool = False  # two runs on equal inputs may differ
    writes: bool = False  # it must run even if nothing uses its results

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *inputs: Operand | None, **options: Any) -> Value:
        [result] = builder.current().add(self, inputs, options)
        return result

    def results(self, *inputs: Operand | None, **options: Any) -> Sequence[Value]:
        """Like a call, for an op with any number of results."""
        return builder.current().add(self, inputs, options)

    @cached_property
    def parameters(self) -> frozenset[str]:
        """The options that the type rule and the kernel take. Any others only pass through to the file."""
        return frozenset(keyword_names(self.infer) if self.infer else ())

    @cached_property
    def version_rules(self) -> Sequence[tuple[int, str, frozenset[DType] | Callable[[Node], object]]]:
        """`versions`, highest first, with the types as sets."""
        return [
            (version, release, test if callable(test) else frozenset(test if isinstance(test, tuple) else [test]))
            for version, (release, test) in sorted(self.versions.items(), reverse=True)
        ]

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        return getattr(self.infer, "__kwdefaults__", None) or {}


def keyword_names(function: Callable[..., Any]) -> tuple[str, ...]:
    code = function.__code__  # `inspect.signature` takes a hundred times as long
    return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
