"""Tensors that must, or had better, share one scale."""

from collections.abc import Iterator, Sequence

from tflkit import ops
from tflkit.ir import Const, DType, Node, Quantization, Value
from tflkit.ir.dtypes import FLOAT32, INT8
from tflkit.ir.op import FixedRange, Scaling
from tflkit.quantize.policy import Plan
from tflkit.quantize.ranges import Range, Ranges
from tflkit.quantize.storage import Storage
from tflkit.quantize.variables import accesses_by_variable, contents

type _Member = tuple[Value, DType]

_ALIKE = 2  # a part may lose this factor of its resolution to spare a conversion


class Groups:
    """Joins the tensors on both sides of an op that only copies, and those that stand for one variable.

    Joining only saves conversions: wherever a tensor is not stored as its reader needs it, the edits convert it.
    """

    def __init__(self, plan: Plan, ranges: Ranges) -> None:
        self._ranges = ranges
        self._parents: dict[_Member, _Member] = {}
        self._joined: dict[_Member, Range] = {}
        self._fixed: dict[_Member, Quantization] = {}
        integer_nodes = [
            (node, precision.dtype) for node, precision in plan.items() if precision.has_integer_activations
        ]
        self._fixed.update(((value, INT8), trained) for value, trained in ranges.trained.items())
        for node, dtype in integer_nodes:
            if isinstance(node.op.scaling, FixedRange):
                self._fixed[node.output, dtype] = _fixed_quantization(node.op.scaling, dtype)
        for node, dtype in integer_nodes:
            if node.subgraphs:
                for first, *others in _slots(node):
                    for other in others:
                        self._join((first, dtype), (other, dtype))
            elif node.op.scaling is Scaling.SHARED:
                self._share(node, dtype)
        self.variables: dict[Node, Storage] = {}  # for each access to an integer variable
        for accesses in accesses_by_variable(node for node, _ in integer_nodes):
            leader, *members = ((contents(node), plan[node].dtype) for node in sorted(accesses, key=_writes_constant))
            for member in members:
                self._join(leader, member)
            self.variables.update(dict.fromkeys(accesses, self.storage(*leader)))

    def storage(self, value: Value, dtype: DType) -> Storage:
        if dtype == FLOAT32 or value.dtype != FLOAT32:
            return Storage.of(value)
        root = self._root((value, dtype))
        return Storage(dtype, self._fixed.get(root) or self._range(root).quantization(dtype))

    def _share(self, node: Node, dtype: DType) -> None:
        results = [(value, dtype) for value in node.outputs if value.dtype == FLOAT32]
        sources = [(value, dtype) for value in node.data_inputs if not isinstance(value, Const)]
        for result in results:
            for source in sources:
                is_alike = self._range(self._root(source)).span * _ALIKE >= self._range(self._root(result)).span
                is_free = self._root(source) not in self._fixed
                if len(node.data_inputs) == 1 or (is_free and (is_alike or source[0].used_once)):
                    self._join(source, result)

    def _join(self, first: _Member, second: _Member) -> None:
        first, second = self._root(first), self._root(second)
        if first == second or isinstance(first[0], Const) or isinstance(second[0], Const):
            return
        if first in self._fixed and second in self._fixed:
            return
        if second in self._fixed:
            first, second = second, first
        self._joined[first] = self._range(first).joined(self._range(second))
        self._parents[second] = first

    def _range(self, root: _Member) -> Range:
        return self._joined.get(root) or self._ranges.of(*root)

    def _root(self, member: _Member) -> _Member:
        path = []
        while member in self._parents:
            path.append(member)
            member = self._parents[member]
        self._parents.update(dict.fromkeys(path, member))
        return member


def _writes_constant(access: Node) -> bool:
    return isinstance(contents(access), Const)


def _slots(node: Node) -> Iterator[Sequence[Value]]:
    """The tensors, outside and inside a loop or a branch, that stand for the same float variable."""
    if node.op is ops.WHILE:
        test, body = node.options["cond_subgraph_index"], node.options["body_subgraph_index"]
        slots = [*zip(node.outputs, node.inputs, test.inputs, body.inputs, body.outputs, strict=True)]
    else:
        first, second = node.subgraphs[0], node.subgraphs[-1]
        operands = zip(first.inputs, second.inputs, node.inputs[1:], strict=True)
        slots = [*operands, *zip(node.outputs, first.outputs, second.outputs, strict=True)]  # type: ignore[list-item]
    return (slot for slot in slots if slot[0].dtype == FLOAT32)


def _fixed_quantization(fixed: FixedRange, dtype: DType) -> Quantization:
    if dtype == INT8:
        return Quantization((fixed.scale,), (fixed.zero_point,))
    return Quantization((1 / 32768,), (0,))
