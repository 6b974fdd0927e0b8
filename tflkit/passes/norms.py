"""Bringing layer, group and RMS norms to one minimal form: (x - mean) * rsqrt(variance + epsilon) * scale + shift."""

from collections.abc import Iterator

from tflkit import ops
from tflkit.ir import Const, Node, Value, rewrites
from tflkit.passes.facts import fits_within, unscaled


@rewrites(ops.SUB)
def drop_mean_of_centered(node: Node) -> Value | None:
    """mean(c * c) - mean(c) ** 2  becomes  mean(c * c), where c = x - mean(x), whose mean is zero."""
    match node.inputs:
        case [
            Value(ops.MEAN, [Value(ops.SQUARE, [centered]), axes]) as variance,
            Value(
                ops.SQUARE,
                [Value(ops.MEAN, [Value(ops.SUB, [x, Value(ops.MEAN, [y, inner_axes]) as mean]) as c, same])],
            ),
        ] if c is centered and x is y and axes.key == same.key == inner_axes.key and mean.rank == x.rank:
            return variance if variance.shape == node.output.shape else None
    return None


@rewrites(ops.ADD, ops.SUB)
def center_before_scaling(node: Node) -> Value | None:
    """x * f + (shift - mean(x) * f)  becomes  (x - mean(x)) * f + shift, however the terms are arranged."""
    if isinstance(node.inputs[1], Const) or not node.output.is_float:
        return None
    terms = list(_terms(node.output, 1))
    for x, factor, scaled in _products(terms, 1):
        for mean, same_factor, offset in _products(terms, -1):
            if factor is same_factor and _is_mean_of(mean, x):
                result = (x - mean) * factor
                for term, sign in terms:
                    if term is not scaled and term is not offset:
                        result = result + term if sign > 0 else result - term
                return result
    return None


@rewrites(ops.MUL)
def scale_last(node: Node) -> Value | None:
    """x * (rsqrt(v) * scale)  becomes  (x * rsqrt(v)) * scale, which the next layer may absorb."""
    for x, factor in (node.inputs, node.inputs[::-1]):
        match factor:
            case Value(ops.MUL, [Value(ops.RSQRT) as spread, Const() as scale]):
                if factor.used_once and not isinstance(x, Const) and factor.shape == x.shape:
                    return x * spread * scale
    return None


@rewrites(ops.SQUARED_DIFFERENCE)
def share_centered(node: Node) -> Value | None:
    """The norm needs x - mean(x) anyway, and squaring that reads half as much."""
    x, mean = node.inputs
    return ops.SQUARE(x - mean) if x.is_float and _is_mean_of(mean, x) and len(x.users) > 2 else None


def is_normalized(value: Value) -> bool:
    """Divided by its own spread, and so never huge."""
    while value.op and value.op.reshapes:
        value = value.inputs[0]
    match value:
        case Value(ops.MUL, [_, Value(ops.RSQRT, [spread])]) | Value(ops.DIV, [_, Value(ops.SQRT, [spread])]):
            return spread.op is ops.ADD and spread.inputs[0].op is ops.MEAN
    return False


def _is_mean_of(mean: Value, x: Value) -> bool:
    return mean.op is ops.MEAN and mean.inputs[0] is x and fits_within(mean, x)


def _terms(value: Value, sign: int, depth: int = 2) -> Iterator[tuple[Value, int]]:
    if depth and value.op in (ops.ADD, ops.SUB, ops.NEG) and (depth == 2 or value.used_once):
        for index, operand in enumerate(value.inputs):
            negated = value.op is ops.NEG or (value.op is ops.SUB and index == 1)
            yield from _terms(operand, -sign if negated else sign, depth - 1)
    else:
        yield value, sign


def _products(terms: list[tuple[Value, int]], sign: int) -> Iterator[tuple[Value, Value, Value]]:
    """Each way to read a term with this sign as tensor * factor, with the term itself."""
    for term, own_sign in terms:
        if term.op is ops.MUL and term.used_once:
            for tensor, factor in (term.inputs, term.inputs[::-1]):
                source, scale = unscaled(tensor) if tensor.op is ops.NEG else (tensor, 1)
                if scale * own_sign == sign:
                    yield source, factor, term


RULES = (drop_mean_of_centered, center_before_scaling, scale_last, share_centered)
