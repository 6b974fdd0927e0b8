"""What the user asks of quantization."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tflkit import ops
from tflkit.errors import UsageError, unknown_name
from tflkit.ir import DType, Module
from tflkit.ir.dtypes import FLOAT32, INT8, INT16, UINT8
from tflkit.progress import Progress, silently

SCHEMES = ("float16", "dynamic", "int8", "int16x8", "int4")
INTEGER_SCHEMES = ("int8", "int16x8")
DEFAULT_MIN_SNR = 15.0

_IO_TYPES = {"float32": FLOAT32, "int8": INT8, "uint8": UINT8, "int16": INT16}


class Settings(NamedTuple):
    scheme: str | None = None  # without one, only what was trained for integers becomes integers
    calibration: Any = None
    io_type: DType = FLOAT32
    min_snr: float = DEFAULT_MIN_SNR
    keep_float: Sequence[str] = ()
    integer_only: bool = False
    image_mean: float | Sequence[float] | None = None
    image_std: float | Sequence[float] | None = None
    progress: Progress = silently
    hybrid: bool = True  # whether the runtime takes float ops with weights of a smaller type
    int16: bool = True  # whether it takes 16-bit activations
    channel_scales: bool = True  # whether its int8 FULLY_CONNECTED takes a scale for each unit

    @staticmethod
    def of(
        quantize: str | None = None,
        *,
        io_type: Any = None,
        min_snr: float | None = None,
        keep_float: Iterable[str] | str | None = None,
        progress: Progress | None = None,
        **others: Any,
    ) -> Settings:
        """From the keywords of `tflkit.convert`. Those that contradict each other are refused."""
        settings = Settings(
            scheme=None if quantize is None else _choice("quantization scheme", quantize, SCHEMES),
            io_type=FLOAT32 if io_type is None else _IO_TYPES[_choice("I/O type", _type_name(io_type), _IO_TYPES)],
            min_snr=DEFAULT_MIN_SNR if min_snr is None else _decibels(min_snr),
            keep_float=[keep_float] if isinstance(keep_float, str) else list(keep_float or ()),
            progress=progress or silently,
            **others,
        )
        settings._check()
        if min_snr is not None and settings.calibration is None:
            raise UsageError("--min-snr needs samples to measure on. Give them with --calibration.")
        return settings

    @property
    def is_integer(self) -> bool:
        """Whether activations are to be integers too."""
        return self.scheme is None or self.scheme in INTEGER_SCHEMES

    def applies_to(self, module: Module) -> bool:
        """Whether there is anything to do: something was asked for, or the model rounds to ranges from training."""
        if self.scheme or self.integer_only or self.io_type != FLOAT32 or self.keep_float:
            return True
        results = (node.inputs[0] for graph in module.graphs() for node in graph.nodes if node.op is ops.DEQUANTIZE)
        return any(value.op is ops.QUANTIZE and value.dtype == INT8 and value.inputs[0].is_float for value in results)

    def _check(self) -> None:
        if self.scheme is None and self.calibration is not None:
            raise UsageError("--calibration has no use without a scheme. Add one, as in --quantize int8.")
        if self.calibration is None and (self.image_mean is not None or self.image_std is not None):
            raise UsageError("--image-mean and --image-std scale calibration images. Give those with --calibration.")
        if not self.is_integer and (self.integer_only or self.io_type != FLOAT32):
            option = "--integer-only" if self.integer_only else "--io-type"
            raise UsageError(f"{self.scheme} computes in float, so {option} needs --quantize int8 or int16x8.")
        if not self.is_integer and not self.hybrid:
            raise UsageError(f"The target has no kernels for {self.scheme} weights. Use --quantize int8 or int16x8.")
        if self.integer_only and self.keep_float:
            raise UsageError("--keep-float contradicts --integer-only. Leave one of them out.")


def _choice(kind: str, given: object, choices: Iterable[str]) -> str:
    name = str(given).strip().lower()
    if name not in choices:
        raise unknown_name(kind, name, choices)
    return name


def _type_name(dtype: Any) -> str:
    return dtype.__name__ if isinstance(dtype, type) else str(getattr(dtype, "name", dtype))


def _decibels(given: Any) -> float:
    """A number, perhaps as text with its unit."""
    try:
        decibels = float(given.lower().strip().removesuffix("db") if isinstance(given, str) else np.float64(given))
    except TypeError, ValueError:
        decibels = math.nan
    if math.isnan(decibels):
        raise UsageError(f"--min-snr should be a number of decibels, such as 20, not {given!r}.")
    return decibels
