"""Computing sizes at run time, for the few ops that have to read them."""

from functools import reduce

from tflkit import ops
from tflkit.ir import Dim, Size, Sizes, Value, as_value, builder, dims
from tflkit.ir.builder import UnavailableSize
from tflkit.ir.dims import Atom
from tflkit.ir.dtypes import INT32
from tflkit.ir.values import NOTATION

__all__ = ["shape_of"]


def shape_of(x: Value) -> Value:
    return as_value(x.shape, INT32)


def _compute(sizes: Sizes) -> Value:
    entries = [entry for entry in sizes.entries() if entry is not None]
    witness = builder.current().witness(next(entry for entry in entries if isinstance(entry, Dim)))
    if sizes.rank == 0:
        result = _scalar(entries[0])
    elif witness and list(witness[0].shape) == entries:
        result = ops.SHAPE(witness[0])
    else:
        result = ops.PACK(*map(_scalar, entries), values_count=len(entries))
    if sizes.rank > 1:
        result = ops.RESHAPE(result, sizes.shape)
    if sizes.dtype != INT32:
        result = ops.CAST(result, out_data_type=sizes.dtype)
    result.known = sizes.known
    return result


def _scalar(size: Size) -> Value:
    if isinstance(size, int):
        return as_value(size)
    if witness := builder.current().witness(size):
        tensor, axis = witness
        return ops.STRIDED_SLICE(ops.SHAPE(tensor), [axis], [axis + 1], [1], shrink_axis_mask=1)
    if len(size.terms) > 1:
        return reduce(ops.ADD, (_scalar(dims.of_terms((term,))) for term in reversed(size.terms)))
    [(atoms, coefficient)] = size.terms
    factors: list[Size] = [*map(dims.of_atom, atoms), *([coefficient] if coefficient != 1 else [])]
    return reduce(ops.MUL, map(_scalar, factors)) if len(factors) > 1 else _from_operands(atoms[0])


def _from_operands(atom: Atom) -> Value:
    operands = [_scalar(dims.of_terms(terms)) for terms in atom.operands]
    if atom.kind == "quotient":
        return ops.FLOOR_DIV(*operands)
    if atom.kind == "broadcast":
        return reduce(lambda a, b: ops.SELECT_V2(ops.EQUAL(a, 1), b, a), operands)
    raise UnavailableSize("it needs a size that is not available here; give shapes with --input")


NOTATION["sizes"] = _compute
