"""Random programs. A seed gives the same one on every run."""

import math
from contextlib import contextmanager

from tests.hunt import layer_steps, tensor_steps
from tests.hunt.draft import Draft, Unfit, require
from tests.hunt.programs import NAME

_MOST_TRIES = 20


def generate(seed):
    draft = Draft(seed)
    for _ in range(draft.pick(1, 1, 2)):
        x = _input(draft)
    for _ in range(draft.randint(2, 9)):
        if x.name in draft.dead_ends:
            break
        x = _grow(draft, x if draft.chance(0.75) else draft.choice(draft.values))
    read = set(NAME.findall(" ".join(draft.lines.values())))
    loose_ends = [value for value in draft.values if value.name not in read and value != x]
    outputs = [x, *loose_ends[-3:], *draft.sample(draft.values, draft.chance(0.3))]
    return "\n".join([*(f"{name} = {text}" for name, text in draft.lines.items()), f"outputs = {outputs}"])


def _input(draft):
    rank = draft.pick(0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5, 6)
    sizes = (1, 2, 2, 3) if rank > 4 else (1, 2, 3, 4, 4, 5, 6, 8)
    first = [draft.choice(sizes) for _ in range(rank)]
    if rank and draft.chance(0.03):
        first[draft.randrange(rank)] = 0
    second = list(first)
    unknown = draft.pick([], [], [0], [0], [0, 1], [1, 2], draft.sample(range(rank), min(rank, 2)))
    for axis in unknown:
        if axis < rank and first[axis]:
            second[axis] = draft.choice([size for size in (1, 1, *sizes) if size != first[axis]])
    shapes = draft.sample([tuple(first), tuple(second)], 2)
    dtype = "float32" if draft.chance(0.75) else draft.pick("bool", *tensor_steps.INTEGERS)
    return draft.feed(tuple(shapes), dtype)


def _grow(draft, x):
    steps = {**tensor_steps.STEPS, **layer_steps.STEPS, **({} if draft.nested else {_branch: 1.5, _loop: 1.5})}
    for _ in range(_MOST_TRIES):
        [step] = draft.choices(list(steps), list(steps.values()))
        before = dict(draft.lines), list(draft.values), dict(draft.weights)
        try:
            y = step(draft, x)
            require(min(map(math.prod, y.shapes)) or not min(map(math.prod, x.shapes)) or draft.chance(0.2))
            return y
        except Unfit:
            draft.lines, draft.values, draft.weights = before
    return x


@contextmanager
def _region(draft):
    """Lines written inside go to the list that it yields, as parts of one expression."""
    outer = draft.lines, draft.values, draft.weights
    draft.lines, draft.values, draft.weights, draft.nested = {}, list(draft.values), dict(draft.weights), True
    assignments = []
    try:
        yield assignments
        assignments.extend(f"({name} := {text}), " for name, text in draft.lines.items())
    finally:
        draft.lines, draft.values, draft.weights, draft.nested = *outer, False


def _like(draft, x):
    """A few steps that end in a tensor of the type and shape of `x`."""
    y = x
    for _ in range(draft.randint(0, 3)):
        y = _grow(draft, y)
    if y[1:] == x[1:]:
        return y
    if x.is_float:
        return draft.let(f"{x} + tf.reduce_sum(tf.tanh({draft.floats(y)})) * 0.125")
    return draft.twin(x)


def _branch(draft, x):
    branches = []
    for _ in range(draft.pick(2, 2, 2, 3)):
        with _region(draft) as assignments:
            y = _like(draft, x)
        branches.append(f"lambda: ({''.join(assignments)}{y},)[-1]")
    source = draft.choice(draft.values)
    count = draft.pick(f"tf.size({source})", f"tf.reduce_sum(tf.cast({draft.floats(source)} > 0, tf.int32))")
    if len(branches) == 2:
        return draft.let(f"tf.cond(tf.equal({count} % 2, 0), {', '.join(branches)})")
    return draft.let(f"tf.switch_case({count} % 3, [{', '.join(branches)}])")


def _loop(draft, x):
    form = draft.pick("while", "while", "scan", "map")
    require(form == "while" or (x.rank and x.least[0] and max(x.shapes)[0] <= 8))
    with _region(draft) as assignments:
        starts = [x, draft.twin(x)] if form == "while" else [f"{x}[0]"] * 2
        state, other = draft.let(f"{starts[0]}"), draft.let(f"{starts[1]}", offered=form != "map")
        del draft.lines[state.name], draft.lines[other.name]  # they are the body's parameters
        y = _like(draft, state)
        y = draft.let(f"tf.tanh({y}) + {other} * 0.5") if y.is_float and form != "map" and draft.chance(0.7) else y
    body = "".join(assignments)
    if form == "map":
        return draft.let(f"tf.map_fn(lambda {state}: ({body}{y},)[-1], {x})")
    if form == "scan":
        return draft.let(f"tf.scan(lambda {state}, {other}: ({body}{y},)[-1], {x}, reverse={draft.chance(0.3)})")
    trips = draft.pick(0, 1, 3, 5, f"tf.size({x}) % 4")
    results = draft.pick(f"{y}, {other}", f"{y}, {state}", f"{other}, {y}", f"{y}, {y}")
    invariants = f"[tf.TensorShape([]), *[tf.TensorShape([None] * {x.rank})] * 2]" if None in x.shape else None
    functions = f"lambda i, *_: i < {trips}, lambda i, {state}, {other}: ({body}[i + 1, {results}],)[-1]"
    return draft.let(f"tf.while_loop({functions}, [0, *{starts}], {invariants})[{draft.pick(1, 2)}]")
