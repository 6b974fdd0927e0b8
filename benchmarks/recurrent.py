"""Time one LSTM layer as a loop, as a loop that writes in blocks, unrolled, and as the runtime's fused op."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tflkit import Model, emit, passes
from tflkit.emit.recurrent import lstm_cell
from tflkit.ir import ABSENT, Builder, Graph, Module, Op, Signature, State, Type, Value, as_value, builder
from tflkit.ir.dtypes import FLOAT32
from tflkit.passes import loops

SIZES = [(8, 32), (28, 32), (28, 128), (100, 64), (100, 256), (400, 128), (1000, 256)]  # steps, units
FUSED = Op("UNIDIRECTIONAL_SEQUENCE_LSTM", options="UnidirectionalSequenceLSTMOptions", stateful=True)


def weights(*shape: int) -> Value:
    return as_value(np.random.default_rng().standard_normal(shape, np.float32) / shape[-1])


def stepwise(xs: Value) -> Value:
    units = xs.static_size(-1)
    from_input, from_state, bias = weights(units, 4 * units), weights(units, 4 * units), weights(4 * units)

    def step(elements: Sequence[Value], state: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        gates = emit.matmul(elements[0], from_input) + emit.matmul(state[0], from_state) + bias
        _, cell, *_, output = lstm_cell(gates, state[1])
        return [output], [output, cell]

    return emit.scan(step, [xs], [emit.zeros([1, units], FLOAT32)] * 2)[0][0]


def fused(xs: Value) -> Value:
    units = xs.static_size(-1)
    matrices, biases = [weights(units, units) for _ in range(8)], [weights(units) for _ in range(4)]
    states = [State(Type(FLOAT32, (1, units))) for _ in range(2)]
    operands = [xs, *matrices, *[ABSENT] * 3, *biases, *[ABSENT] * 2, *states, *[ABSENT] * 4]
    options = {"fused_activation_function": "TANH", "time_major": True}
    return builder.current().add(FUSED, operands, options, types=[xs.type])[0]


def measure(
    layer: Callable[[Value], Value], steps: int, units: int, blocks: bool = False, unrolled: bool = False
) -> str:
    """The best time of one call, and the time that the passes and the writer take, in milliseconds."""
    with Builder(graph := Graph("serving_default")) as building:
        building.finish([layer(graph.add_input(Type(FLOAT32, (steps, 1, units)), "x"))])
    graph.output_names = ["y"]
    module, start = Module([graph], [Signature.of(graph.name, graph)]), time.perf_counter()
    with (
        patch.object(loops, "_steps_worth_unrolling", lambda loop: steps if unrolled else 0),
        patch.object(loops.blocking, "_SMALLEST_LIST", 0 if blocks else sys.maxsize),
    ):
        passes.Pipeline(module).run([*passes.OPTIMIZATIONS, *passes.FITTING])
    content, converting = bytes(Model(module)), time.perf_counter() - start
    interpreter: Any = Interpreter(model_content=content, num_threads=1)  # type: ignore[no-untyped-call]
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.ones((steps, 1, units), np.float32))
    times = []
    for _ in range(40):
        start = time.perf_counter()
        interpreter.invoke()
        times.append(time.perf_counter() - start)
    return f"{min(times) * 1e3:.3f} ({converting * 1e3:.0f})"


def main() -> None:
    print("| Steps | Units | Loop | In blocks | Unrolled | Fused |")
    for size in SIZES:
        forms = [{}, {"blocks": True}, {"unrolled": True}]
        cells = [*map(str, size), *(measure(stepwise, *size, **form) for form in forms), measure(fused, *size)]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
