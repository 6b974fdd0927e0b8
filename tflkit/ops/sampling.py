"""Ops that draw random numbers. With both seeds zero, each interpreter draws its own."""

from tflkit.ir import Type, Value
from tflkit.ir.dtypes import FLOAT32, INT64
from tflkit.ops.registry import builtin, sizes_in


@builtin(options="RandomOptions", since="2.8", stateful=True)
def RANDOM_UNIFORM(shape: Value) -> Type:
    return Type(FLOAT32, tuple(sizes_in(shape)))


@builtin(options="RandomOptions", since="2.8", stateful=True)
def RANDOM_STANDARD_NORMAL(shape: Value) -> Type:
    return Type(FLOAT32, tuple(sizes_in(shape)))


@builtin(options="RandomOptions", since="2.8", dtypes=(FLOAT32,), stateful=True)
def MULTINOMIAL(logits: Value, count: Value) -> Type:
    return Type(INT64, (logits.shape[0], *sizes_in(count)))
