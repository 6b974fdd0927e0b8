"""What a reader hands to the legalizer: a TensorFlow program as plain records, free of protobuf."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tflkit.ir.data import Data
from tflkit.ir.dtypes import DType

type DeclaredShape = tuple[int | None, ...] | None
"""A shape as a model declares it: None for an unknown size, or in place of the tuple for an unknown rank."""


class Port(NamedTuple):
    """One result of a record, or (as result 0) a parameter of the enclosing function."""

    node: str
    result: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.result}" if self.result else self.node


class Record(NamedTuple):
    """One TensorFlow node.

    Attributes are plain values: str, int, float, bool, a dtype, a `DeclaredShape`, tensor `Data`, a function's
    name, or a tuple of those. One that equals its default may be absent.
    """

    name: str
    op: str
    inputs: Sequence[Port]
    after: Sequence[str]  # control inputs
    attrs: Mapping[str, Any]


class Composite(NamedTuple):
    """The op that a function says it implements."""

    name: str
    attrs: Mapping[str, Any]


class Declaration(NamedTuple):
    """What a SavedModel says of a type of op."""

    results: Sequence[tuple[DType | str, str]]  # a type or its attribute, and the attribute that counts repeats
    defaults: Mapping[str, Any]

    def result_dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        attrs = {**self.defaults, **attrs}
        dtypes: list[DType] = []
        for source, count in self.results:
            given = attrs[source] if isinstance(source, str) else source
            dtypes.extend(given if isinstance(given, tuple) else [given] * (attrs[count] if count else 1))
        return dtypes


@dataclass(frozen=True, eq=False)
class Function:
    """A library function, or the top-level graph (which has records alone)."""

    name: str
    records: Mapping[str, Record]
    parameters: Sequence[str] = ()
    results: Sequence[Port] = ()
    effects: Sequence[str] = ()  # records that must run although no result needs them
    implements: Composite | None = None
    uses_xla: bool = False  # it has `jit_compile`


class Endpoint(NamedTuple):
    """An input or output of a signature."""

    port: Port
    dtype: DType | None = None
    shape: DeclaredShape = None


class Signature(NamedTuple):
    """An entry point. Both mappings are in declared order."""

    inputs: Mapping[str, Endpoint]
    outputs: Mapping[str, Endpoint]


@dataclass(frozen=True, eq=False)
class Program:
    """A whole source model. Its mappings decode an entry when it is first asked for."""

    graph: Function
    functions: Mapping[str, Function]
    signatures: Mapping[str, Signature] = field(default_factory=dict)  # a bare graph has none
    variables: Mapping[str, Data] = field(default_factory=dict)  # saved values, by the name of the variable's record
    initializers: Sequence[str] = ()  # records that run once after loading, to fill tables
    assets: Mapping[Port, Path] = field(default_factory=dict)  # tensors that hold the path of a file in the model
    declarations: Mapping[str, Declaration] = field(default_factory=dict)  # a bare graph has none
    producer: int = 0  # the GraphDef version of the TensorFlow that wrote it


def message_in(attribute: str, kind: str) -> Any:
    """Decode a string attribute that holds the protobuf message called `kind`."""
    from tflkit.readers.protos import parse  # a Keras file needs no protobuf

    return parse(kind, attribute.encode("utf-8", "surrogateescape"))
