"""Running an op on a type that its kernel lacks."""

from collections.abc import Sequence

import numpy as np

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import DType, Node, Value, builder, note, rewrites
from tflkit.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT8, INT32, INT64, STRING, UINT32, UINT64, dtype_name
from tflkit.ir.rewrite import Replacement
from tflkit.passes.conform import integers
from tflkit.passes.conform.limits import has_unfit_type, widens_half

_SIGN_BIT = np.iinfo(INT64).min

# Besides those that move data, these give the same bits whether or not the top one is a sign.
_BLIND_TO_SIGN = (
    *(ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.SQUARE, ops.SUM, ops.REDUCE_PROD, ops.CUMSUM, ops.ADD_N),
    *(ops.EQUAL, ops.NOT_EQUAL, ops.BITWISE_XOR, ops.SELECT_V2, ops.PAD, ops.SCATTER_ND, ops.ONE_HOT, ops.WHERE),
)
_ORDERING = (
    *(ops.LESS, ops.LESS_EQUAL, ops.GREATER, ops.GREATER_EQUAL, ops.MAXIMUM, ops.MINIMUM),
    *(ops.REDUCE_MAX, ops.REDUCE_MIN, ops.ARG_MAX, ops.ARG_MIN, ops.TOPK_V2),
)


@rewrites(*ops.BUILTINS.values())
def fit_type(node: Node) -> Replacement:
    if not has_unfit_type(node):
        return None
    if node.op is ops.CAST:
        return _cast(node)
    x = node.data_inputs[0]
    if set(node.op.dtypes or ()) == {BOOL}:
        raise _no_kernel(node)
    if x.dtype == STRING or x.dtype.kind == "c":
        return _through_positions(node)
    if x.dtype == UINT64:
        return _through_signed(node)
    if x.dtype.kind in "biu":
        return _integer(node, x.dtype)
    if x.dtype == FLOAT64:
        return _narrowed(node, FLOAT32)
    # A file that was read may use a half-precision kernel of a later runtime, and then its version says so.
    return _computed_in(FLOAT32, node) if x.is_float and node.version[0] == 1 else None


def _cast(node: Node) -> Value:
    [x], dtype = node.inputs, node.output.dtype
    if widens_half(node):
        return ops.DEQUANTIZE(x)  # delegates see through this one to the weights
    if x.dtype == UINT64:
        signed = ops.BITCAST(x, dtype=INT64)
        if dtype.kind in "biu":
            return emit.cast(signed, dtype)
        return emit.cast(emit.cast(signed, FLOAT32) + emit.where(signed < 0, 2.0**64, 0.0), dtype)
    if dtype != UINT64:
        return emit.cast(emit.cast(x, FLOAT32), dtype)
    if x.is_float:
        x = emit.cast(x, FLOAT32)
        x = emit.where(x < 2.0**63, x, x - 2.0**64)
    return ops.BITCAST(emit.cast(x, INT64), dtype=UINT64)


def _integer(node: Node, dtype: DType) -> Replacement:
    taken = node.op.dtypes or ()
    if dtype == BOOL and INT8 in taken:
        return _computed_in(INT8, node)
    if form := integers.FORMS.get(node.op):
        if dtype in (INT32, INT64):
            return form(node)
    elif INT32 not in taken:
        if node.op is ops.RESIZE_NEAREST_NEIGHBOR and dtype.itemsize == FLOAT32.itemsize:
            x, size = node.inputs
            return ops.BITCAST(node.rebuilt(ops.BITCAST(x, dtype=FLOAT32), size), dtype=dtype)
        return _computed_in(FLOAT32, node) if dtype.itemsize < 4 else _narrowed(node, FLOAT32)
    if node.op is ops.POW and dtype.itemsize < 4:  # the int32 kernel does not wrap around
        x, exponent = (emit.cast(value, INT32) for value in node.inputs)
        return emit.cast(integers.power(x, exponent, bits=8 * dtype.itemsize), dtype)
    if dtype == INT64:
        return _narrowed(node, INT32)
    return _computed_in(INT64 if dtype == UINT32 else INT32, node)


def _narrowed(node: Node, carrier: DType) -> Sequence[Value]:
    own = dtype_name(node.data_inputs[0].dtype)
    note(f"{node.name!r} computes in {dtype_name(carrier)}, because {node.op.name} has no {own} kernel.")
    return _computed_in(carrier, node)


def _computed_in(carrier: DType, node: Node) -> Sequence[Value]:
    """Casting an integer back drops its high bits, which is how narrow arithmetic wraps around."""
    results = _with_data(node, [emit.cast(value, carrier) for value in _typed_inputs(node).values()])
    return [emit.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]


def _through_signed(node: Node) -> Sequence[Value]:
    """With its top bit flipped, an unsigned number has the same place in the order among signed ones."""
    ordering = node.op in _ORDERING
    if not (ordering or node.op.moves_data or node.op in _BLIND_TO_SIGN):
        raise _no_kernel(node)

    def flipped(x: Value) -> Value:
        return x + _SIGN_BIT if ordering else x

    results = _with_data(node, [flipped(ops.BITCAST(x, dtype=INT64)) for x in node.data_inputs])
    pairs = zip(results, node.outputs, strict=True)
    return [ops.BITCAST(flipped(new), dtype=UINT64) if old.dtype == UINT64 else new for new, old in pairs]


def _through_positions(node: Node) -> Sequence[Value]:
    """Move the elements' positions about, and look the elements up at the end."""
    data = node.data_inputs
    sources = list(dict.fromkeys(value for value in data if value.size != 0)) or data[:1]
    computed = [value for value in sources if value.graph]
    moves = node.op.moves_data or node.op is ops.SELECT_V2
    if not moves or data[0].dtype != STRING or (computed and len(sources) > 1):  # no kernel joins strings
        raise _no_kernel(node)
    table = emit.concat([emit.reshape(value, [-1]) for value in sources])
    positions = {value: emit.zeros(value.shape, INT32) for value in data if value not in sources}
    start = None
    for value in sources:
        own = emit.reshape(emit.arange(value.size), value.shape)
        positions[value], start = (own, value.size) if start is None else (own + start, start + value.size)
    return [ops.GATHER(table, moved) for moved in _with_data(node, [positions[value] for value in data])]


def _typed_inputs(node: Node) -> dict[int, Value]:
    """The data inputs, and the weights that share their type, by position."""
    data, dtype = range(len(node.inputs))[node.op.data], node.data_inputs[0].dtype
    weighted = node.op.weight_axis is not None
    return {
        index: value
        for index, value in enumerate(node.inputs)
        if value.dtype == dtype and (index in data or value.is_float or (weighted and index > 0))
    }


def _with_data(node: Node, data: Sequence[Value]) -> Sequence[Value]:
    changed = dict(zip(_typed_inputs(node), data, strict=True))
    inputs = [changed.get(index, value) for index, value in enumerate(node.inputs)]
    return builder.current().add(node.op, inputs, node.options)


def _no_kernel(node: Node) -> ConversionError:
    dtype = dtype_name(node.data_inputs[0].dtype)
    return ConversionError(
        f"{node.name!r} needs {node.op.name} on {dtype} tensors, which no builtin can do. "
        "Use another type there, or leave that part out with --input or --output."
    )
