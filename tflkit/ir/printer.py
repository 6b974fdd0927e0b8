"""The IR as text, for people."""

from typing import Any

import numpy as np

from tflkit.ir.dtypes import dtype_name
from tflkit.ir.graph import Graph, Module
from tflkit.ir.values import ABSENT, Const, Value

_MOST_ELEMENTS_SHOWN = 8


def module_text(module: Module) -> str:
    return "\n".join(map(graph_text, module.graphs()))


def graph_text(graph: Graph) -> str:
    numbers: dict[Value, int] = {}

    def define(value: Value) -> str:
        return f"%{numbers.setdefault(value, len(numbers))}: {value.type}"

    def refer(value: Value) -> str:
        return f"%{numbers[value]}" if value in numbers else _literal(value)

    lines = [f"graph {graph.name!r}({', '.join(f'{define(value)} {value.name!r}' for value in graph.inputs)}):"]
    for node in graph.schedule():
        arguments = [*map(refer, node.inputs), *(f"{name}={_option(value)}" for name, value in node.options.items())]
        results = ", ".join(map(define, node.outputs))
        lines.append(f"  {results}{' = ' if results else ''}{node.op.name}({', '.join(arguments)})  # {node.name!r}")
    lines.append(f"  return {', '.join(map(refer, graph.outputs))}")
    return "\n".join(lines) + "\n"


def _literal(value: Value) -> str:
    if value is ABSENT:
        return "_"
    if isinstance(value, Const) and np.prod(value.data.shape) <= _MOST_ELEMENTS_SHOWN and not value.quantization:
        return repr(value.array.tolist())
    return f"<{value.type}>"


def _option(value: Any) -> str:
    if isinstance(value, Graph):
        return f"@{value.name!r}"
    return dtype_name(value) if isinstance(value, np.dtype) else repr(value)
