"""Options and element types, between their forms in the IR and in the schema's bindings."""

import re
import struct
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import flatbuffers
import numpy as np

from tflkit.errors import ConversionError
from tflkit.flatbuffer.decoding import Table
from tflkit.generated import tflite
from tflkit.ir import DType, Graph
from tflkit.ir.dtypes import dtype_name, dtype_named

# The bindings do not say which fields hold an enumeration. In the IR, these hold the member's name.
ENUMERATIONS: dict[str, type] = {
    "combiner": tflite.CombinerType,
    "fused_activation_function": tflite.ActivationFunctionType,
    "kernel_type": tflite.LSTMKernelType,
    "mode": tflite.MirrorPadMode,
    "padding": tflite.Padding,
    "weights_format": tflite.FullyConnectedOptionsWeightsFormat,
}
_HOLDS_DTYPE = re.compile(r"output_type|.*out_type|.*_data_type|.*_dtype|quantized_bias_type")
_HOLDS_SUBGRAPHS = re.compile(r".*subgraph(_index|_indices)?|called_computations")
_UNIONS = {1: tflite.BuiltinOptions, 2: tflite.BuiltinOptions2}


class RawOptions(NamedTuple):
    """An options table that is newer than the schema, as bytes that can be placed anywhere."""

    type: tuple[int, int]
    offsets: tuple[int, ...]
    inline_size: int
    body: bytes  # from the table's start to the end of all that it may point to
    misalignment: int

    def pack(self, builder: flatbuffers.Builder) -> int:
        vtable = struct.pack(f"<{len(self.offsets) + 2}H", 2 * len(self.offsets) + 4, self.inline_size, *self.offsets)
        vtable += bytes(-(len(vtable) - self.misalignment) % 8)
        block = vtable + struct.pack("<i", len(vtable)) + self.body[4:]
        builder.Prep(8, len(block))
        return int(builder.CreateByteVector(block)) - 4 - len(vtable)


@cache
def member_names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


def tensor_type(dtype: DType) -> int:
    code: int | None = getattr(tflite.TensorType, dtype_name(dtype).upper(), None)
    if code is None:
        raise ConversionError(f"A .tflite file cannot hold {dtype_name(dtype)} tensors. Use another type there.")
    return code


def type_name(code: int) -> str:
    return member_names(tflite.TensorType).get(code, f"type {code}").lower()


@cache
def dtype_of(code: int) -> DType | None:
    """None for a type that is newer than the schema."""
    return dtype_named(type_name(code)) if code in member_names(tflite.TensorType) else None


@cache
def options_type(table: str) -> tuple[int, int]:
    """The union that has this table, and its number there."""
    return next((number, getattr(union, table)) for number, union in _UNIONS.items() if hasattr(union, table))


def table_name(type: tuple[int, int]) -> str | None:
    union, member = type
    return member_names(_UNIONS[union]).get(member) if member else None


@cache
def option_defaults(table: str) -> Mapping[str, Any]:
    return _decoded(getattr(tflite, f"{table}T")())


def decode_options(type: tuple[int, int], table: Table) -> dict[str, Any]:
    """Every field that the schema knows. One that names a subgraph holds its index."""
    name = table_name(type)
    options = _decoded(table.unpacked(getattr(tflite, f"{name}T"))) if name else {}
    table.decoder.spend(sum(len(option) for option in options.values() if isinstance(option, tuple | str)))
    return options


def is_newer_than_schema(type: tuple[int, int], table: Table) -> bool:
    name = table_name(type)
    return name is None or any(table.offsets[_slot_count(name) :])


def raw_options(type: tuple[int, int], table: Table) -> RawOptions:
    """Nothing tells a number from a pointer, so the copy is long enough for each field to be either."""
    decoder, start = table.decoder, table.position
    inline_size = max(decoder.unpack("<H", start - decoder.unpack("<i", start)[0] + 2)[0], 4)
    end = start + inline_size
    for offset in table.offsets:
        if offset and offset % 4 == 0 and offset + 4 <= inline_size:
            vector = decoder.follow(start + offset)
            if vector % 4 == 0 and vector + 4 <= decoder.size:
                count = decoder.unpack("<I", vector)[0]
                if vector + 4 + count <= decoder.size:
                    end = max(end, vector + 4 + 8 * count + 1)
    decoder.spend(min(end, decoder.size) - start)
    return RawOptions(type, table.offsets, inline_size, decoder.content[start:end], start % 8)


def callees_in(type: tuple[int, int], table: Table) -> tuple[int, ...]:
    name = table_name(type)
    if not name or not subgraph_fields(name):
        return ()
    options = decode_options(type, table)
    fields = [options[field] for field in subgraph_fields(name) if options[field] is not None]
    return tuple(index for field in fields for index in (field if isinstance(field, tuple) else (field,)))


@cache
def subgraph_fields(table: str) -> list[str]:
    return [name for name in option_defaults(table) if _HOLDS_SUBGRAPHS.fullmatch(name)]


def encode_options(table: str, options: Mapping[str, Any], index_of: Callable[[Graph], int]) -> Any:
    """An object of the bindings that can pack itself."""

    def encoded(name: str, option: Any) -> Any:
        if isinstance(option, tuple):
            return [encoded(name, member) for member in option]
        if isinstance(option, str):
            return getattr(ENUMERATIONS[name], option) if name in ENUMERATIONS else utf8(option)
        if isinstance(option, np.dtype):
            return tensor_type(option)
        return index_of(option) if isinstance(option, Graph) else option

    fields = {_camel_case(name): encoded(name, option) for name, option in options.items() if option is not None}
    return getattr(tflite, f"{table}T")(**fields)


def utf8(text: str) -> bytes:
    """A name that was no UTF-8 in its source gets its bytes back."""
    return text.encode(errors="surrogateescape")


def _decoded(binding: Any) -> dict[str, Any]:
    return {_snake_case(name): _option(_snake_case(name), field) for name, field in vars(binding).items()}


def _option(name: str, field: Any) -> Any:
    if isinstance(field, np.ndarray):
        return tuple(field.tolist())
    if isinstance(field, bytes):
        return field.decode(errors="surrogateescape")
    if name in ENUMERATIONS and field is not None:
        member = member_names(ENUMERATIONS[name]).get(field, field)
        return None if member == "NONE" else member
    if _HOLDS_DTYPE.fullmatch(name) and dtype_of(field) is not None:
        return dtype_of(field)
    return field


@cache
def _slot_count(table: str) -> int:
    builder = flatbuffers.Builder(0)
    getattr(tflite, f"{table}Start")(builder)
    return len(builder.current_vtable)


def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(map(str.capitalize, others))


@cache
def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)
