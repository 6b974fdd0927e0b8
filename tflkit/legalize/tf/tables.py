"""Hash tables that are filled once, when the model is loaded."""

import math
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from tflkit import emit, ops
from tflkit.errors import ConversionError, SourceError
from tflkit.ir import Array, Const, DType, Value, as_value
from tflkit.ir.data import load
from tflkit.ir.dtypes import INT32, INT64, STRING
from tflkit.legalize.failures import Blocked
from tflkit.legalize.operands import Abstract, Asset, Lowered, narrowed
from tflkit.legalize.rules import lowers
from tflkit.legalize.walker import Context, Site
from tflkit.readers.records import DeclaredShape

_FIRST_TABLE_ID = 1 << 20  # the runtime numbers variables from 0, in the same space
_WHOLE_LINE, _LINE_NUMBER = -2, -1
_CANNOT_CHANGE = "the runtime has no table that can change; use `tf.lookup.StaticHashTable`"
_MOST_SLOTS_PER_KEY = 4  # in a table that is indexed by the key itself


class Table(Abstract):
    description = "hash table"
    mutable = True

    def __init__(self, name: str, key_dtype: DType, value_dtype: DType, context: Context) -> None:
        self.name, self.key_dtype, self.value_dtype, self.context = name, key_dtype, value_dtype, context
        self._id = _FIRST_TABLE_ID + len(context.resources)
        self._contents: tuple[Array, Array] | None = None
        self.is_saved = False
        self._hashed = False  # the file needs the runtime's own table

    def fill(self, keys: Array, values: Array) -> None:
        if self._contents is not None and (self.is_saved or not self.context.loading):
            raise ConversionError(f"it changes the table {self.name!r}")
        rows = values.reshape(keys.size, *values.shape[keys.ndim :])
        keys, first = np.unique(keys.ravel(), return_index=True)
        self._contents = keys, rows[first]

    def contents(self) -> tuple[Array, Array]:
        """The keys in order, and their values."""
        if self._contents is None and not self.context.loading:
            twin = self.context.loaded.resources.get(self.name)
            self._contents = twin._contents if isinstance(twin, Table) else None
            if self._contents is None and self.context.loaded.lost_effects:
                raise Blocked(self.context.loaded.lost_effects)
        if self._contents is None:
            raise ConversionError(f"nothing fills the table {self.name!r}; export the model with its initializer")
        return self._contents

    def positions(self, wanted: Value) -> Value:
        """Where each of `wanted` is among the keys. One that is missing is just past them."""
        keys = self.contents()[0]
        if isinstance(wanted, Const) or not len(keys):
            known = {key: position for position, key in enumerate(keys.tolist())}
            found = [known.get(key, len(keys)) for key in wanted.array.ravel().tolist()] if known else None
            return emit.reshape(as_value(found), wanted.shape) if found else emit.zeros(wanted.shape, INT32)
        if keys.dtype == STRING:
            self._hashed = True
            return ops.HASHTABLE_FIND(self._handle(), wanted, as_value([len(keys)], INT64))
        is_dense = int(keys[-1]) - int(keys[0]) < _MOST_SLOTS_PER_KEY * len(keys)
        guess = _by_offset(keys, wanted) if is_dense else _by_bisection(keys, wanted)
        return emit.where(ops.EQUAL(emit.gather(as_value(keys), guess), wanted), guess, len(keys))

    def initialize(self) -> None:
        if self._hashed:
            keys = self.contents()[0]
            ops.HASHTABLE_IMPORT.results(self._handle(), Const(keys), Const(np.arange(len(keys), dtype=INT64)))

    def _handle(self) -> Value:
        return ops.HASHTABLE(table_id=self._id, key_dtype=STRING, value_dtype=INT64)


def _by_offset(keys: Array, wanted: Value) -> Value:
    slots = np.zeros(keys[-1] - keys[0] + 1, INT32)
    slots[keys - keys[0]] = np.arange(len(keys))
    return emit.gather(as_value(slots), emit.clip(wanted, keys[0], keys[-1]) - keys[0])


def _by_bisection(keys: Array, wanted: Value) -> Value:
    """The position of the last key that is not above each wanted one, or 0."""
    table, low, remaining = as_value(keys), as_value(0), len(keys)
    while remaining > 1:
        middle = low + remaining // 2
        low = emit.where(emit.gather(table, middle) <= wanted, middle, low)
        remaining -= remaining // 2
    return low


@lowers("HashTable", "HashTableV2")
def hash_table(*, key_dtype: DType, value_dtype: DType, shared_name: str = "", site: Site) -> Abstract:
    name, context = shared_name or site.record.name, site.context
    if name not in context.resources:
        context.resources[name] = Table(name, key_dtype, value_dtype, context)
    return context.resources[name]


@lowers("MutableHashTable", "MutableHashTableV2", "MutableHashTableOfTensorsV2", "MutableDenseHashTableV2")
def saved_table(
    *free_keys: Value, key_dtype: DType, value_dtype: DType, value_shape: DeclaredShape = (), site: Site
) -> Abstract:
    """A mutable table that is only read holds what was saved. A dense one also saves its free slots."""
    name, context = site.record.name, site.context
    if name not in context.resources:
        saved = context.program.variables
        if f"{name}:keys" not in saved or value_shape is None or any(key.rank for key in free_keys):
            raise ConversionError(_CANNOT_CHANGE)
        keys, values = load(saved[f"{name}:keys"]).ravel(), load(saved[f"{name}:values"])
        is_used = ~np.isin(keys, np.array([key.item() for key in free_keys], keys.dtype))
        context.resources[name] = table = Table(name, key_dtype, value_dtype, context)
        table.fill(keys[is_used], values.reshape(len(keys), *as_value(value_shape).ints())[is_used])
        table.is_saved = True
    if not context.loading and context.loaded.lost_effects:  # an initializer may have changed it
        raise Blocked(context.loaded.lost_effects)
    return context.resources[name]


@lowers("LookupTableInsert", "LookupTableInsertV2", "LookupTableRemoveV2", of=Table, writes=True)
def change(table: Table, *entries: Value) -> NoReturn:
    raise ConversionError(_CANNOT_CHANGE)


@lowers("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2", of=Table, writes=True)
def fill(table: Table, keys: Value, values: Value) -> None:
    table.fill(keys.array, values.array)


@lowers("InitializeTableFromTextFile", "InitializeTableFromTextFileV2", of=Table, writes=True)
def fill_from_file(
    table: Table,
    file: Lowered,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
) -> None:
    if not isinstance(file, Asset):
        raise ConversionError("it reads a file that is not among the model's assets; export a SavedModel")
    try:
        lines = file.path.read_bytes().replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    except OSError as error:
        raise SourceError(f"The model's asset {file.path.name!r} cannot be read: {error.strerror}.") from error
    lines = lines[:vocab_size] if vocab_size > 0 else lines

    def column(index: int, dtype: DType) -> Array:
        if index == _LINE_NUMBER:
            return np.arange(offset, offset + len(lines), dtype=dtype)
        fields = lines if index == _WHOLE_LINE else [line.split(delimiter.encode())[index] for line in lines]
        return np.array(fields, STRING) if dtype == STRING else np.array(fields).astype(dtype)

    table.fill(column(key_index, table.key_dtype), column(value_index, table.value_dtype))


@lowers("LookupTableFind", "LookupTableFindV2", of=Table)
def find(table: Table, keys: Value, default: Value) -> Value:
    values, positions = table.contents()[1], table.positions(keys)
    row = values.shape[1:]
    if isinstance(default, Const) and default.size == math.prod(row):
        return emit.gather(narrowed(Const(np.concatenate([values, default.array.reshape(1, *row)]))), positions)
    found = emit.gather(narrowed(Const(np.resize(values, (len(values) + 1, *row)))), positions)
    is_found = emit.expand_dims(positions < len(values), *range(positions.rank, found.rank))
    return emit.where(is_found, found, narrowed(default))


@lowers("LookupTableSize", "LookupTableSizeV2", of=Table)
def size(table: Table) -> Value:
    return as_value(len(table.contents()[0]), INT64)


@lowers("LookupTableExport", "LookupTableExportV2", of=Table)
def export(table: Table) -> Sequence[Value]:
    return [narrowed(Const(column)) for column in table.contents()]
