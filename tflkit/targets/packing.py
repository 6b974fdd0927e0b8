"""Placing buffers in an arena: as TFLite Micro does it, and better."""

import random
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tflkit.errors import SourceError

UNPLANNED = -1
_EFFORT = 30_000  # buffers to place, over all attempts


class Buffer(NamedTuple):
    size: int
    first: int  # the steps during which it is alive, inclusive
    last: int
    offset: int = UNPLANNED
    tensor: int | None = None  # its index over all subgraphs; None for a kernel's scratch space


def as_on_device(buffers: Sequence[Buffer]) -> list[int]:
    """The offsets that the runtime's greedy planner gives: the largest first, and of equal ones the last."""
    return _first_fit(buffers, _largest_first(buffers, range(len(buffers))))


def extent(buffers: Sequence[Buffer], offsets: Sequence[int]) -> int:
    return max((offset + buffer.size for buffer, offset in zip(buffers, offsets, strict=True)), default=0)


def best_offsets(buffers: Sequence[Buffer]) -> list[int]:
    """Try several orders, then move buffers that stick out to the front, until nothing could do better."""
    floor = _most_alive(buffers)
    tensors = [index for index, buffer in enumerate(buffers) if buffer.tensor is not None]
    scratch = _largest_first(buffers, (index for index, buffer in enumerate(buffers) if buffer.tensor is None))

    def attempt(order: list[int]) -> tuple[int, list[int], list[int]]:
        offsets = _first_fit(buffers, order + scratch)  # only the runtime can place scratch space, and it does so last
        return extent(buffers, offsets), order, offsets

    orders = [
        _largest_first(buffers, tensors),
        sorted(tensors, key=lambda at: (buffers[at].first, -buffers[at].size)),
        sorted(tensors, key=lambda at: (-buffers[at].last, -buffers[at].size)),
        sorted(tensors, key=lambda at: -buffers[at].size * (buffers[at].last - buffers[at].first + 1)),
    ]
    height, order, offsets = min(map(attempt, orders))
    dice = random.Random(0)
    for _ in range(_EFFORT // max(len(buffers), 1)):
        if height <= floor:
            break
        top = dice.choice([buffer for buffer, at in zip(buffers, offsets, strict=True) if at + buffer.size > floor])
        rivals = [at for at in order if buffers[at].first <= top.last + 1 and buffers[at].last >= top.first - 1]
        if rivals:
            moved = dice.choice(rivals)
            changed = [at for at in order if at != moved]
            changed.insert(dice.choice([0, dice.randint(0, len(changed))]), moved)
            if (result := attempt(changed))[0] <= height:
                height, order, offsets = result
    return offsets


def _largest_first(buffers: Sequence[Buffer], indices: Iterable[int]) -> list[int]:
    return sorted(indices, key=lambda at: (buffers[at].offset == UNPLANNED, -buffers[at].size, -at))


def _most_alive(buffers: Sequence[Buffer]) -> int:
    changes = sorted(change for size, first, last, *_ in buffers for change in ((first, size), (last + 1, -size)))
    return max(accumulate(size for _, size in changes), default=0)


def _first_fit(buffers: Sequence[Buffer], order: Sequence[int]) -> list[int]:
    """Each buffer goes into the lowest gap that is free for as long as it lives."""
    if sum(buffers[at].size for at in order) > np.iinfo(np.int64).max:
        raise SourceError("The model's tensors take more than 2**63 bytes, so it is damaged. Copy or export it again.")
    sizes, firsts, lasts = np.array([buffers[at][:3] for at in order], np.int64).reshape(-1, 3).T
    starts = np.zeros_like(sizes)
    offsets = [0] * len(buffers)
    for count, index in enumerate(order):
        size, first, last, offset, _ = buffers[index]
        if offset == UNPLANNED:
            rivals = np.flatnonzero((firsts[:count] <= last) & (lasts[:count] >= first))
            offset = 0
            for start, length in sorted(zip(starts[rivals].tolist(), sizes[rivals].tolist(), strict=True)):
                if start - offset >= size:
                    break
                offset = max(offset, start + length)
        starts[count] = offsets[index] = offset
    return offsets
