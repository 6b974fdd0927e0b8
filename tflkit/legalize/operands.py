"""What flows along the edges of a source graph while it is lowered."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tflkit import emit
from tflkit.errors import ConversionError
from tflkit.ir import Const, DType, Value
from tflkit.ir.dtypes import FLOAT32, FLOAT64, dtype_name
from tflkit.legalize.rules import load_families
from tflkit.readers.records import Port


class Abstract:
    """Something that is a Python object while lowering and no tensor in the file, such as a variable or a list."""

    description = "object"
    mutable = False  # an op that takes it may change it

    def as_tensor(self) -> Value:
        """What an op gets that has no rule for this kind of operand."""
        raise ConversionError(f"it cannot take a {self.description}")

    def as_output(self, dtype: DType | None) -> Value:
        return self.as_tensor()

    def parts(self) -> Sequence[Value]:
        """The tensors that carry it through a branch or a loop."""
        return ()

    def with_parts(self, parts: Sequence[Value]) -> Abstract:
        return self

    def widened(self, other: Abstract) -> Abstract:
        """This in a form whose parts could also hold `other`, which is of its class. Itself if it has that form."""
        if other is not self:
            raise ConversionError(f"it chooses a {self.description} while the model runs")
        return self

    def initialize(self) -> None:
        """For a resource, build what has to run once before any signature does."""


class Asset(Abstract):
    """The path of a file that belongs to the model. No other file is ever opened on a model's behalf."""

    description = "file name"

    def __init__(self, paths: Mapping[Port, Path], port: Port) -> None:
        self._paths, self._port = paths, port

    @property
    def path(self) -> Path:
        return self._paths[self._port]


type Lowered = Value | Abstract


def carried(value: Value) -> Lowered:
    """A source tensor as rules expect it: every float is float32, which is all that the kernels compute in.

    A float64 constant waits until it meets a computed tensor, so that constant expressions keep their precision.
    A complex tensor becomes a pair of real ones.
    """
    if value.dtype.kind == "c":
        from tflkit.legalize.complex_values import Complex

        load_families(("complex_numbers",))  # ops with rules for real tensors need their complex ones now
        return Complex.of_tensor(value)
    if value.is_float and not (value.dtype == FLOAT64 and isinstance(value, Const)):
        return narrowed(value)
    return value


def narrowed(operand: Lowered) -> Value:
    value = operand if isinstance(operand, Value) else operand.as_tensor()
    return emit.cast(value, FLOAT32) if value.is_float else value


def restored(operand: Lowered, dtype: DType | None) -> Value:
    """The reverse of `carried`, for an output whose type in the source is `dtype`."""
    value = operand if isinstance(operand, Value) else operand.as_output(dtype)
    if dtype is None or not value.is_float or "float" not in dtype_name(dtype):
        return value
    return emit.cast(value, dtype)
