"""Bands and diagonals of matrices."""

from typing import Any, NamedTuple

from tflkit import emit, ops
from tflkit.ir import Size, Value, as_value, dims
from tflkit.legalize.rules import lowers

lowers("MatrixBandPart", "BatchMatrixBandPart")(emit.band_part)


def _smaller(a: Any, b: Any) -> Any:
    """The smaller of two sizes, as a size if their difference is known."""
    difference = a - b
    if isinstance(difference, int):
        return a if difference < 0 else b
    return emit.minimum(emit.int32(a), emit.int32(b))


class _Band(NamedTuple):
    """Adjacent diagonals, packed into rows of equal length with the highest first."""

    lowest: int
    highest: int
    rows: Any
    columns: Any
    align: str

    @property
    def length(self) -> Any:
        return _smaller(self.rows + min(self.highest, 0), self.columns - max(self.lowest, 0))

    def length_of(self, numbers: Value) -> Value:
        rows, columns = emit.int32(self.rows), emit.int32(self.columns)
        return emit.minimum(rows + emit.minimum(numbers, 0), columns - emit.maximum(numbers, 0))

    def offset_of(self, numbers: Value) -> Value:
        """Where in its packed row each diagonal starts."""
        above, below = (side == "RIGHT" for side in self.align.split("_"))
        if self.lowest == self.highest or not (above or below):
            return as_value(0)
        spare = emit.int32(self.length) - self.length_of(numbers)
        return emit.where(numbers > 0, spare if above else 0, spare if below else 0)


def _range_of(k: Value | None) -> tuple[int, int]:
    numbers = [0] if k is None else k.ints()
    return numbers[0], numbers[-1]


def _merge_last_two(x: Value) -> Value:
    return emit.reshape(x, [*x.shape[:-2], x.shape[-2] * x.shape[-1]])


def _diagonals(x: Value, k: Value | None, padding: Value | None, align: str) -> Value:
    band = _Band(*_range_of(k), x.shape[-2], x.shape[-1], align)
    single = band.lowest == band.highest
    numbers = as_value(band.lowest if single else [[number] for number in range(band.highest, band.lowest - 1, -1)])
    steps = emit.arange(band.length) - band.offset_of(numbers)
    cells = (steps - emit.minimum(numbers, 0)) * emit.int32(band.columns) + steps + emit.maximum(numbers, 0)
    if single or padding is None:
        return emit.gather(_merge_last_two(x), cells, -1)
    exists = (steps >= 0) & (steps < band.length_of(numbers))
    return emit.where(exists, emit.gather(_merge_last_two(x), emit.where(exists, cells, 0), -1), padding)


def _with_diagonals(background: Value, diagonals: Value, band: _Band) -> Value:
    numbers = emit.diagonal_numbers(band.rows, band.columns)
    if band.lowest == band.highest == 0 and diagonals.shape[-1] == band.columns:
        return emit.where(ops.EQUAL(numbers, 0), emit.expand_dims(diagonals, -2), background)
    in_band = (numbers >= band.lowest) & (numbers <= band.highest)
    steps = emit.arange(band.columns) - emit.maximum(numbers, 0)
    places = (band.highest - numbers) * emit.int32(diagonals.shape[-1]) + steps + band.offset_of(numbers)
    packed = diagonals if band.lowest == band.highest else _merge_last_two(diagonals)
    return emit.where(in_band, emit.gather(packed, emit.where(in_band, places, 0), -1), background)


def _matrix_of(
    diagonals: Value, k: Value | None, height: Value | None, width: Value | None, padding: Value | None, align: str
) -> Value:
    lowest, highest = _range_of(k)
    margins = -min(highest, 0), max(lowest, 0)
    asked: list[Size] = [-1 if size is None else _size_in(size) for size in (height, width)]
    if asked == [-1, -1]:
        margins = max(margins), max(margins)
    rows, columns = (
        diagonals.shape[-1] + margin if size == -1 else size for size, margin in zip(asked, margins, strict=True)
    )
    background = emit.zeros([], diagonals.dtype) if padding is None else padding
    return _with_diagonals(background, diagonals, _Band(lowest, highest, rows, columns, align))


def _size_in(scalar: Value) -> Size:
    [size] = scalar.entries()
    return scalar.item() if size is None else size


def _lower_version(version: str, default_align: str) -> None:
    @lowers(f"MatrixDiagPart{version}")
    def diagonal_part(
        x: Value, k: Value | None = None, padding: Value | None = None, *, align: str = default_align
    ) -> Value:
        return _diagonals(x, k, padding, align)

    @lowers(f"MatrixSetDiag{version}")
    def set_diagonal(x: Value, diagonals: Value, k: Value | None = None, *, align: str = default_align) -> Value:
        return _with_diagonals(x, diagonals, _Band(*_range_of(k), x.shape[-2], x.shape[-1], align))

    @lowers(f"MatrixDiag{version}")
    def diagonal_matrix(
        diagonals: Value,
        k: Value | None = None,
        height: Value | None = None,
        width: Value | None = None,
        padding: Value | None = None,
        *,
        align: str = default_align,
    ) -> Value:
        return _matrix_of(diagonals, k, height, width, padding, align)


_lower_version("", "LEFT_LEFT")
_lower_version("V2", "LEFT_LEFT")
_lower_version("V3", "RIGHT_LEFT")


@lowers("Diag")
def diagonal_tensor(x: Value) -> Value:
    return emit.reshape(_matrix_of(emit.reshape(x, [x.size]), None, None, None, None, "LEFT_LEFT"), x.shape * 2)


@lowers("DiagPart")
def tensor_diagonal(x: Value) -> Value:
    shape = x.shape[: x.rank // 2]
    return emit.reshape(_diagonals(emit.reshape(x, [dims.product(shape)] * 2), None, None, "LEFT_LEFT"), shape)
