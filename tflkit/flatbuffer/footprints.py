"""Sizes and types of a file's tensors, with each unknown size at the default that the file gives it."""

import math
from dataclasses import replace

from tflkit.flatbuffer.options import dtype_of, type_name
from tflkit.flatbuffer.parser import reporting_damage
from tflkit.flatbuffer.payloads import payload_size
from tflkit.flatbuffer.records import ModelRecord, SubgraphRecord, TensorRecord
from tflkit.ir import dims

_UNSIZED = ("string", "resource", "variant")
_EXPANSIONS = ("DEQUANTIZE", "DENSIFY")


def element_count(tensor: TensorRecord) -> int:
    return math.prod(max(size, 0) for size in tensor.shape)


def tensor_bytes(tensor: TensorRecord) -> int:
    """What a runtime sets aside for it in advance."""
    dtype = dtype_of(tensor.type_code)
    if dtype is None or type_name(tensor.type_code) in _UNSIZED:
        return 0
    return payload_size(dtype, (element_count(tensor),))


def weight_sources(subgraph: SubgraphRecord) -> dict[int, int]:
    """The stored constant behind each tensor that is one, or that is only one in a wider or a dense form."""
    sources = {index: index for index, tensor in enumerate(subgraph.tensors) if tensor.is_constant}
    for operator in subgraph.operators:
        if operator.op in _EXPANSIONS and operator.inputs and operator.inputs[0] in sources:
            sources.update(dict.fromkeys(operator.outputs, sources[operator.inputs[0]]))
    return sources


def with_missing_shapes(model: ModelRecord) -> ModelRecord:
    """Old files leave out the shapes of many results. This fills in those that the ops' type rules give."""
    results = (each.tensors[at] for each in model.subgraphs for op in each.operators for at in op.outputs if at >= 0)
    if all(tensor.has_rank for tensor in results) or "COMPRESSION_METADATA" in model.metadata:
        return model
    from tflkit.flatbuffer.inference import infer_types
    from tflkit.flatbuffer.tensors import given_values

    with reporting_damage(model.name):
        typings = infer_types(model, [given_values(model, subgraph, {}) for subgraph in model.subgraphs])
    subgraphs = []
    for subgraph, typing in zip(model.subgraphs, typings, strict=True):
        tensors = list(subgraph.tensors)
        for operator, step in zip(subgraph.operators, typing.steps, strict=True):
            for at, fact in zip((at for at in operator.outputs if at >= 0), step.results, strict=True):
                if fact.proven and not tensors[at].has_rank:
                    shape = tuple(map(dims.smallest, fact.proven.shape))
                    signature = tuple(size if isinstance(size, int) else -1 for size in fact.proven.shape)
                    tensors[at] = tensors[at]._replace(shape=shape, signature=signature, has_rank=True)
        subgraphs.append(subgraph._replace(tensors=tensors))
    return replace(model, subgraphs=subgraphs)
