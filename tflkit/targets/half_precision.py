"""Keeping a float32 model within the range of float16, which a GPU computes in."""

import math

import numpy as np

from tflkit import emit, ops
from tflkit.ir import Const, Node, Operand, Value, note, rewrites
from tflkit.passes.facts import fits_within, scalar
from tflkit.targets.gpu_faults import LARGEST_HALF

_SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)
_MASKED = 2.0**14  # three such masks still add up to a finite number
_MASKING = (ops.ADD, ops.SUB, ops.MUL, ops.SELECT_V2)
_FURTHEST_SOFTMAX = 64
_SMALLEST_SCALE = 1 / 64  # a mask is then still 256 below the logits


@rewrites(*_MASKING)
def shrink_mask(node: Node) -> Value | None:
    """A mask of -1e9 would become infinite, and zero times that is NaN. A softmax ignores -16384 just as well."""
    constants = [x for x in node.inputs if isinstance(x, Const) and x.is_float]
    if not constants or not _ends_in_softmax(node.output):
        return None
    huge = [x for x in constants if (np.abs(x.array) > LARGEST_HALF).any()]
    if not huge or (node.op is ops.MUL and not all(_is_indicator(x) for x in node.inputs if x not in huge)):
        return None
    note(f"Made attention masks {_MASKED:g} in size, so that they fit half precision.")
    shrunk: dict[Value, Operand] = {
        x: np.where(np.abs(x.array) > LARGEST_HALF, np.sign(x.array) * _MASKED, x.array) for x in huge
    }
    return node.rebuilt(*(shrunk.get(x, x) for x in node.inputs))


def _is_indicator(x: Value) -> bool:
    """Whether `x` comes from the model's inputs, or from integers, by ops that masks are made of."""
    pending = [x]
    for value in pending:
        if value.op and value.is_float:
            if not (value.op in (*_MASKING, ops.CAST, ops.NEG, ops.MINIMUM, ops.MAXIMUM) or value.op.moves_data):
                return False
            pending.extend(value.producer.data_inputs)
        if len(pending) > _FURTHEST_SOFTMAX:
            return False
    return True


def _ends_in_softmax(mask: Value) -> bool:
    """Whether all that happens to `mask` is that it joins logits, and is scaled so that it stays far below them."""
    reached = [(mask, 1.0)]
    for value, scale in reached:
        for user in value.users:
            if user.op is ops.SOFTMAX:
                continue
            scaled = scale * _factor(user)
            if not scaled >= _SMALLEST_SCALE:
                return False
            reached.extend((output, scaled) for output in user.outputs if (output, scaled) not in reached)
        if len(reached) > 16 * _FURTHEST_SOFTMAX:
            return False
    return True


def _factor(node: Node) -> float:
    """By which it multiplies a mask among its inputs; 0 if it may do anything else to it."""
    if node.op in (ops.ADD, ops.SUB, ops.SELECT_V2, ops.REDUCE_MAX) or node.op.moves_data:
        return 1.0
    return next(filter(None, map(scalar, node.inputs)), 0.0) if node.op is ops.MUL else 0.0


@rewrites(ops.MUL)
def normalize_within_range(node: Node) -> Value | None:
    """x * rsqrt(mean(x²) + epsilon), on `x` divided by its largest size: any `x` past 256 has an infinite square."""
    for x, factor in (node.inputs, node.inputs[::-1]):
        match factor:
            case Value(ops.RSQRT, [Value(ops.ADD | ops.MAXIMUM, terms) as guarded]) if not guarded.producer.activation:
                for moment, floor in (terms, terms[::-1]):
                    if (epsilon := scalar(floor)) and epsilon > 0 and fits_within(floor, x) and _squares(moment, x):
                        axes = moment.inputs[1].ints()
                        root = max(math.sqrt(epsilon), _SMALLEST_NORMAL)
                        size = emit.maximum(emit.reduce(ops.REDUCE_MAX, ops.ABS(x), axes, keep_dims=True), root)
                        unit = x / size
                        scaled = moment.producer.rebuilt(ops.SQUARE(unit), axes)
                        return node.rebuilt(unit, ops.RSQRT(guarded.producer.rebuilt(scaled, ops.SQUARE(root / size))))
    return None


def _squares(moment: Value, x: Value) -> bool:
    match moment:
        case Value(ops.MEAN | ops.SUM, [Value(ops.SQUARE, [source]), Const()]):
            return source is x and moment.rank == x.rank
    return False


RULES = (shrink_mask, normalize_within_range)
