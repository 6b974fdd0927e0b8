"""A GraphDef and its function library, as records that are decoded on demand."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from tflkit.errors import SourceError
from tflkit.readers.lazy import LazyMapping
from tflkit.readers.op_facts import OpFacts, facts_from, tabulated_facts
from tflkit.readers.protos import Message, damaged, parse, parse_json
from tflkit.readers.records import Composite, Declaration, Function, Port, Program, Record
from tflkit.readers.tensors import decode_dtype, decode_shape, decode_tensor

_TABLE_INITIALIZER = "init_all_tables"  # the name that `tf.tables_initializer` gives its op


def read_graph_def(graph_def: Message, op_defs: Iterable[Message] = ()) -> Program:
    """`op_defs` are the definitions that the model carries of its own ops."""
    library = _Library(graph_def.library, op_defs)
    nodes = _Nodes(graph_def.node, library)
    return Program(
        graph=Function("", nodes.records),
        functions=library.functions,
        initializers=[_TABLE_INITIALIZER] if _TABLE_INITIALIZER in nodes.records else [],
        declarations=library.declarations,
        producer=graph_def.versions.producer,
    )


def attributes_from_json(node_def: Mapping[str, Any]) -> Mapping[str, Any]:
    """The attributes of a node in the JSON form of protobuf, which Keras 2 uses."""
    return _Attributes(parse_json("NodeDef", node_def).attr)


def graph_port(tensor: str, nodes: Container[str]) -> Port:
    """The port that `node` or `node:index` names."""
    node, colon, index = tensor.partition(":")
    if node not in nodes or (colon and not _is_index(index)):
        raise damaged(f"it refers to {tensor!r}, which is not in its graph")
    return Port(node, int(index) if colon else 0)


def _is_index(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


class _Library:
    """What a node's `op` can name: an op of TensorFlow's, one that the model declares, or a function."""

    def __init__(self, library: Message, op_defs: Iterable[Message]) -> None:
        encoded = {parse("FunctionHead", function).signature.name: function for function in library.function}
        self._definitions: Mapping[str, Message] = LazyMapping(encoded, lambda data: parse("FunctionDef", data))
        self._op_defs = {op_def.name: op_def for op_def in op_defs}
        self.declarations = LazyMapping(self._op_defs, _declaration)
        self._facts: dict[str, OpFacts] = {}
        self.functions = LazyMapping({name: name for name in encoded}, self._function)

    def facts(self, op: str) -> OpFacts:
        if op not in self._facts:
            if op in self._definitions:
                self._facts[op] = facts_from(self._definitions[op].signature)
            elif op in self._op_defs:
                self._facts[op] = facts_from(self._op_defs[op])
            else:
                self._facts[op] = tabulated_facts(op)
        return self._facts[op]

    def _function(self, name: str) -> Function:
        definition = self._definitions[name]
        parameters = [parameter.name for parameter in definition.signature.input_arg]
        nodes = _Nodes(definition.node_def, self, parameters)
        results = [nodes.port(definition.ret.get(result.name, "")) for result in definition.signature.output_arg]
        effects = sorted(nodes.port(node).node for node in definition.control_ret.values())
        uses_xla = bool(_Attributes(definition.attr).get("_XlaMustCompile"))
        return Function(name, nodes.records, parameters, results, effects, _composite(definition.attr), uses_xla)


def _declaration(op_def: Message) -> Declaration:
    results = [
        (result.type_attr or result.type_list_attr or decode_dtype(result.type), result.number_attr)
        for result in op_def.output_arg
    ]
    defaults = {attr.name: attr.default_value for attr in op_def.attr if attr.HasField("default_value")}
    return Declaration(results, _Attributes(defaults))


def _composite(attributes: Message) -> Composite | None:
    """TensorFlow stores a name with attributes, a plain name, or the former as text."""
    if "_implements" not in attributes:
        return None
    from google.protobuf import text_format

    stated = attributes["_implements"]
    if stated.HasField("func"):
        return Composite(stated.func.name, _Attributes(stated.func.attr))
    text = _DECODERS["s"](stated.s)
    try:
        spelled = text_format.Parse(text, parse("NameAttrList", b""))
    except text_format.ParseError, RecursionError, UnicodeError:
        return Composite(text, {})
    return Composite(spelled.name, _Attributes(spelled.attr))


class _Nodes:
    """The nodes of the top-level graph or of one function."""

    def __init__(self, nodes: Message, library: _Library, parameters: Iterable[str] = ()) -> None:
        self._library = library
        self._nodes = {node.name: node for node in nodes}
        self._sole_outputs: dict[str, str] = {}  # by op, for those that are taken to have one output
        self._names = {*self._nodes, *parameters}
        if len(self._names) != len(nodes) + len(list(parameters)):
            raise damaged("two of its nodes have the same name")
        self.records = LazyMapping(self._nodes, self._record)

    def port(self, tensor: str) -> Port:
        """The port that `node`, `node:index` or (in a function) `node:output:index` names."""
        if tensor in self._names:
            return Port(tensor)
        match tensor.split(":"):
            case [name, output, index] if name in self._nodes and _is_index(index):
                node = self._nodes[name]
                facts = self._library.facts(node.op)
                if not facts.outputs and self._sole_outputs.setdefault(node.op, output) != output:
                    raise SourceError(
                        f"The graph does not say in which order the op {node.op!r} has its outputs. "
                        "Convert a SavedModel, which does."
                    )
                return Port(name, facts.first_result(output, node) + int(index))
        return graph_port(tensor, self._names)

    def _record(self, node: Message) -> Record:
        inputs, after = [], []
        for tensor in node.input:
            if tensor.startswith("^"):
                after.append(self.port(tensor[1:]).node)
            else:
                inputs.append(self.port(tensor))
        op = node.op
        if op.startswith("Placeholder"):
            _check_declaration(node)
        if op in self._library.functions:  # the older way to call a function
            return Record(node.name, "StatefulPartitionedCall", inputs, after, {"f": op})
        return Record(node.name, op, inputs, after, _Attributes(node.attr))


def _check_declaration(placeholder: Message) -> None:
    """Other attributes go to rules, which are ready for nonsense. These become the model's inputs."""
    for name, kind in (("dtype", "type"), ("shape", "shape")):
        if name in placeholder.attr and not placeholder.attr[name].HasField(kind):
            raise damaged(f"the {name} of {placeholder.name!r} is no {kind}")


class _Attributes(Mapping[str, Any]):
    __slots__ = ("_encoded",)

    def __init__(self, encoded: Message) -> None:
        self._encoded = encoded

    def __getitem__(self, name: str) -> Any:
        if name not in self._encoded:  # a protobuf map would add it
            raise KeyError(name)
        attribute = self._encoded[name]
        kind = attribute.WhichOneof("value")
        if name == "_output_shapes":
            return tuple(map(decode_shape, attribute.list.shape))
        if kind in _DECODERS:
            return _DECODERS[kind](getattr(attribute, kind))
        if kind == "placeholder":
            raise SourceError(f"The model has a function that is generic in {name!r}. Export it with `tf.function`.")
        for field, values in attribute.list.ListFields():
            return tuple(map(_DECODERS[field.name], values))
        return ()

    def __contains__(self, name: object) -> bool:
        return name in self._encoded

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._encoded))  # a protobuf map's own order differs from run to run

    def __len__(self) -> int:
        return len(self._encoded)


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda text: text.decode("utf-8", "surrogateescape"),
    "i": int,
    "f": float,
    "b": bool,
    "type": decode_dtype,
    "shape": decode_shape,
    "tensor": decode_tensor,
    "func": lambda function: function.name,
}
