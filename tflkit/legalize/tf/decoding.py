"""Reading labels off the scores of a model that was trained with connectionist temporal classification."""

from tflkit import emit, ops
from tflkit.ir import Value
from tflkit.ir.dtypes import INT32, INT64
from tflkit.legalize.rules import lowers


@lowers("CTCGreedyDecoder")
def best_path(scores: Value, lengths: Value, *, merge_repeated: bool = False, blank_index: int = -1) -> list[Value]:
    """From [time, batch, classes] to a sparse tensor of labels, and the negated sum of the best scores."""
    scores = emit.transpose(scores, [1, 0, 2])
    batch, steps, classes = scores.shape
    labels = ops.ARG_MAX(scores, 2, output_type=INT32)
    is_in_use = emit.arange(steps) < emit.expand_dims(lengths, 1)
    is_kept = is_in_use & ops.NOT_EQUAL(labels, emit.int32(blank_index + classes * (blank_index < 0)))
    if merge_repeated:
        is_kept = is_kept & ops.NOT_EQUAL(labels, emit.pad(labels, [(0, 0), (1, 0)], -1)[:, :-1])
    counts = ops.CUMSUM(emit.cast(is_kept, INT32), 1)
    cells = emit.true_positions(emit.merge_leading(is_kept, 2))
    columns, values = (emit.gather(emit.merge_leading(x, 2), cells) for x in (counts - 1, labels))
    indices = emit.stack([cells // emit.int32(steps), columns], 1)
    shape = emit.int32([batch, emit.reduce(ops.REDUCE_MAX, counts)])
    best = emit.where(is_in_use, emit.reduce(ops.REDUCE_MAX, scores, 2), 0)
    return [*(emit.cast(x, INT64) for x in (indices, values, shape)), -emit.total(best, 1, keep_dims=True)]
