"""Axes that a model computes while it runs, for ops whose builtins take only fixed ones."""

from collections.abc import Callable, Sequence

from tflkit import emit, ops
from tflkit.ir import Const, Value
from tflkit.ir.values import normalized_axis


def for_axis(axis: Value, rank: int, build: Callable[[int], Value], possible: Sequence[int] | None = None) -> Value:
    """What `build` gives for `axis`. A computed one makes a branch for each that is `possible`, by default for all."""
    if isinstance(axis, Const):
        return build(normalized_axis(axis.item(), rank))
    first, *others = range(rank) if possible is None else possible
    if not others:
        return build(first)
    is_first = ops.EQUAL(emit.int32(axis) % rank, first)
    return emit.cond(is_first, lambda: [build(first)], lambda: [for_axis(axis, rank, build, others)])[0]
