"""When each activation is alive, and how many bytes that comes to. No planner can do with less than the peak."""

from itertools import accumulate
from typing import NamedTuple

from tflkit.flatbuffer import ALIGNMENT
from tflkit.flatbuffer.footprints import tensor_bytes, weight_sources
from tflkit.flatbuffer.records import ModelRecord, SubgraphRecord


class Lifetime(NamedTuple):
    """A tensor needs its bytes from the start of operator `first` to the end of operator `last`."""

    tensor: int
    size: int  # rounded up to the arena's alignment
    first: int
    last: int


def lifetimes(subgraph: SubgraphRecord) -> list[Lifetime]:
    """Inputs live until their last use, outputs to the end, and state throughout. Weights have no lifetime."""
    end = max(len(subgraph.operators) - 1, 0)
    first = dict.fromkeys(subgraph.inputs, 0)
    last = dict(first)
    for step, operator in enumerate(subgraph.operators):
        for index in (*operator.inputs, *operator.outputs):
            first.setdefault(index, step)
            last[index] = step
    for index in subgraph.outputs:
        first.setdefault(index, 0)
        last[index] = end
    weights = weight_sources(subgraph)
    found = []
    for index in sorted(first.keys() - weights.keys() - {-1}):
        tensor = subgraph.tensors[index]
        size = -(-tensor_bytes(tensor) // ALIGNMENT) * ALIGNMENT
        found.append(
            Lifetime(index, size, 0, end) if tensor.is_variable else Lifetime(index, size, first[index], last[index])
        )
    return found


def live_bytes(model: ModelRecord) -> list[list[int]]:
    """For each operator of each subgraph, the bytes alive while it runs, with the peak of any callee."""
    timelines: list[list[int]] = [[] for _ in model.subgraphs]
    peaks = [0] * len(timelines)
    for index in model.callees_first:
        subgraph = model.subgraphs[index]
        changes = [0] * (len(subgraph.operators) + 2)
        for lifetime in lifetimes(subgraph):
            changes[lifetime.first] += lifetime.size
            changes[lifetime.last + 1] -= lifetime.size
        for operator, own in zip(subgraph.operators, accumulate(changes), strict=False):
            timelines[index].append(own + max((peaks[callee] for callee in operator.callees), default=0))
        peaks[index] = max(timelines[index], default=changes[0])
    return timelines
