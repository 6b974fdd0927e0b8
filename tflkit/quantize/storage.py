"""The ways that an activation is stored, and the ops that turn one into another."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tflkit import ops
from tflkit.ir import Const, DType, Op, Quantization, Type, Value, builder
from tflkit.ir.dtypes import FLOAT32, INT8, INT16, UINT8
from tflkit.quantize.settings import Settings

_MOST_SUM_GAIN = 4096


class Storage(NamedTuple):
    """How a tensor holds real numbers."""

    dtype: DType
    quantization: Quantization | None = None

    @staticmethod
    def of(value: Value) -> Storage:
        return Storage(value.dtype, value.quantization)

    @property
    def scale(self) -> float:
        assert self.quantization
        return self.quantization.scales[0]

    @property
    def zero_point(self) -> int:
        assert self.quantization
        return self.quantization.zero_points[0]

    def with_other_sign(self) -> Storage:
        """uint8 for int8 or the reverse, for the same reals."""
        dtype, shift = (UINT8, 128) if self.dtype == INT8 else (INT8, -128)
        return Storage(dtype, Quantization((self.scale,), (self.zero_point + shift,)))

    def type_for(self, value: Value) -> Type:
        return Type(self.dtype, value.shape, self.quantization)


FLOAT = Storage(FLOAT32)


def convert(value: Value, storage: Storage, settings: Settings) -> Value:
    """No kernel goes straight between uint8 and int16."""
    if value.dtype == UINT8 and storage.dtype == INT16:
        value = _apply(ops.QUANTIZE, [value], Storage.of(value).with_other_sign())
    if value.dtype == INT16 and storage.dtype == UINT8:
        value = _apply(ops.QUANTIZE, [value], storage.with_other_sign())
    if value.dtype == INT8 and storage.dtype == INT16 and settings.hybrid:  # the runtimes without that can widen
        return _widen(value, storage)
    return _apply(ops.QUANTIZE if storage.quantization else ops.DEQUANTIZE, [value], storage)


def finest_scale(op: Op, operands: Sequence[Storage]) -> float:
    """Of a result. With a finer one, the kernel aborts."""
    if op in (ops.ADD, ops.SUB):
        return max(storage.scale for storage in operands) / _MOST_SUM_GAIN
    if op is ops.SQUARED_DIFFERENCE:
        spare_bits = 14 if operands[0].dtype == INT8 else 0
        return 2 * (2 * max(storage.scale for storage in operands)) ** 2 / (1 << spare_bits)
    return 0.0


def _widen(value: Value, storage: Storage) -> Value:
    """QUANTIZE learnt this only lately. int16 has no zero point, so a sum takes that away and sets the scale."""
    narrow = Storage.of(value)
    same_steps = Quantization((narrow.scale,), (0,))
    levels = _apply(ops.CAST, [value], Storage(INT16, same_steps), out_data_type=INT16)
    offset = Const(np.array(-narrow.zero_point, np.int16), value.name, same_steps)
    if storage.scale * _MOST_SUM_GAIN >= narrow.scale:
        return _apply(ops.ADD, [levels, offset], storage, pot_scale_int16=False)
    centered = _apply(ops.ADD, [levels, offset], Storage.of(levels), pot_scale_int16=False)
    return _apply(ops.QUANTIZE, [centered], storage)


def _apply(op: Op, inputs: list[Value], storage: Storage, **options: Any) -> Value:
    return builder.current().add(op, inputs, options, types=[storage.type_for(inputs[0])])[0]
