"""From the records of a `.tflite` file to the IR, with nothing folded and nothing lost."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tflkit import ops
from tflkit.errors import SourceError
from tflkit.flatbuffer.archive import standalone_archive
from tflkit.flatbuffer.decoding import Damage
from tflkit.flatbuffer.inference import Fact, Step, Typing, infer_types
from tflkit.flatbuffer.operators import stored_options
from tflkit.flatbuffer.options import is_newer_than_schema, option_defaults, raw_options, subgraph_fields, table_name
from tflkit.flatbuffer.parser import reporting_damage
from tflkit.flatbuffer.records import ModelRecord, OperatorRecord, SignatureRecord, SubgraphRecord
from tflkit.flatbuffer.tensors import Stored, given_values, is_plain
from tflkit.flatbuffer.versions import BASELINE, release_key
from tflkit.generated import tflite
from tflkit.ir import ABSENT, Const, Graph, Module, Node, Op, Signature, State, Value
from tflkit.ir.dtypes import FLOAT32, RESOURCE, VARIANT
from tflkit.ir.op import Scaling

# These name tensors, operators or places by number, or the writer makes them anew.
STALE_METADATA = {
    "OfflineMemoryAllocation": "the offline memory plan",
    "debug_metadata": "the debug metadata",
    "model_control_dependencies": None,  # the order of the operators keeps them
    "buffer_location": None,
    "min_runtime_version": None,
}
_CLAMPS = (None, "RELU", "RELU6", "RELU_N1_TO_1")  # kernels ignore any other fused activation


def read_module(model: ModelRecord, pinned: Mapping[int, Mapping[int, Const]] | None = None) -> Module:
    """`pinned` gives tensors a value, by subgraph and index."""
    _refuse_immovable(model)
    with reporting_damage(model.name):
        return _module(model, pinned or {})


def refers_by_number(model: ModelRecord) -> bool:
    """Whether an operator may name subgraphs in a way that cannot be followed, so that they must keep their places."""
    return any(
        operator.op == "CUSTOM" or (operator.options and is_newer_than_schema(operator.options_type, operator.options))
        for operator in model.operators()
    )


def _refuse_immovable(model: ModelRecord) -> None:
    if "COMPRESSION_METADATA" in model.metadata:
        raise SourceError(f"{model.name!r} has weights compressed for TFLite Micro. Convert the file it was made from.")
    if any(operator.custom_code == "DISPATCH_OP" for operator in model.operators()):
        raise SourceError(f"{model.name!r} was compiled for an accelerator. Convert the file it was made from.")


def _module(model: ModelRecord, pinned: Mapping[int, Mapping[int, Const]]) -> Module:
    entries, called = model.entries, model.called
    given = [given_values(model, each, pinned.get(index, {})) for index, each in enumerate(model.subgraphs)]
    typings = infer_types(model, given)
    graphs = [Graph(subgraph.name) for subgraph in model.subgraphs]
    releases = {ops.first_release(operator.op, operator.version) for operator in model.operators()}
    ceiling = max(release_key(release or ops.NEWEST_RELEASE) for release in {BASELINE, *releases})
    calls = Counter([*entries, *(callee for operator in model.operators() for callee in operator.callees)])
    frozen: set[Graph] = set()  # passes know nothing of what an opaque caller asks of its subgraphs
    for index in reversed(model.callees_first):
        graph, subgraph = graphs[index], model.subgraphs[index]
        steps = [
            step._replace(call=None) if graph in frozen or _shares_region(operator, calls) else step
            for operator, step in zip(subgraph.operators, typings[index].steps, strict=True)
        ]
        _GraphReader(model, subgraph, graph, graphs, given[index], ceiling).read(typings[index]._replace(steps=steps))
        frozen.update(callee for node in graph.nodes if _is_opaque(node) for callee in node.subgraphs)
        if index in entries or index not in called:
            graph.output_names = [subgraph.tensors[at].name for at in subgraph.outputs]
    keeps_places = len(graphs) > 1 and refers_by_number(model)
    roots = [graph for index, graph in enumerate(graphs) if keeps_places or index in entries or index not in called]
    signatures = [_signature(each, model.subgraphs[each.subgraph], graphs[each.subgraph]) for each in model.signatures]
    metadata = {name: model.bytes_at(span) for name, span in model.metadata.items() if name not in STALE_METADATA}
    for name, what in STALE_METADATA.items():
        if what and name in model.metadata:
            graphs[0].notes.append(f"Left out {what}, which does not fit a file that is laid out anew.")
    archive = standalone_archive(model.bytes_at(model.archive))
    return Module(roots, signatures, metadata, model.description, archive, stored=model)


def _shares_region(operator: OperatorRecord, calls: Mapping[int, int]) -> bool:
    """Passes edit a branch or a loop body for the sake of its one caller. An initializer has no edges to edit."""
    return operator.op != "CALL_ONCE" and any(calls[callee] > 1 for callee in operator.callees)


def _is_opaque(node: Node) -> bool:
    return node.op is not ops.BUILTINS.get(node.op.name)


def _signature(record: SignatureRecord, subgraph: SubgraphRecord, graph: Graph) -> Signature:
    sides = []
    for names, tensors in ((record.inputs, subgraph.inputs), (record.outputs, subgraph.outputs)):
        positions = {tensor: position for position, tensor in reversed(list(enumerate(tensors)))}
        if not positions.keys() >= set(names.values()):
            raise Damage(f"the signature {record.key!r} names a tensor that is no input or output")
        sides.append({name: positions[tensor] for name, tensor in names.items()})
    return Signature(record.key, graph, *sides)


class _GraphReader:
    def __init__(
        self,
        model: ModelRecord,
        subgraph: SubgraphRecord,
        graph: Graph,
        graphs: Sequence[Graph],
        given: Mapping[int, Value],
        ceiling: tuple[int, ...],
    ) -> None:
        self.model = model
        self.subgraph = subgraph
        self.graph = graph
        self.graphs = graphs
        self.values = {**given, -1: ABSENT}
        self.ceiling = ceiling  # no op may come to need a newer runtime than this
        uses = [at for operator in subgraph.operators for at in (*operator.inputs, *operator.outputs)]
        self.uses = Counter([*uses, *subgraph.inputs, *subgraph.outputs])

    def read(self, typing: Typing) -> None:
        for index, fact in zip(self.subgraph.inputs, typing.inputs, strict=True):
            if index not in self.values:
                self.values[index] = self._value(index, fact, None)
            self.graph.inputs.append(self.values[index])
        for operator, step in zip(self.subgraph.operators, typing.steps, strict=True):
            self._add_node(operator, step)
        self.graph.set_outputs([self.values[index] for index in self.subgraph.outputs])

    def _value(self, index: int, fact: Fact, node: Node | None) -> Value:
        record = self.subgraph.tensors[index]
        value = Value(fact.type, record.name, self.graph, node)
        value.stored = Stored(record._replace(has_rank=record.has_rank or fact.proven is not None))
        if names := record.quantization.companions:
            value.stored = value.stored._replace(companions={name: self._given(at) for name, at in names.items()})
        return value

    def _given(self, index: int) -> Value:
        if index not in self.values or self.values[index].graph:
            raise Damage(f"the tensor {self.subgraph.tensors[index].name!r} should be none that an op computes")
        return self.values[index]

    def _add_node(self, operator: OperatorRecord, step: Step) -> None:
        call = step.call
        name = next((self.subgraph.tensors[at].name for at in operator.outputs if at >= 0), operator.label)
        if call:
            operands = [each if isinstance(each, Const) else self.values[each] for each in call.inputs]
            probe = Node(call.op, [], call.options, name, 0)
            probe.inputs, probe.outputs = tuple(operands), tuple(Value(fact.type) for fact in step.results)
            call = call if self._can_rewrite(operator, probe) else None
        if call:
            op, options = call.op, dict(call.options)
        else:
            operands = [self.values[at] for at in operator.inputs]
            op, options = self._opaque(operator, operands)
        self._resolve_subgraphs(op, options)
        if operator.intermediates:
            options["intermediates"] = tuple(map(self._given, operator.intermediates))
        if any(operator.mutated_inputs):
            options["mutating_variable_inputs"] = operator.mutated_inputs
        node = Node(op, operands, options, name, len(self.graph.nodes))
        facts = iter(step.results)
        node.outputs = tuple(self._result(at, next(facts), node) if at >= 0 else ABSENT for at in operator.outputs)
        for value, fact in zip(node.outputs, step.results if call else (), strict=False):
            value.known = fact.proven.known if fact.proven else None
        self.graph.nodes[node] = None

    def _result(self, index: int, fact: Fact, node: Node) -> Value:
        if not isinstance(self.values.get(index), State):
            self.values[index] = self._value(index, fact, node)
        return self.values[index]

    def _can_rewrite(self, operator: OperatorRecord, node: Node) -> bool:
        """Whether all that passes take for granted about the node's op is true of it."""
        op = node.op
        records = [self.subgraph.tensors[at] for at in (*operator.inputs, *operator.outputs) if at >= 0]
        if not all(map(is_plain, records)) or self._shares_state(operator):
            return False
        if op in (ops.IF, ops.WHILE) and not self._fits_callees(operator):
            return False
        if not op.stateful:
            if operator.intermediates or not node.outputs or any(record.is_variable for record in records):
                return False
            if (op.moves_data or op.scaling is Scaling.SHARED) and _changes_scale(node):
                return False
            if any(not (value.graph or isinstance(value, Const)) for value in _required_inputs(node)):
                return False
            if node.activation not in (_CLAMPS if op.fuses_activation else (None,)):
                return False
        try:
            return _fits_every_kernel(node) and release_key(node.version[1]) <= self.ceiling
        except LookupError:
            return False  # inputs are missing

    def _fits_callees(self, operator: OperatorRecord) -> bool:
        """Whether a branch or a loop passes and receives just the types that its subgraphs declare."""

        def types(subgraph: SubgraphRecord, indices: Sequence[int]) -> list[int]:
            return [subgraph.tensors[at].type_code if at >= 0 else -1 for at in indices]

        given, taken = types(self.subgraph, operator.inputs), types(self.subgraph, operator.outputs)
        callees = [self.model.subgraphs[index] for index in operator.callees]
        declared = [(types(callee, callee.inputs), types(callee, callee.outputs)) for callee in callees]
        truth = [tflite.TensorType.BOOL]
        if operator.op == "IF":
            return given[:1] == truth and declared == [(given[1:], taken)] * 2
        return given == taken and sorted(declared) == sorted([(given, truth), (given, given)])

    def _shares_state(self, operator: OperatorRecord) -> bool:
        """Whether another operator, or the caller, can see what this one does to a variable tensor."""
        tensors = self.subgraph.tensors
        updates = any(at >= 0 and tensors[at].is_variable and self.uses[at] > 1 for at in operator.inputs)
        return updates or any(at >= 0 and tensors[at].is_variable for at in operator.outputs)

    def _opaque(self, operator: OperatorRecord, operands: Sequence[Value]) -> tuple[Op, dict[str, Any]]:
        options = stored_options(operator)
        table = table_name(operator.options_type) if operator.options else None
        if operator.options and is_newer_than_schema(operator.options_type, operator.options):
            options["raw_options"] = raw_options(operator.options_type, operator.options)
        if operator.op == "CUSTOM":
            options["custom_code"] = operator.custom_code
        if operator.op == "CUSTOM" or operator.custom_options.size:
            options["custom_options"] = self.model.bytes_at(operator.custom_options)
        defined = ops.BUILTINS.get(operator.op)
        is_pure = (
            not (defined.writes or defined is ops.CUSTOM) if defined else operator.op in ops.SHAPED_BY_INPUT_SHAPES
        )
        has_handle = any(value.dtype in (RESOURCE, VARIANT) for value in operands)
        writes = not is_pure or has_handle or self._shares_state(operator)
        return ops.opaque_op(operator.op, operator.version, table, writes=writes), options

    def _resolve_subgraphs(self, op: Op, options: dict[str, Any]) -> None:
        for field in subgraph_fields(op.options) if op.options else ():
            match options.get(field, option_defaults(op.options)[field]):
                case int(index):
                    options[field] = self.graphs[index]
                case tuple(indices):
                    options[field] = tuple(self.graphs[index] for index in indices)


def _required_inputs(node: Node) -> Sequence[Value]:
    """All but those that the type rule lets be absent, and that are."""
    required = len(node.inputs) - len(getattr(node.op.infer, "__defaults__", None) or ())
    return [value for at, value in enumerate(node.inputs) if value is not ABSENT or at < max(required, 1)]


def _changes_scale(node: Node) -> bool:
    """Old converters let ops that only copy bytes give their results a scale of their own."""
    return len({(value.dtype, value.quantization) for value in (*node.data_inputs, *node.outputs)}) > 1


def _fits_every_kernel(node: Node) -> bool:
    """A node beyond its op's limits runs somewhere as it is, and fitting it could change its answers."""
    op, data = node.op, node.data_inputs
    if op.dtypes is not None and data and not data[0].quantization and data[0].dtype not in op.dtypes:
        return False
    if op.infer and any(value.is_float and value.dtype != FLOAT32 for value in node.outputs):
        return False
    if op.max_rank is None or (op.elementwise and len({value.shape for value in node.inputs}) == 1):
        return True
    return all(value.rank <= op.max_rank for value in (*data, *node.outputs))
