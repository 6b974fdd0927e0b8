"""What can be told of a model before it is converted, and what stands in the way."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tflkit.analysis.interface import EntryPoint, TensorInfo
from tflkit.analysis.reports.inspection import signature_sections
from tflkit.documents import Section, as_json, as_markdown, as_text, rendered
from tflkit.errors import ConversionError, UsageError, listing
from tflkit.ir import Module, Value
from tflkit.ir.dtypes import dtype_name
from tflkit.legalize.endpoints import Entry, choose_entries, likely_outputs
from tflkit.legalize.request import Request
from tflkit.readers.records import Endpoint, Program

if TYPE_CHECKING:
    from tflkit.readers.keras.records import KerasModel

_MOST_NODES_SHOWN = 3


class Obstacle(NamedTuple):
    op: str
    reason: str
    nodes: Sequence[str]


class SourceInspection(NamedTuple):
    path: str
    signatures: Sequence[EntryPoint]  # for a bare graph, its likely inputs and outputs, under the key None
    ops: Mapping[str, int]  # how often the outputs need each TensorFlow op, or a Keras model has each layer
    obstacles: Sequence[Obstacle]  # empty if the model converts as it is

    def render(self, format: str = "text") -> str:
        """As "text", "json", "markdown" or "html"."""
        formats = {
            "text": lambda result: as_text(result.path, _sections(result)),
            "json": lambda result: as_json("source", result),
            "markdown": lambda result: as_markdown(result.path, _sections(result)),
            "html": _html,
        }
        return rendered(self, format, formats)


def declared_entry_points(program: Program) -> list[EntryPoint]:
    """The signatures, or else the tensors that a conversion would take for inputs and outputs."""
    return [
        EntryPoint(entry.key if program.signatures else None, _tensors(entry.inputs), _tensors(entry.outputs))
        for entry in _entries(program)
    ]


def completed(declared: Sequence[EntryPoint], module: Module) -> list[EntryPoint]:
    """The entry points with the types that a conversion has worked out, where the source declares none."""
    found = [
        EntryPoint(
            key,
            [_tensor(name, graph.inputs[at]) for name, at in inputs.items()],
            [_tensor(name, graph.outputs[at]) for name, at in outputs.items()],
        )
        for key, graph, inputs, outputs in module.signatures
    ]
    if declared and declared[0].key is None:
        return [found[0]._replace(key=None)]
    return list(declared) or found


def layer_kinds(model: KerasModel) -> dict[str, int]:
    return dict(Counter(layer.kind for layer in model.root.walk() if not layer.network).most_common())


def needed_ops(program: Program) -> dict[str, int]:
    """Saving and training leave many ops in a graph that no output needs."""
    ports = [output.port for entry in _entries(program) for output in entry.outputs.values()]
    pending = [(program.graph, port.node) for port in ports]
    seen = set()
    counts: Counter[str] = Counter()
    while pending:
        function, name = place = pending.pop()
        if place in seen or name not in function.records:
            continue
        seen.add(place)
        record = function.records[name]
        counts[record.op] += 1
        pending += [(function, port.node) for port in record.inputs]
        for attribute in record.attrs.values():
            for member in attribute if type(attribute) is tuple else (attribute,):
                if isinstance(member, str) and member in program.functions:
                    callee = program.functions[member]
                    pending += [(callee, node) for node in (*(port.node for port in callee.results), *callee.effects)]
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def obstacles_in(error: ConversionError | UsageError) -> list[Obstacle]:
    nodes: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for problem in getattr(error, "problems", ()):
        nodes[problem.op, problem.reason][problem.node] = None
    found = [Obstacle(op, reason, list(names)) for (op, reason), names in sorted(nodes.items())]
    return found or [Obstacle("", str(error), [])]


def _entries(program: Program) -> list[Entry]:
    if not program.signatures and not likely_outputs(program.graph):
        return []
    return choose_entries(program, Request(list(program.signatures)))


def _tensors(endpoints: Mapping[str, Endpoint]) -> list[TensorInfo]:
    return [
        TensorInfo(name, "unknown" if dtype is None else dtype_name(dtype), shape)
        for name, (_, dtype, shape) in endpoints.items()
    ]


def _tensor(name: str, value: Value) -> TensorInfo:
    shape = tuple(size if isinstance(size, int) else None for size in value.shape)
    return TensorInfo(name, dtype_name(value.dtype), shape)


def _html(source: SourceInspection) -> str:
    from tflkit.analysis.reports.page import page

    return page(source.path, _sections(source))


def _sections(source: SourceInspection) -> list[Section]:
    interface = signature_sections(source.signatures)
    if [entry.key for entry in source.signatures] == [None]:
        interface = [interface[0]._replace(title="Likely inputs and outputs")]
    obstacles = [
        [f"{op} at {listing(nodes, _MOST_NODES_SHOWN)}: {reason}" if nodes else reason]
        for op, reason, nodes in source.obstacles
    ]
    return [
        *interface,
        Section("Ops", ("Op", ">Uses"), [(op, f"{uses:,}") for op, uses in source.ops.items()]),
        Section("What tflkit cannot convert", (), obstacles, "" if obstacles else "Nothing: it converts as it is."),
    ]
