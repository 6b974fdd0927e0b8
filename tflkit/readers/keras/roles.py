"""Which weights each kind of layer has. Files give only their order, so the order is all that tells them apart."""

from collections.abc import Callable, Mapping
from typing import Any

from tflkit.readers.keras.records import Layer

Config = Mapping[str, Any]

QUANTIZING_WRAPPERS = ("QuantizeWrapper", "QuantizeWrapperV2")
_STATISTICS = ("moving_mean", "moving_variance")
_RENORMALIZING = ("moving_stddev", "renorm_mean", "renorm_stddev")
_UNTRAINED = {*_STATISTICS, *_RENORMALIZING, "mean", "variance", "count", "vector_u", "optimizer_step"}


def roles_of(layer: Layer) -> list[str] | None:
    """The weights of a layer, without those of its parts; None if only the file can tell.

    "cell/kernel" is the kernel of an inner layer that Keras keeps in the attribute `cell`.
    """
    if layer.origin == "custom":
        return None
    if layer.origin == "op" or layer.network:
        return []
    if layer.kind in QUANTIZING_WRAPPERS:
        return _quantization_ranges(layer)
    if layer.kind in _ROLES:
        return _ROLES[layer.kind](layer.config)
    return [] if layer.parts else None


def is_trained(role: str) -> bool:
    return role not in _UNTRAINED and not role.endswith(("_min", "_max"))


def rounded_weights(wrapper: Layer) -> list[str]:
    """The weights of its layer that a quantizing wrapper rounds."""
    return list(map(str, wrapper.config.get("quantize_config", {}).get("config", {}).get("weight_attrs", ())))


def _biased(*kernels: str, owner: str = "") -> Callable[[Config], list[str]]:
    return lambda config: [owner + role for role in (*kernels, *["bias"] * bool(config.get("use_bias", True)))]


def _switched(**roles: bool) -> list[str]:
    return [role for role, present in roles.items() if present]


def _scaled_and_centered(config: Config) -> list[str]:
    if config.get("rms_scaling"):
        return ["gamma"]
    return _switched(gamma=config.get("scale", True), beta=config.get("center", True))


def _batch_normalization(config: Config) -> list[str]:
    return [*_scaled_and_centered(config), *_STATISTICS, *(_RENORMALIZING if config.get("renorm") else ())]


def _projections(config: Config) -> list[str]:
    owners = _switched(query=True, key=True, gate=config.get("use_gate", False), value=True, output=True)
    return [role for owner in owners for role in _biased("kernel", owner=f"{owner}_dense/")(config)]


def _quantization_ranges(wrapper: Layer) -> list[str]:
    """What tensorflow-model-optimization adds to a layer: a step counter, then the bounds of each rounded tensor."""
    scheme = wrapper.config["quantize_config"]
    settings, inner = scheme["config"], wrapper.parts["layer"]
    rounded = rounded_weights(wrapper)
    activation = inner.config.get("activation")
    if isinstance(activation, dict) and activation.get("class_name") == "QuantizeAwareActivation":
        function = activation["config"]["activation"]
        before, after = ("softmax", "sigmoid", "tanh", "gelu"), ("linear", "relu", "swish", "gelu")
        rounded += _switched(pre_activation=function in before, post_activation=function in after)
    elif scheme["class_name"] == "Default8BitActivationQuantizeConfig":
        rounded += _switched(output=settings.get("quantize_output", True) and activation in ("relu", "swish", "gelu"))
    elif settings.get("quantize_output") or (
        scheme["class_name"] == "Default8BitOutputQuantizeConfig" and not settings
    ):
        rounded.append("output")
    return ["optimizer_step", *(f"{name}_{bound}" for name in rounded for bound in ("min", "max"))]


_RECURRENT = ("kernel", "recurrent_kernel")
_ROLES: dict[str, Callable[[Config], list[str]]] = {
    **dict.fromkeys(
        ["Dense", "Conv1D", "Conv2D", "Conv3D", "LocallyConnected1D", "LocallyConnected2D"], _biased("kernel")
    ),
    **dict.fromkeys(["Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose"], _biased("kernel")),
    **dict.fromkeys(["DepthwiseConv1D", "DepthwiseConv2D"], _biased("depthwise_kernel")),
    **dict.fromkeys(["SeparableConv1D", "SeparableConv2D"], _biased("depthwise_kernel", "pointwise_kernel")),
    **dict.fromkeys(["SimpleRNNCell", "GRUCell", "LSTMCell"], _biased(*_RECURRENT)),
    **dict.fromkeys(["SimpleRNN", "GRU", "LSTM", "CuDNNGRU", "CuDNNLSTM"], _biased(*_RECURRENT, owner="cell/")),
    **dict.fromkeys(["ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"], _biased(*_RECURRENT, owner="cell/")),
    **dict.fromkeys(["LayerNormalization", "GroupNormalization"], _scaled_and_centered),
    **dict.fromkeys(["BatchNormalization", "BatchNormalizationV1", "SyncBatchNormalization"], _batch_normalization),
    **dict.fromkeys(["MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention"], _projections),
    "AdditiveAttention": lambda config: _switched(scale=config.get("use_scale", True)),
    "Attention": lambda config: _switched(
        scale=config.get("use_scale", False), concat_score_weight=config.get("score_mode") == "concat"
    ),
    "EinsumDense": lambda config: _switched(kernel=True, bias=config.get("bias_axes") is not None),
    "Embedding": lambda config: ["embeddings"],
    "LayerScale": lambda config: ["gamma"],
    "Normalization": lambda config: ["mean", "variance", "count"] if config.get("mean") is None else [],
    "PReLU": lambda config: ["alpha"],
    "QuantizeLayer": lambda config: [
        *(("output_min", "output_max") if config.get("quantizer") else ()),
        "optimizer_step",
    ],
    "RMSNormalization": lambda config: ["scale"],
    "SpectralNormalization": lambda config: ["vector_u"],
}
