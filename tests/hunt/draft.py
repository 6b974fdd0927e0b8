"""A program while it is being written. Each line runs at once, so that the next knows its operands' shapes."""

import math
import random
from typing import NamedTuple

from tests.hunt.programs import NAME, RUNS, eager_scope, execute, tf

_MOST_ELEMENTS = 40_000
_MOST_AXES = 6


class Unfit(Exception):
    """The step does not suit its operand. Another is tried."""


def require(condition):
    if not condition:
        raise Unfit


class Var(NamedTuple):
    name: str
    dtype: str
    shapes: tuple  # in each of the two runs

    def __repr__(self):
        return self.name

    @property
    def rank(self):
        return len(self.shapes[0])

    @property
    def shape(self):
        """With None for a size that differs between the runs."""
        return tuple(first if first == second else None for first, second in zip(*self.shapes, strict=True))

    @property
    def least(self):
        return tuple(map(min, *self.shapes, strict=True))

    @property
    def is_float(self):
        return self.dtype == "float32"

    def size(self, axis):
        """Code for the size of an axis."""
        return f"tf.shape({self})[{axis}]" if self.shape[axis] is None else str(self.shape[axis])


class Draft(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.lines = {}
        self.values = []
        self.weights = {}
        self.scopes = [eager_scope(run) for run in RUNS]
        self.count = 0
        self.resizable, self.always_empty, self.dead_ends = set(), set(), set()  # names
        self.wild = self.chance(0.08)  # whether NaN and infinity come in
        self.nested = False

    def chance(self, probability):
        return self.random() < probability

    def pick(self, *options):
        return self.choice(options)

    def usually(self, usual, *near_misses):
        return usual if self.chance(0.85) else self.choice(near_misses)

    def axis(self, x):
        require(x.rank)
        return self.randrange(-x.rank, x.rank)

    def axes(self, x):
        chosen = self.sample(range(x.rank), self.randint(min(x.rank, 1), min(x.rank, 3)))
        return [axis - x.rank * self.chance(0.3) for axis in chosen]

    def fresh_name(self):
        self.count += 1
        return f"v{self.count}"

    def let(self, expression, *, offered=True, sized_by_data=False):
        """Add a line. Later steps may pick its result if it is `offered`."""
        name, operands = self.fresh_name(), set(NAME.findall(expression))
        require(not operands & self.dead_ends)
        code = compile(f"{name} = {expression}", "<line>", "exec")
        try:
            results = [execute(code, scope)[name] for scope in self.scopes]
        except (tf.errors.OpError, ValueError, TypeError, IndexError, ZeroDivisionError) as error:
            raise Unfit from error
        require(all(map(tf.is_tensor, results)))
        shapes = tuple(tuple(result.shape) for result in results)
        require(len(shapes[0]) == len(shapes[1]) <= _MOST_AXES and max(map(math.prod, shapes)) <= _MOST_ELEMENTS)
        require(results[0].dtype != tf.float64)
        value = Var(name, results[0].dtype.name, shapes)
        self.lines[value.name] = expression
        self._track_emptiness(value, operands, sized_by_data)
        if offered and value.name not in self.dead_ends:
            self.values.append(value)
        return value

    def _track_emptiness(self, value, operands, sized_by_data):
        """Many kernels fail on an unknown size that turns out to be zero, so such a tensor can only be an output."""
        if None in value.shape or sized_by_data or operands & self.resizable:
            self.resizable.add(value.name)
        if 0 in value.least:
            is_fixed = value.name not in self.resizable or not operands or operands & self.always_empty
            (self.always_empty if is_fixed and 0 in value.shape and not sized_by_data else self.dead_ends).add(
                value.name
            )

    def kind(self, dtype):
        if dtype != "float32":
            return dtype
        return "wild" if self.wild and self.chance(0.5) else self.usually("float32", "halves", "positive")

    def feed(self, shapes, dtype):
        require(not self.nested)
        return self.let(f"feed({self.randrange(1000)}, {shapes}, {self.kind(dtype)!r})")

    def const(self, shape, kind="float32"):
        require(None not in shape and math.prod(shape) <= _MOST_ELEMENTS)
        return f"const({self.randrange(1000)}, {tuple(shape)}, {kind!r})"

    def weight(self, *shape):
        """Often one that another layer uses too, and now and then one that is fed."""
        require(None not in shape)
        if not self.nested and self.chance(0.06):
            return self.feed((shape, shape), "float32")
        if shape in self.weights and self.chance(0.7):
            return self.weights[shape]
        self.weights[shape] = self.let(self.const(shape, "weights"), offered=False)
        return self.weights[shape]

    def broadcasting(self, x, kind=None):
        """A constant that broadcasts against `x`, and sometimes enlarges it."""
        shape = self.pick((), x.shape[-1:], x.shape[-1:], x.shape[self.randint(0, x.rank) :], x.shape)
        shape = [size if size is not None and self.chance(0.8) else 1 for size in shape]
        if self.chance(0.1):
            shape = [self.pick(1, 1, 2), *[1] * (x.rank - len(shape)), *shape]
        elif self.chance(0.1):
            shape = [3 if size == 1 == whole else size for size, whole in zip(shape[::-1], x.shape[::-1], strict=False)]
            shape.reverse()
        return self.const(shape, kind or self.kind(x.dtype))

    def number(self, value):
        """A float, or a constant that holds it under some axes of size 1."""
        return self.usually(repr(float(value)), *(f"tf.fill({[1] * rank}, {float(value)})" for rank in (1, 2, 4, 5)))

    def partner(self, x):
        """A tensor of the same type that broadcasts against `x`."""

        def fits(y):
            columns = (zip(a[::-1], b[::-1], strict=False) for a, b in zip(x.shapes, y.shapes, strict=True))
            return y.dtype == x.dtype and all(a == b or 1 in (a, b) for column in columns for a, b in column)

        if not self.nested and self.chance(0.2):
            first = self.randint(0, x.rank) * self.chance(0.5)
            kept = [[self.chance(0.75) for _ in range(x.rank)]] * 2
            kept[1] = [self.chance(0.75) for _ in range(x.rank)] if self.chance(0.15) else kept[1]
            pairs = zip(x.shapes, kept, strict=True)
            shapes = [[size if keep else 1 for size, keep in zip(*pair, strict=True)] for pair in pairs]
            return self.feed(tuple(tuple(shape[first:]) for shape in shapes), x.dtype)
        return self.choice([y for y in self.values if y != x and fits(y)] or [x])

    def twin(self, x):
        """A tensor of the same type and shape."""
        return self.choice([x, *(y for y in self.values if y[1:] == x[1:])])

    def operand(self, x):
        return self.partner(x) if self.chance(0.6) else self.broadcasting(x)

    def floats(self, x):
        return x if x.is_float else self.let(f"tf.cast({x}, tf.float32)")

    def ranked(self, x, rank):
        """`x` as floats with this many axes."""
        x = self.floats(x)
        while x.rank < rank:
            x = self.let(f"tf.expand_dims({x}, {self.randint(0, max(x.rank - 1, 0))})")
        if x.rank > rank:
            x = self.let(f"tf.reshape({x}, [-1, {', '.join(x.size(axis) for axis in range(1 - rank, 0))}])")
        return x
