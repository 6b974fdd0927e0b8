"""How a finished file fares on a target."""

from dataclasses import replace

from tflkit.flatbuffer.footprints import with_missing_shapes
from tflkit.flatbuffer.inference import infer_types
from tflkit.flatbuffer.parser import reporting_damage
from tflkit.flatbuffer.reader import read_module
from tflkit.flatbuffer.records import ModelRecord
from tflkit.flatbuffer.tensors import given_values
from tflkit.targets.arena import arena_size
from tflkit.targets.placement import Placement, place
from tflkit.targets.target import Target


def assess_records(model: ModelRecord, target: Target) -> Placement:
    versions = {operator.op: operator.version for operator in sorted(model.operators(), key=lambda each: each.version)}
    placement = place(read_module(_as_stored(model) if target.is_microcontroller else model), target, versions)
    if target.host is not None or not placement.loads:
        return placement
    with reporting_damage(model.name):
        return placement._replace(arena=arena_size(with_missing_shapes(model)))


def _as_stored(model: ModelRecord) -> ModelRecord:
    """A microcontroller takes each unknown size at the file's default. That works if the defaults fit each other."""
    subgraphs = [
        each._replace(tensors=[tensor._replace(signature=()) for tensor in each.tensors]) for each in model.subgraphs
    ]
    fixed = replace(model, subgraphs=subgraphs)
    with reporting_damage(model.name):
        typings = infer_types(fixed, [given_values(fixed, subgraph, {}) for subgraph in subgraphs])
    for subgraph, typing in zip(model.subgraphs, typings, strict=True):
        for operator, step in zip(subgraph.operators, typing.steps, strict=True):
            results = zip((subgraph.tensors[at] for at in operator.outputs if at >= 0), step.results, strict=True)
            if any(-1 in tensor.signature and not fact.is_sound for tensor, fact in results):
                return model
    return fixed
