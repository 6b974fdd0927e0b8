"""A list of tensors, held as the rows of one tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tflkit import emit, ops
from tflkit.emit.control import first_rows, room_for
from tflkit.errors import ConversionError
from tflkit.ir import DType, Size, Value, as_value, builder
from tflkit.ir.builder import UnavailableSize
from tflkit.ir.dtypes import INT32
from tflkit.legalize.operands import Abstract


@dataclass(frozen=True, eq=False)
class TensorList(Abstract):
    """It takes the simplest form that can hold its elements, and a wider one when a write calls for that."""

    name: str
    dtype: DType
    length: Value
    declared: Value | None = None  # the shape of an element, in which -1 is an unknown size
    rows: Value | None = None  # None until the first write shows the shape of the elements
    resizable: bool = False  # the length changes; even if not, there may be more rows than elements
    ragged: frozenset[int] = frozenset()  # the axes on which elements may differ; the rows are padded there
    extents: Value | None = None  # of a ragged list: the shape of each element

    @staticmethod
    def of(name: str, rows: Value) -> TensorList:
        return TensorList(name, rows.dtype, as_value(rows.shape[0]), rows=rows)

    def as_tensor(self) -> Value:
        raise ConversionError(f"it cannot take the tensor list {self.name!r}; stack the list first")

    def parts(self) -> list[Value]:
        return list(self._fields().values())

    def with_parts(self, parts: Sequence[Value]) -> TensorList:
        return replace(self, **dict(zip(self._fields(), parts, strict=True)))  # type: ignore[arg-type]

    def widened(self, other: Abstract) -> TensorList:
        assert isinstance(other, TensorList)
        result = self
        if not self.resizable and (other.resizable or not _same(self.length, other.length)):
            result = replace(result, resizable=True)
        if self.declared and not (other.declared and _same(self.declared, other.declared)):
            result = replace(result, declared=None)
        if other.rows:
            result = result._allocated(other.rows.shape[1:])._ragged_along(other.ragged)
        return result

    def shaped(self, declared: Value | None) -> TensorList:
        """The list with rows, for a read. An element that was never written is zeros of the declared shape."""
        if self.rows:
            return self
        for shape in (self.declared, declared):
            if shape and shape.rank == 1 and -1 not in shape.entries():
                return self._allocated(emit.zeros(shape, self.dtype).shape)
        raise ConversionError(f"nothing shows the shape of the elements of the list {self.name!r}; declare it")

    def get(self, index: Value) -> Value:
        assert self.rows
        element = emit.gather(self.rows, index)
        return self._trimmed(element, emit.gather(self.extents, index)) if self.extents else element

    def take(self, indices: Value | None = None) -> Value:
        """Some elements or all, stacked."""
        assert self.rows

        def chosen(rows: Value) -> Value:
            return emit.gather(rows, indices) if indices else first_rows(rows, self.length)

        if not self.extents:
            return chosen(self.rows)
        return self._trimmed(chosen(self.rows), _largest(chosen(self.extents)))

    def joined(self) -> tuple[Value, Value]:
        """The elements end to end, and the length of each."""
        assert self.rows
        if not self.extents or 0 not in self.ragged:
            rows = self.take()
            count, length, *others = rows.shape
            return emit.reshape(rows, [count * length, *others]), emit.full([count], length, INT32)
        count, longest, *others = self.rows.shape
        in_use = emit.expand_dims(emit.arange(count) < self.length, 1) & (emit.arange(longest) < self.extents[:, :1])
        positions = emit.reshape(ops.WHERE(emit.reshape(in_use, [-1])), [-1])
        joined = emit.gather(emit.reshape(self.rows, [count * longest, *others]), positions)
        extents = self.extents[: self.length]
        return replace(self, ragged=self.ragged - {0})._trimmed(joined, _largest(extents)), extents[:, 0]

    def set(self, index: Value, element: Value) -> TensorList:
        element = self._as_declared(element)
        result = self._allocated(element.shape)
        rows = result.rows
        assert rows
        room = rows.shape[1:]
        if len(room) != element.rank:
            raise ConversionError(f"the elements of the list {self.name!r} differ in rank")
        differing = frozenset(axis for axis, size in enumerate(room) if size != element.shape[axis])
        result = result._ragged_along(differing)
        for axis in sorted(differing):
            rows = _at_least(rows, axis + 1, as_value(element.shape[axis]))
        extents = result.extents and emit.with_row(result.extents, emit.shape_of(element), index)
        if not result.resizable and not extents and rows.shape[0] == 1:
            return replace(result, rows=emit.expand_dims(element, 0))
        return replace(result, rows=emit.with_row(rows, element, index), extents=extents)

    def resized(self, length: Value) -> TensorList:
        rows, extents = (part and _at_least(part, 0, length) for part in (self.rows, self.extents))
        return replace(self, length=length, rows=rows, extents=extents, resizable=True)

    def _fields(self) -> dict[str, Value]:
        fields = {"rows": self.rows, "extents": self.extents, "length": self.length if self.resizable else None}
        return {name: value for name, value in fields.items() if value}

    def _allocated(self, element_shape: Sequence[Size]) -> TensorList:
        """A size that only a loop's body or another branch learns starts as 1, on a ragged axis."""
        if self.rows:
            return self
        ragged = frozenset(axis for axis, size in enumerate(element_shape) if not _is_available(size))
        shape = [1 if axis in ragged else size for axis, size in enumerate(element_shape)]
        count = room_for(self.length)
        extents = emit.zeros([count, len(shape)], INT32) if ragged else None
        return replace(self, rows=emit.zeros([count, *shape], self.dtype), ragged=ragged, extents=extents)

    def _ragged_along(self, axes: frozenset[int]) -> TensorList:
        assert self.rows
        if axes <= self.ragged:
            return self
        count, *shape = self.rows.shape
        extents = self.extents or emit.broadcast_to(as_value(shape), [count, len(shape)])
        return replace(self, ragged=self.ragged | axes, extents=extents)

    def _as_declared(self, element: Value) -> Value:
        if not self.declared or self.declared.shape != (element.rank,):
            return element
        pairs = zip(element.shape, self.declared.entries(), strict=True)
        return emit.reshape(element, [size if isinstance(size, int) and size >= 0 else own for own, size in pairs])

    def _trimmed(self, padded: Value, extent: Value) -> Value:
        ends = [slice(extent[axis] if axis in self.ragged else None) for axis in range(extent.static_size(0))]
        return padded[(..., *ends)]


def _same(first: Value, second: Value) -> bool:
    return first is second or (None not in first.entries() and first.entries() == second.entries())


def _is_available(size: Size) -> bool:
    try:
        builder.current().tensor(as_value(size))
    except UnavailableSize:
        return False
    return True


def _largest(extents: Value) -> Value:
    return emit.maximum(emit.reduce(ops.REDUCE_MAX, extents, 0), 0)


def _at_least(x: Value, axis: int, size: Value) -> Value:
    missing = emit.maximum(size - as_value(x.shape[axis]), 0)
    return emit.pad(x, [[0, missing if index == axis else 0] for index in range(x.rank)])
