"""Counting multiply-accumulates. Only ops that multiply by a matrix or a filter have any."""

import math
from collections.abc import Sequence

from tflkit.flatbuffer.footprints import element_count
from tflkit.flatbuffer.options import decode_options
from tflkit.flatbuffer.records import ModelRecord, OperatorRecord, TensorRecord

_RECURRENT = ("LSTM", "RNN", "SVDF")
_BRANCHES = ("IF", "STABLEHLO_CASE")


def operator_macs(model: ModelRecord) -> list[list[int]]:
    """For each operator of each subgraph. A loop counts once, and a branch as its dearest side."""
    macs: list[list[int]] = [[] for _ in model.subgraphs]
    totals = [0] * len(macs)
    for index in model.callees_first:
        subgraph = model.subgraphs[index]
        for operator in subgraph.operators:
            if called := [totals[callee] for callee in operator.callees]:
                macs[index].append(max(called) if operator.op in _BRANCHES else sum(called))
            else:
                macs[index].append(_own_macs(operator, subgraph.tensors))
        totals[index] = sum(macs[index])
    return macs


def _own_macs(operator: OperatorRecord, tensors: Sequence[TensorRecord]) -> int:
    inputs = [tensors[at] for at in operator.inputs if at >= 0]
    if len(inputs) < 2 or not operator.outputs:
        return 0
    results, weights = element_count(tensors[operator.outputs[0]]), inputs[1].shape
    match operator.op:
        case "CONV_2D" | "FULLY_CONNECTED":
            return results * math.prod(weights[1:])
        case "DEPTHWISE_CONV_2D" | "CONV_3D":
            return results * math.prod(weights[:-1])
        case "TRANSPOSE_CONV" | "CONV_3D_TRANSPOSE" if len(inputs) > 2:
            return element_count(inputs[2]) * math.prod(weights[:-1])
        case "BATCH_MATMUL" if len(weights) > 1:
            options = decode_options(operator.options_type, operator.options) if operator.options else {}
            return results * weights[-1 if options.get("adj_y") else -2]
        case name if name.endswith(_RECURRENT):
            matrices = [tensor for tensor in inputs[1:] if len(tensor.shape) == 2 and not tensor.is_variable]
            return math.prod(inputs[0].shape[:-1]) * sum(map(element_count, matrices))
    return 0
