"""Trading one slow float op for several fast ones. This pays on XNNPACK, and not on other back ends."""

from functools import reduce

from tflkit import emit, ops
from tflkit.ir import Const, Graph, Node, Value, rewrite, rewrites
from tflkit.ir.dtypes import FLOAT32
from tflkit.passes.convolutions import strides_of

_MOST_DEPTHWISE_TAPS = 25  # past this, XNNPACK runs one small matrix product per channel, over ten times as slowly
_MOST_DEPTHWISE_PARTS = 16
_LARGEST_CACHED_SCORES = 24 << 20
_MOST_ATTENTION_PARTS = 4

Taps = tuple[range, range]
"""Some rows and columns of a filter. They lie symmetrically about its center, so "SAME" pads them alike."""


def suit_cpu_kernels(graph: Graph) -> None:
    rewrite(graph, [split_large_depthwise, attend_in_parts], merge_and_fold=False)


@rewrites(ops.DEPTHWISE_CONV_2D)
def split_large_depthwise(node: Node) -> Value | None:
    """A 7x7 filter becomes the sum of three smaller, dilated ones."""
    x, weights, bias = node.inputs
    if not isinstance(weights, Const) or weights.dtype != FLOAT32 or weights.shape[3] != x.shape[3]:
        return None
    height, width = weights.static_shape[1:3]
    parts = _small_parts((range(height), range(width)))
    if not 1 < len(parts) <= _MOST_DEPTHWISE_PARTS:
        return None
    dilations = node.options["dilation_h_factor"], node.options["dilation_w_factor"]
    terms: list[Value] = []
    for rows, columns in parts:
        if len(rows) < strides_of(node)[0] or len(columns) < strides_of(node)[1]:
            return None  # "SAME" does not center a window that is narrower than its stride
        insets = [taps.start * dilation for taps, dilation in zip((rows, columns), dilations, strict=True)]
        crop = [slice(inset, -inset or None) for inset in insets] if node.options["padding"] == "VALID" else []
        terms.append(
            node.rebuilt(
                x[(slice(None), *crop)],
                weights[:, rows.start : rows.stop : rows.step, columns.start : columns.stop : columns.step],
                emit.zeros(weights.shape[3:], FLOAT32) if terms else bias,
                dilation_h_factor=dilations[0] * rows.step,
                dilation_w_factor=dilations[1] * columns.step,
                fused_activation_function=None,
            )
        )
    return ops.ADD(reduce(ops.ADD, terms[:-1]), terms[-1], fused_activation_function=node.activation)


def _small_parts(whole: Taps) -> list[Taps]:
    pending = [whole]
    parts: list[Taps] = []
    while pending and len(parts) <= _MOST_DEPTHWISE_PARTS:
        rows, columns = pending.pop()
        if len(rows) * len(columns) <= _MOST_DEPTHWISE_TAPS:
            parts.append((rows, columns))
        elif len(rows) >= len(columns):
            pending.extend((half, columns) for half in _halves(rows))
        else:
            pending.extend((rows, half) for half in _halves(columns))
    return parts


def _halves(taps: range) -> tuple[range, range]:
    return (taps[::2], taps[1::2]) if len(taps) % 2 else (taps[:: len(taps) - 1], taps[1:-1])


@rewrites(ops.BATCH_MATMUL)
def attend_in_parts(node: Node) -> Value | None:
    """Attention over a long sequence goes a few heads at a time, so that its scores stay in the cache."""
    match node.inputs:
        case [Value(ops.SOFTMAX, [Value(ops.BATCH_MATMUL, [queries, keys]) as scores]) as weights, values]:
            operands = (queries, keys, values)
        case _:
            return None
    if scores.nbytes <= 2 * _LARGEST_CACHED_SCORES or not (scores.used_once and weights.used_once) or scores.rank < 3:
        return None
    if not all(x.is_static and x.dtype == FLOAT32 and x.shape[:-2] == scores.shape[:-2] for x in operands):
        return None
    heads = scores.static_size(-3)
    counts = [count for count in range(2, _MOST_ATTENTION_PARTS + 1) if heads % count == 0]
    if not counts:
        return None
    count = next((count for count in counts if scores.nbytes <= count * _LARGEST_CACHED_SCORES), counts[-1])
    parts = zip(*(emit.split(x, count, -3) for x in operands), strict=True)
    return emit.concat(
        [node.rebuilt(weights.producer.rebuilt(scores.producer.rebuilt(q, k)), v) for q, k, v in parts], -3
    )
