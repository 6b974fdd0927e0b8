"""Attention layers."""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from tflkit import emit, ops
from tflkit.ir import Size, Value, dims
from tflkit.ir.dtypes import BOOL, FLOAT32
from tflkit.legalize.keras.core import masked_softmax, require_inference
from tflkit.legalize.keras.merging import Masks, passes_on_masks_of_lists
from tflkit.legalize.keras.reshaping import repeat
from tflkit.legalize.keras.rules import lowers_layer
from tflkit.legalize.keras.walker import Site, Tensor
from tflkit.legalize.keras.windows import PerAxis

_IMPLIED = (
    *("num_heads", "key_dim", "value_dim", "head_dim", "num_query_heads", "num_key_value_heads", "use_bias"),
    *(
        "use_gate",
        "output_shape",
        "query_shape",
        "key_shape",
        "value_shape",
        "flash_attention",
        "softmax_robust_masking",
    ),
)


@lowers_layer("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention", ignores=_IMPLIED, floating=True)
def multi_head_attention(
    query: Value,
    value: Value,
    key: Value | None = None,
    *,
    site: Site,
    attention_axes: PerAxis | None = None,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    query_mask: Value | None = None,
    value_mask: Value | None = None,
    key_mask: Value | None = None,
    attention_mask: Value | None = None,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
) -> list[Tensor]:
    if dropout:
        require_inference(site)
    distances = _distances(query.shape[1], value.shape[1]) if use_causal_mask or sliding_window else None
    implied = all_of(
        [
            query_mask and emit.expand_dims(query_mask, -1),
            *(mask and emit.expand_dims(mask, -2) for mask in (value_mask, key_mask)),
            distances >= 0 if distances and use_causal_mask else None,
            ops.ABS(distances) < sliding_window if distances and sliding_window else None,
        ]
    )
    allowed = all_of([attention_mask, implied])
    listed = range(1, query.rank - 1) if attention_axes is None else attention_axes
    axes = [query.axis(axis) for axis in ([listed] if isinstance(listed, int) else listed)]
    queries, keys, values = (
        _project(site, "query", query),
        _project(site, "key", key or value),
        _project(site, "value", value),
    )
    # Keras 3 has two implementations, which differ where a mask allows nothing.
    zeros = not site.saved_before(3, 10) and bool(dropout or return_attention_scores or query.rank != 3)
    y, weights = attend(queries, keys, values, axes, allowed, zeros_if_none_allowed=zeros)
    if site.layer.kind == "MultiHeadAttention" and not site.saved_before(3, 8):
        for tensor in site.inputs:
            tensor.mask = None  # Keras does this to its caller's tensors, so later layers see no mask on them
    if "gate_dense/kernel" in site.layer.weights:
        y = y * ops.LOGISTIC(_project(site, "gate", query))
    return [Tensor(_project(site, "output", y, 2), query_mask), *[Tensor(weights)] * return_attention_scores]


def attend(
    queries: Value,
    keys: Value,
    values: Value,
    axes: Sequence[int],
    allowed: Value | None,
    *,
    scale: float | None = None,
    bias: Value | None = None,
    zeros_if_none_allowed: bool = False,
) -> tuple[Value, Value]:
    """Scaled dot-product attention along `axes`, and its weights. The last two axes are the heads and their depth."""
    if (shared := queries.static_size(-2) // keys.static_size(-2)) > 1:
        keys, values = repeat(keys, shared, -2), repeat(values, shared, -2)
    target = "abcdefgh"[: queries.rank - 1]
    source = "".join(label.upper() if axis in axes else label for axis, label in enumerate(target))
    batch = "".join(label for axis, label in enumerate(target) if axis not in axes)
    pairs = batch + "".join(target[axis] for axis in axes) + "".join(source[axis] for axis in axes)
    scaled = queries * (queries.static_size(-1) ** -0.5 if scale is None else scale)
    scores = emit.einsum(f"{target}z,{source}z->{pairs}", scaled, keys)
    scores = scores + bias if bias else scores
    while allowed and 2 * len(axes) <= allowed.rank < scores.rank:
        allowed = emit.expand_dims(allowed, -2 * len(axes) - 1)
    over = -1 if len(axes) == 1 else range(-len(axes), 0)
    weights = masked_softmax(scores, allowed, over, zeros_if_none_allowed=zeros_if_none_allowed)
    return emit.einsum(f"{pairs},{source}z->{target}z", weights, values), weights


def causal_mask(queries: Size, keys: Size) -> Value:
    return _distances(queries, keys) >= 0


def _distances(queries: Size, keys: Size) -> Value:
    """How far each key lies before each query."""
    return emit.expand_dims(emit.arange(queries), 1) - emit.arange(keys)


def all_of(masks: Iterable[Value | None]) -> Value | None:
    present = [emit.cast(mask, BOOL) for mask in masks if mask]
    return reduce(operator.and_, present) if present else None


def _project(site: Site, name: str, x: Value, summed_axes: int = 1) -> Value:
    kernel, bias = site.weight(f"{name}_dense/kernel"), site.optional_weight(f"{name}_dense/bias")
    depth, kept = dims.product(kernel.shape[:summed_axes]), x.shape[:-summed_axes]
    y = emit.matmul(emit.reshape(x, [*kept, depth]), emit.reshape(kernel, [depth, -1]))
    return emit.reshape(y + emit.reshape(bias, [-1]) if bias else y, [*kept, *kernel.shape[summed_axes:]])


@lowers_layer("Attention", "AdditiveAttention", ignores=("use_scale",), floating=True)
def attention(
    inputs: Sequence[Value],
    *,
    site: Site,
    mask: Masks = None,
    score_mode: str = "dot",
    dropout: float = 0.0,
    causal: bool = False,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
) -> list[Any]:
    if dropout:
        require_inference(site)
    query, value, key = (*inputs, inputs[1])[:3]
    query_mask, value_mask = mask[:2] if mask else (None, None)
    scores = _scores(site, query, key, score_mode)
    in_the_past = causal_mask(query.shape[-2], key.shape[-2]) if causal or use_causal_mask else None
    allowed = all_of([value_mask and emit.expand_dims(value_mask, -2), in_the_past])
    weights = masked_softmax(scores, allowed, -1, zeros_if_none_allowed=not site.saved_before(3, 15))
    y = emit.matmul(weights, value)
    if query_mask:
        y = y * emit.expand_dims(emit.cast(query_mask, FLOAT32), -1)
    return [Tensor(y, query_mask if passes_on_masks_of_lists(site) else None), *[weights] * return_attention_scores]


def _scores(site: Site, query: Value, key: Value, score_mode: str) -> Value:
    scale = site.optional_weight("scale") or 1.0
    if site.layer.kind == "Attention" and score_mode == "dot":
        return emit.matmul(query, key, transpose_y=True) * scale
    sums = emit.expand_dims(query, -2) + emit.expand_dims(key, -3)
    if site.layer.kind == "Attention":
        return emit.total(ops.TANH(sums * scale), -1) * site.weight("concat_score_weight")
    return emit.total(ops.TANH(sums) * scale, -1)
