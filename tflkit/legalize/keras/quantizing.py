"""The layers of tensorflow-model-optimization that train a model for 8-bit integers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tflkit import emit
from tflkit.errors import ConversionError
from tflkit.ir import Value
from tflkit.legalize.keras.rules import lowers_layer
from tflkit.legalize.keras.walker import Site, Tensor
from tflkit.readers.keras.roles import QUANTIZING_WRAPPERS, rounded_weights

_DEFAULT_SCHEMES = (
    *("Default8BitQuantizeConfig", "Default8BitConvQuantizeConfig", "Default8BitConvTransposeQuantizeConfig"),
    *("Default8BitActivationQuantizeConfig", "Default8BitOutputQuantizeConfig", "NoOpQuantizeConfig"),
)
_RANGE_KEEPERS = ("AllValuesQuantizer", "LastValueQuantizer", "MovingAverageQuantizer")


def _rounded(site: Site, x: Value, name: str, bits: int = 8, narrow_range: bool = False) -> Value:
    """`x` on the grid that training found for the tensor `name`, if there is one."""
    if f"{name}_min" not in site.layer.weights:
        return x
    return emit.fake_quant(x, site.weight(f"{name}_min"), site.weight(f"{name}_max"), bits, narrow_range)


@lowers_layer("QuantizeLayer", floating=True)
def quantize_input(x: Value, *, site: Site, quantizer: Mapping[str, Any] | None = None) -> Value:
    if quantizer is None:
        return x
    if quantizer["class_name"] not in _RANGE_KEEPERS:
        raise _custom(quantizer)
    return _rounded(site, x, "output", quantizer["config"]["num_bits"], quantizer["config"]["narrow_range"])


@lowers_layer(*QUANTIZING_WRAPPERS, ignores=("name_prefix",), floating=True)
def quantized_layer(inputs: Any, *, site: Site, quantize_config: Mapping[str, Any]) -> Tensor:
    if quantize_config["class_name"] not in _DEFAULT_SCHEMES:
        raise _custom(quantize_config)
    inner = site.part("layer")
    layer = replace(inner.layer, config=dict(inner.layer.config))  # the original may be shared
    for role in rounded_weights(site.layer):
        site.context.weights[layer, role] = _rounded(site, inner.weight(role), role, narrow_range=True)
    activation = layer.config.get("activation")
    if isinstance(activation, dict) and activation["class_name"] == "QuantizeAwareActivation":
        named = activation["config"]["activation"]
        is_absent = isinstance(named, dict) and named["class_name"] == "NoOpActivation"
        function = site.activation(None if is_absent else named)
        layer.config["activation"] = lambda x: _rounded(
            site, function(_rounded(site, x, "pre_activation")), "post_activation"
        )
    [result] = inner._replace(layer=layer).apply(inputs)
    return Tensor(_rounded(site, result.value, "output"))


def _custom(setting: Mapping[str, Any]) -> ConversionError:
    return ConversionError(
        f"its quantization {setting['class_name']} is not the default one, and its code is never run; "
        "export a SavedModel from Keras and convert that"
    )
