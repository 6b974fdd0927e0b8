"""Which precision each op may have, and which it starts with."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from fnmatch import fnmatchcase

from tflkit import ops
from tflkit.errors import unknown_name
from tflkit.ir import ABSENT, Const, DType, Module, Node, Value
from tflkit.ir.dtypes import FLOAT32, INT8, INT16
from tflkit.quantize.layers import Layer, lstm_weights, table_of
from tflkit.quantize.probes import can_enter
from tflkit.quantize.ranges import Ranges
from tflkit.quantize.settings import Settings
from tflkit.quantize.variables import ACCESSES, accesses_by_variable
from tflkit.quantize.weights import BLOCK_SIZE

ORDERINGS = (ops.LESS, ops.LESS_EQUAL, ops.GREATER, ops.GREATER_EQUAL)

_FEWEST_WEIGHTS = 1024  # below this, scales and extra ops take more room than int8 saves
_FEWEST_FLOAT16_ELEMENTS = 64
_LARGEST_INTEGER_BROADCAST_RANK = 4
_COMMON_RUNTIME = (2, 14)
_SWAMPED = 16  # a part this much narrower than the whole would be left with four bits


class Precision(IntEnum):
    """How an op computes, roughly from the least exact to the most."""

    INT4 = 1  # float activations, and int4 weights in blocks
    INT8 = 2
    INT16 = 3  # activations; weights are int8
    DYNAMIC = 4  # float activations, which the kernel turns into int8 anew on each call
    INT8_WEIGHTS = 5  # it computes in float
    FLOAT16 = 6  # constants; it computes in float
    FLOAT32 = 7

    def __str__(self) -> str:
        return "int16x8" if self is Precision.INT16 else self.name.lower().replace("_", " ")

    @property
    def dtype(self) -> DType:
        """Of the activations."""
        return {Precision.INT8: INT8, Precision.INT16: INT16}.get(self, FLOAT32)

    @property
    def has_integer_activations(self) -> bool:
        return self in (Precision.INT8, Precision.INT16)


type Plan = Mapping[Node, Precision]
"""Nodes that it leaves out stay as they are."""

_LADDERS = {
    None: [Precision.INT8, Precision.FLOAT32],
    "int8": [Precision.INT8, Precision.DYNAMIC, Precision.INT8_WEIGHTS, Precision.FLOAT32],
    "int16x8": [Precision.INT16, Precision.INT8_WEIGHTS, Precision.FLOAT32],
    "int4": [Precision.INT4, Precision.DYNAMIC, Precision.INT8_WEIGHTS, Precision.FLOAT32],
    "dynamic": [Precision.DYNAMIC, Precision.INT8_WEIGHTS, Precision.FLOAT32],
    "float16": [Precision.FLOAT16, Precision.FLOAT32],
}


class Policy:
    """`ladder` lists the precisions that the settings allow, from that of the scheme upwards."""

    def __init__(self, module: Module, settings: Settings, ranges: Ranges, kept: set[Node]) -> None:
        self.ladder = _ladder(settings)
        self.nodes = [node for graph in module.graphs() for node in graph.schedule() if _touches_floats(node)]
        self._ranges = ranges
        self.kept = kept  # in float, at the user's wish
        self._variables = accesses_by_variable(self.nodes)
        self._swamped = {node for node in self.nodes if self._is_swamped(node)} if settings.scheme else set()

    def plan(self, wishes: Plan) -> Plan:
        """The lowest precision that each node can have, from the one wished for upwards, or else below it."""
        plan: dict[Node, Precision] = {}
        for node in self.nodes:
            wish = wishes.get(node, Precision.FLOAT32)
            sources = [plan[value.node] for value in node.data_inputs if value.node in plan]
            if node.op.moves_data and sources and self.ladder[0].has_integer_activations:
                # Copying gains nothing by changing the type, so it leaves that to the ops that compute.
                wish = max(sources) if max(sources).has_integer_activations else max(wish, Precision.DYNAMIC)
            choices = (precision for precision in self.ladder if precision >= wish and self._allows(node, precision))
            fallback = (precision for precision in (*self.ladder, Precision.INT8) if self._allows(node, precision))
            plan[node] = next(choices, None) or next(fallback, Precision.FLOAT32)
        for accesses in self._variables:
            plan.update(dict.fromkeys(accesses, max(plan[node] for node in accesses)))
        return plan

    def uniform(self, precision: Precision) -> dict[Node, Precision]:
        return dict.fromkeys(self.nodes, precision)

    def obstacle(self, node: Node, dtype: DType) -> str | None:
        """What keeps a node from computing in this integer type."""
        floats = [value for value in (*node.inputs, *node.outputs) if value.dtype == FLOAT32 and value is not ABSENT]
        floats += [value for graph in node.subgraphs for value in graph.outputs if value.dtype == FLOAT32]
        if not _has_integer_kernel(node, dtype) and not (node.op in ACCESSES and self._variables):
            return f"{node.op.name} has no integer kernel for it"
        if _needs_recent_runtime(node, dtype) and Precision.FLOAT32 in self.ladder:
            return f"only recent runtimes have an integer {node.op.name}"
        if not all(isinstance(value, Const) or self._ranges.is_known(value, dtype) for value in floats):
            return "no calibration sample or trained range covers it"
        return None

    def _allows(self, node: Node, precision: Precision) -> bool:
        if node in self.kept:
            return precision is Precision.FLOAT32
        if precision is Precision.INT8 and node in self._swamped:
            return False
        if precision.has_integer_activations:
            return self.obstacle(node, precision.dtype) is None
        if precision is Precision.FLOAT16:
            return any(map(is_worth_float16, node.inputs)) and node.op.infer is not None
        if lstm_weights(node):
            return precision in (Precision.DYNAMIC, Precision.FLOAT32)
        layer = Layer.of(node)
        weights = layer.weights if layer else table_of(node) or matrix_of(node)
        if not weights or weights.nbytes < _FEWEST_WEIGHTS * FLOAT32.itemsize:
            return precision is Precision.FLOAT32
        if precision is Precision.INT4:
            return node.op in (ops.FULLY_CONNECTED, ops.GATHER) and weights.static_size(1) % BLOCK_SIZE == 0
        if precision is Precision.DYNAMIC:
            return layer is not None and _gains_from_hybrid_kernel(layer)
        return True

    def _is_swamped(self, node: Node) -> bool:
        """Whether it joins parts of such unlike ranges that one 8-bit scale cannot serve them, as boxes and scores."""
        if node.op not in (ops.CONCATENATION, ops.PACK) or not self._ranges.statistics:
            return False
        if not any(not user.op.scaling or user.op.moves_data for user in node.output.users):
            return False  # the ops that compute with it show in the outputs how much that matters
        spans = [self._ranges.seen(part).with_zero().span for part in node.inputs if part.node]
        return any(0 < span * _SWAMPED < self._ranges.seen(node.output).with_zero().span for span in spans)


def matrix_of(node: Node) -> Const | None:
    """The constant right side of a product that is no layer."""
    if node.op is ops.BATCH_MATMUL and isinstance(node.inputs[1], Const) and node.inputs[1].dtype == FLOAT32:
        return node.inputs[1]
    return None


def is_worth_float16(value: Value) -> bool:
    is_float = isinstance(value, Const) and value.dtype == FLOAT32
    return is_float and value.nbytes >= _FEWEST_FLOAT16_ELEMENTS * FLOAT32.itemsize


def is_conversion(node: Node) -> bool:
    """Whether it turns an activation into integers or back, as a trained range does."""
    if node.op not in (ops.QUANTIZE, ops.DEQUANTIZE) or not node.inputs[0].graph:
        return False
    quantization = node.output.quantization or node.inputs[0].quantization
    return bool(quantization and not quantization.per_axis)


def _ladder(settings: Settings) -> list[Precision]:
    ladder = _LADDERS[settings.scheme]
    if settings.hybrid and not settings.integer_only:
        return ladder
    integers = [ladder[0], Precision.INT16] if settings.scheme == "int8" and settings.int16 else ladder[:1]
    return integers if settings.integer_only else [*integers, Precision.FLOAT32]


def _touches_floats(node: Node) -> bool:
    if node.op in (ops.QUANTIZE, ops.DEQUANTIZE):
        return False
    return any(value.dtype == FLOAT32 and value is not ABSENT for value in (*node.inputs, *node.outputs))


def matching(module: Module, patterns: Sequence[str]) -> set[Node]:
    """A pattern matches an op's type, or any part of its name. It may have the wildcards of file names."""
    found: set[Node] = set()
    nodes = [node for graph in module.graphs() for node in graph.nodes if _touches_floats(node)]
    for given in patterns:
        pattern = given.strip().casefold()
        matches = [
            node
            for node in nodes
            if pattern in node.name.casefold()
            or fnmatchcase(node.name.casefold(), f"*{pattern}*")
            or fnmatchcase(node.op.name.casefold(), pattern)
        ]
        if not matches or not pattern:
            raise unknown_name("float op", given, {name for node in nodes for name in (node.name, node.op.name)})
        found.update(matches)
    return found


def _has_integer_kernel(node: Node, dtype: DType) -> bool:
    if node.subgraphs:
        return can_enter(node)
    if node.op is ops.CAST:  # of a mask, say
        return node.inputs[0].dtype.kind in "biu"
    if node.op is ops.SHAPE or node.op in ORDERINGS:
        return True
    if not node.op.scaling or dtype not in node.op.scaled_dtypes or node.activation in ("TANH", "SIGN_BIT"):
        return False
    if node.op.weight_axis is not None:
        layer = Layer.of(node)
        return layer is not None and (layer.bias is ABSENT or isinstance(layer.bias, Const))
    broadcasts = node.op.elementwise and len({value.shape for value in node.inputs}) > 1
    return not broadcasts or node.output.rank <= _LARGEST_INTEGER_BROADCAST_RANK


def _needs_recent_runtime(node: Node, dtype: DType) -> bool:
    for release, condition in node.op.versions.values():
        if not callable(condition) and dtype in (condition if isinstance(condition, tuple) else [condition]):
            if tuple(map(int, release.split("."))) > _COMMON_RUNTIME:
                return True
    return False


def _gains_from_hybrid_kernel(layer: Layer) -> bool:
    """Converting the input must cost less than the faster products save. XNNPACK has no hybrid depthwise kernel."""
    if layer.node.op is ops.FULLY_CONNECTED:
        return True
    return layer.node.op is ops.CONV_2D and layer.is_dense and layer.depth >= 16 and layer.units >= 64
