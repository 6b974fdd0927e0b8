"""The metadata FlatBuffer, to and from the JSON form that `flatc` gives it."""

import re
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import flatbuffers
import numpy as np

from tflkit.errors import SourceError, UsageError, unknown_name
from tflkit.generated import metadata as schema

type Table = dict[str, Any]

_IDENTIFIER = b"M001"
_MOST_VALUES = 1 << 22  # tables may share their parts, so a small file can stand for a huge tree

# The bindings keep no types, so these tables name those of the fields that are no single number or string.
_TABLES = {"content": "Content", "default_size": "ImageSize", "range": "ValueRange", "stats": "Stats"}
_TABLE_LISTS = {
    **dict.fromkeys(["associated_files", "vocab_file", "sentence_piece_model"], "AssociatedFile"),
    **dict.fromkeys(["process_units", "input_process_units", "output_process_units"], "ProcessUnit"),
    **dict.fromkeys(["input_tensor_metadata", "output_tensor_metadata"], "TensorMetadata"),
    **dict.fromkeys(["input_tensor_groups", "output_tensor_groups"], "TensorGroup"),
    "subgraph_metadata": "SubGraphMetadata",
    "custom_metadata": "CustomMetadata",
}
_UNIONS = {"content_properties": "ContentProperties", "options": "ProcessUnitOptions"}
_ENUMERATIONS = {
    ("AssociatedFile", "type"): "AssociatedFileType",
    ("BoundingBoxProperties", "type"): "BoundingBoxType",
    ("BoundingBoxProperties", "coordinate_type"): "CoordinateType",
    ("Content", "content_properties_type"): "ContentProperties",
    ("ImageProperties", "color_space"): "ColorSpaceType",
    ("ProcessUnit", "options_type"): "ProcessUnitOptions",
    ("ScoreCalibrationOptions", "score_transformation"): "ScoreTransformationType",
}
_OTHER_SPELLINGS = {"sentencePiece_model": "sentence_piece_model"}

# The first parser that knows each field or value.
_INTRODUCED = {
    "VOCABULARY": "1.0.1",
    **dict.fromkeys(["BertTokenizerOptions", "SentencePieceTokenizerOptions"], "1.1.0"),
    **dict.fromkeys(["input_process_units", "output_process_units"], "1.1.0"),
    **dict.fromkeys(["input_tensor_groups", "output_tensor_groups"], "1.2.0"),
    "RegexTokenizerOptions": "1.2.1",
    "AudioProperties": "1.3.0",
    "SCANN_INDEX_FILE": "1.4.0",
    "custom_metadata": "1.5.0",
}
_VERSIONED_FILES = "1.4.1"


def decode(content: bytes) -> Table:
    if content[4:8] != _IDENTIFIER:
        raise SourceError("The model's metadata is not in the TFLITE_METADATA format.")
    try:
        return _Decoder().table("ModelMetadata", schema.ModelMetadata.GetRootAs(content))
    except (struct.error, IndexError, TypeError, ValueError) as error:
        raise SourceError("The model's metadata is damaged. Write it anew with `tflkit metadata --clear`.") from error


def encode(description: Any) -> bytes:
    builder = flatbuffers.Builder()
    try:
        root = _encoded("ModelMetadata", description)
        root.minParserVersion = _parser_needed(description)
        builder.Finish(root.Pack(builder), _IDENTIFIER)
    except (struct.error, AttributeError, OverflowError, TypeError, ValueError) as error:
        raise UsageError(f"The metadata has a value of the wrong type: {error}") from error
    return bytes(builder.Output())


def file_names(description: Table) -> list[str]:
    """The associated files that the metadata refers to."""
    return list(dict.fromkeys(file.get("name", "") for file in _file_entries(description)))


def _file_entries(description: Table) -> Iterator[Table]:
    for table in _tables(description):
        for field, value in table.items():
            if _TABLE_LISTS.get(_OTHER_SPELLINGS.get(field, field)) == "AssociatedFile":
                yield from value


def _tables(description: Table) -> list[Table]:
    tables = [description]
    for table in tables:
        for value in table.values():
            tables.extend(part for part in (value if isinstance(value, list) else [value]) if isinstance(part, dict))
    return tables


def _parser_needed(description: Table) -> str:
    words = {word for table in _tables(description) for word in table}
    words |= {value for table in _tables(description) for field, value in table.items() if field.endswith("type")}
    versions = [version for word, version in _INTRODUCED.items() if word in words]
    versions += [_VERSIONED_FILES for file in _file_entries(description) if "version" in file]
    return max(versions, default="1.0.0")


def _fields(kind: str) -> dict[str, str]:
    """The names of a table's fields in the schema, and in the bindings."""
    return {re.sub("[A-Z]", r"_\g<0>", name).lower(): name for name in vars(getattr(schema, f"{kind}T")())}


def _members(enumeration: str) -> dict[str, int]:
    return {name: code for name, code in vars(getattr(schema, enumeration)).items() if not name.startswith("_")}


def _encoded(kind: str, table: Any) -> Any:
    if not isinstance(table, Mapping):
        raise UsageError(f"A {kind} in the metadata should be a JSON object, not {table!r}.")
    fields, result = _fields(kind), getattr(schema, f"{kind}T")()
    for spelling, value in table.items():
        field = str(_OTHER_SPELLINGS.get(spelling, spelling))
        if field not in fields:
            raise unknown_name(f"field of {kind}", field, fields)
        if enumeration := _ENUMERATIONS.get((kind, field)):
            value = _member(enumeration, value)
        elif field in _UNIONS:
            if not _member(_UNIONS[field], table.get(f"{field}_type", "NONE")):
                raise UsageError(f"The field {field!r} of the metadata needs {field + '_type'!r} beside it.")
            value = _encoded(table[f"{field}_type"], value)
        elif field in _TABLES:
            value = _encoded(_TABLES[field], value)
        elif field in _TABLE_LISTS:
            value = [_encoded(_TABLE_LISTS[field], member) for member in value]
        elif isinstance(value, str) and hasattr(getattr(schema, kind), f"{_accessor(fields[field])}Length"):
            raise UsageError(f"The field {field!r} of the metadata should be a list, not {value!r}.")
        setattr(result, fields[field], value)
    return result


def _member(enumeration: str, name: str) -> int:
    if name not in _members(enumeration):
        raise unknown_name(enumeration, str(name), _members(enumeration))
    return _members(enumeration)[name]


def _accessor(attribute: str) -> str:
    return attribute[0].upper() + attribute[1:]


class _Decoder:
    def __init__(self) -> None:
        self._values_left = _MOST_VALUES

    def table(self, kind: str, reader: Any) -> Table:
        table: Table = {}
        for field, attribute in _fields(kind).items():
            read = getattr(reader, _accessor(attribute))
            if length := getattr(reader, f"{_accessor(attribute)}Length", None):
                if self._spend(length()):
                    table[field] = [self._value(_TABLE_LISTS.get(field), read(at)) for at in range(length())]
            elif (value := read()) is None:
                continue
            elif enumeration := _ENUMERATIONS.get((kind, field)):
                table[field] = {code: name for name, code in _members(enumeration).items()}.get(value, value)
            elif field in _UNIONS:
                table[field] = self._union(table[f"{field}_type"], value)
            else:
                table[field] = self._value(_TABLES.get(field), value)
        return table

    def _union(self, kind: str | int, place: Any) -> Table:
        if not isinstance(kind, str) or kind == "NONE":  # from a newer schema
            return {}
        reader = getattr(schema, kind)()
        reader.Init(place.Bytes, place.Pos)
        return self.table(kind, reader)

    def _value(self, kind: str | None, value: Any) -> Any:
        if kind:
            self._spend(100)  # a table takes that much longer than a number
            return self.table(kind, value)
        if isinstance(value, bytes):
            self._spend(len(value))
            return value.decode(errors="replace")
        return float(str(np.float32(value))) if isinstance(value, float) else value  # 0.1, not 0.10000000149

    def _spend(self, count: int) -> int:
        self._values_left -= count
        if self._values_left < 0:
            raise SourceError(f"The model's metadata has more than the {_MOST_VALUES:,} values that tflkit reads.")
        return count
