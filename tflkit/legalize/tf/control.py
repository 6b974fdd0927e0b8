"""Branches and loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tflkit import emit, ops
from tflkit.emit.control import Region, choose, decided, nested_builder
from tflkit.errors import ConversionError
from tflkit.ir import Builder, Value, as_value, builder
from tflkit.ir.dtypes import BOOL
from tflkit.legalize.failures import Blocked, Failure, Problem, failures_among
from tflkit.legalize.frames import origin
from tflkit.legalize.operands import Abstract, Lowered, narrowed
from tflkit.legalize.rules import lowers
from tflkit.legalize.walker import Callee, Site
from tflkit.readers.records import Port

Branch = Callable[[], list[Lowered]]


@lowers("If", "StatelessIf", of=object, lazy=True)
def if_else(
    predicate: Lowered, *arguments: Lowered, then_branch: Callee, else_branch: Callee, site: Site
) -> list[Lowered]:
    then, otherwise = (partial(site.call, branch, arguments) for branch in (then_branch, else_branch))
    if isinstance(predicate, Failure):
        _refuse(predicate, [then, otherwise])
    return _branch(site, to_bool(_tensor(predicate)), then, otherwise)


@lowers("Case", "StatelessCase", of=object, lazy=True)
def case(index: Lowered, *arguments: Lowered, branches: Sequence[str], site: Site) -> list[Lowered]:
    """An index that is out of range chooses the last branch."""
    calls = [partial(site.call, branch, arguments) for branch in branches]
    if isinstance(index, Failure):
        _refuse(index, calls)
    chosen = _tensor(index)
    chosen = emit.where(chosen < 0, len(calls) - 1, chosen)

    def among(first: int, end: int) -> list[Lowered]:
        if end - first == 1:
            return calls[first]()
        middle = (first + end) // 2
        return _branch(site, chosen < middle, partial(among, first, middle), partial(among, middle, end))

    return among(0, len(calls))


@lowers("While", "StatelessWhile", of=object, lazy=True)
def while_loop(*operands: Lowered, cond: Callee, body: Callee, site: Site) -> list[Lowered]:
    loop = _Loop(site, cond, body, operands)
    while True:
        try:
            return loop.build()
        except _FormChanged:
            continue


@lowers("Switch", "RefSwitch", of=object, lazy=True)
def switch(operand: Lowered, predicate: Lowered) -> list[Lowered]:
    """The If that its Merge has become does the choosing. Without one, TensorFlow fails on the side not taken."""
    return [operand, operand]


@lowers("Merge", "RefMerge", "Exit", "RefExit", of=object)
def merge(*operands: Lowered) -> Lowered:
    if len(operands) > 1:
        raise ConversionError(
            "it is the end of neither a loop nor two branches of one condition that can run in one go"
        )
    return operands[0]


@lowers("DeviceIndex")
def device_index(*, device_names: Sequence[str]) -> Value:
    """Keras chooses with it between a plain recurrent layer and one for cuDNN."""
    return as_value([*device_names, "CPU"].index("CPU"))


@lowers("ToBool")
def to_bool(x: Value) -> Value:
    if x.rank:
        return as_value(x.size) > 0
    return x if x.dtype == BOOL else ops.NOT_EQUAL(x, b"" if x.dtype.kind == "O" else 0)


@dataclass
class Optional(Abstract):
    """How a branch hands its inner tensors to its gradient. Those of the branch that did not run are never read."""

    description = "optional value"
    values: Sequence[Value] | None

    def parts(self) -> Sequence[Value]:
        return self.values or ()

    def with_parts(self, parts: Sequence[Value]) -> Optional:
        return Optional(parts) if self.values else self

    def widened(self, other: Abstract) -> Optional:
        if self.values or not other.parts():
            return self
        shapes = ([size if isinstance(size, int) else 1 for size in part.shape] for part in other.parts())
        return Optional([emit.zeros(shape, part.dtype) for shape, part in zip(shapes, other.parts(), strict=True)])


@lowers("OptionalFromValue", "OptionalNone", of=object)
def optional(*values: Lowered) -> Optional:
    if any(isinstance(value, Abstract) for value in values):
        raise ConversionError("it can hold only tensors")
    return Optional([narrowed(_tensor(value)) for value in values])


@lowers("OptionalGetValue", of=Optional)
def optional_value(optional: Optional) -> Sequence[Value]:
    return optional.parts()


def _refuse(failure: Failure, branches: Sequence[Branch]) -> None:
    """The branches are lowered all the same, which shows whether they write to variables."""
    for branch in branches:
        with nested_builder("trial"):
            branch()
    raise Blocked([failure])


def _branch(site: Site, predicate: Value, then: Branch, otherwise: Branch) -> list[Lowered]:
    if (choice := decided(predicate)) is not None:
        return then() if choice else otherwise()
    with nested_builder("then") as first:
        first_results = then()
    with nested_builder("else") as second:
        second_results = otherwise()
    results: list[Lowered] = []
    differing: dict[int, tuple[Lowered, Lowered]] = {}
    for index, (one, other) in enumerate(zip(first_results, second_results, strict=True)):
        if one is not other:
            one, other = _common_form(site, (first, one), (second, other))
        if one is not other:
            differing[index] = (one, other)
        results.append(one)
    regions = [
        Region(inner, [part for pair in differing.values() for part in _parts(pair[side])])
        for side, inner in enumerate((first, second))
    ]
    return _refilled(results, list(differing), choose(predicate, *regions))


def _common_form(
    site: Site, first: tuple[Builder, Lowered], second: tuple[Builder, Lowered]
) -> tuple[Lowered, Lowered]:
    """Two operands in forms whose parts match, each made in its own graph; or one `Failure` twice."""
    (first_builder, one), (second_builder, other) = first, second
    if failures := failures_among([one, other]):
        failure = Failure(None, failures)
        return failure, failure
    try:
        with first_builder.resumed():
            one = _widened(one, other)
        with second_builder.resumed():
            other = _widened(other, one)
        with first_builder.resumed():
            one = _widened(one, other)
        for a, b in zip(_parts(one), _parts(other), strict=True):
            if (a.dtype, a.rank) != (b.dtype, b.rank):
                raise ConversionError(f"a result may be {a.type} or {b.type}, but a tensor has one type and rank")
    except ConversionError as error:
        failure = Failure(Problem(site.record.op, site.scope.prefix + site.record.name, str(error), error))
        return failure, failure
    return one, other


def _widened(operand: Lowered, other: Lowered) -> Lowered:
    if isinstance(operand, Abstract) and isinstance(other, Abstract) and type(operand) is type(other):
        return operand.widened(other)
    return narrowed(_tensor(operand))


def _tensor(operand: Lowered) -> Value:
    return operand if isinstance(operand, Value) else operand.as_tensor()


def _parts(operand: Lowered) -> Sequence[Value]:
    return [operand] if isinstance(operand, Value) else operand.parts()


def _refilled(operands: Sequence[Lowered], positions: Sequence[int], parts: Sequence[Value]) -> list[Lowered]:
    """`operands`, with those at `positions` made of `parts` instead."""
    results, supply = list(operands), iter(parts)
    for position in positions:
        operand = operands[position]
        own = [next(supply) for _ in _parts(operand)]
        results[position] = own[0] if isinstance(operand, Value) else operand.with_parts(own)
    return results


class _FormChanged(Exception):
    """The body showed that a variable needs other parts than it has, so the loop is built anew."""


class _Loop:
    """Operands that the body only passes on are no variables of the loop, so constants stay constants inside."""

    def __init__(self, site: Site, condition: Callee, body: Callee, operands: Sequence[Lowered]) -> None:
        self.site, self.condition, self.body = site, condition, body
        self.outer = builder.current()
        self.start = list(operands)
        self.changing = [index for index in range(len(operands)) if not self._is_passed_on(index)]

    def build(self) -> list[Lowered]:
        for index in self.changing:
            if isinstance(operand := self.start[index], Value):
                self.start[index] = narrowed(operand)
        initial = [part for index in self.changing for part in _parts(self.start[index])]
        return _refilled(self.start, self.changing, emit.while_loop(self._test, self._step, initial))

    def _test(self, *parts: Value) -> Value:
        [result] = self.site.call(self.condition, _refilled(self.start, self.changing, parts))
        if isinstance(result, Failure):
            raise Blocked([result])
        return to_bool(_tensor(result))

    def _step(self, *parts: Value) -> list[Value]:
        results = self.site.call(self.body, _refilled(self.start, self.changing, parts))
        before = list(self.start)
        next_parts: list[Value] = []
        for index in self.changing:
            if not isinstance(before[index], Failure):
                sides = (self.outer, before[index]), (builder.current(), results[index])
                self.start[index], result = _common_form(self.site, *sides)
                next_parts.extend(_parts(result))
        if any(old is not new for old, new in zip(before, self.start, strict=True)):
            raise _FormChanged
        return next_parts

    def _is_passed_on(self, index: int) -> bool:
        function = self.site.function(self.body)
        if index >= len(function.results):
            return True
        return origin(function.records, function.results[index]) == Port(function.parameters[index])
