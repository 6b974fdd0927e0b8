"""What flows along the edges of a source graph while it is lowered."""

from typing import TypeAlias

from tflkit import emit
from tflkit.errors import ConversionError
from tflkit.ir import Const, DType, Value
from tflkit.ir.dtypes import FLOAT32, FLOAT64, dtype_name


class Abstract:
    """Something that is a Python object while lowering and no tensor in the file, such as a variable or a list."""

    description = "object"
    mutable = False  # an op that takes it may change it

    def as_tensor(self) -> Value:
        """What an op gets that has no rule for this kind of operand."""
        raise ConversionError(f"it cannot take a {self.description}")

    def as_output(self, dtype: DType | None) -> Value:
        return self.as_tensor()


Lowered: TypeAlias = Value | Abstract


def carried(value: Value) -> Lowered:
    """A source tensor as rules expect it: every float is float32, which is all that the kernels compute in.

    A float64 constant waits until it meets a computed tensor, so that constant expressions keep their precision.
    """
    if value.dtype.kind == "c":
        raise ConversionError("complex numbers are not supported")
    if value.is_float and not (value.dtype == FLOAT64 and isinstance(value, Const)):
        return narrowed(value)
    return value


def narrowed(value: Value) -> Value:
    return emit.cast(value, FLOAT32) if value.is_float else value


def restored(operand: Lowered, dtype: DType | None) -> Value:
    """The reverse of `carried`, for an output whose type in the source is `dtype`."""
    value = operand if isinstance(operand, Value) else operand.as_output(dtype)
    if dtype is None or not value.is_float or "float" not in dtype_name(dtype):
        return value
    return emit.cast(value, dtype)
