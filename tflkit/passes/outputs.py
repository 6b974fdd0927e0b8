"""Giving each output of an entry point a tensor of its own, which can bear its name."""

from tflkit import emit, ops
from tflkit.ir import Builder, Const, Dim, Graph, Value


def separate_outputs(graph: Graph) -> None:
    if not graph.output_names:
        return
    names = {value: value.name for value in graph.inputs}
    outputs = []
    with Builder(graph) as builder, builder.verbatim():
        for value, name in zip(graph.outputs, graph.output_names, strict=True):
            builder.source_name = name
            if isinstance(value, Const):
                value = Const(value.data, name, value.quantization)
            outputs.append(value if names.setdefault(value, name) == name else copy(value))
    graph.set_outputs(outputs)


def copy(x: Value) -> Value:
    if sum(isinstance(size, Dim) for size in x.shape) > 1 or 0 in x.shape:
        return ops.RESHAPE(x, ops.SHAPE(x) if not x.is_static else emit.shape_of(x))
    return ops.RESHAPE(x, [size if isinstance(size, int) else -1 for size in x.shape])
