"""Telling which nodes a kernel would refuse."""

from tflkit import ops
from tflkit.ir import Const, Node
from tflkit.ir.dtypes import FLOAT16, FLOAT32, STRING, UINT64, dtype_name


def has_unfit_type(node: Node) -> bool:
    op = node.op
    if op is ops.CAST:
        names = {dtype_name(node.inputs[0].dtype), dtype_name(node.output.dtype)}
        return widens_half_constant(node) or UINT64.name in names or ("bfloat16" in names and FLOAT32.name not in names)
    if op.dtypes is None or not (data := node.inputs[op.data]):
        return False
    if op is ops.GATHER and data[0].dtype == STRING:
        return data[0].rank > 1
    return data[0].dtype not in op.dtypes


def widens_half_constant(cast: Node) -> bool:
    [x] = cast.inputs
    return isinstance(x, Const) and x.dtype == FLOAT16 and cast.output.dtype == FLOAT32


def has_unfit_rank(node: Node) -> bool:
    op = node.op
    if op.max_rank is None:
        return False
    if op is ops.SPACE_TO_BATCH_ND or op is ops.BATCH_TO_SPACE_ND:
        x, block, _ = node.inputs
        return (x.rank, block.size) not in ((3, 1), (4, 2))
    if op.elementwise:
        return node.output.rank > op.max_rank and len({value.shape for value in node.inputs}) > 1
    return any(value.rank > op.max_rank for value in node.data_inputs)
