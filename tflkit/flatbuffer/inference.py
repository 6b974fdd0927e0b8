"""Working out which shapes in a file are true.

A runtime works out most shapes anew, so a file can get away with stale or missing ones, and passes cannot. Each
tensor is therefore typed by proof: from the inputs, through the ops' type rules. Where the file claims more than is
proven, the tensor keeps the claim, since some kernels rely on it, and is *unsound*: no op on it may be rewritten.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tflkit import ops
from tflkit.errors import ConversionError
from tflkit.flatbuffer.decoding import Damage
from tflkit.flatbuffer.operators import Call, defined_call
from tflkit.flatbuffer.records import ModelRecord, OperatorRecord, TensorRecord
from tflkit.flatbuffer.tensors import declared_type, is_plain
from tflkit.ir import ABSENT, Const, Dim, Shape, Size, Type, Value, dims
from tflkit.ir.folding import Recipe, fold_sizes

_ROUNDS_BEFORE_DOUBTING_ALL = 4
_LONGEST_SIZES = 1 << 12
_RULE_REFUSALS = (ConversionError, ArithmeticError, LookupError, TypeError, ValueError, AssertionError)


class Fact(NamedTuple):
    """What is known of a tensor at one point."""

    type: Type  # for the IR
    proven: Value | None  # with a type that holds on every run; None if not even the rank is sure

    @property
    def is_sound(self) -> bool:
        return self.proven is not None and self.proven.type == self.type


class Step(NamedTuple):
    call: Call | None  # None if the operator does not fit its definition, or has an unsound tensor
    results: Sequence[Fact]


class Typing(NamedTuple):
    inputs: Sequence[Fact]
    steps: Sequence[Step]
    outputs: Sequence[Fact]

    @property
    def edges(self) -> list[Fact]:
        return [*self.inputs, *self.outputs]


class _Proven(Value):
    __slots__ = ()

    def entries(self) -> list[Size | None]:
        if dims.smallest(self.size) > _LONGEST_SIZES:
            raise ConversionError("it is too long to hold sizes")
        return super().entries()


def infer_types(model: ModelRecord, given: Sequence[Mapping[int, Value]]) -> list[Typing]:
    """Assume that callees get the shapes they declare, and start over without each assumption that fails."""
    entries, called = model.entries, model.called
    parameters = {(index, at) for index, each in enumerate(model.subgraphs) for at in range(len(each.inputs))}
    doubted = {(index, at) for index, at in parameters if index not in called and index not in entries}
    for attempt in range(_ROUNDS_BEFORE_DOUBTING_ALL + 1):
        if attempt == _ROUNDS_BEFORE_DOUBTING_ALL:
            doubted |= {(index, at) for index, at in parameters if index in called}
        typings: dict[int, Typing] = {}
        refuted: set[tuple[int, int]] = set()
        for index in model.callees_first:
            prover = _Prover(model, index, given[index], typings, refuted)
            typings[index] = prover.run(doubted, is_entry=index in entries)
        if refuted <= doubted:
            break
        doubted |= refuted
    return [typings[index] for index in range(len(model.subgraphs))]


class _Prover:
    def __init__(
        self,
        model: ModelRecord,
        index: int,
        given: Mapping[int, Value],
        callees: Mapping[int, Typing],
        refuted: set[tuple[int, int]],
    ) -> None:
        self.index = index
        self.subgraph = model.subgraphs[index]
        self.callees = callees
        self.refuted = refuted
        self.facts = {at: Fact(value.type, value) for at, value in given.items()} | {-1: Fact(ABSENT.type, ABSENT)}
        self.is_stale = False  # a shape has proven false, so that the file's other claims count for nothing

    def run(self, doubted: set[tuple[int, int]], *, is_entry: bool) -> Typing:
        for position, at in enumerate(self.subgraph.inputs):
            record = self.subgraph.tensors[at]
            type = declared_type(record)
            is_doubted = (self.index, position) in doubted
            self.is_stale |= is_doubted
            holds = not is_doubted and (record.has_rank or not is_entry)
            self.facts.setdefault(at, Fact(type, _Proven(type) if holds else None))
        inputs = [self.facts[at] for at in self.subgraph.inputs]
        steps = [self._step(operator) for operator in self.subgraph.operators]
        return Typing(inputs, steps, [self._fact(at) for at in self.subgraph.outputs])

    def _fact(self, index: int) -> Fact:
        if index not in self.facts:
            raise Damage(f"the tensor {self.subgraph.tensors[index].name!r} is read before it is computed")
        return self.facts[index]

    def _step(self, operator: OperatorRecord) -> Step:
        records = [self.subgraph.tensors[at] for at in operator.outputs if at >= 0]
        call = defined_call(operator, self.subgraph.tensors)
        inputs = call.inputs if call else operator.inputs
        operands = [Fact(each.type, each) if isinstance(each, Const) else self._fact(each) for each in inputs]
        proven = [fact.proven for fact in operands if fact.proven]
        derived: Sequence[Value | None] | None = None
        if operator.callees:
            derived = self._through_callees(operator, operands, records)
        elif call and call.op.infer and len(proven) == len(operands):
            derived = _by_rule(call, proven, records)
        if derived is None:
            call = None if call and call.op.infer else call
            derived = [self._by_claim(operator, operands, record) for record in records]
        results = [self._settle(*pair, proven) for pair in zip(records, derived, strict=True)]
        for at, fact in zip((at for at in operator.outputs if at >= 0), results, strict=True):
            if not self.subgraph.tensors[at].is_variable:
                self.facts[at] = fact
        edges = [fact for index in operator.callees for fact in self.callees[index].edges]
        is_sound = all(fact.is_sound for fact in (*operands, *results, *edges))
        return Step(call if is_sound else None, results)

    def _by_claim(self, operator: OperatorRecord, operands: Sequence[Fact], record: TensorRecord) -> Value | None:
        """The file's own word on the result of an op without a type rule, where it cannot well be wrong."""
        if self.is_stale or not record.has_rank:
            return None
        inputs_are_fixed = all(fact.is_sound and Value(fact.type).is_static for fact in operands)
        is_fixed = inputs_are_fixed and operator.op in ops.SHAPED_BY_INPUT_SHAPES
        if is_fixed or operator.op == "READ_VARIABLE" or -1 in record.signature:
            return _Proven(declared_type(record))
        return None

    def _settle(self, record: TensorRecord, derived: Value | None, operands: Sequence[Value]) -> Fact:
        declared = declared_type(record)
        if derived is None:
            return Fact(declared, None)
        shape = derived.shape
        if record.has_rank:
            if len(shape) != len(declared.shape) or not all(map(dims.may_equal, shape, declared.shape, strict=True)):
                self.is_stale = True
                return Fact(declared, None)
            passed_on = {size for operand in operands for size in operand.shape}
            claims = [
                claim if isinstance(size, Dim) and isinstance(claim, int) and size not in passed_on else size
                for size, claim in zip(shape, declared.shape, strict=True)
            ]
            declared = declared.with_shape(claims)
            if -1 in record.signature and not self.is_stale:  # its writer told unknown sizes from known ones
                shape = declared.shape
        else:
            declared = declared.with_shape(shape)
        proven = _Proven(declared.with_shape(shape))
        proven.known = derived.known
        return Fact(declared, proven)

    def _through_callees(
        self, operator: OperatorRecord, operands: Sequence[Fact], records: Sequence[TensorRecord]
    ) -> list[Value | None] | None:
        callees = [self.callees[index] for index in operator.callees]
        if operator.op == "CALL_ONCE":
            return None if records else []
        if operator.op == "WHILE" and len(callees) == 2:
            for index in operator.callees:
                self._check_arguments(index, operands)
                self._check_arguments(index, callees[1].outputs)
            return _common_shapes([operands, callees[1].outputs, callees[1].inputs], len(records))
        for index in operator.callees:
            self._check_arguments(index, {"IF": operands[1:], "STABLEHLO_COMPOSITE": operands}.get(operator.op, ()))
        if operator.op in ("IF", "STABLEHLO_COMPOSITE"):
            return _common_shapes([callee.outputs for callee in callees], len(records))
        return None

    def _check_arguments(self, callee: int, arguments: Sequence[Fact]) -> None:
        parameters = self.callees[callee].inputs
        for position, parameter in enumerate(parameters):
            argument = arguments[position].proven if len(arguments) == len(parameters) else None
            if argument is None or not _implies(argument.shape, parameter.type.shape):
                self.refuted.add((callee, position))


def _by_rule(call: Call, operands: Sequence[Value], records: Sequence[TensorRecord]) -> list[Value] | None:
    op, _, options = call
    assert op.infer
    if any(options.get(count, len(records)) != len(records) for count in ("num", "num_splits")):
        return None
    try:
        inferred = op.infer(*operands, **{name: options[name] for name in op.parameters & options.keys()})
        types = [inferred] if isinstance(inferred, Type) else inferred
        known = None if op.stateful else fold_sizes(Recipe(op, operands, options), types)
    except _RULE_REFUSALS:
        return None
    if len(types) != len(records) or not all(map(_can_describe, types, records, strict=True)):
        return None
    results: list[Value] = [_Proven(type) for type in types]
    if op is ops.SHAPE:
        known = [np.array(operands[0].shape, object)]
    for result, array in zip(results, known or (), strict=False):
        result.known = array
    return results


def _can_describe(type: Type, record: TensorRecord) -> bool:
    declared = declared_type(record)
    sizes_fit = all(0 <= size < 1 << 31 for size in type.shape if isinstance(size, int))
    return sizes_fit and is_plain(record) and (bool(declared.quantization) or type.dtype == declared.dtype)


def _implies(shape: Shape, claim: Shape) -> bool:
    return len(shape) == len(claim) and all(isinstance(b, Dim) or a == b for a, b in zip(shape, claim, strict=True))


def _common_shapes(alternatives: Sequence[Sequence[Fact]], count: int) -> list[Value | None] | None:
    """For each result, the sizes that all alternatives agree on."""
    if any(len(facts) != count for facts in alternatives):
        return None
    results: list[Value | None] = []
    for facts in zip(*alternatives, strict=True):
        shapes = [fact.proven.shape for fact in facts if fact.proven]
        if len(shapes) < len(facts) or len(set(map(len, shapes))) > 1:
            results.append(None)
            continue
        columns = zip(*shapes, strict=True)
        shape = [
            sizes[0] if len(set(sizes)) == 1 and isinstance(sizes[0], int) else dims.unknown() for sizes in columns
        ]
        results.append(_Proven(facts[0].type.with_shape(shape)))
    return results
