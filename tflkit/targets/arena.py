"""The one block of memory that a model lives in on TFLite Micro: its size, and a plan that makes it smaller."""

import io
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from tflkit.errors import SourceError
from tflkit.flatbuffer import ALIGNMENT
from tflkit.flatbuffer.footprints import tensor_bytes
from tflkit.flatbuffer.operators import stored_options
from tflkit.flatbuffer.parser import parse
from tflkit.flatbuffer.records import ModelRecord, TensorRecord
from tflkit.flatbuffer.writer import write_module
from tflkit.ir import Module
from tflkit.targets.micro_kernels import aligned, consulted_tensors, prepared_bytes, record_bytes, scratch_sizes
from tflkit.targets.packing import UNPLANNED, Buffer, as_on_device, best_offsets, extent
from tflkit.targets.placement import Arena

OFFLINE_PLAN = "OfflineMemoryAllocation"
_PLAN_VERSION = 1
_PLAN_HEADER = 3
_MOST_STEPS = 200_000  # a subgraph counts once for each call
_DEEPEST_CALLS = 64
_MARGIN = 50  # a share of the tail, whose padding depends on the order of allocations

# The sizes of the interpreter's own records, with 64-bit pointers.
_INTERPRETER = 528
_SUBGRAPH = 32
_OPERATOR = 64
_TENSOR = 24
_FULL_TENSOR = 72  # of an input or output, and of any tensor while its op is prepared
_QUANTIZATION = 32
_VARIABLE = 48
_PLANNING_TENSOR = 32
_PLANNING_BUFFER = 40
_SCRATCH_REQUEST = 16
_SPARE_REQUESTS = 12


def arena_size(model: ModelRecord) -> Arena:
    buffers = _buffers(model, _stored_plan(model))
    head = extent(buffers, as_on_device(buffers))
    tail = aligned(_INTERPRETER + sum(_lasting(model, {buffer.tensor for buffer in buffers})))
    is_complete = all(operator.op != "CUSTOM" or operator.label == "ethos-u" for operator in model.operators())
    total = max(head, _setting_up(model, buffers)) + tail + tail // _MARGIN
    return Arena(head, tail, aligned(total), is_complete)


def plan_memory(module: Module) -> Arena:
    """Give the module an offline plan, which holds only while its graphs stay as they are."""
    module.metadata.pop(OFFLINE_PLAN, None)
    if plan := _offline_plan(_written(module)):
        module.metadata[OFFLINE_PLAN] = plan
    return arena_size(_written(module))


def _written(module: Module) -> ModelRecord:
    """The plan goes by the numbers that the writer gives tensors."""
    file = io.BytesIO()
    write_module(module, file)
    return parse(file.getvalue(), "the model")


def _offline_plan(model: ModelRecord) -> bytes | None:
    """The content of the metadata entry, if a plan does better than the runtime would on its own."""
    buffers = _buffers(model, ())
    offsets = best_offsets(buffers)
    if extent(buffers, offsets) >= extent(buffers, as_on_device(buffers)):
        return None
    plan = [UNPLANNED] * sum(len(subgraph.tensors) for subgraph in model.subgraphs)
    for buffer, offset in zip(buffers, offsets, strict=True):
        if buffer.tensor is not None:
            plan[buffer.tensor] = offset
    return np.array([_PLAN_VERSION, len(model.subgraphs), len(plan), *plan], "<i4").tobytes()


def _stored_plan(model: ModelRecord) -> list[int]:
    if OFFLINE_PLAN not in model.metadata:
        return []
    content = model.bytes_at(model.metadata[OFFLINE_PLAN])
    plan: list[int] = np.frombuffer(content, "<i4", len(content) // 4)[_PLAN_HEADER:].tolist()
    if len(plan) < sum(len(subgraph.tensors) for subgraph in model.subgraphs):
        raise SourceError(f"The offline memory plan of {model.name!r} is damaged. Convert it with --target micro.")
    return plan


def _buffers(model: ModelRecord, plan: Sequence[int]) -> list[Buffer]:
    """All that the planner places, in the order that it gets them."""
    timeline = _Timeline(model)
    timeline.follow(0, 0)
    buffers = []
    for index, tensor in enumerate(_all_tensors(model)):
        offset = plan[index] if plan else UNPLANNED
        if tensor_bytes(tensor) and not tensor.is_constant and (offset != UNPLANNED or not tensor.is_variable):
            first, last = timeline.first.get(index, -1), timeline.last.get(index, -1)
            buffers.append(Buffer(aligned(tensor_bytes(tensor)), first, last, offset, index))
    return buffers + [buffer for key in sorted(timeline.scratch) for buffer in timeline.scratch[key]]


def _all_tensors(model: ModelRecord) -> list[TensorRecord]:
    return [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors]


class _Timeline:
    """Lifetimes as the runtime counts them: one clock runs on through the subgraphs that an op calls."""

    def __init__(self, model: ModelRecord) -> None:
        self._model = model
        self._bases = [0, *accumulate(len(subgraph.tensors) for subgraph in model.subgraphs)]
        self._now = 0
        self.first: dict[int, int] = {}
        self.last: dict[int, int] = {}
        self.scratch: dict[tuple[int, int], list[Buffer]] = {}

    def follow(self, index: int, depth: int) -> None:
        if depth > _DEEPEST_CALLS or self._now > _MOST_STEPS:
            raise SourceError(f"{self._model.name!r} has too many ops, or calls too deep, for a microcontroller.")
        subgraph, base = self._model.subgraphs[index], self._bases[index]
        self._mark(base, subgraph.inputs, subgraph.inputs)
        for position, operator in enumerate(subgraph.operators):
            self._now += 1
            self._mark(base, operator.outputs, ())
            for callee in operator.callees:
                self._now += 1
                self.follow(callee, depth + 1)
            self._mark(base, (), (*operator.inputs, *operator.outputs))
            earlier = self.scratch.get((index, position))
            first = earlier[0].first if earlier else self._now
            sizes = scratch_sizes(operator, subgraph.tensors)
            self.scratch[index, position] = [Buffer(aligned(size), first, self._now) for size in sizes]
        self._mark(base, subgraph.outputs, subgraph.outputs)

    def _mark(self, base: int, made: Sequence[int], used: Sequence[int]) -> None:
        for at in made:
            self.first.setdefault(base + at, self._now)
        self.last.update((base + at, self._now) for at in used if at >= 0)


def _lasting(model: ModelRecord, in_head: set[int | None]) -> Iterator[int]:
    yield _interface(model)
    yield _SUBGRAPH * (len(model.subgraphs) - 1)
    for index, tensor in enumerate(_all_tensors(model)):
        yield _TENSOR + (aligned(tensor_bytes(tensor)) if tensor.is_variable and index not in in_head else 0)
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            yield _OPERATOR + record_bytes(operator) + prepared_bytes(operator, subgraph.tensors)
    yield from (_VARIABLE + aligned(size) for size in variable_sizes(model).values())


def variable_sizes(model: ModelRecord) -> dict[object, int]:
    """The resource variables, which the application has to make room for."""
    sizes: dict[object, int] = {}
    for subgraph in model.subgraphs:
        names = {}
        for operator in subgraph.operators:
            if operator.op == "VAR_HANDLE" and operator.outputs:
                options = stored_options(operator)
                names[operator.outputs[0]] = options.get("container"), options.get("shared_name")
                sizes.setdefault(names[operator.outputs[0]], 0)
            elif operator.op == "ASSIGN_VARIABLE" and len(operator.inputs) == 2 and operator.inputs[0] in names:
                sizes[names[operator.inputs[0]]] = tensor_bytes(subgraph.tensors[operator.inputs[1]])
    return sizes


def _interface(model: ModelRecord) -> int:
    main = model.subgraphs[0]
    return sum(_full_tensor(main.tensors[at]) for at in (*main.inputs, *main.outputs))


def _full_tensor(tensor: TensorRecord) -> int:
    scales = len(tensor.quantization.scales)
    return _FULL_TENSOR + (_QUANTIZATION + 4 * (scales - 1) if scales else 0)


def _setting_up(model: ModelRecord, buffers: Sequence[Buffer]) -> int:
    """What the head must hold before the model runs: first the ops' tensors, one op at a time, and then the planner."""
    scratch = sum(buffer.tensor is None for buffer in buffers)
    preparing = max(_preparing(model), default=0)
    planning = _PLANNING_TENSOR * (len(_all_tensors(model)) + scratch) + _PLANNING_BUFFER * len(buffers)
    most = _SCRATCH_REQUEST * (scratch + _SPARE_REQUESTS) + max(preparing, planning) + ALIGNMENT
    return most - _interface(model)  # which joins the tail only afterwards


def _preparing(model: ModelRecord) -> Iterator[int]:
    """What each op needs while it is prepared, less what the ops after it have yet to take from the tail."""
    still_free = 0
    for subgraph in reversed(model.subgraphs):
        for operator in reversed(subgraph.operators):
            yield sum(_full_tensor(subgraph.tensors[at]) for at in consulted_tensors(operator)) - still_free
            still_free += prepared_bytes(operator, subgraph.tensors)
