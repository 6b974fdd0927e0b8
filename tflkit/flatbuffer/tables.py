"""Laying out all of a `.tflite` file but the contents of its buffers."""

import struct
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import flatbuffers
import numpy as np

from tflkit.errors import ConversionError
from tflkit.flatbuffer import ALIGNMENT, IDENTIFIER, SCHEMA_VERSION
from tflkit.flatbuffer.options import encode_options, options_type, tensor_type, utf8
from tflkit.flatbuffer.versions import OUTSIDE_BUFFERS_SINCE, latest, runtime_needed
from tflkit.generated import tflite
from tflkit.ir import ABSENT, Const, Graph, Module, Node, Quantization, Signature, State, Value, dims
from tflkit.ir.dtypes import VARIANT

if TYPE_CHECKING:
    from tflkit.flatbuffer.records import ModelRecord, QuantizationRecord
    from tflkit.flatbuffer.tensors import Stored

_LARGEST_SHORT_OPCODE = 127

# These options of a node are fields of its operator, not of the options table.
_OPERATOR_FIELDS = {"custom_code", "custom_options", "intermediates", "mutating_variable_inputs", "raw_options"}


class Tables:
    """The FlatBuffer of a module. Each buffer has room for a pointer, which the writer fills in."""

    def __init__(self, module: Module, *, outside: bool, strip: bool) -> None:
        self.buffers: list[Const] = []  # the contents of buffers 1 and up
        self.inline: set[int] = set()  # buffers that stay in the FlatBuffer, since readers of metadata look only there
        self._strip = strip
        self._builder = flatbuffers.Builder(1 << 16)
        self._shared: dict[Hashable, int] = {}
        self._buffer_indices: dict[Hashable, int] = {}
        self._opcodes: dict[tuple[str, int, str | None], int] = {}
        self._graph_indices = {graph: index for index, graph in enumerate(module.graphs())}
        self._tensor_indices: dict[Graph, dict[Hashable, int]] = {}
        self._builder.Finish(self._model(module, outside), IDENTIFIER)
        self.header: bytearray = self._builder.Output()

    def _model(self, module: Module, outside: bool) -> int:
        runtime = latest([runtime_needed(module), OUTSIDE_BUFFERS_SINCE]) if outside else runtime_needed(module)
        metadata = {**module.metadata, "min_runtime_version": runtime.encode().ljust(16, b"\0")}
        if outside:
            metadata["buffer_location"] = b"outside flatbuffers"
        subgraphs = self._table_vector(map(self._subgraph, self._graph_indices))
        signatures = self._table_vector(map(self._signature, module.signatures))
        opcodes = self._table_vector(self._opcode(*key) for key in self._opcodes)
        entries = self._table_vector(self._metadata(name, content) for name, content in metadata.items())
        carried_over = self._carried_over(module.stored) if module.stored else {}
        places = [outside and index not in self.inline for index, _ in enumerate(self.buffers, 1)]
        buffers = self._table_vector([self._table("Buffer"), *map(self._buffer, places)])
        return self._table(
            "Model",
            Version=SCHEMA_VERSION,
            OperatorCodes=opcodes,
            Subgraphs=subgraphs,
            Description=self._string(module.description),
            Buffers=buffers,
            Metadata=entries,
            SignatureDefs=signatures,
            **carried_over,
        )

    def _carried_over(self, source: ModelRecord) -> dict[str, int]:
        """The fields of a source's root that the IR has no use for."""
        fields = {}
        if source.unnamed_metadata:
            contents = map(source.bytes_at, source.unnamed_metadata)
            fields["MetadataBuffer"] = self._ints([self._bytes_index(content) for content in contents])
        if source.external_buffers:
            fields["ExternalBuffers"] = self._packed_vector(source.external_buffers)
            fields["ExternalBufferGroups"] = self._packed_vector(source.external_groups)
        return fields

    def _subgraph(self, graph: Graph) -> int:
        indices: dict[Hashable, int] = {ABSENT: -1}
        tensors: list[int] = []
        names = _Names(graph, self._strip)

        def index(value: Value) -> int:
            key = _tensor_key(value, names)
            if key not in indices:
                table = self._tensor(value, names.of(value), index)  # this may add the tensors of its scales
                indices[key] = len(tensors)
                tensors.append(table)
            return indices[key]

        inputs = [index(value) for value in graph.inputs]
        operators = [self._operator(node, index) for node in graph.schedule()]
        outputs = [index(value) for value in graph.outputs]
        self._tensor_indices[graph] = {value: index(value) for value in (*graph.inputs, *graph.outputs)}
        return self._table(
            "SubGraph",
            Tensors=self._table_vector(tensors),
            Inputs=self._ints(inputs),
            Outputs=self._ints(outputs),
            Operators=self._table_vector(operators),
            Name=self._string(graph.name),
        )

    def _tensor(self, value: Value, name: str | None, index: Callable[[Value], int]) -> int:
        shape = _default_shape(value)
        if any(size >= 1 << 31 for size in shape):
            raise ConversionError(f"{value.name!r} is {value.type}, but a .tflite file has 32-bit sizes.")
        fields = {"Shape": self._ints(shape), "HasRank": not shape}
        if name:
            fields["Name"] = self._string(name)
        if not value.is_static:
            fields["ShapeSignature"] = self._ints([size if isinstance(size, int) else -1 for size in value.shape])
        if isinstance(value, Const) and value.size:
            fields["Buffer"] = self._buffer_index(value)
        if value.quantization and (blocks := value.quantization.blocks):
            details = self._table(
                "BlockwiseQuantization", Scales=index(blocks.scales), ZeroPoints=-1, BlockSize=blocks.size
            )
            kind = tflite.QuantizationDetails.BlockwiseQuantization
            fields["Quantization"] = self._table("QuantizationParameters", Details=details, DetailsType=kind)
        elif value.quantization:
            fields["Quantization"] = self._quantization(value.quantization)
        if isinstance(value, State):
            fields["IsVariable"] = True
        fields["Type"] = tensor_type(value.dtype)
        if value.stored:
            fields |= self._stored_fields(value, value.stored, index)
        return self._table("Tensor", **fields)

    def _stored_fields(self, value: Value, stored: Stored, index: Callable[[Value], int]) -> dict[str, int]:
        """What a source's record says of the tensor beyond its type."""
        record = stored.record
        fields = {"ExternalBuffer": record.external_buffer}
        if not record.has_rank and not isinstance(value, Const):
            fields["HasRank"] = False
        if value.dtype == VARIANT:  # it also stands for types that are newer than the schema
            fields["Type"] = record.type_code
        if stored.payload:
            fields["Buffer"] = self._buffer_index(stored.payload)
        if record.sparsity:
            fields["Sparsity"] = record.sparsity.Pack(self._builder)
        if record.variants:
            fields["VariantTensors"] = self._packed_vector(record.variants)
        if record.quantization.minimums or record.quantization.maximums or record.quantization.details:
            companions = {name: index(companion) for name, companion in stored.companions.items()}
            fields["Quantization"] = self._stored_quantization(value.quantization, record.quantization, companions)
        return fields

    def _stored_quantization(
        self, current: Quantization | None, stored: QuantizationRecord, companions: dict[str, int]
    ) -> int:
        vectors = {"Min": stored.minimums, "Max": stored.maximums}
        fields = {name: self._vector(numbers, "<f4") for name, numbers in vectors.items() if numbers}
        fields |= self._scale_fields(current) if current else {"QuantizedDimension": stored.axis}
        if stored.details:
            details = type(stored.details)(**vars(stored.details) | companions)
            fields |= {"Details": details.Pack(self._builder), "DetailsType": stored.details_type}
        return self._table("QuantizationParameters", **fields)

    def _quantization(self, quantization: Quantization) -> int:
        if quantization not in self._shared:
            self._shared[quantization] = self._table("QuantizationParameters", **self._scale_fields(quantization))
        return self._shared[quantization]

    def _scale_fields(self, quantization: Quantization) -> dict[str, int]:
        return {
            "Scale": self._vector(quantization.scales, "<f4"),
            "ZeroPoint": self._vector(quantization.zero_points, "<i8"),
            "QuantizedDimension": quantization.axis,
        }

    def _operator(self, node: Node, index: Callable[[Value], int]) -> int:
        fields = {
            "Inputs": self._ints([index(value) for value in node.inputs]),
            "Outputs": self._ints([index(value) for value in node.outputs]),
        }
        opcode = (node.op.name, node.version[0], node.options.get("custom_code"))
        fields["OpcodeIndex"] = self._opcodes.setdefault(opcode, len(self._opcodes))
        if not _OPERATOR_FIELDS.isdisjoint(node.options):
            fields |= self._rare_fields(node.options, index)
        return self._table("Operator", **fields, **self._options(node))

    def _rare_fields(self, options: Mapping[str, Any], index: Callable[[Value], int]) -> dict[str, int]:
        fields = {}
        if custom_options := options.get("custom_options"):
            self._builder.Prep(ALIGNMENT, len(custom_options))
            fields["CustomOptions"] = self._builder.CreateByteVector(custom_options)
        if intermediates := options.get("intermediates"):
            fields["Intermediates"] = self._ints([index(value) for value in intermediates])
        if mutated := options.get("mutating_variable_inputs"):
            fields["MutatingVariableInputs"] = self._vector(mutated, "u1")
        return fields

    def _options(self, node: Node) -> dict[str, int]:
        if raw := node.options.get("raw_options"):
            (union, member), offset = raw.type, raw.pack(self._builder)
        elif table := node.op.options:
            options = {name: option for name, option in node.options.items() if name not in _OPERATOR_FIELDS}
            if (key := (table, *options.items())) not in self._shared:
                self._shared[key] = self._packed_options(node, table, options)
            (union, member), offset = options_type(table), self._shared[key]
        else:
            return {}
        field = "BuiltinOptions" if union == 1 else "BuiltinOptions2"
        return {field: offset, f"{field}Type": member}

    def _packed_options(self, node: Node, table: str, options: Mapping[str, Any]) -> int:
        try:
            return int(encode_options(table, options, self._graph_indices.__getitem__).Pack(self._builder))
        except (AttributeError, OverflowError, TypeError, ValueError, struct.error) as error:
            raise ConversionError(f"{node.name!r} has a setting that {node.op.name} cannot take ({error}).") from error

    def _opcode(self, name: str, version: int, custom_code: str | None) -> int:
        code = (
            int(name.removeprefix("BUILTIN_")) if name.startswith("BUILTIN_") else getattr(tflite.BuiltinOperator, name)
        )
        opcode = tflite.OperatorCodeT(
            min(code, _LARGEST_SHORT_OPCODE), custom_code and utf8(custom_code), version, code
        )
        return int(opcode.Pack(self._builder))

    def _signature(self, signature: Signature) -> int:
        graph, indices = signature.graph, self._tensor_indices[signature.graph]
        inputs = [tflite.TensorMapT(utf8(name), indices[graph.inputs[at]]) for name, at in signature.inputs.items()]
        outputs = [tflite.TensorMapT(utf8(name), indices[graph.outputs[at]]) for name, at in signature.outputs.items()]
        definition = tflite.SignatureDefT(inputs, outputs, utf8(signature.key), self._graph_indices[graph])
        return int(definition.Pack(self._builder))

    def _metadata(self, name: str, content: bytes) -> int:
        return self._table("Metadata", Name=self._string(name), Buffer=self._bytes_index(content))

    def _bytes_index(self, content: bytes) -> int:
        index = self._buffer_index(Const(np.frombuffer(content, np.uint8)))
        self.inline.add(index)
        return index

    def _buffer_index(self, constant: Const) -> int:
        if constant.key not in self._buffer_indices:
            self.buffers.append(constant)
            self._buffer_indices[constant.key] = len(self.buffers)
        return self._buffer_indices[constant.key]

    def _buffer(self, outside: bool) -> int:
        """Any value but the default reserves a field's place."""
        return self._table("Buffer", Offset=1, Size=1) if outside else self._table("Buffer", Data=self._ints([]))

    def _table(self, name: str, **fields: Any) -> int:
        start, adders = _bindings(name, *fields)
        start(self._builder)
        for add, value in zip(adders, fields.values(), strict=True):
            add(self._builder, value)
        return int(self._builder.EndObject())

    def _table_vector(self, tables: Iterable[int]) -> int:
        offsets = list(tables)
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _packed_vector(self, objects: Iterable[Any]) -> int:
        return self._table_vector(each.Pack(self._builder) for each in objects)

    def _ints(self, numbers: Sequence[int]) -> int:
        return self._vector(tuple(numbers), "<i4")

    def _vector(self, numbers: tuple[float, ...], dtype: str) -> int:
        """Equal vectors are stored once."""
        if (key := (dtype, numbers)) not in self._shared:
            self._shared[key] = self._builder.CreateNumpyVector(np.array(numbers, dtype))
        return self._shared[key]

    def _string(self, text: str) -> int:
        return int(self._builder.CreateString(utf8(text)))


class _Names:
    """Gives each tensor of a graph a name of its own. Those of the inputs and outputs are never changed."""

    def __init__(self, graph: Graph, strip: bool) -> None:
        self.fixed = dict(zip(graph.outputs, graph.output_names, strict=False))
        if graph.output_names:
            self.fixed |= {value: value.name for value in graph.inputs}
        self._uses = dict.fromkeys(self.fixed.values(), 1)
        self._strip = strip

    def of(self, value: Value) -> str | None:
        if value in self.fixed:
            return self.fixed[value]
        if self._strip or not value.name:
            return None
        earlier = self._uses.get(value.name, 0)
        self._uses[value.name] = earlier + 1
        return f"{value.name};{earlier}" if earlier else value.name


@cache
def _bindings(table: str, *fields: str) -> tuple[Callable[..., None], list[Callable[..., None]]]:
    return getattr(tflite, f"{table}Start"), [getattr(tflite, f"{table}Add{field}") for field in fields]


def _tensor_key(value: Value, names: _Names) -> Hashable:
    return value if value in names.fixed else value.key


def _default_shape(value: Value) -> list[int]:
    """The sizes that hold until the tensor is resized. A source may have chosen others than 1."""
    chosen = value.stored.record.shape if value.stored else ()
    if len(chosen) != value.rank:
        return [size if isinstance(size, int) else max(dims.smallest(size), 1) for size in value.shape]
    return [size if isinstance(size, int) else default for size, default in zip(value.shape, chosen, strict=True)]
