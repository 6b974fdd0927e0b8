"""GraphDefs written node by node, for graphs that TensorFlow would refuse to build, or take minutes over."""

import numpy as np

from tflkit.readers.protos import parse

FLOAT, INT32, STRING, COMPLEX64, FLOAT4 = 1, 3, 7, 8, 33


class Draft:
    """A graph, or with a name a function from `x`. Its methods return the name of the node that they add."""

    def __init__(self, name=None):
        self.message = parse("FunctionDef" if name else "GraphDef", b"")
        self.nodes = self.message.node_def if name else self.message.node
        if name:
            self.message.signature.name = name
            self.message.signature.input_arg.add(name="x", type=FLOAT)
            self.message.signature.output_arg.add(name="y", type=FLOAT)

    def op(self, op, *inputs, **attributes):
        """An input that is no name becomes a constant. An attribute is given by its field, as in `axis={"i": 0}`."""
        names = [each if isinstance(each, str) else self.const(each) for each in inputs]
        return self.nodes.add(name=f"n{len(self.nodes)}", op=op, input=names, attr=attributes).name

    def input(self, *shape, dtype=FLOAT):
        return self.op("Placeholder", dtype={"type": dtype}, shape={"shape": _shape(shape)})

    def const(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        return self.claimed(array.shape, FLOAT if array.dtype == np.float32 else INT32, tensor_content=array.tobytes())

    def claimed(self, shape, dtype=FLOAT, **content):
        tensor = {"dtype": dtype, "tensor_shape": _shape(shape), **content}
        return self.op("Const", value={"tensor": tensor}, dtype={"type": dtype})

    def call(self, function, x):
        return self.op("PartitionedCall", x, f={"func": {"name": function}})

    def define(self, name, body):
        function = Draft(name)
        function.message.ret["y"] = body(function, "x")
        self.message.library.function.append(function.message.SerializeToString())

    def save(self, path):
        path.write_bytes(self.message.SerializeToString())
        return path


def _shape(sizes):
    return {"dim": [{"size": size} for size in sizes]}


def _elementwise(graph, x, source, step):
    return graph.op("Tanh", graph.op("AddV2", graph.op("Mul", x, 1 + step / 1e6), source))


def _arithmetic(graph, x, source, step):
    return graph.op("AddV2", graph.op("Mul", x, 1 + step / 1e9), 0.5)


def _layout(graph, x, source, step):
    turned = graph.op("Sin", graph.op("Transpose", x, [0, 2, 1]))
    return graph.op("Reshape", graph.op("Tanh", graph.op("Reshape", turned, [-1, 16])), [-1, 4, 4])


def _transposes(graph, x, source, step):
    return graph.op("Tanh", graph.op("Transpose", x, [0, 2, 1]))


def _dense(graph, x, source, step):
    x = graph.op("Sum", x, 1) if x == source else x
    return graph.op("Relu", graph.op("BiasAdd", graph.op("MatMul", x, np.eye(4) + step), np.ones(4) + step))


def _dense_after_reshape(graph, x, source, step):
    """The optimizer moves the reshape past every layer."""
    return _dense(graph, x if step else graph.op("Reshape", x, [-1, 4]), source, step)


def _shared(graph, x, source, step):
    return graph.op("Maximum", graph.op("Sin", x), source) if step % 2 else graph.op("Sub", source, graph.op("Cos", x))


def _shared_across_layouts(graph, x, source, step):
    return graph.op("Sub", graph.op("Tanh", x if step else graph.op("Transpose", x, [0, 2, 1])), source)


def _wide(graph, branches, source, step):
    """Each branch is rewritten, and one node joins them all."""
    branches = branches if step else []
    branches.append(graph.op("Relu", graph.op("AddV2", source, step + 1.0)))
    return branches


def _sizes(graph, x, source, step):
    batch = graph.op("StridedSlice", graph.op("Shape", x), [0], [1], [1], shrink_axis_mask={"i": 1})
    return graph.op("Tanh", graph.op("Reshape", x, graph.op("Pack", batch, 2 << step % 2, 8 >> step % 2)))


def _halving(graph, x, source, step):
    return graph.op("StridedSlice", graph.op("Pad", x, [[3, 4], [0, 0], [0, 0]]), [1], [0], [2], end_mask={"i": 1})


def _growing(graph, x, source, step):
    return graph.op("ConcatV2", graph.op("Tanh", x), graph.input(-1, 4, 4), 0)


def _squaring(graph, x, source, step):
    size = x if step else graph.op("Size", x)
    return graph.op("AddV2", graph.op("Mul", size, size), 1)


def _constants(graph, x, source, step):
    return graph.op("AddV2", x if step else np.ones((64, 128)), 1.0)


CHAINS = {
    "elementwise": _elementwise,
    "arithmetic": _arithmetic,
    "layout": _layout,
    "transposes": _transposes,
    "dense": _dense,
    "dense after a reshape": _dense_after_reshape,
    "shared": _shared,
    "shared across layouts": _shared_across_layouts,
    "wide": _wide,
    "sizes": _sizes,
    "halving": _halving,
    "growing": _growing,
    "squaring": _squaring,
    "constants": _constants,
}


def chain(kind, nodes):
    """A graph with an unknown batch and about so many nodes, constants included."""
    graph = Draft()
    x = source = graph.input(-1, 4, 4)
    step = 0
    while len(graph.nodes) < nodes:
        x = CHAINS[kind](graph, x, source, step)
        step += 1
    if isinstance(x, list):
        graph.op("ConcatV2", *x, 1)
    return graph
