"""Folding pads and dilation tricks into convolutions and pools."""

import math
from collections.abc import Sequence

from tflkit import emit, ops
from tflkit.ir import Const, Node, Size, Value, rewrites
from tflkit.passes.facts import is_nonnegative, scalar
from tflkit.passes.reshapes import source_of_reshape

CONVOLUTIONS = (ops.CONV_2D, ops.DEPTHWISE_CONV_2D)

Amounts = list[tuple[Size, Size]]


def strides_of(node: Node) -> tuple[int, int]:
    return node.options["stride_h"], node.options["stride_w"]


def window_of(node: Node) -> tuple[int, int]:
    """The height and width that a convolution or pool spans, holes included."""
    if node.op not in CONVOLUTIONS:
        return node.options["filter_height"], node.options["filter_width"]
    height, width = node.inputs[1].static_shape[1:3]
    return (height - 1) * node.options["dilation_h_factor"] + 1, (width - 1) * node.options["dilation_w_factor"] + 1


@rewrites(*CONVOLUTIONS, ops.MAX_POOL_2D)
def pad_into_window(node: Node) -> Value | None:
    """A pad that adds just what "SAME" would. Never for an average pool, which counts real cells only."""
    image, *parameters = node.inputs
    padded = _rows_of(image) or image
    if node.options["padding"] != "VALID" or padded.op not in (ops.PAD, ops.PADV2):
        return None
    x, amounts = padded.inputs[0], _pairs(padded.inputs[1])
    filler = 0 if padded.op is ops.PAD else scalar(padded.inputs[2])
    unseen = filler == 0 if node.op in CONVOLUTIONS else filler == -math.inf or (filler == 0 and is_nonnegative(x))
    if not amounts or not unseen or not all(value.is_static for value in parameters):
        return None
    if padded is not image:
        x, amounts = emit.expand_dims(x, 1), [amounts[0], (0, 0), *amounts[1:]]
    axes = list(zip(x.shape[1:3], window_of(node), strides_of(node), strict=True))
    if all(isinstance(size, int) or stride == 1 for size, _, stride in axes):
        if amounts == [(0, 0), *(emit.same_padding(*axis) for axis in axes), (0, 0)]:
            return node.rebuilt(x, *parameters, padding="SAME")
    return None


@rewrites(ops.BATCH_TO_SPACE_ND)
def find_dilated_convolution(node: Node) -> Value | None:
    """TensorFlow dilates by moving the holes into the batch, convolving, and moving them back."""
    result, block, crop_amounts = node.inputs
    y = result if result.rank == 4 else source_of_reshape(result)
    if not y or y.op not in CONVOLUTIONS or not y.used_once or not isinstance(block, Const):
        return None
    conv, one_row = y.producer, y is not result
    image, weights, *bias = conv.inputs
    match _rows_of(image) if one_row else image:
        case Value(ops.SPACE_TO_BATCH_ND, [x, same_block, pad_amounts]) if same_block.key == block.key:
            pads, crops = _pairs(pad_amounts), _pairs(crop_amounts)
        case _:
            return None
    plain = conv.options["padding"] == "VALID" and strides_of(conv) == (1, 1) and weights.is_static
    if not plain or window_of(conv) != weights.shape[1:3] or not len(pads) == len(crops) == x.rank - 2:
        return None
    if one_row and (y.shape[1], *result.shape) != (1, y.shape[0], *y.shape[2:]):
        return None
    amounts = [(pad[0] - crop[0], pad[1] - crop[1]) for pad, crop in zip(pads, crops, strict=True)]
    if not all(isinstance(amount, int) and amount >= 0 for pair in amounts for amount in pair):
        return None
    x = emit.pad(x, [(0, 0), *amounts, (0, 0)])
    height, width = [1, *block.ints()][-2:]
    x = emit.expand_dims(x, 1) if one_row else x
    dilated = conv.rebuilt(x, weights, *bias, dilation_h_factor=height, dilation_w_factor=width)
    return emit.squeeze(dilated, 1) if one_row else dilated


@rewrites(ops.CONV_2D)
def grouped_as_depthwise(node: Node) -> Value | None:
    x, weights, bias = node.inputs
    channels = x.shape[-1]
    if isinstance(weights, Const) and weights.shape[3] == 1 and isinstance(channels, int) and channels > 1:
        multiplier = weights.static_size(0) // channels
        filters = emit.transpose(weights, (3, 1, 2, 0))
        return ops.DEPTHWISE_CONV_2D(x, filters, bias, **node.options, depth_multiplier=multiplier)
    return None


def _rows_of(image: Value) -> Value | None:
    """The sequence that was made into an image one row high, for a 1-D convolution."""
    rows = source_of_reshape(image)
    return rows if rows and rows.rank == 3 and image.shape == (rows.shape[0], 1, *rows.shape[1:]) else None


def _pairs(amounts: Value) -> Amounts:
    """A pad's or crop's amounts for each axis, or nothing if some are not known."""
    entries: Sequence[Size] = [entry for entry in amounts.entries() if entry is not None]
    return list(zip(entries[::2], entries[1::2], strict=True)) if len(entries) == amounts.size else []


RULES = (pad_into_window, find_dilated_convolution, grouped_as_depthwise)
