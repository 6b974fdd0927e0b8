"""Removing reshapes, and moving the rest out of the way of fusions."""

from tflkit import emit, ops
from tflkit.ir import Const, Node, Value, rewrites
from tflkit.passes.facts import has_constant_form, per_channel

_RESHAPES = [op for op in ops.BUILTINS.values() if op.reshapes]
_ELEMENTWISE = [op for op in ops.BUILTINS.values() if op.elementwise and op not in (ops.QUANTIZE, ops.DEQUANTIZE)]
_REDUCTIONS = [op for op in ops.BUILTINS.values() if "keep_dims" in op.parameters]
_MOST_AXES_FOR_EVERY_KERNEL = 4


def source_of_reshape(value: Value) -> Value | None:
    if value.op and value.op.reshapes and value.inputs[0].quantization == value.quantization:
        return value.inputs[0]
    return None


@rewrites(*_RESHAPES, quantized=True)
def collapse_reshapes(node: Node) -> Value | None:
    """A chain becomes one RESHAPE to a constant shape, the only form that XNNPACK takes, or nothing at all."""
    if not (y := source_of_reshape(node.output)):
        return None
    x, shape = source_of_reshape(y) or y, node.output.shape
    if x.shape == shape:
        return x
    if has_constant_form(shape):
        canonical = x is y and node.op is ops.RESHAPE and isinstance(node.inputs[1], Const)
        if not canonical or (node.output.is_static and -1 in node.inputs[1].ints()):
            return emit.reshape(x, shape)
    if x is y or node.op is not ops.RESHAPE or 0 in shape:  # beside a zero, what -1 means depends on the input's shape
        return None
    return node.rebuilt(x, node.inputs[1])


@rewrites(*_ELEMENTWISE)
def compute_before_reshape(node: Node) -> Value | None:
    """op(reshape(x), k)  becomes  reshape(op(x, k)), next to the layer that made `x`."""
    tensors = [value for value in node.inputs if not isinstance(value, Const)]
    sources = [source_of_reshape(value) for value in tensors]
    if not sources or not (x := sources[0]) or x.rank > _MOST_AXES_FOR_EVERY_KERNEL:
        return None
    shape = node.output.shape
    if not has_constant_form(shape) or node.output.dtype != x.dtype or not x.is_float:
        return None
    operands = []
    for value in node.inputs:
        if isinstance(value, Const):
            if not per_channel(value, node.output) or not (value.size == 1 or x.shape[-1:] == shape[-1:]):
                return None
            operands.append(emit.reshape(value, [] if value.size == 1 else [-1]))
        elif (source := source_of_reshape(value)) and len(value.users) == 1:
            if (source.shape, value.shape) != (x.shape, shape):
                return None
            operands.append(source)
        else:
            return None
    return emit.reshape(node.rebuilt(*operands), shape)


@rewrites(ops.BATCH_MATMUL, ops.SOFTMAX, ops.LOG_SOFTMAX)
def keep_batch_axes(node: Node) -> Value | None:
    """These ops take any leading axes, so there is no need to regroup them first."""
    inner = 2 if node.op is ops.BATCH_MATMUL else 1
    sources = []
    for value in node.inputs:
        source = source_of_reshape(value)
        if not source or not value.used_once or source.shape[-inner:] != value.shape[-inner:]:
            return None
        sources.append(source)
    unbroadcast = all(len({x.shape[:-inner] for x in group}) == 1 for group in (sources, node.inputs))
    if unbroadcast and sources[0].rank <= _MOST_AXES_FOR_EVERY_KERNEL and has_constant_form(node.output.shape):
        return emit.reshape(node.rebuilt(*sources), node.output.shape)
    return None


@rewrites(ops.FULLY_CONNECTED)
def multiply_before_flattening(node: Node) -> Value | None:
    """The kernel takes any number of leading axes, so the reshapes around a dense layer can meet and cancel."""
    rows, *parameters = node.inputs
    x = source_of_reshape(rows)
    if not x or not 2 <= x.rank <= _MOST_AXES_FOR_EVERY_KERNEL or not has_constant_form(node.output.shape):
        return None
    if x.shape[-1] != parameters[0].shape[1] or 1 in (x.shape[1:-1] if x.rank == 4 else ()):
        return None
    return emit.reshape(node.rebuilt(x, *parameters, keep_num_dims=x.rank > 2), node.output.shape)


@rewrites(ops.RESHAPE)
def reshape_once_around_product(node: Node) -> Value | None:
    """reshape(dense(reshape(x)))  becomes  dense(reshape(x))."""
    y, shape = node.inputs[0], node.output.shape
    if y.op is not ops.FULLY_CONNECTED or not y.used_once or y.producer.is_quantized or shape[-1:] != y.shape[-1:]:
        return None
    rows, *parameters = y.inputs
    x, rows_shape = source_of_reshape(rows), (*shape[:-1], parameters[0].shape[1])
    if x and rows.used_once and x.shape[-1:] != rows_shape[-1:] and 2 <= len(shape) <= 3 and has_constant_form(shape):
        return y.producer.rebuilt(emit.reshape(x, rows_shape), *parameters, keep_num_dims=len(shape) > 2)
    return None


@rewrites(*_RESHAPES)
def keep_dims_in_place_of_reshape(node: Node) -> Value | None:
    y = node.inputs[0]
    if y.op in _REDUCTIONS and y.used_once and isinstance(y.inputs[1], Const):
        other = y.producer.rebuilt(*y.inputs, keep_dims=not y.producer.options["keep_dims"])
        if other.shape == node.output.shape:
            return other
    return None


@rewrites(ops.CONCATENATION, quantized=True)
def rejoin_split(node: Node) -> Value | None:
    """Joining all the parts of a split, in order and along its axis, undoes it."""
    first = node.inputs[0]
    if first.op in (ops.SPLIT, ops.SPLIT_V) and node.inputs == first.producer.outputs and not node.activation:
        [whole] = first.producer.data_inputs
        if whole.type == node.output.type and whole.shape != first.shape:
            return whole
    return None


RULES = (
    collapse_reshapes,
    compute_before_reshape,
    keep_batch_axes,
    multiply_before_flattening,
    reshape_once_around_product,
    keep_dims_in_place_of_reshape,
    rejoin_split,
)
