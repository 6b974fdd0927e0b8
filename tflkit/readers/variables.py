"""The saved values of variables. A variable's name is not its checkpoint key: the model's restore op pairs them."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tflkit.errors import SourceError
from tflkit.ir.data import Data, Deferred, load
from tflkit.ir.dtypes import STRING, Array, dtype_name
from tflkit.readers.checkpoint import WHOLE, Checkpoint, Extents
from tflkit.readers.lazy import LazyMapping
from tflkit.readers.protos import damaged
from tflkit.readers.records import Function, Port, Program, Record

_ASSIGNMENTS = {"Assign", "AssignVariableOp"}
_TABLE_IMPORTS = {"LookupTableImport", "LookupTableImportV2"}
_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}


class _Scope(NamedTuple):
    """A function as it is called while restoring."""

    function: Function
    arguments: Mapping[str, Port]
    caller: _Scope | None = None


class _Origin(NamedTuple):
    """The record that makes a tensor."""

    scope: _Scope
    record: Record
    result: int


class SavedVariables(Mapping[str, Data]):
    """Values by the name of the variable's top-level record. Nothing is read until one is asked for.

    A mutable table has two: `NAME:keys` and `NAME:values`.
    """

    def __init__(self, program: Program, restore_op: str, prefix: Path) -> None:
        self._program = program
        self._restore_op = restore_op
        self._prefix = prefix
        self._listed: dict[tuple[str, str], Array] = {}

    def __getitem__(self, name: str) -> Data:
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self._prefix)

    @cached_property
    def _values(self) -> Mapping[str, Data]:
        restores = {}
        for scope, assignment in self._assignments():
            variable = _origin(scope, assignment.inputs[0])
            if variable.scope.caller is None:
                suffixes = (":keys", ":values") if assignment.op in _TABLE_IMPORTS else ("",)
                for suffix, source in zip(suffixes, assignment.inputs[1:], strict=False):
                    restores[variable.record.name + suffix] = (variable.record, scope, assignment, source)
        return LazyMapping(restores, lambda restore: self._value(*restore))

    def _assignments(self) -> Iterator[tuple[_Scope, Record]]:
        """Every assignment that the restore op runs."""
        pending = [(_Scope(self._program.graph, {}), self._restore_op)]
        seen = set()
        while pending:
            scope, name = pending.pop()
            if (scope.function.name, name) in seen or name not in scope.function.records:
                continue
            seen.add((scope.function.name, name))
            record = scope.function.records[name]
            pending += [(scope, earlier) for earlier in record.after]
            if (record.op in _ASSIGNMENTS and len(record.inputs) == 2) or (
                record.op in _TABLE_IMPORTS and record.inputs
            ):
                yield scope, record
            elif record.op in _CALLS and (function := self._program.functions.get(str(record.attrs.get("f")))):
                callee = _Scope(function, dict(zip(function.parameters, record.inputs, strict=False)), scope)
                pending += [(callee, result.node) for result in function.results]
                pending += [(callee, effect) for effect in function.effects]
            else:
                pending += [(scope, port.node) for port in record.inputs]

    def _value(self, variable: Record, scope: _Scope, assignment: Record, source: Port) -> Data:
        scope, restore, index = _origin(scope, source)
        if restore.op != "RestoreV2" or len(restore.inputs) != 3:
            raise SourceError(
                f"The variable {variable.name!r} is restored by a {restore.op!r} op, not straight from a checkpoint. "
                "Load the model in TensorFlow and save it again with the default saver, or freeze it."
            )
        key = self._string(scope, restore.inputs[1], index)
        part = self._string(scope, restore.inputs[2], index)
        value = self._checkpoint.read(key, _extents(part) if part else None)
        _check_fit(value, variable, assignment)
        return value

    def _string(self, scope: _Scope, port: Port, index: int) -> bytes:
        """One entry of a constant list of strings, which is decoded once for all the variables that share it."""
        place = (scope.function.name, port.node)
        if place not in self._listed:
            record = _origin(scope, port).record
            value = record.attrs.get("value") if record.op == "Const" else None
            if not isinstance(value, np.ndarray | Deferred) or value.dtype != STRING:
                raise damaged("its restore op does not list the names of its variables")
            self._listed[place] = load(value)
        if index >= self._listed[place].size:
            raise damaged("its restore op lists too few names")
        return bytes(self._listed[place].flat[index])


def _origin(scope: _Scope, port: Port) -> _Origin:
    """Follow a tensor back through identities and parameters."""
    identities = 0
    while True:
        if scope.caller and port.node in scope.arguments:
            scope, port, identities = scope.caller, scope.arguments[port.node], 0
            continue
        if port.node not in scope.function.records or identities > len(scope.function.records):
            raise damaged(f"nothing computes {port.node!r}, which its restore op needs")
        record = scope.function.records[port.node]
        if record.op != "Identity" or not record.inputs:
            return _Origin(scope, record, port.result)
        port = record.inputs[0]
        identities += 1


def _extents(part: bytes) -> Extents:
    """Parse the full shape and the part of it, as in "10 4 0,5:-"."""
    extents = []
    try:
        for extent in part.split()[-1].split(b":"):
            start, length = (0, WHOLE) if extent == b"-" else map(int, extent.split(b","))
            extents.append((start, length))
    except ValueError, IndexError:
        raise damaged(f"its restore op asks for the malformed part {part!r}") from None
    return extents


def _check_fit(value: Data, variable: Record, assignment: Record) -> None:
    """Catch a checkpoint that was saved from another model."""
    shape = variable.attrs.get("shape")
    validated = variable.op == "VariableV2" and assignment.attrs.get("validate_shape", True)
    fits = variable.attrs.get("dtype", value.dtype) == value.dtype
    if (validated or variable.op == "VarHandleOp") and isinstance(shape, tuple):
        fits &= len(shape) == len(value.shape)
        fits &= all(size in (None, saved) for size, saved in zip(shape, value.shape, strict=False))
    if not fits:
        raise damaged(
            f"the variable {variable.name!r} cannot hold its saved value, "
            f"{dtype_name(value.dtype)}{list(value.shape)}, so the checkpoint may belong to another model"
        )
