"""Non-max suppression.

The builtin differs from TensorFlow: it breaks ties at will, drops a box whose overlap equals the threshold, and
picks a box without area again and again. It is given inputs on which none of that shows. The soft builtin cannot be
corrected in that way, so soft suppression is a loop.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tflkit import emit, ops
from tflkit.ir import Const, Operand, Value, as_value, dims
from tflkit.ir.dtypes import FLOAT32, INT32
from tflkit.legalize.rules import lowers

_FAR_AWAY = 1e30
_OVER_HALF_A_STEP = 2.0**-24 * (1 + 2.0**-22)  # of a float32, so that adding it rounds up to the next one
_EMPTY_SLOT = (0.0, 0.0, 0.0, 0.0, -1.0, -1.0)  # as in TensorFlow, where it outranks a score below -1
_TINY = float(np.finfo(np.float32).tiny)


class Selection(NamedTuple):
    """The chosen boxes, best first. Entries from `length` on mean nothing."""

    indices: Value
    scores: Value
    length: Value

    def results(self, limit: Value, padded: bool) -> list[Value]:
        columns = [emit.window(column, [0], [self.length]) for column in (self.indices, self.scores)]
        if padded:
            [length] = emit.sizes_from([limit])
            columns = [emit.reshape(emit.pad(column, [(0, limit - self.length)]), [length]) for column in columns]
        return [*columns, self.length]


@lowers("NonMaxSuppression")
def suppress_v1(boxes: Value, scores: Value, limit: Value, *, iou_threshold: float = 0.5) -> Value:
    return suppress(boxes, scores, limit, as_value(iou_threshold, FLOAT32))[0]


@lowers("NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4")
def suppress(
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Operand = -np.inf,
    *,
    pad_to_max_output_size: bool = False,
) -> Sequence[Value]:
    selection = _hard(boxes, scores, _at_most(limit, scores), iou_threshold, score_threshold)
    indices, _, count = selection.results(limit, pad_to_max_output_size)
    return indices, count


@lowers("NonMaxSuppressionV5")
def suppress_softly(
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> Sequence[Value]:
    if isinstance(sigma, Const) and sigma.is_all(0):
        selection = _hard(boxes, scores, _at_most(limit, scores), iou_threshold, score_threshold)
        return selection.results(limit, pad_to_max_output_size)
    low, high, areas = _extents(_with_spare(boxes, 0))
    rate = emit.where(sigma > 0, -0.5 / sigma, 0)
    cutoff = emit.where(sigma > 0, np.inf, iou_threshold)

    def decayed(remaining: Value, best: Value) -> Value:
        sides = emit.minimum(high, emit.gather(high, best)) - emit.maximum(low, emit.gather(low, best))
        shared = emit.reduce(ops.REDUCE_PROD, ops.RELU(sides), 1)
        overlap = emit.where(shared > 0, shared / (areas + emit.gather(areas, best) - shared), 0)
        return emit.where(overlap > cutoff, -np.inf, remaining * ops.EXP(rate * overlap * overlap))

    return _greedy(scores, limit, score_threshold, decayed).results(limit, pad_to_max_output_size)


@lowers("NonMaxSuppressionWithOverlaps")
def suppress_by_overlaps(overlaps: Value, scores: Value, limit: Value, most: Value, score_threshold: Value) -> Value:
    columns = emit.transpose(_with_spare(overlaps, 0), (1, 0))

    def without_neighbours(remaining: Value, best: Value) -> Value:
        return emit.where(emit.gather(columns, best) > most, -np.inf, remaining)

    return _greedy(scores, limit, score_threshold, without_neighbours).results(limit, padded=False)[0]


@lowers("CombinedNonMaxSuppression")
def suppress_by_class(
    boxes: Value,
    scores: Value,
    class_limit: Value,
    total_limit: Value,
    iou_threshold: Value,
    score_threshold: Value,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> Sequence[Value]:
    """`boxes` is [batch, boxes, classes or 1, 4], and `scores` is [batch, boxes, classes]."""
    batch, _, classes = scores.shape
    box_sets = emit.reshape(emit.transpose(boxes, (0, 2, 1, 3)), [batch * boxes.shape[2], boxes.shape[1], 4])
    score_sets = emit.reshape(emit.transpose(scores, (0, 2, 1)), [batch * classes, scores.shape[1]])
    [slots] = emit.sizes_from([emit.minimum(class_limit, as_value(scores.shape[1]))])
    slot_numbers = emit.arange(slots)

    def one_class(row: Sequence[Value], _: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """Each slot holds a box, its score and its class."""
        number, its_scores = row
        its_boxes = emit.gather(box_sets, number // as_value(classes // boxes.shape[2]))
        chosen = _hard(its_boxes, its_scores, as_value(slots), iou_threshold, score_threshold)
        label = emit.full([slots, 1], emit.cast(number % as_value(classes), FLOAT32))
        found = [emit.gather(_with_spare(its_boxes, 0), chosen.indices), emit.expand_dims(chosen.scores, 1), label]
        filled = emit.expand_dims(slot_numbers < chosen.length, 1)
        return [emit.where(filled, emit.concat(found, 1), _EMPTY_SLOT), chosen.length], []

    (rows, counts), _ = emit.scan(one_class, [emit.arange(batch * classes), score_sets], [])

    limit = emit.minimum(total_limit, class_limit * as_value(classes)) if pad_per_class else total_limit
    [length] = emit.sizes_from([limit])
    count = emit.minimum(emit.total(emit.reshape(counts, [batch, classes]), 1), limit)
    rows = emit.pad(emit.reshape(rows, [batch, classes * slots, 6]), [(0, 0), (0, length), (0, 0)], -np.inf)
    _, places = ops.TOPK_V2.results(rows[..., 4], length)
    valid = emit.expand_dims(emit.arange(length), 1) < emit.along(count, 0, 3)
    best = emit.where(valid, emit.gather(rows, places, 1, batch_dims=1), 0)
    return emit.clip(best[..., :4], 0, 1) if clip_boxes else best[..., :4], best[..., 4], best[..., 5], count


def _hard(boxes: Value, scores: Value, limit: Value, iou_threshold: Value, score_threshold: Operand) -> Selection:
    scores = _candidates(scores, score_threshold)
    [count] = scores.shape
    ranked_scores, order = ops.TOPK_V2.results(scores, count)  # ties stay in order
    ranked_boxes = emit.gather(_with_spare(boxes, 0), order)
    ranks = emit.arange(count, FLOAT32)
    distinct_scores = emit.where(ranked_scores > -np.inf, emit.as_float(count) - ranks, 0)

    # A box that can overlap nothing gets an area, and a place of its own.
    harmless = (_extents(ranked_boxes)[2] <= 0) | (iou_threshold >= 1)
    apart = emit.expand_dims(ranks, 1) * [0.0, 1.0, 0.0, 1.0] + [_FAR_AWAY, 0.0, 2 * _FAR_AWAY, 1.0]
    safe_boxes = emit.where(emit.expand_dims(harmless, 1), apart, ranked_boxes)
    threshold = emit.minimum(iou_threshold + emit.maximum(iou_threshold * _OVER_HALF_A_STEP, _TINY), 1)

    chosen, chosen_count = ops.NON_MAX_SUPPRESSION_V4.results(safe_boxes, distinct_scores, limit, threshold, 0.0)
    return Selection(emit.gather(order, chosen), emit.gather(ranked_scores, chosen), chosen_count)


def _greedy(scores: Value, limit: Value, threshold: Value, suppressed: Callable[[Value, Value], Value]) -> Selection:
    """Take the best box again and again. `suppressed` gives the scores that are left once a box is taken."""
    scores = _candidates(scores, threshold)
    positions = emit.arange(scores.shape[0])

    def more(count: Value, remaining: Value, *_: Value) -> Value:
        return (count < limit) & (emit.reduce(ops.REDUCE_MAX, remaining) > -np.inf)

    def take_best(count: Value, remaining: Value, indices: Value, final_scores: Value) -> list[Value]:
        # A negative score rises as it decays, but TensorFlow does not move it up in the queue.
        best = ops.ARG_MAX(emit.minimum(remaining, scores), 0, output_type=INT32)
        left = suppressed(remaining, best)
        left = emit.where((remaining > -np.inf) & (left > threshold) & ops.NOT_EQUAL(positions, best), left, -np.inf)
        left = emit.reshape(left, [dims.unify([*remaining.shape, *left.shape])])
        final_scores = emit.with_row(final_scores, emit.gather(remaining, best), count)
        return [count + 1, left, emit.with_row(indices, best, count), final_scores]

    count, _, indices, final_scores = emit.while_loop(more, take_best, [0, scores, positions, scores])
    return Selection(indices, final_scores, count)


def _candidates(scores: Value, threshold: Operand) -> Value:
    scores = _with_spare(scores, -np.inf)
    return emit.where(scores > threshold, scores, -np.inf)


def _with_spare(x: Value, filler: float) -> Value:
    """Add a row that is never chosen, so that no kernel meets an empty tensor."""
    return emit.concat([x, emit.full([1, *x.shape[1:]], filler, FLOAT32)])


def _at_most(limit: Value, scores: Value) -> Value:
    """The kernel sets memory aside for its whole limit, which is often just a huge number."""
    return emit.minimum(limit, as_value(scores.shape[0] + 1))


def _extents(boxes: Value) -> tuple[Value, Value, Value]:
    """The lowest corners, the highest corners and the areas. A box may list either pair of opposite corners."""
    low, high = emit.minimum(boxes[:, :2], boxes[:, 2:]), emit.maximum(boxes[:, :2], boxes[:, 2:])
    sides = high - low
    return low, high, sides[:, 0] * sides[:, 1]
