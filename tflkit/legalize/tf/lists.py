"""TensorList and TensorArray ops. An array's contents travel in its flow, the input that orders reads and writes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Const, DType, Value, as_value, builder
from tflkit.ir.dtypes import FLOAT32, INT32, INT64, is_float
from tflkit.legalize.operands import Abstract, narrowed
from tflkit.legalize.rules import lowers
from tflkit.legalize.tensor_list import TensorList
from tflkit.legalize.tf.complex_lists import ComplexList
from tflkit.readers.records import DeclaredShape


@dataclass
class ArrayHandle(Abstract):
    description = "tensor array"
    grows: bool


@lowers("TensorListReserve")
def list_of_length(element_shape: Value, length: Value, *, element_dtype: DType) -> Abstract:
    return _holding(element_dtype, reserve(element_shape, length, element_dtype=element_dtype))


def _holding(dtype: DType, items: TensorList) -> Abstract:
    if dtype.kind != "c":
        return items
    return ComplexList(*[replace(items, dtype=FLOAT32)] * 2)


def reserve(element_shape: Value, length: Value, *, element_dtype: DType) -> TensorList:
    dtype = FLOAT32 if is_float(element_dtype) else element_dtype
    return TensorList(builder.current().source_name, dtype, _scalar(length), emit.int32(element_shape))


@lowers("EmptyTensorList")
def empty(element_shape: Value, longest: Value, *, element_dtype: DType) -> Abstract:
    items = reserve(element_shape, as_value(0), element_dtype=element_dtype)
    return _holding(element_dtype, replace(items, resizable=True))


@lowers("TensorListFromTensor")
def from_tensor(rows: Value, element_shape: Value | None = None) -> TensorList:
    return TensorList.of(builder.current().source_name, narrowed(rows))


@lowers("TensorListLength", of=TensorList)
def length(items: TensorList) -> Value:
    return items.length


@lowers("TensorListElementShape", of=TensorList)
def element_shape(items: TensorList, *, shape_type: DType = INT32) -> Value:
    if items.declared or not items.rows:
        return emit.cast(items.declared or -1, shape_type)
    return as_value(items.rows.shape[1:], shape_type)


@lowers("TensorListGetItem", of=TensorList)
def get_item(items: TensorList, index: Value, element_shape: Value | None = None) -> Value:
    return items.shaped(element_shape).get(_scalar(index))


@lowers("TensorListSetItem", of=TensorList)
def set_item(
    items: TensorList, index: Value, element: Value, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    index = _scalar(index)
    if resize_if_index_out_of_bounds:
        items = items.resized(emit.maximum(items.length, index + 1))
    return items.set(index, narrowed(element))


@lowers("TensorListPushBack", of=TensorList)
def push_back(items: TensorList, element: Value) -> TensorList:
    return items.resized(items.length + 1).set(items.length, narrowed(element))


@lowers("TensorListPopBack", of=TensorList)
def pop_back(items: TensorList, element_shape: Value) -> tuple[TensorList, Value]:
    last = items.length - 1
    return replace(items, length=last, resizable=True), get_item(items, last, element_shape)


@lowers("TensorListResize", of=TensorList)
def resize(items: TensorList, length: Value) -> TensorList:
    if items.rows and items.resizable:  # the rows past the end may hold elements that were dropped
        extents = items.extents and items.extents[: items.length]
        items = replace(items, rows=items.rows[: items.length], extents=extents)
    return items.resized(_scalar(length))


@lowers("TensorListStack", of=TensorList)
def stack(items: TensorList, element_shape: Value | None = None) -> Value:
    return items.shaped(element_shape).take()


@lowers("TensorListGather", of=TensorList)
def gather(items: TensorList, indices: Value, element_shape: Value | None = None) -> Value:
    return items.shaped(element_shape).take(None if _lists_all(indices, items.length) else indices)


@lowers("TensorListConcat", "TensorListConcatV2", of=TensorList)
def concat(items: TensorList, element_shape: Value | None = None, leading_sizes: Value | None = None) -> list[Value]:
    joined, lengths = items.shaped(element_shape).joined()
    return [joined, emit.cast(lengths, INT64)]


@lowers("TensorListScatterIntoExistingList", of=TensorList)
def scatter_into(items: TensorList, rows: Value, indices: Value) -> TensorList:
    return _scattered(items, narrowed(rows), indices, grows=True)


@lowers("TensorListScatter", "TensorListScatterV2")
def scatter(rows: Value, indices: Value, element_shape: Value, length: Value | None = None) -> TensorList:
    items = reserve(element_shape, emit.maximum(length or as_value(0), 0), element_dtype=rows.dtype)
    return scatter_into(items, rows, indices)


@lowers("TensorListSplit")
def split(x: Value, element_shape: Value | None, lengths: Value) -> TensorList:
    count, x = lengths.static_size(0), narrowed(x)
    if isinstance(lengths, Const) and len(set(lengths.ints())) == 1:
        return from_tensor(emit.reshape(x, [count, lengths.ints()[0], *x.shape[1:]]))
    items = TensorList(builder.current().source_name, x.dtype, as_value(count))
    for index, part in enumerate(emit.split(x, lengths)):
        items = items.set(as_value(index), part)
    return items


@lowers("ZerosLike", of=TensorList)
def zeros_like(items: TensorList) -> TensorList:
    return replace(items, rows=items.rows and emit.zeros(items.rows.shape, items.dtype))


@lowers("AddN", of=TensorList)
def add(*lists: TensorList) -> TensorList:
    """How gradients of lists are summed."""
    written = [items.take() for items in lists if items.rows]
    return from_tensor(sum(written[1:], written[0])) if written else lists[0]


@lowers("TensorArrayV3")
def array(
    length: Value, *, dtype: DType, element_shape: DeclaredShape = None, dynamic_size: bool = False
) -> Sequence[Abstract]:
    declared = -1 if element_shape is None else [-1 if size is None else size for size in element_shape]
    return ArrayHandle(dynamic_size), reserve(as_value(declared), length, element_dtype=dtype)


@lowers("TensorArrayWriteV3", of=TensorList)
def array_write(handle: ArrayHandle, index: Value, element: Value, items: TensorList) -> TensorList:
    return set_item(items, index, element, resize_if_index_out_of_bounds=handle.grows)


@lowers("TensorArrayReadV3", of=TensorList)
def array_read(handle: ArrayHandle, index: Value, items: TensorList) -> Value:
    return get_item(items, index)


@lowers("TensorArraySizeV3", of=TensorList)
def array_size(handle: ArrayHandle, items: TensorList) -> Value:
    return items.length


@lowers("TensorArrayGatherV3", of=TensorList)
def array_gather(handle: ArrayHandle, indices: Value, items: TensorList) -> Value:
    return gather(items, indices)


@lowers("TensorArrayScatterV3", of=TensorList)
def array_scatter(handle: ArrayHandle, indices: Value, rows: Value, items: TensorList) -> TensorList:
    return _scattered(items, narrowed(rows), indices, grows=handle.grows)


@lowers("TensorArrayConcatV3", of=TensorList)
def array_concat(handle: ArrayHandle, items: TensorList) -> list[Value]:
    return concat(items)


@lowers("TensorArraySplitV3", of=TensorList)
def array_split(handle: ArrayHandle, x: Value, lengths: Value, items: TensorList) -> TensorList:
    return split(x, None, lengths)


@lowers("TensorArrayCloseV3", of=ArrayHandle)
def array_close(handle: ArrayHandle) -> None:
    """The runtime frees tensors itself."""


def _scalar(x: Value) -> Value:
    return emit.reshape(emit.int32(x), [])


def _lists_all(indices: Value, length: Value) -> bool:
    """Whether `indices` is sure to be `range(length)`."""
    [count] = length.entries()
    if isinstance(indices, Const):
        return indices.size == count and indices.ints() == list(range(indices.static_size(0)))
    if indices.op is not ops.RANGE:
        return False
    start, limit, step = indices.inputs
    return start.entries() == [0] and step.entries() == [1] and (limit is length or indices.shape[0] == count)


def _scattered(items: TensorList, rows: Value, indices: Value, *, grows: bool) -> TensorList:
    is_empty = grows and items.length.entries() == [0]
    if _lists_all(indices, as_value(rows.shape[0]) if is_empty else items.length):
        return TensorList.of(items.name, rows)
    if grows:
        items = items.resized(emit.maximum(items.length, emit.reduce(ops.REDUCE_MAX, indices) + 1))
    items = items.widened(replace(items, rows=rows))
    assert items.rows
    if items.extents or items.rows.shape[1:] != rows.shape[1:]:
        raise ConversionError(f"the elements that it puts in the list {items.name!r} may not fit those already there")

    def write(count: Value, written: Value) -> list[Value]:
        return [count + 1, emit.with_row(written, emit.gather(rows, count), emit.gather(indices, count))]

    _, written = emit.while_loop(lambda count, _: count < as_value(rows.shape[0]), write, [0, items.rows])
    return replace(items, rows=written)
