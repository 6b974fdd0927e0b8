"""Running the rules over the records that the outputs need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tflkit.errors import ConversionError, SourceError
from tflkit.ir import Const, Value, builder
from tflkit.ir.dtypes import FLOAT64
from tflkit.legalize.failures import NO_RULE, Blocked, Failure, Problem, failures_among
from tflkit.legalize.operands import Abstract, Lowered, narrowed
from tflkit.legalize.rules import Rule, rules_for
from tflkit.readers.records import Function, Port, Program, Record

DEEPEST_CALL = 64
MOST_RECORDS = 5_000_000  # counted after inlining

# What a rule raises when a damaged file gives it inputs or attributes that TensorFlow would have refused.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass
class Context:
    """What all the scopes of one conversion share."""

    program: Program
    resources: dict[str, Abstract] = field(default_factory=dict)  # variables and tables, by name
    lost_effects: list[Failure] = field(default_factory=list)  # writes to state that could not be lowered
    records_left: int = MOST_RECORDS


class Site(NamedTuple):
    """The node that a rule is lowering, for rules that need more than inputs and attributes."""

    scope: Scope
    record: Record

    @property
    def context(self) -> Context:
        return self.scope.context

    def call(self, name: str, arguments: Sequence[Lowered]) -> list[Lowered]:
        """Inline a library function into the graph being built. Results may be `Failure`s."""
        functions = self.context.program.functions
        if name not in functions:
            raise SourceError(f"The model calls a function {name!r} that it does not hold. Export it again.")
        if self.scope.depth == DEEPEST_CALL:
            raise SourceError(f"Calls nest more than {DEEPEST_CALL} deep at {name!r}. Recursion cannot be converted.")
        function = functions[name]
        layer = self.record.name.rpartition("/")[0]  # the last part only says that it is a call
        callee = Scope(self.context, function, self.scope.prefix + (f"{layer}/" if layer else ""), self.scope.depth + 1)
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
        self.fed: dict[Port, Lowered] = {}  # where the user cut the graph
        self.results: dict[str, Sequence[Lowered] | Failure] = {}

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
            needs = [*record.after, *(port.node for port in record.inputs if port not in self.fed)]
            waiting = [need for need in needs if need not in self.results]
            if not waiting:
                self.results[name] = self._lower(record)
            elif name in entered:
                raise SourceError(f"The graph has a cycle through {name!r} that is no loop. Export it again.")
            else:
                entered.add(name)
                pending.extend(reversed(waiting))

    def _record(self, name: str) -> Record:
        try:
            return self.function.records[name]
        except KeyError:
            raise SourceError(f"The graph refers to a node {name!r} that it does not hold. Export it again.") from None

    def _lower(self, record: Record) -> Sequence[Lowered] | Failure:
        self.context.records_left -= 1
        if self.context.records_left < 0:
            raise SourceError(f"The model has more than {MOST_RECORDS:,} nodes once its calls are inlined.")
        name = builder.current().source_name = self.prefix + record.name
        inputs = [self.value(port) for port in record.inputs]
        causes, problem, rule = failures_among(inputs), None, None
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
        except _MALFORMED as error:
            problem = Problem(record.op, name, f"its inputs or attributes do not fit it ({error})", error)
        failure = Failure(problem, causes)
        if rule.writes if rule else any(isinstance(operand, Abstract) and operand.mutable for operand in inputs):
            self.context.lost_effects.append(failure)
        return failure


def _choose(op: str, operands: Sequence[Lowered]) -> tuple[Rule | None, Sequence[Lowered]]:
    """The rule for these kinds of operand, and the operands as it expects them."""
    rules = rules_for(op)
    kinds = [type(operand) for operand in operands if isinstance(operand, Abstract)]
    rule = next((rules[kind] for kind in (*kinds, object) if kind in rules), None)
    if Failure in kinds and not (rule and rule.lazy):
        return rule or next(iter(rules.values()), None), operands
    if not rule and (rule := rules.get(Value)) and kinds:
        operands = [operand.as_tensor() if isinstance(operand, Abstract) else operand for operand in operands]
    constants = [operand for operand in operands if isinstance(operand, Const)]
    if len(constants) < len(operands) and any(constant.dtype == FLOAT64 for constant in constants):
        operands = [narrowed(operand) if isinstance(operand, Value) else operand for operand in operands]
    return rule, operands
