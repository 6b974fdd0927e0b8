"""Building the quantized model that a plan describes. The float model is left as it is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tflkit import emit, ops, passes
from tflkit.ir import ABSENT, Builder, Const, DType, Graph, Module, Node, Op, Quantization, Type, Value
from tflkit.ir.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8
from tflkit.ir.op import Scaling
from tflkit.quantize.groups import Groups
from tflkit.quantize.layers import Layer, lstm_weights, table_of
from tflkit.quantize.policy import ORDERINGS, Plan, Precision, is_conversion, is_worth_float16, matrix_of
from tflkit.quantize.ranges import Range, Ranges
from tflkit.quantize.settings import Settings
from tflkit.quantize.storage import FLOAT, Storage, convert, finest_scale
from tflkit.quantize.weights import Grain, Weights, sums_fit_32_bits, with_integer_bias

_MOST_PRODUCT_GAIN = 255  # XNNPACK refuses a layer that scales up by more
_HEAVY_WEIGHTS = 1 << 18  # in float bytes; from here on it matters that only 32-bit sums have a fast 16-bit kernel


class Edited(NamedTuple):
    module: Module
    graphs: dict[Graph, Graph]  # by the float ones that they stand for
    values: dict[Value, Value]


def edit(module: Module, plan: Plan, ranges: Ranges, weights: Weights, settings: Settings) -> Edited:
    return _Editor(module, plan, ranges, weights, settings).run()


class _Editor:
    def __init__(self, module: Module, plan: Plan, ranges: Ranges, weights: Weights, settings: Settings) -> None:
        self._module = module
        self._plan = plan
        self._ranges = ranges
        self._weights = weights
        self._groups = Groups(plan, ranges)
        self._settings = settings
        self._graphs = {graph: Graph(graph.name) for graph in module.graphs()}
        self._values: dict[Value, Value] = {}  # each tensor as its producer stores it
        self._converted: dict[tuple[Value, Storage], Value] = {}
        self._interfaces: dict[Graph, tuple[Sequence[Storage], Sequence[Storage]]] = {}
        self._builder: Builder

    def run(self) -> Edited:
        for graph in self._module.roots:
            self._interfaces[graph] = [*map(self._at_edge, graph.inputs)], [*map(self._at_edge, graph.outputs)]
        for graph in self._graphs:  # callers come first, and say what their callees take
            self._rebuild(graph)
        roots = [self._graphs[graph] for graph in self._module.roots]
        signatures = [signature._replace(graph=self._graphs[signature.graph]) for signature in self._module.signatures]
        module = replace(self._module, roots=roots, signatures=signatures)
        passes.Pipeline(module).run(passes.FITTING)
        return Edited(module, self._graphs, self._values)

    def _at_edge(self, value: Value) -> Storage:
        """How an input or an output of the model is stored."""
        if self._settings.io_type != UINT8 or value.dtype != FLOAT32:
            return self._groups.storage(value, self._settings.io_type)
        return self._groups.storage(value, INT8).with_other_sign()

    def _rebuild(self, graph: Graph) -> None:
        new = self._graphs[graph]
        new.output_names, new.notes = graph.output_names, list(graph.notes)
        unchanged = [*map(Storage.of, graph.inputs)], [*map(Storage.of, graph.outputs)]
        inputs, outputs = self._interfaces.get(graph, unchanged)
        with Builder(new) as self._builder, self._builder.verbatim():
            for value, storage in zip(graph.inputs, inputs, strict=True):
                self._define(value, new.add_input(storage.type_for(value), value.name))
            for node in graph.schedule():
                self._builder.source_name = node.name
                for value, result in zip(node.outputs, self._translate(node), strict=True):
                    self._define(value, result)
            self._builder.finish([self._read(*pair) for pair in zip(graph.outputs, outputs, strict=True)])

    def _define(self, old: Value, new: Value) -> None:
        self._values[old] = new
        if new.type == old.type and new.graph:
            new.name, new.stored = old.name, old.stored

    def _translate(self, node: Node) -> Sequence[Value]:
        precision = self._plan.get(node, Precision.FLOAT32)
        if is_conversion(node):
            wanted = Storage.of(node.output if node.op is ops.QUANTIZE else node.inputs[0])
            return [self._read(node.inputs[0], wanted)]  # a reader that needs floats gets its own DEQUANTIZE
        if node.op is ops.SHAPE:
            return self._copy(node, [self._values.get(node.inputs[0], node.inputs[0])])
        if precision is Precision.FLOAT32:
            return self._copy(node, [*map(self._as_before, node.inputs)])
        if precision is Precision.FLOAT16:
            return self._copy(node, [*map(self._from_float16, node.inputs)])
        if node.subgraphs:
            return self._integer_region(node, precision.dtype)
        if node in self._groups.variables:
            return self._access(node)
        if weights := lstm_weights(node):
            return self._hybrid_lstm(node, weights)
        if layer := Layer.of(node):
            return (
                self._integer_layer(layer, precision.dtype)
                if precision.has_integer_activations
                else self._hybrid(layer, precision)
            )
        if precision.has_integer_activations:
            return self._integer_op(node, precision.dtype)
        if table := table_of(node):
            return [self._look_up(node, table, precision)]
        matrix = matrix_of(node)
        assert matrix
        units = self._weights.along(matrix, matrix.rank - 1 - bool(node.options["adj_y"]))
        return self._copy(node, [self._as_before(node.inputs[0]), self._convert(units, FLOAT)])

    def _hybrid(self, layer: Layer, precision: Precision) -> Sequence[Value]:
        weights, bias = self._weights.of_layer(layer, Grain.BLOCK if precision is Precision.INT4 else Grain.CHANNEL)
        options: dict[str, Any] = {}
        if precision is Precision.INT8_WEIGHTS:
            return self._layer(layer, self._as_before(layer.x), self._convert(weights, FLOAT), self._as_before(bias))
        if layer.node.op is ops.FULLY_CONNECTED:
            options["asymmetric_quantize_inputs"] = True
        return self._layer(layer, self._as_before(layer.x), weights, self._as_before(bias), **options)

    def _integer_layer(self, layer: Layer, dtype: DType) -> Sequence[Value]:
        x = self._as_integers(layer.x, dtype, layer.node)
        input_scale = Storage.of(x).scale
        # Older runtimes silently compute nonsense for a 16-bit FULLY_CONNECTED with several scales.
        is_product = layer.node.op is ops.FULLY_CONNECTED
        has_one_scale = is_product and (dtype == INT16 or not self._settings.channel_scales)
        rounded = self._weights.of_layer(layer, Grain.TENSOR if has_one_scale else Grain.CHANNEL)
        is_heavy = self._settings.hybrid and layer.weights.nbytes >= _HEAVY_WEIGHTS
        is_narrow = dtype == INT8 or (is_heavy and sums_fit_32_bits(layer, rounded, input_scale))
        weights, bias = with_integer_bias(layer, rounded, input_scale, INT32 if is_narrow else INT64)
        assert weights.quantization
        finest = input_scale * max(weights.quantization.scales) / _MOST_PRODUCT_GAIN
        return self._layer(layer, x, weights, bias, result=self._result(layer.node.output, dtype, finest))

    def _layer(
        self, layer: Layer, x: Value, weights: Value, bias: Value, result: Storage = FLOAT, **options: Any
    ) -> Sequence[Value]:
        operands = {layer.x: x, layer.weights: weights, layer.bias: bias}
        inputs = [operands.get(value) or self._as_before(value) for value in layer.node.inputs]
        if layer.bias not in layer.node.inputs and bias is not ABSENT:
            inputs.append(bias)
        return self._copy(layer.node, inputs, [result], **options)

    def _integer_op(self, node: Node, dtype: DType) -> Sequence[Value]:
        if node.op is ops.CAST:
            return [self._whole_numbers(node, dtype)]
        if node.op in ORDERINGS:
            return self._compare(node, dtype)
        if table := table_of(node):  # it stays int8 beside 16-bit activations
            storage = Storage(INT8, Range.of(table.array).quantization(INT8))
            return self._copy(node, [self._read(table, storage), self._as_before(node.inputs[1])], [storage])
        shares = node.op.scaling is Scaling.SHARED and len(node.data_inputs) > 1
        shared = self._groups.storage(node.output, dtype) if shares else None
        inputs = []
        for value in node.inputs:
            if value.dtype != FLOAT32 or value is ABSENT:
                inputs.append(self._as_before(value))
            else:
                inputs.append(self._read(value, shared) if shared else self._as_integers(value, dtype, node))
        data = [Storage.of(value) for value in inputs[node.op.data]]
        if node.op.scaling is Scaling.SHARED:
            results = [data[0] if value.dtype == FLOAT32 else Storage.of(value) for value in node.outputs]
        else:
            results = [self._result(value, dtype, finest_scale(node.op, data)) for value in node.outputs]
        options = {"pot_scale_int16": False} if node.op in (ops.ADD, ops.SUB) and dtype == INT16 else {}
        return self._copy(node, inputs, results, **options)

    def _compare(self, node: Node, dtype: DType) -> Sequence[Value]:
        """With one scale, the integers are in the same order as the reals. The quantized kernels are less exact."""
        storage = self._groups.storage(next((x for x in node.inputs if x.graph), node.inputs[0]), dtype)
        return self._copy(node, [ops.CAST(self._read(x, storage), out_data_type=INT32) for x in node.inputs])

    def _whole_numbers(self, cast: Node, dtype: DType) -> Value:
        """Integers are their own quantized form, with a scale of 1. Converting that gives them the finer scale."""
        whole = Storage(INT32, Quantization((1.0,), (0,)))
        [levels] = self._copy(cast, [self._as_before(cast.inputs[0])], [whole], out_data_type=INT32)
        return self._convert(levels, self._groups.storage(cast.output, dtype))

    def _access(self, node: Node) -> Sequence[Value]:
        handle, storage = self._as_before(node.inputs[0]), self._groups.variables[node]
        if node.op is ops.READ_VARIABLE:
            return self._copy(node, [handle], [storage])
        return self._copy(node, [handle, self._read(node.inputs[1], storage)])

    def _hybrid_lstm(self, node: Node, weights: Sequence[Const]) -> Sequence[Value]:
        levels: dict[Value, Value] = {each: self._weights.along(each, 0, Grain.TENSOR) for each in weights}
        inputs = [levels.get(value) or self._as_before(value) for value in node.inputs]
        op = ops.opaque_op(node.op.name, max(node.version[0], 2), node.op.options, writes=node.op.writes)
        return self._builder.add(op, inputs, node.options, types=[value.type for value in node.outputs])

    def _integer_region(self, node: Node, dtype: DType) -> Sequence[Value]:
        results = [self._groups.storage(value, dtype) for value in node.outputs]
        if node.op is ops.WHILE:
            test, body = node.options["cond_subgraph_index"], node.options["body_subgraph_index"]
            operands = results
            self._interfaces |= {test: (results, [*map(Storage.of, test.outputs)]), body: (results, results)}
        else:
            arguments = [self._groups.storage(value, dtype) for value in node.subgraphs[0].inputs]
            operands = [Storage.of(node.inputs[0]), *arguments]
            self._interfaces |= dict.fromkeys(node.subgraphs, (arguments, results))
        return self._copy(node, [self._read(*pair) for pair in zip(node.inputs, operands, strict=True)], results)

    def _look_up(self, gather: Node, table: Const, precision: Precision) -> Value:
        """Only the rows that are asked for become floats."""
        indices = self._as_before(gather.inputs[1])
        if precision is Precision.INT4:
            flat = emit.reshape(emit.cast(indices, INT32), [-1])
            shape = (flat.shape[0], table.shape[1])
            inputs = [flat, self._weights.in_blocks(table)]
            [rows] = self._builder.add(_BLOCKWISE_LOOKUP, inputs, {}, types=[Type(FLOAT32, shape)])
            return emit.reshape(rows, gather.output.shape)
        # GATHER knows one scale only, so it fetches each row's own from a second table.
        levels, scales = self._weights.by_rows(table)
        [rows] = self._copy(gather, [levels, indices], [Storage.of(levels)])
        return self._convert(rows, FLOAT) * gather.rebuilt(scales, indices)

    def _result(self, value: Value, dtype: DType, finest: float) -> Storage:
        storage = self._groups.storage(value, dtype)
        if storage.quantization and value.dtype == FLOAT32 and storage.scale < finest:
            return Storage(dtype, storage.quantization._replace(scales=(finest,)))
        return storage

    def _copy(
        self, node: Node, inputs: Sequence[Value], results: Sequence[Storage] = (), **options: Any
    ) -> Sequence[Value]:
        storages = results or [*map(Storage.of, node.outputs)]
        types = [storage.type_for(value) for storage, value in zip(storages, node.outputs, strict=True)]
        if node.subgraphs:
            options |= {name: self._callees(option) for name, option in node.options.items()}
        return self._builder.add(node.op, inputs, {**node.options, **options}, types=types)

    def _callees(self, option: Any) -> Any:
        if isinstance(option, tuple):
            return tuple(self._graphs[member] if isinstance(member, Graph) else member for member in option)
        return self._graphs[option] if isinstance(option, Graph) else option

    def _as_before(self, value: Value) -> Value:
        return self._read(value, Storage.of(value))

    def _from_float16(self, value: Value) -> Value:
        if isinstance(value, Const) and is_worth_float16(value):
            return self._convert(self._weights.as_float16(value), FLOAT)
        return self._as_before(value)

    def _as_integers(self, value: Value, dtype: DType, reader: Node) -> Value:
        """With whatever scale suits the tensor."""
        if isinstance(value, Const):
            return self._read(value, Storage(dtype, self._ranges.of_constant(value, reader).quantization(dtype)))
        stored = self._values[value]
        return stored if stored.dtype == dtype else self._read(value, self._groups.storage(value, dtype))

    def _read(self, value: Value, storage: Storage) -> Value:
        if isinstance(value, Const) and value.dtype == FLOAT32 and storage.quantization:
            return self._weights.as_activation(value, storage.dtype, storage.quantization)
        return self._convert(self._values.get(value, value), storage)

    def _convert(self, value: Value, storage: Storage) -> Value:
        if Storage.of(value) == storage:
            return value
        key = (value, storage)
        if key not in self._converted or self._converted[key].graph is not self._builder.graph:
            self._converted[key] = convert(value, storage, self._settings)
        return self._converted[key]


_BLOCKWISE_LOOKUP: Op = ops.opaque_op("EMBEDDING_LOOKUP", 5, None, writes=False)
