"""Working out which tensors of a source model are the inputs and outputs that the user means."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tflkit.errors import UsageError, listing, unknown_name
from tflkit.legalize.request import Request
from tflkit.readers.records import DeclaredShape, Endpoint, Function, Port, Program, Record, Signature

DEFAULT_KEY = "serving_default"
PLACEHOLDERS = ("Placeholder", "PlaceholderV2")

_FIRST_PRODUCER_WITH_SCALAR_PLACEHOLDERS = 22  # before, an empty shape meant an unknown one
_NO_RESULT_OF_INTEREST = {"Assert", "Const", "NoOp", "MergeV2Checkpoints", "Save", "SaveV2", *PLACEHOLDERS}


class Entry(NamedTuple):
    """One entry point to convert."""

    key: str
    inputs: Mapping[str, Endpoint]
    outputs: Mapping[str, Endpoint]
    pinned: Mapping[Port, Any]
    optional: Sequence[str] = ()  # inputs that nobody asked for, to be dropped if they turn out unused
    notes: Sequence[str] = ()


def choose_entries(program: Program, request: Request) -> list[Entry]:
    signatures = _chosen_signatures(program, request.signatures)
    for kind, names, side in (("input", [*request.inputs, *request.constants], 0), ("output", request.outputs, 1)):
        declared = {name for signature in signatures.values() for name in signature[side]}
        for name in names:
            if name not in declared and _port(name).node not in program.graph.records:
                raise unknown_name(kind, name, declared or program.graph.records)
    all_names = {name for signature in signatures.values() for side in signature for name in side}
    return [_entry(program, key, signature, request, all_names) for key, signature in signatures.items()]


def likely_outputs(graph: Function) -> list[str]:
    """The nodes of a bare graph that compute something and that nothing reads."""
    records = list(graph.records.values())
    read = {port.node for record in records for port in record.inputs}
    read.update(name for record in records for name in record.after)
    sinks = [record for record in records if record.name not in read and record.op not in _NO_RESULT_OF_INTEREST]
    fed = [record for record in sinks if any(_placeholders(graph, [Port(record.name)], ()))]
    return [record.name for record in fed or sinks]


def _chosen_signatures(program: Program, keys: Sequence[str]) -> dict[str, Signature]:
    available = program.signatures or {DEFAULT_KEY: Signature({}, {})}
    for key in keys:
        if key not in available:
            raise unknown_name("signature", key, available)
    if not keys:
        keys = [DEFAULT_KEY] if DEFAULT_KEY in available else sorted(available)
    return {key: available[key] for key in keys}


def _entry(program: Program, key: str, signature: Signature, request: Request, all_names: set[str]) -> Entry:
    def is_mine(name: str, side: Mapping[str, Endpoint]) -> bool:
        return name in side or name not in all_names

    def endpoint(name: str, side: Mapping[str, Endpoint]) -> Endpoint:
        return side.get(name) or _declared(program, _port(name))

    def label(name: str, side: Mapping[str, Endpoint]) -> str:
        return name if name in side else str(_port(name))

    notes = []
    if others := [name for name in program.signatures if name != key and not request.signatures and key == DEFAULT_KEY]:
        notes.append(f"Left out the signatures {listing(others)}; choose with --signature.")
    output_names = [name for name in request.outputs if is_mine(name, signature.outputs)] or list(signature.outputs)
    if not output_names:
        output_names = likely_outputs(program.graph)
        if not output_names:
            raise UsageError("The graph has no node that looks like an output. Name one with --output.")
        notes.append(f"Took {listing(output_names)}, which nothing reads, as the outputs; choose with --output.")
    outputs = {label(name, signature.outputs): endpoint(name, signature.outputs) for name in output_names}

    constants = {name: value for name, value in request.constants.items() if is_mine(name, signature.inputs)}
    pinned = {endpoint(name, signature.inputs).port: value for name, value in constants.items()}
    inputs = {name: declared for name, declared in signature.inputs.items() if declared.port not in pinned}
    for name, shape in request.inputs.items():
        if is_mine(name, signature.inputs):
            declared = endpoint(name, signature.inputs)
            name = next((known for known in inputs if inputs[known].port == declared.port), str(declared.port))
            is_ambiguous = declared.shape == () and not program.producer and shape  # freezing drops the version
            inputs[name] = declared._replace(
                shape=shape if is_ambiguous else refined_shape(name, declared.shape, shape)
            )

    cuts = {*pinned, *(declared.port for declared in inputs.values())}
    needed = set(_placeholders(program.graph, [output.port for output in outputs.values()], cuts))
    found = [name for name in program.graph.records if name in needed] if needed else []
    if found:
        notes.append(f"Took the placeholders {listing(found)} as inputs; choose with --input or --const.")
    was_cut = bool(request.outputs) or any(name not in signature.inputs for name in request.inputs)
    optional = [*found, *(name for name in signature.inputs if was_cut and name not in request.inputs)]
    inputs.update((name, _declared(program, Port(name))) for name in found)
    return Entry(key, inputs, outputs, pinned, optional, notes)


def refined_shape(name: str, declared: DeclaredShape, given: DeclaredShape) -> DeclaredShape:
    """A fixed size may be built into the model's constants, so the user can only fill in what is unknown."""
    if given is None or declared is None:
        return declared if given is None else given
    if len(given) != len(declared) or any(
        a is not None and b not in (None, a) for a, b in zip(declared, given, strict=True)
    ):
        spelled = ",".join("?" if size is None else str(size) for size in declared)
        raise UsageError(f"The shape given for {name!r} does not fit the one that the model declares, [{spelled}].")
    return tuple(b if a is None else a for a, b in zip(declared, given, strict=True))


def _port(name: str) -> Port:
    node, colon, index = name.rpartition(":")
    return Port(node, int(index)) if colon and index.isdecimal() else Port(name)


def _declared(program: Program, port: Port) -> Endpoint:
    record = program.graph.records.get(port.node)
    if record is None or record.op not in (*PLACEHOLDERS, "PlaceholderWithDefault"):
        return Endpoint(port)
    shape = record.attrs.get("shape")
    if shape == () and record.op == "Placeholder" and 0 < program.producer < _FIRST_PRODUCER_WITH_SCALAR_PLACEHOLDERS:
        shape = None
    return Endpoint(port, record.attrs.get("dtype"), shape)


def _placeholders(graph: Function, outputs: Sequence[Port], cuts: Iterable[Port]) -> Iterator[str]:
    """The placeholders that `outputs` depend on, short of `cuts`."""
    pending, seen = list(outputs), set(cuts)
    while pending:
        port = pending.pop()
        record: Record | None = graph.records.get(port.node)
        if record and port not in seen:
            seen.add(port)
            pending.extend([*record.inputs, *map(Port, record.after)])
            if record.op in PLACEHOLDERS:
                yield record.name
