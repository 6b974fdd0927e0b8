"""Complex tensors. Almost no kernel takes them, so each is a pair of float32 tensors until it leaves the model."""

from collections.abc import Callable, Sequence

import numpy as np

from tflkit import emit, ops
from tflkit.ir import Array, Const, DType, Shape, Value, as_value
from tflkit.ir.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64
from tflkit.legalize.operands import Abstract

_FLOAT32 = np.finfo(np.float32)

type Factor = Complex | Value | float


class Complex(Abstract):
    """The parts have one shape. Without an imaginary part the number is real, which saves half of most work."""

    description = "complex tensor"

    def __init__(self, real: Value, imag: Value | None = None) -> None:
        self.real = real
        self._imag = imag

    @classmethod
    def of_tensor(cls, z: Value) -> Complex:
        if z.op is ops.CAST and z.inputs[0].dtype.kind != "c":
            return cls(emit.cast(z.inputs[0], FLOAT32))
        return cls.of_parts(emit.cast(ops.REAL(z), FLOAT32), emit.cast(ops.IMAG(z), FLOAT32))

    @classmethod
    def of_array(cls, array: Array) -> Complex:
        return cls(as_value(array.real, FLOAT32), as_value(array.imag, FLOAT32))

    @classmethod
    def of_parts(cls, real: Value, imag: Value) -> Complex:
        """The parts broadcast against each other."""
        if real.shape != imag.shape:
            real, imag = real + emit.zeros(imag.shape, imag.dtype), imag + emit.zeros(real.shape, real.dtype)
        return cls(real, None if isinstance(imag, Const) and imag.is_all(0) else imag)

    @classmethod
    def of_angle(cls, angle: Value) -> Complex:
        return cls(ops.COS(angle), ops.SIN(angle))

    @property
    def is_real(self) -> bool:
        return self._imag is None

    @property
    def imag(self) -> Value:
        return self._imag or emit.zeros(self.shape, FLOAT32)

    @property
    def shape(self) -> Shape:
        return self.real.shape

    def as_output(self, dtype: DType | None) -> Value:
        """A complex tensor is stored just as an array of pairs is."""
        wide = dtype is not None and dtype in (COMPLEX128, FLOAT64)
        pairs = emit.cast(emit.stack(self.parts(), -1), FLOAT64 if wide else FLOAT32)
        return ops.BITCAST(pairs, dtype=COMPLEX128 if wide else COMPLEX64)

    def parts(self) -> Sequence[Value]:
        return self.real, self.imag

    def with_parts(self, parts: Sequence[Value]) -> Complex:
        return Complex(*parts)

    def widened(self, other: Abstract) -> Complex:
        return self

    def map(self, linear: Callable[[Value], Value]) -> Complex:
        """Apply a linear function with real coefficients, such as one that only moves elements."""
        return Complex(linear(self.real), self._imag and linear(self._imag))

    def product(self, other: Complex, multiply: Callable[[Value, Value], Value]) -> Complex:
        """Extend a product of real tensors, such as a matrix product."""
        if other.is_real:
            return self.map(lambda part: multiply(part, other.real))
        if self.is_real:
            return other.map(lambda part: multiply(self.real, part))
        real = multiply(self.real, other.real) - multiply(self.imag, other.imag)
        return Complex(real, multiply(self.real, other.imag) + multiply(self.imag, other.real))

    def conjugate(self) -> Complex:
        return Complex(self.real, self._imag and -self._imag)

    def power(self) -> Value:
        """The square of the magnitude."""
        return ops.SQUARE(self.real) + ops.SQUARE(self.imag)

    def magnitude(self) -> Value:
        if self.is_real:
            return ops.ABS(self.real)
        unit = self._unit()
        return unit * ops.SQRT(self.map(lambda part: part / unit).power())

    def angle(self) -> Value:
        return ops.ATAN2(self.imag, self.real)

    def _unit(self) -> Value:
        """A positive number near the magnitude. Measured in it, the parts can be squared without overflow."""
        return emit.clip(emit.maximum(ops.ABS(self.real), ops.ABS(self.imag)), _FLOAT32.tiny, _FLOAT32.max)

    def __neg__(self) -> Complex:
        return self.map(ops.NEG)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Factor) -> Complex:
        return self.product(other, ops.MUL) if isinstance(other, Complex) else self.map(lambda part: part * other)

    def __truediv__(self, other: Factor) -> Complex:
        if not isinstance(other, Complex):
            return self.map(lambda part: part / other)
        if other.is_real:
            return self / other.real
        unit = other._unit()
        direction = other / unit
        return self * (direction.conjugate() / direction.power()) / unit
