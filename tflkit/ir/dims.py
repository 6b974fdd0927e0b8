"""Sizes that are not known until the model runs.

A `Dim` is a polynomial over unknowns, kept in one canonical form. Equal `Dim`s are the same number on every run;
unequal ones may still be, so `!=` proves nothing unless both sides are ints.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from tflkit.errors import ConversionError


class Atom(NamedTuple):
    """A factor that arithmetic cannot take apart."""

    kind: Literal["symbol", "quotient", "broadcast"]
    serial: int = 0
    operands: tuple[Terms, ...] = ()


type Terms = tuple[tuple[tuple[Atom, ...], int], ...]
"""Products of atoms with their coefficients, sorted."""

_serials = itertools.count()
_HEAVIEST = 500
_NESTING_WEIGHT = 8


class Dim:
    __slots__ = ("_hash", "_is_unwieldy", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash = hash(terms)
        self._is_unwieldy: bool | None = None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.terms == other.terms

    def __repr__(self) -> str:
        return "?"

    def __add__(self, other: Size) -> Size:
        return _total([*self.terms, *_terms(other)]) if isinstance(other, int | Dim) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return Dim(tuple([(atoms, m * other) for atoms, m in self.terms])) if other else 0
        if not isinstance(other, Dim):
            return NotImplemented
        return _total((tuple(sorted(a + b)), m * n) for a, m in self.terms for b, n in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other) if isinstance(other, int | Dim) else NotImplemented

    def __rfloordiv__(self, other: Size) -> Size:
        return _floor_divide(other, self) if isinstance(other, int | Dim) else NotImplemented

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self


type Size = int | Dim
type Shape = tuple[Size, ...]


def unknown() -> Dim:
    """A size that is unrelated to any other."""
    return of_atom(Atom("symbol", next(_serials)))


def mark() -> int:
    """A point in time, for `depends_on_newer`."""
    return next(_serials)


def depends_on_newer(size: Size, since: int) -> bool:
    """Whether `size` is arithmetic on an unknown that was made after the mark `since`."""

    def has_newer(terms: Terms) -> bool:
        return any(atom.serial > since or any(map(has_newer, atom.operands)) for atoms, _ in terms for atom in atoms)

    match _terms(size):
        case [[[Atom("symbol")], 1]]:
            return False
        case terms:
            return has_newer(terms)


def is_unwieldy(size: Size | None) -> bool:
    """Whether a size is better forgotten. A chain of ops could otherwise double its terms at every step."""
    if not isinstance(size, Dim):
        return False
    if size._is_unwieldy is None:
        size._is_unwieldy = _weight(size.terms) > _HEAVIEST
    return size._is_unwieldy


def _weight(terms: Terms) -> int:
    operands = [operand for atoms, _ in terms for atom in atoms for operand in atom.operands]
    own = sum(len(atoms) if abs(coefficient) < 1 << 31 else _HEAVIEST + 1 for atoms, coefficient in terms)
    return own + sum(_NESTING_WEIGHT + _weight(operand) for operand in operands)


def of_atom(atom: Atom) -> Dim:
    return Dim((((atom,), 1),))


def of_terms(terms: Terms) -> Size:
    if not terms:
        return 0
    return Dim(terms) if terms[-1][0] else terms[0][1]  # the constant term sorts first


def product(sizes: Iterable[Size]) -> Size:
    factor = 1
    unknowns: Size = 1
    for size in sizes:
        if isinstance(size, Dim):
            unknowns = size if unknowns == 1 else unknowns * size
        else:
            factor *= size
    return unknowns * factor


def may_equal(a: Size, b: Size) -> bool:
    return a == b or isinstance(a, Dim) or isinstance(b, Dim)


def may_be_negative(size: Size) -> bool:
    """False only if no sizes of the model's inputs make it so."""

    def subtracts(terms: Terms) -> bool:
        return any(m < 0 or any(any(map(subtracts, atom.operands)) for atom in atoms) for atoms, m in terms)

    return subtracts(_terms(size))


def unify(sizes: Iterable[Size]) -> Size:
    """The most telling of several sizes that have to be equal."""
    sizes = list(sizes)
    static = {size for size in sizes if isinstance(size, int)}
    if len(static) > 1:
        raise ConversionError(f"the sizes {sorted(static)} should be equal")
    return static.pop() if static else sizes[0]


def broadcast(*shapes: Shape) -> Shape:
    """The shape that NumPy's rule gives."""
    if all(shape == shapes[0] or not shape for shape in shapes):
        return shapes[0]
    columns = itertools.zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
    try:
        return tuple(_broadcast_sizes({size for size in column if size != 1}) for column in columns)[::-1]
    except ConversionError:
        raise ConversionError(f"the shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast") from None


def smallest(size: Size) -> int:
    """What `size` comes to when every unknown is 1."""
    if isinstance(size, int):
        return size
    return sum(coefficient * math.prod(map(_smallest_atom, atoms)) for atoms, coefficient in size.terms)


def _smallest_atom(atom: Atom) -> int:
    operands = [smallest(of_terms(terms)) for terms in atom.operands]
    return operands[0] // (operands[1] or 1) if atom.kind == "quotient" else max(operands, default=1)


def _broadcast_sizes(sizes: set[Size]) -> Size:
    if len(sizes) < 2 or any(isinstance(size, int) for size in sizes):
        return unify(sizes or [1])
    # Any of them may turn out to be 1, so none can stand for the result.
    members: set[Terms] = set()
    for size in sizes:
        match _terms(size):
            case [[[Atom("broadcast", _, operands)], 1]]:
                members.update(operands)
            case terms:
                members.add(terms)
    return of_atom(Atom("broadcast", operands=tuple(sorted(members))))


def _terms(size: Size) -> Terms:
    if isinstance(size, Dim):
        return size.terms
    return (((), size),) if size else ()


def _total(terms: Iterable[tuple[tuple[Atom, ...], int]]) -> Size:
    coefficients: dict[tuple[Atom, ...], int] = {}
    for atoms, coefficient in terms:
        coefficients[atoms] = coefficients.get(atoms, 0) + coefficient
    return of_terms(tuple(sorted(term for term in coefficients.items() if term[1])))


def _floor_divide(numerator: Size, divisor: Size) -> Size:
    if divisor == 0:
        raise ZeroDivisionError
    if numerator == divisor:
        return 1
    if isinstance(divisor, int) and not any(coefficient % divisor for _, coefficient in _terms(numerator)):
        return of_terms(tuple([(atoms, coefficient // divisor) for atoms, coefficient in _terms(numerator)]))
    # Whole multiples of a one-term divisor come out of the floor exactly.
    whole, rest = [], []
    (divisor_atoms, divisor_coefficient), *further_terms = _terms(divisor)
    for atoms, coefficient in _terms(numerator):
        if further_terms or coefficient % divisor_coefficient or Counter(divisor_atoms) - Counter(atoms):
            rest.append((atoms, coefficient))
        else:
            remaining = Counter(atoms) - Counter(divisor_atoms)
            whole.append((tuple(remaining.elements()), coefficient // divisor_coefficient))
    remainder = _total(rest)
    if isinstance(remainder, int) and isinstance(divisor, int):
        return _total(whole) + remainder // divisor
    if remainder == 0:
        return _total(whole)
    return _total(whole) + of_atom(Atom("quotient", operands=(_terms(remainder), _terms(divisor))))
