"""Options and element types, between their forms in the IR and in the schema's bindings."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tflkit.generated import tflite
from tflkit.ir import DType, Graph
from tflkit.ir.dtypes import dtype_name

# The bindings do not say which fields hold an enumeration. In the IR, these hold the member's name.
ENUMERATIONS: dict[str, type] = {
    "combiner": tflite.CombinerType,
    "fused_activation_function": tflite.ActivationFunctionType,
    "kernel_type": tflite.LSTMKernelType,
    "mode": tflite.MirrorPadMode,
    "padding": tflite.Padding,
    "weights_format": tflite.FullyConnectedOptionsWeightsFormat,
}


def tensor_type(dtype: DType) -> int:
    return int(getattr(tflite.TensorType, dtype_name(dtype).upper()))


def encode_options(table: str, options: Mapping[str, Any], index_of: Callable[[Graph], int]) -> Any:
    """An object of the bindings that can pack itself."""

    def encoded(name: str, option: Any) -> Any:
        if isinstance(option, tuple):
            return [encoded(name, member) for member in option]
        if isinstance(option, str) and name in ENUMERATIONS:
            return getattr(ENUMERATIONS[name], option)
        if isinstance(option, np.dtype):
            return tensor_type(option)
        return index_of(option) if isinstance(option, Graph) else option

    fields = {_camel_case(name): encoded(name, option) for name, option in options.items() if option is not None}
    return getattr(tflite, f"{table}T")(**fields)


def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(map(str.capitalize, others))
