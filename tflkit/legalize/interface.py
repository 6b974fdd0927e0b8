"""The edges of a converted graph, where tensors have the types that the source declares."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tflkit.errors import UsageError
from tflkit.ir import Array, Builder, Const, DType, Graph, Type, Value, dims, note
from tflkit.ir.dtypes import BOOL, FLOAT32, FLOAT64, STRING, dtype_name, is_float
from tflkit.legalize.failures import Failure, Problem
from tflkit.legalize.operands import Lowered, carried
from tflkit.legalize.walker import Context, Scope
from tflkit.readers.records import DeclaredShape, Endpoint, Port, Record

# Attributes that give a node's result type, most specific first.
_TYPE_ATTRIBUTES = (
    "Tout",
    "DstT",
    "type",
    "dtype",
    "out_type",
    "output_type",
    "Treal",
    "Tcomplex",
    "Tparams",
    "element_dtype",
    "T",
    "Tidx",
)
_ALWAYS_FLOAT32 = {
    "ResizeArea",
    "ResizeBicubic",
    "ResizeBilinear",
    "CropAndResize",
    "Mfcc",
    "AudioSpectrogram",
    "ScaleAndTranslate",
}


def add_input(graph: Graph, name: str, dtype: DType, shape: DeclaredShape) -> Lowered:
    value = graph.add_input(Type(dtype, tuple(dims.unknown() if size is None else size for size in shape or ())), name)
    if shape is None:
        return Failure(Problem("The input", name, f"its rank is unknown; give its shape, as in --input {name}=1,8"))
    if dtype == FLOAT64:
        note(f"The input {name!r} is float64, but the kernels compute in float32.")
    return carried(value)


def completed(context: Context, endpoint: Endpoint) -> tuple[DType, DeclaredShape]:
    """The type and shape at which the graph is cut. An inner tensor declares none, so the part above is lowered."""
    record = context.program.graph.records[endpoint.port.node]
    if endpoint.dtype is not None:
        return endpoint.dtype, _stated_shape(record, endpoint)
    scope = Scope(Context(context.program), context.program.graph)
    with Builder(scratch := Graph("scratch")):
        for name, other in context.program.graph.records.items():
            if other.op == "Placeholder" and "dtype" in other.attrs:
                scope.fed[Port(name)] = add_input(scratch, name, other.attrs["dtype"], other.attrs.get("shape"))
        above = scope.value(endpoint.port)
    dtype = source_dtype(record, endpoint.port.result)
    if not isinstance(above, Value):
        return FLOAT32 if dtype is None else dtype, _stated_shape(record, endpoint)
    shape = tuple(size if isinstance(size, int) else None for size in above.shape)
    keeps_source_type = above.is_float and dtype is not None and is_float(dtype)
    return dtype if keeps_source_type else above.dtype, shape if endpoint.shape is None else endpoint.shape  # type: ignore[return-value]


def _stated_shape(record: Record, endpoint: Endpoint) -> DeclaredShape:
    """Early signatures give no shapes, but their nodes record them."""
    if endpoint.shape is not None:
        return endpoint.shape
    recorded: Sequence[DeclaredShape] = record.attrs.get("_output_shapes", ())[endpoint.port.result :]
    return recorded[0] if recorded else None


def source_dtype(record: Record, result: int) -> DType | None:
    """The type that the attributes suggest for a result. It is sure only of how wide a float is."""
    if record.op in _ALWAYS_FLOAT32 or ("FusedBatchNorm" in record.op and result > 0):
        return FLOAT32
    declared = next((record.attrs[name] for name in _TYPE_ATTRIBUTES if name in record.attrs), None)
    if isinstance(declared, tuple):
        declared = declared[result] if result < len(declared) else None
    return declared if isinstance(declared, np.dtype) else None


def pinned_value(name: str, value: Any, dtype: DType, shape: DeclaredShape) -> Lowered:
    return carried(Const(pinned_array(name, value, dtype, shape), name))


def pinned_array(name: str, value: Any, dtype: DType, shape: DeclaredShape) -> Array:
    """A constant of the user's, which must survive the change to the tensor's type and shape."""
    try:
        given = np.asarray(value)
        if dtype == STRING:
            array = (
                np.char.encode(given.astype(str)).astype(STRING) if given.dtype.kind != "S" else given.astype(STRING)
            )
        else:
            array = given.astype(dtype)
            if given.dtype.kind not in "biufc" or not (is_float(dtype) or np.array_equal(array, given)):
                raise ValueError(value)
        if shape is not None:
            own = (1,) * (len(shape) - array.ndim) + array.shape
            array = np.broadcast_to(array, [b if a is None else a for a, b in zip(shape, own, strict=True)])
    except ValueError, TypeError, OverflowError:
        kind = "true or false" if dtype == BOOL else dtype_name(dtype)
        fitting = f" of shape {list(shape)}" if shape else ""
        raise UsageError(f"The value {value!r} does not fit {name!r}, which is {kind}{fitting}.") from None
    return array
