"""Lowering a TensorFlow program to a module with one graph for each signature."""

from collections.abc import Sequence

from tflkit import ops
from tflkit.errors import ConversionError
from tflkit.ir import Builder, Graph, Module, Signature, Value
from tflkit.legalize import interface
from tflkit.legalize.endpoints import Entry, choose_entries
from tflkit.legalize.failures import Failure, Problem, report
from tflkit.legalize.operands import restored
from tflkit.legalize.request import Request
from tflkit.legalize.walker import Context, Scope
from tflkit.readers.records import Endpoint, Program


def legalize_program(program: Program, request: Request) -> Module:
    entries = choose_entries(program, request)
    context = Context(program)
    while True:  # every variable is taken for a constant until a write to it turns up
        failures: list[Failure] = []
        signatures = [_lower_entry(context, entry, failures) for entry in entries]
        if context.stateful.issuperset(context.writes):
            break
        context = Context(program, stateful=context.stateful.union(context.writes))
    if failures or context.lost_effects:
        raise report([*failures, *context.lost_effects])
    graphs = [signature.graph for signature in signatures]
    initialize_resources(context, graphs)
    return Module(graphs, signatures)


def initialize_resources(context: Context, entry_points: Sequence[Graph]) -> None:
    """The runtime runs an initializer once, however many signatures call it."""
    with Builder(initializer := Graph("initializer")) as builder:
        for name, resource in context.resources.items():
            builder.source_name = name
            resource.initialize()
    for graph in entry_points if initializer.nodes else ():
        with Builder(graph) as builder:
            builder.source_name = initializer.name
            ops.CALL_ONCE.results(init_subgraph_index=initializer)
            builder.created[-1].position = -1


def _lower_entry(context: Context, entry: Entry, failures: list[Failure]) -> Signature:
    graph = Graph(entry.key)
    graph.notes.extend(entry.notes)
    scope = Scope(context, context.program.graph)
    with Builder(graph) as builder:
        for name, endpoint in entry.inputs.items():
            builder.source_name = name
            scope.fed[endpoint.port] = interface.add_input(graph, name, *interface.completed(context, endpoint))
        for port, value in entry.pinned.items():
            scope.fed[port] = interface.pinned_value(str(port), value, *interface.completed(context, Endpoint(port)))
        results = [_output(scope, name, endpoint) for name, endpoint in entry.outputs.items()]
        failures.extend(result for result in results if isinstance(result, Failure))
        builder.finish([result for result in results if isinstance(result, Value)])
    graph.inputs = [value for value in graph.inputs if value.users or value.name not in entry.optional]
    graph.output_names = list(entry.outputs)
    return Signature.of(entry.key, graph)


def _output(scope: Scope, name: str, endpoint: Endpoint) -> Value | Failure:
    result = scope.value(endpoint.port)
    if isinstance(result, Failure):
        return result
    dtype = endpoint.dtype
    if dtype is None:
        dtype = interface.source_dtype(scope.function.records[endpoint.port.node], endpoint.port.result)
    try:
        return restored(result, dtype)
    except ConversionError as error:
        return Failure(Problem("The output", name, str(error), error))
