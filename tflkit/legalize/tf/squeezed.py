"""A Squeeze without axes, of a tensor with unknown sizes: the rank of its result is known only when the model runs.

The squeeze is put off for as long as ops do not mind. A Reshape ends the need for it, and at an output it is done last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import DType, Op, Value, builder
from tflkit.legalize.operands import Abstract, Lowered, restored
from tflkit.legalize.rules import lowers
from tflkit.legalize.walker import Site

_ELEMENTWISE = (
    *("Abs", "Cast", "Ceil", "Cos", "Elu", "Erf", "Exp", "Floor", "LeakyRelu", "Log", "Log1p", "LogicalNot", "Neg"),
    *("Relu", "Relu6", "Round", "Rsqrt", "Selu", "Sigmoid", "Sign", "Sin", "Softplus", "Sqrt", "Square", "Tanh"),
    *("Add", "AddV2", "ClipByValue", "Div", "Maximum", "Minimum", "Mul", "Pow", "RealDiv", "SelectV2", "Sub"),
    *("Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "LogicalAnd", "LogicalOr", "NotEqual"),
    "SquaredDifference",
)

# Without a type rule, so that no pass takes the result's declared shape for the true one.
_SQUEEZE_AT_RUN_TIME = Op(ops.SQUEEZE.name, options=ops.SQUEEZE.options, since=ops.SQUEEZE.since)


def _unknown_rank() -> ConversionError:
    return ConversionError(
        "the rank of its input depends on which sizes a Squeeze finds to be 1; give shapes with --input"
    )


@dataclass(eq=False)
class Squeezed(Abstract):
    tensor: Value  # no size of it is known to be 1
    description = "tensor of unknown rank"

    @property
    def fixed_axes(self) -> int:
        """How many of the last axes are sure to stay."""
        return len(list(takewhile(lambda size: isinstance(size, int), reversed(self.tensor.shape))))

    def as_tensor(self) -> Value:
        raise _unknown_rank()

    def as_output(self, dtype: DType | None) -> Value:
        x = restored(self.tensor, dtype)
        return builder.current().add(_SQUEEZE_AT_RUN_TIME, [x], {}, types=[x.type])[0]


@dataclass(eq=False)
class SqueezedShape(Abstract):
    of: Squeezed
    description = "shape of unknown rank"

    def as_tensor(self) -> Value:
        raise _unknown_rank()


def _tensors(operands: Sequence[Lowered]) -> list[Lowered]:
    return [operand.tensor if isinstance(operand, Squeezed) else operand for operand in operands]


def _lower_unsqueezed(site: Site, operands: Sequence[Lowered]) -> Sequence[Lowered]:
    return site.lower(site.record.op, _tensors(operands), site.record.attrs)


def _still_squeezed(site: Site, operands: Sequence[Lowered]) -> list[Lowered]:
    results = _lower_unsqueezed(site, operands)
    if not all(isinstance(result, Value) and 1 not in result.shape for result in results):
        raise _unknown_rank()
    return [Squeezed(result) if isinstance(result, Value) and not result.is_static else result for result in results]


@lowers(*_ELEMENTWISE, of=Squeezed)
def elementwise(*operands: Lowered, site: Site) -> list[Lowered]:
    first = next(operand for operand in operands if isinstance(operand, Squeezed))
    for operand in operands:
        if isinstance(operand, Squeezed):
            fits = operand.tensor.shape == first.tensor.shape
        else:
            fits = isinstance(operand, Value) and operand.rank <= first.fixed_axes
        if not fits:
            raise _unknown_rank()
    return _still_squeezed(site, operands)


@lowers("Softmax", "LogSoftmax", "TopKV2", "BiasAdd", of=Squeezed)
def along_last_axis(x: Lowered, *others: Lowered, data_format: str = "NHWC", site: Site) -> list[Lowered]:
    if not isinstance(x, Squeezed) or not x.fixed_axes or data_format != "NHWC":
        raise _unknown_rank()
    return _still_squeezed(site, [x, *others])


@lowers("ArgMax", "ArgMin", "Max", "Mean", "Min", "Prod", "Sum", of=Squeezed)
def reduction(x: Lowered, axes: Lowered, *, site: Site) -> list[Lowered]:
    """An axis that is counted from the front is sure only if it would not exist had anything been squeezed."""
    if not isinstance(x, Squeezed) or not isinstance(axes, Value):
        raise _unknown_rank()
    if x.tensor.rank - 1 in axes.ints():
        return list(_lower_unsqueezed(site, [x, axes]))
    if not all(-x.fixed_axes <= axis < 0 for axis in axes.ints()):
        raise _unknown_rank()
    return _still_squeezed(site, [x, axes])


@lowers("Reshape", "Size", of=Squeezed)
def of_any_rank(x: Lowered, *others: Lowered, site: Site) -> Sequence[Lowered]:
    if any(isinstance(other, SqueezedShape) for other in others):
        return [reshape_like(x, *others)]
    return _lower_unsqueezed(site, [x, *others])


@lowers("MatMul", of=Squeezed)
def of_matrices(*operands: Lowered, site: Site) -> Sequence[Lowered]:
    """TensorFlow fails unless these have rank 2, so a matrix has lost no axis."""
    if any(isinstance(operand, Squeezed) and operand.tensor.rank != 2 for operand in operands):
        raise _unknown_rank()
    return _lower_unsqueezed(site, operands)


@lowers("Shape", of=Squeezed)
def shape_of(x: Squeezed) -> SqueezedShape:
    """Only a Reshape can read it, so its type does not matter."""
    return SqueezedShape(x)


@lowers("Reshape", of=SqueezedShape)
def reshape_like(x: Lowered, shape: Lowered) -> Squeezed:
    [tensor] = _tensors([x])
    if not isinstance(tensor, Value) or not isinstance(shape, SqueezedShape):
        raise _unknown_rank()
    return Squeezed(emit.reshape(tensor, shape.of.tensor.shape))


@lowers("Gather", "GatherV2", of=Squeezed)
def gather(x: Lowered, indices: Lowered, *axis: Lowered, batch_dims: int = 0, site: Site) -> list[Lowered]:
    """As in `tf.gather(boxes, tf.squeeze(tf.where(mask)))`. The other sizes must be sure not to be 1."""
    if not isinstance(x, Value) or not isinstance(indices, Squeezed) or batch_dims:
        raise _unknown_rank()
    [result] = _still_squeezed(site, [x, indices, *axis])
    if isinstance(result, Squeezed) and _unknown_sizes(result) != _unknown_sizes(indices):
        raise _unknown_rank()
    return [result]


def _unknown_sizes(x: Squeezed) -> int:
    return sum(not isinstance(size, int) for size in x.tensor.shape)
