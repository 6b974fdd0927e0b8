"""Ops that stay in the file for a kernel that the application registers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from tflkit import ops
from tflkit.errors import ConversionError
from tflkit.flatbuffer.options import tensor_type
from tflkit.ir import DType, Type, Value, builder, dims, note
from tflkit.ir.data import Deferred, load
from tflkit.ir.dims import Size
from tflkit.ir.dtypes import FLOAT32, is_float
from tflkit.legalize.interface import source_dtype
from tflkit.readers.records import Declaration, Record

_WAY_OUT = "give them in a --plugin rule that calls `custom_op`"


def custom_op(
    name: str,
    inputs: Sequence[Value],
    results: Iterable[tuple[Any, Iterable[Size | None]]],
    options: Mapping[str, Any] | None = None,
) -> Sequence[Value]:
    """Add a CUSTOM op. `results` has a (dtype, shape) pair for each result, with None for an unknown size."""
    types = [
        Type(np.dtype(dtype), tuple(dims.unknown() if size is None else size for size in shape))
        for dtype, shape in results
    ]
    note(f"The application must register a kernel for the custom op {name!r}.")
    encoded = {"custom_code": name, "custom_options": _flexbuffer(options or {})}
    return builder.current().add(ops.CUSTOM, inputs, encoded, types=types)


def declared_results(record: Record, declaration: Declaration | None) -> list[tuple[DType, Sequence[int | None]]]:
    """The types and shapes that the model records for a node's results."""
    shapes = record.attrs.get("_output_shapes")
    if not shapes or None in shapes:
        raise ConversionError(f"the model does not record the shapes of its results; {_WAY_OUT}")
    dtypes = declaration.result_dtypes(record.attrs) if declaration else record.attrs.get("_output_types")
    if dtypes is None:
        dtypes = [source_dtype(record, result) for result in range(len(shapes))]
        if "Tout" not in record.attrs:
            note(f"The model does not define {record.op!r}, so the types of its results follow its attributes.")
    if len(dtypes) != len(shapes) or any(dtype is None for dtype in dtypes):
        raise ConversionError(f"the model does not record the types of its results; {_WAY_OUT}")
    return list(zip(dtypes, shapes, strict=True))


def require_float32(attributes: Iterable[Any]) -> None:
    """Floats are float32 inside a converted graph, whatever an attribute would tell the kernel."""
    members = (member for value in attributes for member in (value if isinstance(value, tuple) else [value]))
    if any(isinstance(member, np.dtype) and is_float(member) and member != FLOAT32 for member in members):
        raise ConversionError("a custom op can only have floats that are float32; cast in a --plugin rule")


def _flexbuffer(options: Mapping[str, Any]) -> bytes:
    """A map in the form that kernels expect, where a list of numbers or of strings is a typed vector."""
    buffer = flexbuffers.Builder()
    with buffer.Map():
        for name in sorted(options):
            buffer.Key(name)
            value = _plain(options[name])
            if isinstance(value, list) and value and {type(member) for member in value} in ({int}, {float}, {bool}):
                buffer.TypedVectorFromElements(value)
            else:
                buffer.Add(value)
    return bytes(buffer.Finish())


def _plain(value: Any) -> Any:
    """A type becomes its number in the schema, an unknown size -1, and a tensor nested lists."""
    if isinstance(value, np.dtype):
        return tensor_type(value)
    if isinstance(value, np.ndarray | np.generic | Deferred):
        return (load(value) if isinstance(value, Deferred) else value).tolist()
    if isinstance(value, list | tuple):
        return [-1 if member is None else _plain(member) for member in value]
    return value
