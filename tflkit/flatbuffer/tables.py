"""Laying out all of a `.tflite` file but the contents of its buffers."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import flatbuffers
import numpy as np

from tflkit import ops
from tflkit.errors import ConversionError
from tflkit.flatbuffer.options import encode_options, tensor_type
from tflkit.generated import tflite
from tflkit.ir import ABSENT, Const, Graph, Module, Node, Quantization, Signature, State, Value, dims

_SCHEMA_VERSION = 3
_LARGEST_SHORT_OPCODE = 127


def runtime_needed(module: Module) -> str:
    """The first release of the runtime that has every op of the module, in the version that it is used in."""
    releases = {node.version[1] for graph in module.graphs() for node in graph.nodes}
    parts = max((tuple(map(int, release.split("."))) for release in releases), default=(1, 5))
    return ".".join(map(str, (*parts, 0)[:3]))


class Tables:
    """The FlatBuffer of a module. Each buffer has room for a pointer, which the writer fills in."""

    def __init__(self, module: Module, *, outside: bool, strip: bool) -> None:
        self.buffers: list[Const] = []  # the contents of buffers 1 and up
        self._strip = strip
        self._builder = flatbuffers.Builder(1 << 16)
        self._shared: dict[Hashable, int] = {}
        self._buffer_indices: dict[Hashable, int] = {}
        self._opcodes: dict[tuple[str, int, str | None], int] = {}
        self._graph_indices = {graph: index for index, graph in enumerate(module.graphs())}
        self._tensor_indices: dict[Graph, dict[Hashable, int]] = {}
        self._builder.Finish(self._model(module, outside), b"TFL3")
        self.header: bytearray = self._builder.Output()

    def _model(self, module: Module, outside: bool) -> int:
        metadata = {**module.metadata, "min_runtime_version": runtime_needed(module).encode().ljust(16, b"\0")}
        if outside:
            metadata["buffer_location"] = b"outside flatbuffers"
        subgraphs = self._table_vector(map(self._subgraph, self._graph_indices))
        signatures = self._table_vector(map(self._signature, module.signatures))
        opcodes = self._table_vector(self._opcode(*key) for key in self._opcodes)
        entries = self._table_vector(self._metadata(name, content) for name, content in metadata.items())
        buffers = self._table_vector([self._table("Buffer"), *(self._buffer(outside) for _ in self.buffers)])
        return self._table(
            "Model",
            Version=_SCHEMA_VERSION,
            OperatorCodes=opcodes,
            Subgraphs=subgraphs,
            Description=self._string(module.description),
            Buffers=buffers,
            Metadata=entries,
            SignatureDefs=signatures,
        )

    def _subgraph(self, graph: Graph) -> int:
        indices: dict[Hashable, int] = {ABSENT: -1}
        tensors: list[int] = []
        names = _Names(graph, self._strip)

        def index(value: Value) -> int:
            key = _tensor_key(value, names)
            if key not in indices:
                indices[key] = len(tensors)
                tensors.append(self._tensor(value, names.of(value)))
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

    def _tensor(self, value: Value, name: str | None) -> int:
        shape = [size if isinstance(size, int) else max(dims.smallest(size), 1) for size in value.shape]
        if any(size >= 1 << 31 for size in shape):
            raise ConversionError(f"{value.name!r} is {value.type}, but a .tflite file has 32-bit sizes.")
        fields = {"Shape": self._ints(shape)}
        if name is not None:
            fields["Name"] = self._string(name)
        if not value.is_static:
            fields["ShapeSignature"] = self._ints([size if isinstance(size, int) else -1 for size in value.shape])
        if isinstance(value, Const) and value.size:
            fields["Buffer"] = self._buffer_index(value)
        if value.quantization:
            fields["Quantization"] = self._quantization(value.quantization)
        if isinstance(value, State):
            fields["IsVariable"] = True
        return self._table("Tensor", **fields, Type=tensor_type(value.dtype), HasRank=not shape)

    def _quantization(self, quantization: Quantization) -> int:
        if quantization not in self._shared:
            self._shared[quantization] = self._table(
                "QuantizationParameters",
                Scale=self._vector(quantization.scales, "<f4"),
                ZeroPoint=self._vector(quantization.zero_points, "<i8"),
                QuantizedDimension=quantization.axis,
            )
        return self._shared[quantization]

    def _operator(self, node: Node, index: Callable[[Value], int]) -> int:
        fields = {
            "Inputs": self._ints([index(value) for value in node.inputs]),
            "Outputs": self._ints([index(value) for value in node.outputs]),
        }
        opcode = (node.op.name, node.version[0], node.options.get("custom_code"))
        fields["OpcodeIndex"] = self._opcodes.setdefault(opcode, len(self._opcodes))
        if node.op is ops.CUSTOM:
            fields["CustomOptions"] = self._builder.CreateByteVector(node.options["custom_options"])
        elif table := node.op.options:
            key = (table, *node.options.items())
            if key not in self._shared:
                self._shared[key] = encode_options(table, node.options, self._graph_indices.__getitem__).Pack(
                    self._builder
                )
            fields |= {"BuiltinOptions": self._shared[key], "BuiltinOptionsType": getattr(tflite.BuiltinOptions, table)}
        return self._table("Operator", **fields)

    def _opcode(self, name: str, version: int, custom_code: str | None) -> int:
        code = getattr(tflite.BuiltinOperator, name)
        opcode = tflite.OperatorCodeT(min(code, _LARGEST_SHORT_OPCODE), custom_code, version, code)
        return int(opcode.Pack(self._builder))

    def _signature(self, signature: Signature) -> int:
        graph, indices = signature.graph, self._tensor_indices[signature.graph]
        inputs = [tflite.TensorMapT(name, indices[graph.inputs[at]]) for name, at in signature.inputs.items()]
        outputs = [tflite.TensorMapT(name, indices[graph.outputs[at]]) for name, at in signature.outputs.items()]
        return int(tflite.SignatureDefT(inputs, outputs, signature.key, self._graph_indices[graph]).Pack(self._builder))

    def _metadata(self, name: str, content: bytes) -> int:
        buffer = self._buffer_index(Const(np.frombuffer(content, np.uint8)))
        return self._table("Metadata", Name=self._string(name), Buffer=buffer)

    def _buffer_index(self, constant: Const) -> int:
        if constant.key not in self._buffer_indices:
            self.buffers.append(constant)
            self._buffer_indices[constant.key] = len(self.buffers)
        return self._buffer_indices[constant.key]

    def _buffer(self, outside: bool) -> int:
        """Any value but the default reserves a field's place."""
        return self._table("Buffer", Offset=1, Size=1) if outside else self._table("Buffer", Data=self._ints([]))

    def _table(self, name: str, **fields: Any) -> int:
        getattr(tflite, f"{name}Start")(self._builder)
        for field, value in fields.items():
            getattr(tflite, f"{name}Add{field}")(self._builder, value)
        return int(self._builder.EndObject())

    def _table_vector(self, tables: Iterable[int]) -> int:
        offsets = list(tables)
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _ints(self, numbers: Sequence[int]) -> int:
        return self._vector(tuple(numbers), "<i4")

    def _vector(self, numbers: tuple[float, ...], dtype: str) -> int:
        """Equal vectors are stored once."""
        if (key := (dtype, numbers)) not in self._shared:
            self._shared[key] = self._builder.CreateNumpyVector(np.array(numbers, dtype))
        return self._shared[key]

    def _string(self, text: str) -> int:
        return int(self._builder.CreateString(text, errors="surrogateescape"))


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
        if self._strip:
            return None
        earlier = self._uses.get(value.name, 0)
        self._uses[value.name] = earlier + 1
        return f"{value.name};{earlier}" if earlier else value.name


def _tensor_key(value: Value, names: _Names) -> Hashable:
    return value if value in names.fixed else value.key
