"""The values that a file's tensors stand for, before any op has run."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from tflkit.errors import SourceError
from tflkit.flatbuffer.decoding import Damage
from tflkit.flatbuffer.options import dtype_of
from tflkit.flatbuffer.payloads import decode_payload, payload_size
from tflkit.flatbuffer.records import ModelRecord, SubgraphRecord, TensorRecord
from tflkit.ir import Array, Const, Quantization, State, Type, Value, dims
from tflkit.ir.data import Data
from tflkit.ir.dtypes import RESOURCE, STRING, VARIANT


class Stored(NamedTuple):
    """What `Value.stored` holds: the parts of a tensor's record that its type leaves out, for the writer."""

    record: TensorRecord
    payload: Const | None = None  # the bytes of a constant that only a kernel can read, such as a sparse one
    companions: Mapping[str, Value] = {}  # the tensors that its quantization names


class Mapped(Const):
    """A constant in a file. Tensors that share a buffer are known to be equal without reading it."""

    __slots__ = ("_place",)

    def __init__(self, data: Data, record: TensorRecord, quantization: Quantization | None = None) -> None:
        super().__init__(data, record.name, quantization)
        self._place = record.data

    @property
    def key(self) -> Hashable:
        key = super().key
        return (self._place, self.type) if key is self else key

    @property
    def storage(self) -> Hashable:
        return self._place


def declared_type(record: TensorRecord) -> Type:
    dtype = dtype_of(record.type_code)
    shape = tuple(dims.unknown() if size is None else size for size in record.declared_shape)
    stored = record.quantization
    quantization = Quantization(stored.scales, stored.zero_points, stored.axis) if stored.scales else None
    if quantization and not quantization.per_axis:
        quantization = quantization._replace(axis=0)
    return Type(VARIANT if dtype is None else dtype, shape, quantization)


def is_plain(record: TensorRecord) -> bool:
    """Whether the IR's type says all that a kernel takes from the record."""
    quantization = record.quantization
    if record.sparsity or record.external_buffer or record.variants or quantization.details_type:
        return False
    paired = not quantization.scales or len(quantization.scales) == len(quantization.zero_points)
    return paired and dtype_of(record.type_code) not in (None, VARIANT)


def given_values(model: ModelRecord, subgraph: SubgraphRecord, pinned: Mapping[int, Const]) -> dict[int, Value]:
    """Constants, state, and any other tensor that is neither an input nor an op's result. Only `Const`s are known."""
    computed = {index for operator in subgraph.operators for index in operator.outputs}
    fed = set(subgraph.inputs)
    values: dict[int, Value] = {}
    for index, record in enumerate(subgraph.tensors):
        if record.quantization.details_type and record.quantization.details is None:
            raise SourceError(f"{record.name!r} is quantized in a way that is newer than this tflkit. Upgrade tflkit.")
        if index in pinned:
            values[index] = pinned[index]
        elif record.is_variable and not record.is_constant:
            values[index] = _described(State(declared_type(record), record.name), record)
        elif index not in computed and (record.is_constant or index not in fed):
            values[index] = constant_value(model, record, may_change=index in fed)
    for index, value in values.items():
        names = subgraph.tensors[index].quantization.companions
        if not all(companion in values for companion in names.values()):
            raise Damage(f"the scales of {value.name!r} are not constant")
        if names:
            value.stored = value.stored._replace(companions={name: values[at] for name, at in names.items()})
    return values


def raw_bytes(model: ModelRecord, record: TensorRecord) -> Array:
    return np.frombuffer(model.content, np.uint8, record.data.size, record.data.start)


def constant_value(model: ModelRecord, record: TensorRecord, *, may_change: bool = False) -> Value:
    """A `Const` if the bytes are just the elements, and otherwise a value that only carries them along."""
    if record.is_constant:
        record = record._replace(signature=())
    type = declared_type(record)
    if is_plain(record) and type.dtype != RESOURCE and not may_change and min(record.shape, default=0) >= 0:
        data = _contents(raw_bytes(model, record), record, type)
        if data is not None:
            return _described(Mapped(data, record, type.quantization), record)
    value = Value(type, record.name)
    value.stored = Stored(record, Mapped(raw_bytes(model, record), record) if record.data.size else None)
    return value


def _contents(raw: Array, record: TensorRecord, type: Type) -> Data | None:
    """None if the bytes are not just the elements."""
    if not raw.size and (0 not in record.shape or record.signature):
        return None
    if type.dtype != STRING and raw.size > payload_size(type.dtype, record.shape):
        return None
    try:
        if type.dtype != STRING and raw.size < payload_size(type.dtype, record.shape):
            raise ValueError("too few bytes")
        return decode_payload(raw, type.dtype, record.shape) if raw.size else np.empty(record.shape, type.dtype)
    except ValueError:
        raise Damage(f"the {raw.size:,} bytes of {record.name!r} are no {type}") from None


def _described(value: Value, record: TensorRecord) -> Value:
    value.stored = Stored(record)
    return value
