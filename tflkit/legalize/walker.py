"""Running the rules over the records that the outputs need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from tflkit.errors import ConversionError, SourceError
from tflkit.ir import Builder, Const, Graph, Value, builder
from tflkit.ir.dtypes import FLOAT64
from tflkit.legalize.failures import MALFORMED, NO_RULE, Blocked, Failure, Problem, failures_among
from tflkit.legalize.inlining import DEEPEST_CALL, MOST_RECORDS, InlinedSizes, too_deep, too_large
from tflkit.legalize.operands import Abstract, Asset, Lowered, narrowed
from tflkit.legalize.rules import Rule, rules_for
from tflkit.readers.records import Function, Port, Program, Record

_RECORDS_BEFORE_COUNTING = 10_000  # counting ahead decodes every function, which a small model should not pay for
_UNSTRUCTURED = {"Exit", "Merge", "RefExit", "RefMerge"}

type Callee = str | Function
"""A function of the library by name, or a region of a TensorFlow 1 graph."""


@dataclass
class Context:
    """What all the scopes of one conversion share."""

    program: Program
    resources: dict[str, Abstract] = field(default_factory=dict)  # variables and tables, by name
    lost_effects: list[Failure] = field(default_factory=list)  # writes to state that could not be lowered
    records_lowered: int = 0
    stateful: frozenset[str] = frozenset()  # the variables that the file keeps as such; the others are constants
    writes: list[str] = field(default_factory=list)  # the variable of each write that was lowered
    loading: bool = False  # a write only sets the value that a resource starts with

    @cached_property
    def inlined_sizes(self) -> InlinedSizes:
        return InlinedSizes(self.program.functions)

    @cached_property
    def loaded(self) -> Context:
        """The resources as the model's initializers leave them."""
        context = Context(self.program, loading=True)
        context.preload(self.program.initializers)
        return context

    def preload(self, names: Sequence[str]) -> None:
        """Lower top-level records for their effects on resources alone."""
        scope = Scope(self, self.program.graph)
        scope.fed.update((port, Asset(self.program.assets, port)) for port in self.program.assets)
        with Builder(Graph("loading")):
            for name in names:
                scope.run(name)


class Site(NamedTuple):
    """The node that a rule is lowering, for rules that need more than inputs and attributes."""

    scope: Scope
    record: Record

    @property
    def context(self) -> Context:
        return self.scope.context

    def function(self, callee: Callee) -> Function:
        if isinstance(callee, Function):
            return callee
        if callee not in self.context.program.functions:
            raise SourceError(f"The model calls a function {callee!r} that it does not hold. Export it again.")
        return self.context.program.functions[callee]

    def call(self, called: Callee, arguments: Sequence[Lowered]) -> list[Lowered]:
        """Inline a function into the graph being built. Results may be `Failure`s."""
        function = self.function(called)
        if self.scope.depth == DEEPEST_CALL:
            raise too_deep(function.name)
        # The last part of the name only says that it is a call, and a region's records have their full names.
        layer = self.record.name.rpartition("/")[0] if isinstance(called, str) else ""
        callee = Scope(self.context, function, self.scope.prefix + (f"{layer}/" if layer else ""), self.scope.depth + 1)
        if isinstance(called, Function):
            callee.is_structured, callee.fed = True, self.scope.fed
        callee.outermost_call = self.scope.outermost_call or (called if isinstance(called, str) else None)
        if callee.outermost_call and self.context.records_lowered > _RECORDS_BEFORE_COUNTING:
            self.context.inlined_sizes.of(callee.outermost_call)
        callee.uses_xla |= self.scope.uses_xla
        callee.results.update((name, [value]) for name, value in zip(function.parameters, arguments, strict=True))
        results = [callee.value(port) for port in function.results]
        for effect in function.effects:
            callee.run(effect)
        builder.current().source_name = self.scope.prefix + self.record.name
        return results

    def lower(self, op: str, operands: Sequence[Lowered], attrs: Mapping[str, Any]) -> Sequence[Lowered]:
        """Lower another TensorFlow op here, for an op that is defined in terms of it."""
        rule, operands = _choose(op, operands)
        if not rule:
            raise ConversionError(NO_RULE)
        return self.apply(rule, operands, attrs)

    def apply(self, rule: Rule, operands: Sequence[Lowered], attrs: Mapping[str, Any]) -> Sequence[Lowered]:
        keywords = {
            name: self if name == "site" else attrs[name] for name in rule.attributes if name == "site" or name in attrs
        }
        results = rule.lower(*operands, **keywords)
        return [results] if isinstance(results, Value | Abstract) else results or ()


class Scope:
    """The top-level graph, or one call of a function."""

    def __init__(self, context: Context, function: Function, prefix: str = "", depth: int = 0) -> None:
        self.context = context
        self.function = function
        self.prefix = prefix
        self.depth = depth
        self.outermost_call: str | None = None
        self.fed: dict[Port, Lowered] = {}  # where the user cut the graph
        self.results: dict[str, Sequence[Lowered] | Failure] = {}
        self.is_structured = False
        self.uses_xla = function.uses_xla

    def value(self, port: Port) -> Lowered:
        if port in self.fed:
            return self.fed[port]
        if port.node not in self.results:
            self.run(port.node)
        results = self.results[port.node]
        if isinstance(results, Failure):
            return results
        if port.result >= len(results):
            op = self.function.records[port.node].op if port.node in self.function.records else "A parameter"
            return Failure(Problem(op, self.prefix + port.node, f"its result {port.result} cannot be computed"))
        return results[port.result]

    def run(self, name: str) -> None:
        """Lower a record, after all that it waits for."""
        pending, entered = [name], set()
        while pending:
            name = pending[-1]
            if name in self.results:
                pending.pop()
                continue
            record = self._record(name)
            waiting = [need for need in record.after if need not in self.results]
            waiting += [port.node for port in record.inputs if port.node not in self.results and port not in self.fed]
            if not waiting:
                self.results[pending.pop()] = self._lower(record)
            elif name in entered:
                raise SourceError(f"The graph has a cycle through {name!r} that is no loop. Export it again.")
            else:
                entered.add(name)
                pending.extend(reversed(waiting))

    def _record(self, name: str) -> Record:
        try:
            if self.function.records[name].op in _UNSTRUCTURED and not self.is_structured:
                from tflkit.legalize.frames import structured  # it decodes every record, which few models need

                self.function, self.is_structured = structured(self.function), True
            return self.function.records[name]
        except KeyError:
            raise SourceError(f"The graph refers to a node {name!r} that it does not hold. Export it again.") from None

    def _lower(self, record: Record) -> Sequence[Lowered] | Failure:
        self.context.records_lowered += 1
        if self.context.records_lowered > MOST_RECORDS:
            raise too_large()
        name = builder.current().source_name = self.prefix + record.name
        inputs = [self.value(port) for port in record.inputs]
        causes, problem, rule = failures_among(inputs), None, None
        earlier_writes = len(self.context.writes)
        try:
            rule, operands = _choose(record.op, inputs)
            if rule and (rule.lazy or not causes):
                return Site(self, record).apply(rule, operands, record.attrs)
            if not rule:
                problem = Problem(record.op, name, NO_RULE)
        except Blocked as blocked:
            causes.extend(blocked.failures)
        except ConversionError as error:
            problem = Problem(record.op, name, str(error), error)
        except MALFORMED as error:
            problem = Problem(record.op, name, f"its inputs or attributes do not fit it ({error})", error)
        failure = Failure(problem, causes)
        writes = rule.writes if rule else any(isinstance(operand, Abstract) and operand.mutable for operand in inputs)
        if writes or len(self.context.writes) > earlier_writes:
            self.context.lost_effects.append(failure)
        return failure


def _choose(op: str, operands: Sequence[Lowered]) -> tuple[Rule | None, Sequence[Lowered]]:
    """The rule for these kinds of operand, and the operands as it expects them."""
    kinds = [type(operand) for operand in operands if isinstance(operand, Abstract)]
    rules = rules_for(op, kinds)
    rule = next((rules[kind] for kind in (*kinds, object) if kind in rules), None) if kinds else rules.get(object)
    if Failure in kinds and not (rule and rule.lazy):
        return rule or next(iter(rules.values()), None), operands
    if not rule and (rule := rules.get(Value)) and kinds:
        operands = [operand.as_tensor() if isinstance(operand, Abstract) else operand for operand in operands]
    constants = [operand for operand in operands if isinstance(operand, Const)]
    if len(constants) < len(operands) and any(constant.dtype == FLOAT64 for constant in constants):
        operands = [narrowed(operand) if isinstance(operand, Value) else operand for operand in operands]
    return rule, operands
