"""How a finished file fares on a target."""

from tflkit.flatbuffer.footprints import with_missing_shapes
from tflkit.flatbuffer.parser import reporting_damage
from tflkit.flatbuffer.reader import read_module
from tflkit.flatbuffer.records import ModelRecord
from tflkit.targets.arena import arena_size
from tflkit.targets.placement import Placement, place
from tflkit.targets.target import Target


def assess_records(model: ModelRecord, target: Target) -> Placement:
    versions = {operator.op: operator.version for operator in sorted(model.operators(), key=lambda each: each.version)}
    placement = place(read_module(model), target, versions)
    if target.host is not None or not placement.loads:
        return placement
    with reporting_damage(model.name):
        return placement._replace(arena=arena_size(with_missing_shapes(model)))
