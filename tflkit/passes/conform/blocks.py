"""Moving blocks between space and the batch, at the ranks that the kernels lack."""

from tflkit import emit
from tflkit.ir import Value, dims


def space_to_batch(x: Value, block: Value, paddings: Value) -> Value:
    blocks = block.ints()
    count, amounts = len(blocks), emit.elements(paddings)
    x = emit.pad(x, [(0, 0), *zip(amounts[::2], amounts[1::2], strict=True), *[(0, 0)] * (x.rank - 1 - count)])
    batch, rest = x.shape[0], x.shape[1 + count :]
    coarse = [size // width for size, width in zip(x.shape[1:], blocks, strict=False)]
    cut = emit.reshape(x, [batch, *(size for pair in zip(coarse, blocks, strict=True) for size in pair), *rest])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, cut.rank)]
    return emit.reshape(emit.transpose(cut, order), [batch * dims.product(blocks), *coarse, *rest])


def batch_to_space(x: Value, block: Value, crops: Value) -> Value:
    blocks = block.ints()
    count, amounts = len(blocks), emit.elements(crops)
    batch, coarse, rest = x.shape[0] // dims.product(blocks), x.shape[1 : 1 + count], x.shape[1 + count :]
    cut = emit.reshape(x, [*blocks, batch, *coarse, *rest])
    pairs = [axis for index in range(count) for axis in (count + 1 + index, index)]
    fine = [size * width for size, width in zip(coarse, blocks, strict=True)]
    y = emit.reshape(emit.transpose(cut, [count, *pairs, *range(2 * count + 1, cut.rank)]), [batch, *fine, *rest])
    kept = [size - before - after for size, before, after in zip(fine, amounts[::2], amounts[1::2], strict=True)]
    return emit.window(y, [0, *amounts[::2], *[0] * len(rest)], [-1, *kept, *[-1] * len(rest)])
