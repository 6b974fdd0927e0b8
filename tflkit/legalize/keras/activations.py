"""Activation functions, which layers name in their settings and which `keras.ops` has too."""

from collections.abc import Callable
from typing import Any

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Value


def relu(x: Value, *, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0) -> Value:
    if threshold:
        y = emit.where(x > threshold, x, (x - threshold) * negative_slope if negative_slope else 0.0)
    elif negative_slope:
        y = ops.LEAKY_RELU(x, alpha=float(negative_slope))
    elif max_value == 6:
        return ops.RELU6(x)
    else:
        y = ops.RELU(x)
    return y if max_value is None else emit.minimum(y, max_value)


def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.ELU(x) if alpha == 1 else ops.LEAKY_RELU(ops.ELU(x), alpha=float(alpha))


def glu(x: Value, *, axis: int = -1) -> Value:
    values, gates = emit.split(x, 2, axis)
    return values * ops.LOGISTIC(gates)


def softmax(x: Value, *, axis: Any = -1) -> Value:
    """Over several axes at once if `axis` lists them, or over all if it is None."""
    axes = sorted(map(x.axis, range(x.rank) if axis is None else [axis] if isinstance(axis, int) else axis))
    if len(axes) == 1:
        return emit.softmax(x, axes[0])
    powers = ops.EXP(x - emit.reduce(ops.REDUCE_MAX, x, axes, keep_dims=True))
    return powers / emit.total(powers, axes, keep_dims=True)


def sparsemax(x: Value, *, axis: int = -1) -> Value:
    def project(rows: Value) -> Value:
        descending, _ = ops.TOPK_V2.results(rows, emit.int32(rows.shape[-1]))
        levels = (ops.CUMSUM(descending, rows.rank - 1) - 1) / (emit.arange(rows.shape[-1], rows.dtype) + 1)
        return ops.RELU(rows - emit.reduce(ops.REDUCE_MAX, levels, -1, keep_dims=True))

    return emit.along_last_axis(project, x, axis)


def sparse_plus(x: Value) -> Value:
    return emit.where(x >= 1, x, ops.SQUARE(ops.RELU(x + 1)) * 0.25)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "celu": lambda x, *, alpha=1.0: ops.ELU(x) if alpha == 1 else ops.ELU(x / alpha) * alpha,
    "elu": elu,
    "exponential": lambda x: ops.EXP(x),
    "gelu": lambda x, *, approximate=False: ops.GELU(x, approximate=bool(approximate)),
    "glu": glu,
    "hard_shrink": lambda x, *, threshold=0.5: emit.where(ops.ABS(x) > threshold, x, 0.0),
    "hard_sigmoid": lambda x: ops.RELU6(x + 3) * (1 / 6),
    "hard_silu": lambda x: ops.HARD_SWISH(x),
    "hard_tanh": lambda x: ops.RELU_N1_TO_1(x),
    "leaky_relu": lambda x, *, negative_slope=0.2: ops.LEAKY_RELU(x, alpha=float(negative_slope)),
    "linear": lambda x: x,
    "log_sigmoid": lambda x: -emit.softplus(-x),
    "log_softmax": lambda x, *, axis=-1: emit.along_last_axis(ops.LOG_SOFTMAX, x, axis),
    "mish": lambda x: x * ops.TANH(emit.softplus(x)),
    "relu": relu,
    "relu6": lambda x: ops.RELU6(x),
    "selu": emit.selu,
    "sigmoid": lambda x: ops.LOGISTIC(x),
    "silu": lambda x: x * ops.LOGISTIC(x),
    "soft_shrink": lambda x, *, threshold=0.5: x - emit.clip(x, -threshold, threshold),
    "softmax": softmax,
    "softplus": emit.softplus,
    "softsign": emit.softsign,
    "sparse_plus": sparse_plus,
    "sparse_sigmoid": lambda x: emit.clip(x * 0.5 + 0.5, 0.0, 1.0),
    "sparsemax": sparsemax,
    "squareplus": lambda x, *, b=4: (x + ops.SQRT(ops.SQUARE(x) + b)) * 0.5,
    "tanh": lambda x: ops.TANH(x),
    "tanh_shrink": lambda x: x - ops.TANH(x),
    "threshold": lambda x, *, threshold, default_value: emit.where(x > threshold, x, default_value),
}
_ALIASES = {"swish": "silu", "hard_swish": "hard_silu", "exp": "exponential"}
_ALIASES |= {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax"}  # how `tf.nn` calls them

# The functions of Keras 2, with the version that brought each. Before that, the name was that of the user's own code.
_KERAS_2 = (
    {"gelu": (2, 4), "mish": (2, 12)}
    | dict.fromkeys(
        ["elu", "exponential", "hard_sigmoid", "leaky_relu", "linear", "log_softmax", "relu", "relu6", "selu"], (2, 0)
    )
    | dict.fromkeys(["sigmoid", "silu", "softmax", "softplus", "softsign", "tanh"], (2, 0))
)


def activation_name(setting: Any) -> str | None:
    """The name of a function of Keras, or None if the setting is the user's own code or a layer."""
    if isinstance(setting, dict):
        from_keras = str(setting.get("module")).startswith(("keras.", "tf_keras.", "tensorflow."))
        setting = setting.get("config") if setting.get("class_name") == "function" and from_keras else {}
    name = "linear" if setting is None else _ALIASES.get(setting, setting) if isinstance(setting, str) else None
    return name if name in FUNCTIONS else None


def activation_from(setting: Any, version: tuple[int, int]) -> Callable[[Value], Value]:
    if callable(setting):  # a wrapper has put its own there
        return setting  # type: ignore[no-any-return]
    name = activation_name(setting)
    if name is None or version < _KERAS_2.get(name, (3, 0)):
        if isinstance(setting, dict):
            setting = setting["config"] if setting["class_name"] == "function" else setting["class_name"]
        raise ConversionError(
            f"its activation {setting!r} is custom code, which is never run; "
            "export a SavedModel from Keras and convert that"
        )
    if name == "gelu" and isinstance(setting, dict) and setting["module"].startswith(("keras.ops", "keras.src.ops")):
        return lambda x: ops.GELU(x, approximate=True)  # the default of `keras.ops.gelu`, unlike all others
    if name == "hard_sigmoid" and version < (3, 0):
        return lambda x: emit.clip(x * 0.2 + 0.5, 0.0, 1.0)
    return FUNCTIONS[name]
