"""A list of complex tensors, held as a list for each part."""

from collections.abc import Sequence
from dataclasses import dataclass

from tflkit.ir import Value
from tflkit.legalize.complex_values import Complex
from tflkit.legalize.operands import Abstract, Lowered
from tflkit.legalize.rules import load_families, lowers
from tflkit.legalize.tensor_list import TensorList
from tflkit.legalize.walker import Site

_READING = ("TensorListGather", "TensorListGetItem", "TensorListPopBack", "TensorListStack")
_WRITING = ("TensorListPushBack", "TensorListResize", "TensorListScatterIntoExistingList", "TensorListSetItem")


@dataclass(frozen=True, eq=False)
class ComplexList(Abstract):
    description = "list of complex tensors"
    real: TensorList
    imag: TensorList

    def parts(self) -> list[Value]:
        return [*self.real.parts(), *self.imag.parts()]

    def with_parts(self, parts: Sequence[Value]) -> ComplexList:
        middle = len(self.real.parts())
        return ComplexList(self.real.with_parts(parts[:middle]), self.imag.with_parts(parts[middle:]))

    def widened(self, other: Abstract) -> ComplexList:
        assert isinstance(other, ComplexList)
        real, imag = self.real.widened(other.real), self.imag.widened(other.imag)
        return self if real is self.real and imag is self.imag else ComplexList(real, imag)


@lowers(*_READING, *_WRITING, of=ComplexList)
@lowers("TensorListFromTensor", of=Complex)
def by_parts(*operands: Lowered, site: Site) -> list[Lowered]:
    reals = [x.real if isinstance(x, Complex | ComplexList) else x for x in operands]
    imaginaries = [x.imag if isinstance(x, Complex | ComplexList) else x for x in operands]
    sides = (site.lower(site.record.op, side, site.record.attrs) for side in (reals, imaginaries))
    return list(map(_joined, *sides, strict=True))


def _joined(real: Lowered, imag: Lowered) -> Lowered:
    if isinstance(real, TensorList) and isinstance(imag, TensorList):
        return ComplexList(real, imag)
    assert isinstance(real, Value)
    assert isinstance(imag, Value)
    load_families(("complex_numbers",))
    return Complex(real, imag)


@lowers("TensorListLength", of=ComplexList)
def length(items: ComplexList) -> Value:
    return items.real.length
