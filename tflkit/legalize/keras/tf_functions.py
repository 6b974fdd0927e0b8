"""The layers that Keras 2 makes of calls to TensorFlow: `TFOpLambda`, and before 2.4, `TensorFlowOpLayer`.

Each entry of `FUNCTIONS` has the parameters of TensorFlow's Python function, since files name arguments by those.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Value, as_value
from tflkit.ir.dtypes import FLOAT32, INT64, dtype_named
from tflkit.legalize.keras import activations, nn_operations, norms, operations
from tflkit.legalize.keras.borrowing import tf_op, tf_results
from tflkit.legalize.keras.merging import promoted
from tflkit.legalize.keras.preprocessing import resize
from tflkit.legalize.keras.rules import lowers_layer
from tflkit.legalize.keras.walker import Site, Tensor
from tflkit.legalize.keras.windows import per_axis
from tflkit.readers.keras.records import leaves

_NAMESPACES = re.compile(r"(compat\.v\d\.)?(math\.|nn\.|linalg\.|bitwise\.|__operators__\.)?")
_HINTS = ("a_is_sparse", "b_is_sparse", "grad_a", "grad_b", "optimize", "validate_indices")
_CHANGED_IN_VERSION_2 = ("where", "argmax", "argmin", "image.resize")

ELEMENTWISE = {
    name: name.title().replace("_", "").replace("1P", "1p")
    for name in """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_or bitwise_xor ceil cos cosh elu equal erf erfc
    exp expm1 floor greater greater_equal identity is_finite is_inf is_nan less less_equal log log1p logical_and
    logical_not logical_or maximum minimum not_equal pow reciprocal relu relu6 round rsqrt selu sigmoid sign sin sinh
    softplus softsign sqrt square squared_difference stop_gradient tan tanh
    """.split()  # noqa: SIM905
} | {"subtract": "Sub", "multiply": "Mul", "negative": "Neg", "floordiv": "FloorDiv", "floor_div": "FloorDiv",
     "floormod": "FloorMod", "mod": "FloorMod", "divide_no_nan": "DivNoNan", "realdiv": "RealDiv", "eq": "Equal",
     "ne": "NotEqual", "logical_xor": "NotEqual", "scalar_mul": "Mul"}  # fmt: skip
_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "max": "Max", "min": "Min", "prod": "Prod", "any": "Any", "all": "All"}


def _vector(setting: Any) -> Value:
    return emit.int32(setting if isinstance(setting, Value | list | tuple) else [setting])


def _elementwise(op: str, first: Any, **second: Any) -> Value:
    """The second operand goes by many names."""
    return tf_op(op, *promoted(first, *second.values()))


def _reduction(op: str, x: Value, axis: Any = None, keepdims: bool | None = False) -> Value:
    return tf_op(op, x, _vector(list(range(x.rank)) if axis is None else axis), keep_dims=bool(keepdims))


def _divide(x: Any, y: Any) -> Value:
    return emit.cast(x, FLOAT32) / emit.cast(y, FLOAT32)


def _tensors(values: Any) -> list[Value]:
    return [values] if isinstance(values, Value) else promoted(*values)


def _where(condition: Value, x: Any = None, y: Any = None) -> Value:
    return tf_op("Where", condition) if x is None else operations.where(condition, x, y)


def _split(x: Value, num_or_size_splits: Any, axis: int = 0, num: int | None = None) -> Sequence[Value]:
    return emit.split(x, num_or_size_splits, axis)


def _matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    x, y = promoted(a, b)
    return emit.matmul(x, y, transpose_a or adjoint_a, transpose_b or adjoint_b)


def _gather(params: Any, indices: Any, axis: int | None = None, batch_dims: int = 0) -> Value:
    return emit.gather(as_value(params), indices, batch_dims if axis is None else axis, batch_dims)


def _one_hot(
    indices: Value, depth: Any, on_value: Any = None, off_value: Any = None, axis: int | None = None, dtype: Any = None
) -> Tensor:
    given = [value for value in (on_value, off_value) if value is not None]
    dtype = dtype or (as_value(given[0]).dtype if given else FLOAT32)
    on, off = promoted(1 if on_value is None else on_value, 0 if off_value is None else off_value)
    return operations.cast(tf_op("OneHot", indices, depth, on, off, axis=-1 if axis is None else axis), dtype)


def _like(filler: int, x: Value, dtype: str | None = None) -> Tensor:
    return operations.cast(emit.full(x.shape, filler, x.dtype), dtype)


def _range(start: Any, limit: Any = None, delta: Any = 1, dtype: str | None = None) -> Tensor:
    bounds = (0, start, delta) if limit is None else (start, limit, delta)
    return operations.cast(tf_op("Range", *promoted(*bounds)), dtype)


def _norm(x: Value, ord: Any = "euclidean", axis: Any = None, keepdims: bool | None = None) -> Value:
    if ord not in ("euclidean", 1, 2) or (ord != "euclidean" and isinstance(axis, list | tuple)):
        raise ConversionError(f"the norm {ord!r} is not supported here")
    if ord == 1:
        return emit.total(ops.ABS(x), axis, bool(keepdims))
    return ops.SQRT(emit.total(ops.SQUARE(x), axis, bool(keepdims)))


def _resize(
    images: Value, size: Any, method: str = "bilinear", antialias: bool = False, preserve_aspect_ratio: bool = False
) -> Value:
    if preserve_aspect_ratio:
        raise ConversionError("preserve_aspect_ratio is not supported in a Keras file; export a SavedModel instead")
    sizes = [size[0], size[1]] if isinstance(size, Value) else size
    return resize(images, sizes, method, antialias)


def _top_k(x: Value, k: Any = 1, sorted: bool = True, index_type: str = "int32") -> Sequence[Value]:
    return tf_results("TopKV2", x, k, index_type=dtype_named(index_type))


def _position(op: str, x: Value, axis: int | None = None, output_type: str | None = None) -> Value:
    return tf_op(op, x, axis or 0, output_type=dtype_named(output_type) if output_type else INT64)


def _blocks(op: str, x: Value, block_size: int, data_format: str = "NHWC") -> Value:
    return tf_op(op, x, block_size=block_size, data_format=data_format)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_elementwise, op) for name, op in ELEMENTWISE.items()},
    **{f"reduce_{name}": partial(_reduction, op) for name, op in _REDUCTIONS.items()},
    **dict.fromkeys(["truediv", "divide"], _divide),
    **dict.fromkeys(["silu", "swish"], lambda x, beta=1.0: x * ops.LOGISTIC(x * beta)),
    "add_n": lambda inputs: tf_op("AddN", *_tensors(inputs)),
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "bias_add": lambda x, bias, data_format=None: tf_op("BiasAdd", x, bias, data_format=data_format or "NHWC"),
    "broadcast_to": lambda x, shape: emit.broadcast_to(as_value(x), shape),
    "cast": lambda x, dtype: operations.cast(x, dtype),
    "clip_by_value": lambda x, clip_value_min, clip_value_max: emit.clip(*promoted(x, clip_value_min, clip_value_max)),
    "concat": lambda values, axis: emit.concat(_tensors(values), axis),
    "convert_to_tensor": lambda x, dtype=None: operations.cast(emit.stack(x) if isinstance(x, list) else x, dtype),
    "cumsum": lambda x, axis=0, **direction: tf_op("Cumsum", x, axis, **direction),
    "depth_to_space": partial(_blocks, "DepthToSpace"),
    "expand_dims": lambda x, axis: emit.expand_dims(x, *per_axis(axis, 1)),
    "fill": lambda dims, value: emit.full(_vector(dims), value),
    "gather": _gather,
    "gather_nd": lambda params, indices: tf_op("GatherNd", params, indices),
    "gelu": lambda x, approximate=False: ops.GELU(x, approximate=approximate),
    "getitem": lambda x, slice_spec: operations.get_item(x, slice_spec),
    "image.resize": _resize,
    "l2_normalize": lambda x, axis=None, epsilon=1e-12: norms.unit_length(x, axis, epsilon),
    "leaky_relu": lambda x, alpha=0.2: tf_op("LeakyRelu", x, alpha=alpha),
    "log_softmax": lambda x, axis=-1: activations.FUNCTIONS["log_softmax"](x, axis=axis),
    "matmul": _matmul,
    "moments": lambda x, axes, keepdims=False: nn_operations.moments(x, axes=axes, keepdims=keepdims),
    "norm": _norm,
    "one_hot": _one_hot,
    "ones": lambda shape, dtype="float32": operations.cast(emit.full(_vector(shape), 1), dtype),
    "ones_like": partial(_like, 1),
    "pad": lambda x, paddings, mode="CONSTANT", constant_values=0: emit.pad(x, paddings, constant_values, mode.upper()),
    "range": _range,
    "reduce_logsumexp": lambda x, **axes: operations.logsumexp(x, **axes),
    "reduce_std": lambda x, **axes: ops.SQRT(operations.variance(x, **axes)),
    "reduce_variance": lambda x, **axes: operations.variance(x, **axes),
    "repeat": lambda x, repeats, axis=None: operations.repeat_op(x, repeats=repeats, axis=axis),
    "reshape": lambda x, shape: emit.reshape(x, _vector(shape)),
    "reverse": lambda x, axis: emit.flip(x, *axis),
    "roll": lambda x, shift, axis: operations.roll(x, shift=shift, axis=axis),
    "shape": lambda x, out_type="int32": as_value(x.shape, dtype_named(out_type)),
    "size": lambda x, out_type="int32": as_value(x.size, dtype_named(out_type)),
    "slice": lambda x, begin, size: emit.window(x, begin, size),
    "softmax": lambda x, axis=-1: emit.softmax(x, axis),
    "space_to_depth": partial(_blocks, "SpaceToDepth"),
    "split": _split,
    "squeeze": lambda x, axis=None: operations.squeeze(x, axis=axis),
    "stack": lambda values, axis=0: emit.stack(_tensors(values), axis),
    "tensordot": lambda a, b, axes: operations.tensordot(a, b, axes=axes),
    "tile": lambda x, multiples: emit.tile(as_value(x), multiples),
    "top_k": _top_k,
    "transpose": lambda x, perm=None, conjugate=False: operations.transpose(x, axes=perm),
    "unstack": lambda x, num=None, axis=0: emit.unstack(x, axis, num),
    "where": _where,
    "zeros": lambda shape, dtype="float32": operations.cast(emit.full(_vector(shape), 0), dtype),
    "zeros_like": partial(_like, 0),
}


@lowers_layer("TFOpLambda", "SlicingOpLambda", ignores=("*",))
def function_call(*args: Any, site: Site, function: str, arguments: Mapping[str, Any]) -> Any:
    name = _NAMESPACES.sub("", function, count=1)
    if name not in FUNCTIONS or (function.startswith("compat.v1.") and name in _CHANGED_IN_VERSION_2):
        raise ConversionError(f"tf.{function} has no rule in a Keras file; export a SavedModel and convert that")
    given = {key: value for key, value in arguments.items() if key != "name" and value is not None}
    return FUNCTIONS[name](*args, **{key: value for key, value in given.items() if key not in _HINTS})


@lowers_layer("TensorFlowOpLayer")
def graph_node(inputs: Any, *, node_def: Mapping[str, Any], constants: Mapping[str, Any]) -> Sequence[Value | Tensor]:
    from tflkit.readers.graph_def import attributes_from_json

    attrs = attributes_from_json(node_def)
    operands = leaves(inputs)
    for position in sorted(constants, key=int):
        constant = as_value(constants[position])
        is_data = attrs.get("T") == INT64 and not constant.is_float  # the file does not record a constant's type
        operands.insert(int(position), as_value(constants[position], INT64) if is_data else constant)
    if node_def["op"] == "Cast":
        return [operations.cast(operands[0], attrs["DstT"])]
    return tf_results(node_def["op"], *operands, **attrs)
