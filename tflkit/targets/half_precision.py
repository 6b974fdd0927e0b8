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
_SMALLEST_FACTOR = 1 / 64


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
    """Whether all that happens to `mask` is that it joins logits."""
    reached = [mask]
    for value in reached:
        for user in value.users:
            if user.op in (ops.ADD, ops.SUB, ops.SELECT_V2, ops.REDUCE_MAX) or user.op.moves_data or _rescales(user):
                reached.extend(output for output in user.outputs if output not in reached)
            elif user.op is not ops.SOFTMAX:
                return False
        if len(reached) > 16 * _FURTHEST_SOFTMAX:
            return False
    return True


def _rescales(node: Node) -> bool:
    """Whether it is a product with a number that leaves a mask far below the logits."""
    factors = map(scalar, node.inputs) if node.op is ops.MUL else ()
    return any(factor is not None and factor >= _SMALLEST_FACTOR for factor in factors)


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
