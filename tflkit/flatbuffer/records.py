"""A `.tflite` file as plain records, just as it is stored. Every index in them has been checked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tflkit.flatbuffer.decoding import Content, Span, Table


class QuantizationRecord(NamedTuple):
    minimums: tuple[float, ...] = ()
    maximums: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    axis: int = 0
    details_type: int = 0
    details: Any = None  # an object of the bindings
    spans: tuple[Span, ...] = ()  # where the vectors are

    @property
    def companions(self) -> dict[str, int]:
        """The fields of `details` that name a tensor, as the scales of blocks do."""
        indices = {name: getattr(self.details, name, -1) for name in ("scales", "zeroPoints")}
        return {name: index for name, index in indices.items() if index >= 0}


class TensorRecord(NamedTuple):
    name: str
    type_code: int
    shape: tuple[int, ...]
    signature: tuple[int, ...] = ()  # the shape with -1 for each unknown size, if the file gives one
    has_rank: bool = True  # files from before 2022 never say so of a scalar
    data: Span = Span()
    quantization: QuantizationRecord = QuantizationRecord()
    is_variable: bool = False
    sparsity: Any = None  # an object of the bindings
    variants: Sequence[Any] = ()  # likewise
    external_buffer: int = 0
    sparse_indices: Sequence[Span] = ()

    @property
    def declared_shape(self) -> tuple[int | None, ...]:
        """With None for each unknown size."""
        return tuple(None if size < 0 else size for size in self.signature or self.shape)

    @property
    def is_constant(self) -> bool:
        return bool(self.data.size or self.external_buffer)


class OperatorRecord(NamedTuple):
    op: str  # the builtin's name; one that is newer than the schema is called BUILTIN_ and its code
    version: int
    inputs: tuple[int, ...]  # -1 for one that is left out
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    mutated_inputs: tuple[bool, ...]
    options_type: tuple[int, int]  # the union, 1 or 2, and the member's number
    options: Table | None
    custom_code: str
    custom_options: Span
    callees: tuple[int, ...]  # the subgraphs that its options name

    @property
    def label(self) -> str:
        return self.custom_code if self.op == "CUSTOM" else self.op


class SubgraphRecord(NamedTuple):
    name: str
    tensors: Sequence[TensorRecord]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: Sequence[OperatorRecord]


class SignatureRecord(NamedTuple):
    key: str
    subgraph: int
    inputs: Mapping[str, int]  # to tensors of the subgraph
    outputs: Mapping[str, int]


@dataclass(eq=False, frozen=True)
class ModelRecord:
    name: str  # for messages
    path: Path | None  # of the file that `content` maps
    content: Content
    description: str
    opcodes: Sequence[tuple[str, int, str]]  # the op, its version and its custom code
    subgraphs: Sequence[SubgraphRecord]
    callees_first: Sequence[int]  # the subgraphs, each after those that it calls
    signatures: Sequence[SignatureRecord]
    buffers: Sequence[Span]
    has_outside_buffers: bool
    metadata: Mapping[str, Span]
    unnamed_metadata: Sequence[Span]
    strings: Sequence[Span]
    external_buffers: Sequence[Any]  # objects of the bindings
    external_groups: Sequence[Any]
    archive: Span  # the appended zip

    @property
    def entries(self) -> set[int]:
        """The subgraphs that a caller can run."""
        return {0, *(signature.subgraph for signature in self.signatures)}

    @property
    def called(self) -> set[int]:
        """The subgraphs that the options of a builtin name."""
        return {callee for operator in self.operators() for callee in operator.callees}

    def bytes_at(self, span: Span) -> bytes:
        return self.content[span.start : span.end]

    def operators(self) -> Iterator[OperatorRecord]:
        return (operator for subgraph in self.subgraphs for operator in subgraph.operators)
