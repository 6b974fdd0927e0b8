"""Running one graph on LiteRT, to look at any of its tensors."""

import io
from collections.abc import Iterable, Iterator, Sequence

from tflkit import ops
from tflkit.flatbuffer.writer import write_module
from tflkit.ir import Array, Const, Graph, Module, Node, Signature, Value
from tflkit.ir.dtypes import FLOAT32, RESOURCE, VARIANT
from tflkit.runtime import Runner

Tensors = dict[Value, Array]

_MOST_ITERATIONS = 10_000  # of one loop that are looked into


class Probe:
    """A graph as a model of its own, whose outputs are the tensors to watch."""

    def __init__(self, graph: Graph, watched: Iterable[Value]) -> None:
        self._graph = graph
        distinct = list(dict.fromkeys(watched))
        self._constants = {value: value.array for value in distinct if isinstance(value, Const)}
        self._computed = [value for value in distinct if value.node]
        self._runner = Runner(_with_outputs(graph, self._computed)) if self._computed else None

    def __call__(self, arrays: Sequence[Array]) -> Tensors:
        """The inputs, and the watched tensors."""
        tensors: Tensors = dict(zip(self._graph.inputs, arrays, strict=True))
        tensors.update(self._constants.items())
        if self._runner:
            results = self._runner({str(at): array for at, array in enumerate(arrays)})
            tensors.update((value, results[str(at)]) for at, value in enumerate(self._computed))
        return tensors


class Tracer:
    """Shows the float tensors of every graph that a call enters, each time that it does.

    LiteRT keeps only a loop's last iteration, so branches and loops are run again here, a step at a time.
    """

    def __init__(self) -> None:
        self._probes: dict[Graph, Probe] = {}

    def trace(self, graph: Graph, arrays: Sequence[Array]) -> Iterator[Tensors]:
        """The tensors of `graph` itself come first."""
        stack = [iter([(graph, self._run(graph, arrays))])]
        while stack:
            if call := next(stack[-1], None):
                yield call[1]
                stack.append(self._calls(*call))
            else:
                stack.pop()

    def _calls(self, graph: Graph, tensors: Tensors) -> Iterator[tuple[Graph, Tensors]]:
        for node in filter(can_enter, graph.nodes):
            operands = [tensors[value] for value in node.inputs]
            if node.op is ops.IF:
                branch = node.options["then_subgraph_index" if operands[0].all() else "else_subgraph_index"]
                yield branch, self._run(branch, operands[1:])
                continue
            test, body = node.options["cond_subgraph_index"], node.options["body_subgraph_index"]
            for _ in range(_MOST_ITERATIONS):
                verdict = self._run(test, operands)
                yield test, verdict
                if not verdict[test.outputs[0]].all():
                    break
                step = self._run(body, operands)
                yield body, step
                operands = [step[value] for value in body.outputs]

    def _run(self, graph: Graph, arrays: Sequence[Array]) -> Tensors:
        if graph not in self._probes:
            floats = [value for node in graph.nodes for value in node.outputs if value.dtype == FLOAT32]
            operands = [value for node in filter(can_enter, graph.nodes) for value in node.inputs]
            self._probes[graph] = Probe(graph, [*graph.outputs, *floats, *operands])
        return self._probes[graph](arrays)


def can_enter(node: Node) -> bool:
    """Whether `node` is a branch or a loop to look into.

    One with variables cannot run apart from its model. A loop whose test reads floats might never end with integers.
    """
    if node.op not in (ops.IF, ops.WHILE) or any(value.dtype in (RESOURCE, VARIANT) for value in node.inputs):
        return False
    test = node.options.get("cond_subgraph_index")
    if test and any(value.is_float and value.users for value in test.inputs):
        return False
    return not any(inner.op is ops.VAR_HANDLE for graph in Module(node.subgraphs, []).graphs() for inner in graph.nodes)


def _with_outputs(graph: Graph, outputs: Sequence[Value]) -> bytes:
    def numbered(values: Sequence[Value]) -> dict[str, int]:
        return {str(at): at for at in range(len(values))}

    before = graph.outputs
    graph.set_outputs(outputs)
    try:
        file = io.BytesIO()
        signature = Signature("serving_default", graph, numbered(graph.inputs), numbered(outputs))
        write_module(Module([graph], [signature]), file, strip=True)
        return file.getvalue()
    finally:
        graph.set_outputs(before)
