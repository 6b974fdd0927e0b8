"""Ops on complex tensors, in terms of ops on their parts."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Const, DType, Value, as_value
from tflkit.ir.dtypes import FLOAT32
from tflkit.legalize.complex_values import Complex
from tflkit.legalize.operands import Lowered, carried, narrowed
from tflkit.legalize.rules import lowers
from tflkit.legalize.walker import Site

# Each of these is linear in all its complex inputs taken together.
_LINEAR = (
    *("AccumulateNV2", "Add", "AddN", "AddV2", "BiasAdd", "Cumsum", "Mean", "Neg", "Sub", "Sum", "ZerosLike"),
    *("BroadcastTo", "EnsureShape", "ExpandDims", "Fill", "Reshape", "Squeeze", "Tile", "Transpose"),
    *("Concat", "ConcatV2", "Pack", "Split", "SplitV", "Unpack", "MirrorPad", "Pad", "PadV2"),
    *("Gather", "GatherNd", "GatherV2", "OneHot", "Select", "SelectV2", "Slice", "StridedSlice"),
    *("ReverseSequence", "ReverseV2", "Roll", "BatchToSpaceND", "DepthToSpace", "SpaceToBatchND", "SpaceToDepth"),
    *("ScatterNd", "TensorScatterAdd", "TensorScatterSub", "TensorScatterUpdate", "SegmentSum", "UnsortedSegmentSum"),
    *("Diag", "DiagPart", "MatrixBandPart", "MatrixDiag", "MatrixDiagPart", "MatrixSetDiag"),
    *("MatrixDiagV2", "MatrixDiagPartV2", "MatrixSetDiagV2", "MatrixDiagV3", "MatrixDiagPartV3", "MatrixSetDiagV3"),
    *("ExtractImagePatches", "StridedSliceGrad"),
)


def _on_reals(site: Site, operands: Sequence[Lowered], op: str | None = None) -> list[Value]:
    results = site.lower(op or site.record.op, operands, site.record.attrs)
    return [result if isinstance(result, Value) else result.as_tensor() for result in results]


def _real_parts(operands: Sequence[Lowered]) -> list[Lowered]:
    return [operand.real if isinstance(operand, Complex) else operand for operand in operands]


def _lower_linear(name: str) -> None:
    @lowers(name, of=Complex)
    def linear(*operands: Lowered, site: Site) -> list[Complex]:
        reals = _on_reals(site, _real_parts(operands), name)
        if all(operand.is_real for operand in operands if isinstance(operand, Complex)):
            return [Complex(real) for real in reals]
        imaginary_parts = [operand.imag if isinstance(operand, Complex) else operand for operand in operands]
        # Where only the runtime knows a size, each part has an unknown of its own for it. They are equal all the same.
        return list(map(Complex, reals, _on_reals(site, imaginary_parts, name), strict=True))


@lowers("Shape", "ShapeN", "Size", "Rank", of=Complex)
def measure(*operands: Lowered, site: Site) -> list[Value]:
    return _on_reals(site, _real_parts(operands))


@lowers("OnesLike", of=Complex)
def ones_like(z: Complex) -> Complex:
    return Complex(emit.full(z.shape, 1.0))


@lowers("Complex")
def from_parts(real: Value, imag: Value) -> Complex:
    return Complex.of_parts(narrowed(real), narrowed(imag))


@lowers("Cast", of=Complex)
def cast(z: Complex, *, DstT: DType, site: Site) -> Sequence[Lowered]:
    if DstT.kind == "c":
        return [z]
    return _on_reals(site, [z.real])


@lowers("Bitcast", of=Complex)
def bitcast(z: Complex, *, T: DType, type: DType) -> Lowered:
    return carried(ops.BITCAST(z.as_output(T), dtype=type))


@lowers("ConjugateTranspose", of=object)
def conjugate_transpose(x: Lowered, permutation: Value, *, site: Site) -> Sequence[Lowered]:
    return site.lower("Transpose", [conjugate(x), permutation], {})


@lowers("Conj", of=object)
def conjugate(x: Lowered) -> Lowered:
    return x.conjugate() if isinstance(x, Complex) else x


@lowers("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", of=Complex)
def matmul(x: Complex, y: Complex, *, adj_x: bool = False, adj_y: bool = False, site: Site) -> Complex:
    x, y = x.conjugate() if adj_x else x, y.conjugate() if adj_y else y
    return x.product(y, lambda *parts: _on_reals(site, parts)[0])


@lowers("Einsum", "XlaEinsum", of=Complex)
def einsum(x: Complex, y: Complex | None = None, *, equation: str) -> Complex:
    def contract(*parts: Value) -> Value:
        return emit.einsum(equation, *parts)

    return x.product(y, contract) if y else x.map(contract)


@lowers("Prod", of=Complex)
def product(z: Complex, axes: Value, *, keep_dims: bool = False) -> Complex:
    magnitude = emit.reduce(ops.REDUCE_PROD, z.magnitude(), axes.ints(), keep_dims)
    return Complex.of_angle(emit.total(z.angle(), axes.ints(), keep_dims)) * magnitude


def _number(real: float) -> Complex:
    return Complex(as_value(real, FLOAT32))


def _equal(x: Complex, y: Complex) -> Value:
    return ops.EQUAL(x.real, y.real) & ops.EQUAL(x.imag, y.imag)


def _zero_where_zero(test: Complex, z: Complex) -> Complex:
    is_zero = _equal(test, _number(0))
    return z.map(lambda part: emit.where(is_zero, 0, part))


def _exp(z: Complex) -> Complex:
    return Complex.of_angle(z.imag) * ops.EXP(z.real)


def _log(z: Complex) -> Complex:
    return Complex(ops.LOG(z.magnitude()), z.angle())


def _sqrt(z: Complex) -> Complex:
    """The larger part comes from a sum and the smaller from a quotient, so that nothing cancels."""
    larger = ops.SQRT(z.magnitude() * 0.5 + ops.ABS(z.real) * 0.5)
    smaller = emit.where(larger > 0, ops.ABS(z.imag) * 0.5 / larger, 0)
    left = z.real < 0
    imag = emit.where(left, larger, smaller)
    return Complex(emit.where(left, smaller, larger), emit.where(z.imag < 0, -imag, imag))


def _power(z: Complex, exponent: Complex) -> Complex:
    if exponent.is_real and isinstance(exponent.real, Const) and not exponent.shape:
        times = exponent.real.item()
        if times in (1, 2, 3, 4):
            return reduce(operator.mul, [z] * int(times))
    result = _zero_where_zero(z, _exp(_log(z) * exponent))
    return Complex(emit.where(_equal(exponent, _number(0)), 1, result.real), result.imag)


def _hyperbolic(x: Value) -> tuple[Value, Value]:
    """cosh and sinh."""
    cosh = (ops.EXP(x) + ops.EXP(-x)) * 0.5
    return cosh, cosh * ops.TANH(x)


def _cosh(z: Complex) -> Complex:
    cosh, sinh = _hyperbolic(z.real)
    return Complex(cosh * ops.COS(z.imag), sinh * ops.SIN(z.imag))


def _sinh(z: Complex) -> Complex:
    cosh, sinh = _hyperbolic(z.real)
    return Complex(sinh * ops.COS(z.imag), cosh * ops.SIN(z.imag))


def _tanh(z: Complex) -> Complex:
    """Both sinh and cosh are divided by the cosh of the real part, which may overflow."""
    tanh, turn = ops.TANH(z.real), Complex.of_angle(z.imag)
    return Complex(tanh * turn.real, turn.imag) / Complex(turn.real, tanh * turn.imag)


def _turned(hyperbolic: Callable[[Complex], Complex], z: Complex) -> Complex:
    """sin from sinh, or tan from tanh."""
    result = hyperbolic(Complex(z.imag, z.real))
    return Complex(result.imag, result.real)


def _log1p(z: Complex) -> Complex:
    shifted = Complex(z.real + 1, z.imag)
    near_zero = emit.log1p(z.real * 2 + z.power()) * 0.5
    return Complex(emit.where(z.magnitude() < 0.5, near_zero, ops.LOG(shifted.magnitude())), shifted.angle())


def _expm1(z: Complex) -> Complex:
    real = emit.expm1(z.real) * ops.COS(z.imag) - ops.SQUARE(ops.SIN(z.imag * 0.5)) * 2
    return Complex(real, _exp(z).imag)


_ELEMENTWISE: dict[str, Callable[..., Lowered]] = {
    "Angle": Complex.angle,
    "ComplexAbs": Complex.magnitude,
    "Cos": lambda z: _cosh(Complex(-z.imag, z.real)),
    "Cosh": _cosh,
    "Div": operator.truediv,
    "DivNoNan": lambda x, y: _zero_where_zero(y, x / y),
    "Equal": _equal,
    "Exp": _exp,
    "Expm1": _expm1,
    "Imag": lambda z: z.imag,
    "Inv": lambda z: _number(1) / z,
    "Log": _log,
    "Log1p": _log1p,
    "Mul": operator.mul,
    "MulNoNan": lambda x, y: _zero_where_zero(y, x * y),
    "NotEqual": lambda x, y: ~_equal(x, y),
    "Pow": _power,
    "Real": lambda z: z.real,
    "RealDiv": operator.truediv,
    "Reciprocal": lambda z: _number(1) / z,
    "Rsqrt": lambda z: _number(1) / _sqrt(z),
    "Sigmoid": lambda z: (_tanh(z * 0.5) + _number(1)) * 0.5,
    "Sign": lambda z: _zero_where_zero(z, z / z.magnitude()),
    "Sin": lambda z: _turned(_sinh, z),
    "Sinh": _sinh,
    "Sqrt": _sqrt,
    "Square": lambda z: z * z,
    "SquaredDifference": lambda x, y: Complex((x - y).power()),
    "Tan": lambda z: _turned(_tanh, z),
    "Tanh": _tanh,
}


def _lower_elementwise(name: str, build: Callable[..., Lowered]) -> None:
    @lowers(name, of=Complex)
    def elementwise(*operands: Lowered) -> Lowered:
        if not all(isinstance(operand, Complex) for operand in operands):
            raise ConversionError("its inputs mix complex and other types")
        return build(*operands)


for _name in _LINEAR:
    _lower_linear(_name)
for _name, _build in _ELEMENTWISE.items():
    _lower_elementwise(_name, _build)
