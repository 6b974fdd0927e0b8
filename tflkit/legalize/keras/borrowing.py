"""Using the rules for TensorFlow ops, so that no operation is lowered twice."""

from collections.abc import Sequence
from typing import Any

from tflkit.ir import Operand, Value, as_value, builder
from tflkit.legalize import walker
from tflkit.readers.records import Function, Program, Record


def empty_context() -> walker.Context:
    return walker.Context(Program(Function("", {}), {}))


def tf_results(op: str, *operands: Operand, **attrs: Any) -> Sequence[Value]:
    context = empty_context()
    record = Record(builder.current().source_name, op, (), (), attrs)
    site = walker.Site(walker.Scope(context, context.program.graph), record)
    results = site.lower(op, [as_value(operand) for operand in operands], attrs)
    return [result if isinstance(result, Value) else result.as_tensor() for result in results]


def tf_op(op: str, *operands: Operand, **attrs: Any) -> Value:
    return tf_results(op, *operands, **attrs)[0]
