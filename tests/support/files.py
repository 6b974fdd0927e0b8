"""Making `.tflite` files by hand, as other tools would, stale shapes and all."""

import flatbuffers
import numpy as np

from tflkit.generated import tflite as schema


class Sketch:
    """One subgraph. Its methods return tensor indices."""

    def __init__(self, name="main"):
        self.table = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[], name=name)
        self.contents = {}
        self.opcodes = []

    def tensor(self, name, shape, type="FLOAT32", **fields):
        """A size of -1 goes to the shape's signature. A shape of None is left out."""
        if shape is not None and -1 in shape:
            fields.setdefault("shapeSignature", list(shape))
        sizes = [abs(size) for size in shape or ()]
        code = getattr(schema.TensorType, type) if isinstance(type, str) else type
        self.table.tensors.append(schema.TensorT(sizes, code, name=name, hasRank=shape is not None, **fields))
        return len(self.table.tensors) - 1

    def input(self, name, shape, type="FLOAT32", **fields):
        self.table.inputs.append(self.tensor(name, shape, type, **fields))
        return self.table.inputs[-1]

    def const(self, name, array, shape=None, type=None, **fields):
        array = array if isinstance(array, np.ndarray | np.generic) else np.array(array, np.int32)
        index = self.tensor(name, array.shape if shape is None else shape, type or array.dtype.name.upper(), **fields)
        self.contents[index] = array.tobytes()
        return index

    def op(self, name, inputs, outputs, options=None, version=1, custom_code=None, **fields):
        code = getattr(schema.BuiltinOperator, name) if isinstance(name, str) else name
        self.opcodes.append((code, custom_code, version))
        operator = schema.OperatorT(
            inputs=inputs, outputs=outputs if isinstance(outputs, list) else [outputs], **fields
        )
        table = type(options).__name__.removesuffix("T")
        if hasattr(schema.BuiltinOptions, table):
            operator.builtinOptions, operator.builtinOptionsType = options, getattr(schema.BuiltinOptions, table)
        elif options:
            operator.builtinOptions2, operator.builtinOptions2Type = options, getattr(schema.BuiltinOptions2, table)
        self.table.operators.append(operator)
        return outputs

    def returning(self, *outputs):
        self.table.outputs = list(outputs)
        return self


def assembled(*sketches, signatures=(), metadata=None, **fields):
    """The bytes of a file. A signature is its key, its subgraph, and two mappings from names to tensors."""
    buffers = [schema.BufferT()]

    def stored(content):
        buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
        return len(buffers) - 1

    opcodes = list(dict.fromkeys(opcode for sketch in sketches for opcode in sketch.opcodes))
    for sketch in sketches:
        for index, content in sketch.contents.items():
            sketch.table.tensors[index].buffer = stored(content)
        for operator, opcode in zip(sketch.table.operators, sketch.opcodes, strict=True):
            operator.opcodeIndex = opcodes.index(opcode)
    model = schema.ModelT(
        version=3,
        operatorCodes=[
            schema.OperatorCodeT(min(code, 127), custom, version, code) for code, custom, version in opcodes
        ],
        subgraphs=[sketch.table for sketch in sketches],
        metadata=[schema.MetadataT(name, stored(content)) for name, content in (metadata or {}).items()],
        buffers=buffers,
        signatureDefs=[
            schema.SignatureDefT(
                *([schema.TensorMapT(*item) for item in side.items()] for side in sides), key, subgraph
            )
            for key, subgraph, *sides in signatures
        ],
        **fields,
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def dense_stack(*widths, batch=1, seed=0, names=None):
    """Fully connected layers named "dense0" and up, behind an input "x" and before an output "y"."""
    sketch = Sketch()
    random = np.random.default_rng(seed)
    x = sketch.input("x", (batch, widths[0]))
    for at, (depth, units) in enumerate(zip(widths, widths[1:], strict=False)):  # noqa: RUF007
        name = names[at] if names else f"dense{at}"
        weights = sketch.const(f"{name}/kernel", random.standard_normal((units, depth)).astype(np.float32))
        result = sketch.tensor(name, (batch, units))
        x = sketch.op("FULLY_CONNECTED", [x, weights, -1], result, schema.FullyConnectedOptionsT())
    return sketch.returning(sketch.op("TANH", [x], sketch.tensor("y", (batch, widths[-1]))))


def saved(path, *sketches, **parts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(assembled(*sketches, **parts))
    return path
