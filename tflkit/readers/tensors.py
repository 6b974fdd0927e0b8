"""TensorFlow's encodings of element types, shapes and tensors."""

import math
from functools import cache, partial

import numpy as np

from tflkit.errors import SourceError
from tflkit.ir.data import Data, Deferred
from tflkit.ir.dtypes import RESOURCE, STRING, VARIANT, Array, DType, dtype_name, dtype_named
from tflkit.readers.files import LARGE_BYTES
from tflkit.readers.protos import POOL, Message, damaged
from tflkit.readers.records import DeclaredShape

MAX_RANK = 32
MAX_ELEMENTS = 1 << 40
MAX_PADDED_BYTES = 1 << 30  # for a tensor that is completed by repeating its last value

_DATA_TYPES = POOL.FindEnumTypeByName("tensorflow.DataType").values_by_number
_RENAMED = {"half": "float16", "float": "float32", "double": "float64"}

# The field of a TensorProto that lists the values of each type, and the NumPy type of that field's entries.
_VALUE_FIELDS = {
    "bool": ("bool_val", "?"),
    "int64": ("int64_val", "i8"),
    "uint32": ("uint32_val", "u4"),
    "uint64": ("uint64_val", "u8"),
    "float16": ("half_val", "u2"),
    "bfloat16": ("half_val", "u2"),
    "float32": ("float_val", "f4"),
    "float64": ("double_val", "f8"),
    "complex64": ("scomplex_val", "f4"),
    "complex128": ("dcomplex_val", "f8"),
}


@cache
def decode_dtype(number: int) -> DType:
    """A reference type becomes the type that it refers to, and a quantized type its plain integer."""
    if not number or number not in _DATA_TYPES:
        raise SourceError(f"The model uses element type number {number}, which tflkit does not know. Use another type.")
    name = _DATA_TYPES[number].name.removeprefix("DT_").removesuffix("_REF").removeprefix("Q").lower()
    return dtype_named(_RENAMED.get(name, name))


def decode_shape(shape: Message) -> DeclaredShape:
    if shape.unknown_rank:
        return None
    return tuple([dim.size if dim.size >= 0 else None for dim in shape.dim])


def decode_known_shape(shape: Message) -> tuple[int, ...]:
    """The shape of a stored tensor."""
    sizes = tuple([dim.size for dim in shape.dim])
    if shape.unknown_rank or min(sizes, default=0) < 0:
        raise damaged("a stored tensor has no definite shape")
    if len(sizes) > MAX_RANK or math.prod(filter(None, sizes)) > MAX_ELEMENTS:
        raise damaged(f"a stored tensor claims more than {MAX_RANK} dimensions or {MAX_ELEMENTS:,} elements")
    return sizes


def require_storable(dtype: DType) -> None:
    if dtype in (RESOURCE, VARIANT):
        raise SourceError(
            f"The model stores a tensor of type {dtype_name(dtype)}, which only TensorFlow can read. "
            "Export the model so that it computes this value instead."
        )


def decode_tensor(tensor: Message) -> Data:
    dtype = decode_dtype(tensor.dtype)
    shape = decode_known_shape(tensor.tensor_shape)
    require_storable(dtype)
    if not tensor.HasField("tensor_content"):
        return _from_values(_listed_values(tensor, dtype), shape)
    if math.prod(shape) * dtype.itemsize < LARGE_BYTES:
        return _from_content(tensor, dtype, shape)
    return Deferred(dtype, shape, partial(_from_content, tensor, dtype, shape))


def _from_content(tensor: Message, dtype: DType, shape: tuple[int, ...]) -> Array:
    content = tensor.tensor_content
    if not content:
        return _from_values(_listed_values(tensor, dtype), shape)
    if dtype == STRING:
        lengths, start = read_varints(content, math.prod(shape))
        return split_strings(content[start:], lengths).reshape(shape)
    if len(content) != math.prod(shape) * dtype.itemsize:
        raise damaged(f"a {dtype_name(dtype)} constant of shape {list(shape)} holds {len(content)} bytes")
    return np.frombuffer(content, dtype).reshape(shape)


def _listed_values(tensor: Message, dtype: DType) -> Array:
    name = dtype_name(dtype)
    if dtype == STRING:
        return np.array(list(tensor.string_val), STRING)
    if name in _VALUE_FIELDS:
        field, entry_type = _VALUE_FIELDS[name]
        entries = np.array(list(getattr(tensor, field)), "i4" if field == "half_val" else entry_type)
        if dtype.kind == "c" and len(entries) % 2:
            raise damaged("a complex constant lacks an imaginary part")
        return entries.astype(entry_type, copy=False).view(dtype)
    if name.startswith("float"):
        return np.frombuffer(tensor.float8_val, dtype)
    return np.array(list(tensor.int_val), np.int32).astype(dtype, copy=False)


def _from_values(values: Array, shape: tuple[int, ...]) -> Array:
    """The last value repeats to fill the shape, and no values at all stand for zeros."""
    size = math.prod(shape)
    if len(values) >= size:
        return values[:size].reshape(shape)
    if size * values.itemsize > MAX_PADDED_BYTES:
        raise SourceError(
            f"A constant of {len(values)} values claims the shape {list(shape)}, which is past the limit of "
            f"{MAX_PADDED_BYTES:,} bytes. If the model is not damaged, build that tensor with `tf.fill`."
        )
    if not len(values):
        values = np.array([b"" if values.dtype == STRING else 0], values.dtype)
    if len(values) == 1:
        splat = np.broadcast_to(values.reshape(()), shape)
        return splat if splat.nbytes >= LARGE_BYTES else splat.copy()
    return np.pad(values, (0, size - len(values)), mode="edge").reshape(shape)


def read_varints(encoded: bytes, count: int, position: int = 0) -> tuple[list[int], int]:
    """Read `count` base-128 integers. Returns them, and the position after the last."""
    numbers: list[int] = []
    number = shift = 0
    while len(numbers) < count:
        if position >= len(encoded) or shift > 63:
            raise damaged("a stored length is cut short or garbled")
        byte = encoded[position]
        position += 1
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    return numbers, position


def split_strings(joined: bytes, lengths: list[int]) -> Array:
    if sum(lengths) != len(joined):
        raise damaged("the lengths in a string tensor do not add up")
    strings = np.empty(len(lengths), STRING)
    start = 0
    for index, length in enumerate(lengths):
        strings[index] = joined[start : start + length]
        start += length
    return strings
