"""From the bytes of a `.tflite` file to records. No weight is read."""

import graphlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tflkit.errors import SourceError
from tflkit.flatbuffer import IDENTIFIER, SCHEMA_VERSION
from tflkit.flatbuffer.archive import find_archive
from tflkit.flatbuffer.decoding import Content, Damage, Decoder, Span, Table
from tflkit.flatbuffer.options import callees_in, member_names
from tflkit.flatbuffer.records import (
    ModelRecord,
    OperatorRecord,
    QuantizationRecord,
    SignatureRecord,
    SubgraphRecord,
    TensorRecord,
)
from tflkit.generated import tflite
from tflkit.ir.paging import map_file
from tflkit.readers.files import opened, refuse_lfs_pointer

LARGEST_RANK = 32
DEEPEST_CALLS = 64
MOST_CALLS = 1_000_000

_SPARSE_INDEX_BYTES = {tflite.SparseIndexVector.Int32Vector: 4, tflite.SparseIndexVector.Uint16Vector: 2}


def parse_file(path: Path) -> ModelRecord:
    """The file stays mapped for as long as the records, or any weight from them, are in use."""
    with opened(path) as file:
        is_empty = not os.fstat(file.fileno()).st_size
        content: Content = b"" if is_empty else map_file(file.fileno())
    return parse(content, str(path), path)


def parse(content: Content, name: str, path: Path | None = None) -> ModelRecord:
    refuse_lfs_pointer(name, content[:64])
    if content[4:8] != IDENTIFIER:
        problem = "is not a .tflite model" if len(content) else "is empty"
        raise SourceError(f"{name!r} {problem}. Give a file that `tflkit convert` or another converter wrote.")
    with reporting_damage(name):
        return _model(Decoder(content), name, path)


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except Damage as damage:
        raise SourceError(f"{name!r} is damaged: {damage}. Copy or export the model again.") from None


def _model(decoder: Decoder, name: str, path: Path | None) -> ModelRecord:
    root = decoder.root()
    if (version := root.number(0, "I")) != SCHEMA_VERSION:
        raise Damage(f"its schema version is {version}, where runtimes take only {SCHEMA_VERSION}")
    stored = [(table.span(0), _outside(table, 1)) for table in root.tables(4)]
    buffers = [outside or inline for inline, outside in stored] or [Span()]
    opcodes = [_opcode(table) for table in root.tables(1)]
    subgraphs = [_subgraph(table, buffers, opcodes) for table in root.tables(2)]
    if not subgraphs:
        raise Damage("it has no subgraph")
    custom_options = [operator.custom_options for subgraph in subgraphs for operator in subgraph.operators]
    return ModelRecord(
        name=name,
        path=path,
        content=decoder.content,
        description=root.text(3),
        opcodes=opcodes,
        subgraphs=subgraphs,
        callees_first=_callees_first(subgraphs),
        signatures=[_signature(table, subgraphs) for table in root.tables(7)],
        buffers=buffers,
        has_outside_buffers=any(outside for _, outside in stored),
        metadata={table.text(0): _at(buffers, table.number(1, "I"), "buffer") for table in root.tables(6)},
        unnamed_metadata=[buffers[index] for index in root.numbers(5, "i") if 0 <= index < len(buffers)],
        strings=sorted(decoder.strings),
        external_groups=[table.unpacked(tflite.ExternalBufferGroupT) for table in root.tables(8)],
        external_buffers=[table.unpacked(tflite.ExternalBufferT) for table in root.tables(9)],
        archive=find_archive(decoder.content, after=max(span.end for span in buffers + custom_options)),
    )


def _outside(table: Table, slot: int) -> Span | None:
    """Bytes behind the FlatBuffer, given by an offset in `slot` and a size in the next."""
    offset = table.number(slot, "Q")
    return table.decoder.span(offset, table.number(slot + 1, "Q")) if offset > 1 else None


def _opcode(table: Table) -> tuple[str, int, str]:
    code = max(table.number(0, "b"), table.number(3, "i"), 0)
    return member_names(tflite.BuiltinOperator).get(code, f"BUILTIN_{code}"), table.number(2, "i", 1), table.text(1)


def _subgraph(table: Table, buffers: Sequence[Span], opcodes: Sequence[tuple[str, int, str]]) -> SubgraphRecord:
    tensors = [_tensor(each, buffers) for each in table.tables(0)]
    operators = [_operator(each, opcodes) for each in table.tables(3)]
    inputs, outputs = table.numbers(1, "i"), table.numbers(2, "i")
    _check_indices([*inputs, *outputs], tensors)
    for operator in operators:
        indices = (*operator.inputs, *operator.outputs, *operator.intermediates)
        _check_indices([index for index in indices if index != -1], tensors)
    for tensor in tensors:
        if tensor.quantization.details:
            _check_indices(tensor.quantization.companions.values(), tensors)
    return SubgraphRecord(table.text(4), tensors, inputs, outputs, operators)


def _tensor(table: Table, buffers: Sequence[Span]) -> TensorRecord:
    name, shape, signature = table.text(3), table.numbers(0, "i"), table.numbers(7, "i")
    if max(len(shape), len(signature)) > LARGEST_RANK:
        raise Damage(f"the tensor {name!r} has more than {LARGEST_RANK} axes")
    quantization, sparsity = table.table(4), table.table(6)
    return TensorRecord(
        name=name,
        type_code=table.number(1, "b"),
        shape=shape,
        signature=signature if len(signature) == len(shape) else (),
        has_rank=bool(shape or table.number(8, "?")),
        data=_at(buffers, table.number(2, "I"), "buffer"),
        quantization=_quantization(quantization)
        if quantization and any(quantization.offsets)
        else QuantizationRecord(),
        is_variable=bool(table.number(5, "?")),
        sparsity=sparsity and sparsity.unpacked(tflite.SparsityParametersT),
        variants=[each.unpacked(tflite.VariantSubTypeT) for each in table.tables(9)] if table.field(9) else (),
        external_buffer=table.number(10, "I"),
        sparse_indices=list(_sparse_indices(sparsity)) if sparsity else (),
    )


def _sparse_indices(sparsity: Table) -> Iterator[Span]:
    for dimension in sparsity.tables(2):
        for slot in (2, 4):
            if vector := dimension.table(slot + 1):
                yield vector.span(0, _SPARSE_INDEX_BYTES.get(dimension.number(slot, "B"), 1))


def _quantization(table: Table) -> QuantizationRecord:
    details_type, details = table.number(4, "B"), table.table(5)
    kind = member_names(tflite.QuantizationDetails).get(details_type) if details_type else None
    return QuantizationRecord(
        minimums=table.numbers(0, "f"),
        maximums=table.numbers(1, "f"),
        scales=table.numbers(2, "f"),
        zero_points=table.numbers(3, "q"),
        axis=table.number(6, "i"),
        details_type=details_type if details else 0,
        details=details.unpacked(getattr(tflite, f"{kind}T")) if details and kind else None,
        spans=(table.span(0, 4), table.span(1, 4), table.span(2, 4), table.span(3, 8)),
    )


def _operator(table: Table, opcodes: Sequence[tuple[str, int, str]]) -> OperatorRecord:
    op, version, custom_code = _at(opcodes, table.number(0, "I"), "opcode")
    union, slot = (2, 11) if table.number(11, "B") else (1, 3)
    options_type = (union, table.number(slot, "B"))
    options = table.table(slot + 1) if options_type[1] else None
    return OperatorRecord(
        op=op,
        version=version,
        inputs=table.numbers(1, "i"),
        outputs=table.numbers(2, "i"),
        intermediates=table.numbers(8, "i"),
        mutated_inputs=table.numbers(7, "?"),
        options_type=options_type,
        options=options,
        custom_code=custom_code,
        custom_options=_outside(table, 9) or table.span(5),
        callees=callees_in(options_type, options) if options else (),
    )


def _signature(table: Table, subgraphs: Sequence[SubgraphRecord]) -> SignatureRecord:
    index = table.number(4, "I")
    inputs, outputs = ({each.text(0): each.number(1, "I") for each in table.tables(slot)} for slot in (0, 1))
    _check_indices([*inputs.values(), *outputs.values()], _at(subgraphs, index, "subgraph").tensors)
    return SignatureRecord(table.text(2), index, inputs, outputs)


def _callees_first(subgraphs: Sequence[SubgraphRecord]) -> list[int]:
    callees = [[callee for operator in each.operators for callee in operator.callees] for each in subgraphs]
    _check_indices([callee for each in callees for callee in each], subgraphs, "subgraph")
    try:
        order = list(graphlib.TopologicalSorter(dict(enumerate(callees))).static_order())
    except graphlib.CycleError:
        raise Damage("a subgraph calls itself") from None
    depths, calls = [0] * len(order), [0] * len(order)
    for index in order:
        depths[index] = max((depths[callee] + 1 for callee in callees[index]), default=0)
        calls[index] = sum(calls[callee] + 1 for callee in callees[index])
        if depths[index] > DEEPEST_CALLS or calls[index] > MOST_CALLS:
            raise Damage(f"its subgraphs nest over {DEEPEST_CALLS} deep, or make over {MOST_CALLS:,} calls")
    return order


def _at[Item](items: Sequence[Item], index: int, kind: str) -> Item:
    if not 0 <= index < len(items):
        raise Damage(f"it refers to {kind} {index}, but has {len(items)}")
    return items[index]


def _check_indices(indices: Iterable[int], items: Sequence[object], kind: str = "tensor") -> None:
    for index in indices:
        _at(items, index, kind)
