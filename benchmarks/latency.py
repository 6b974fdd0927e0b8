"""Time .tflite files against each other on one thread of LiteRT. Prints one JSON object, keyed by file."""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.schema_py_generated import Model

WARM_UP_ROUNDS = 3
FEWEST_ROUNDS = 10


def prepare(file: Path, unknown_size: int) -> Interpreter:
    interpreter = Interpreter(str(file), num_threads=1)
    for tensor in interpreter.get_input_details():
        declared = tensor["shape_signature"]
        if -1 in declared:
            shape = [size if size != -1 else unknown_size if axis else 1 for axis, size in enumerate(declared)]
            interpreter.resize_tensor_input(tensor["index"], shape)
    interpreter.allocate_tensors()
    return interpreter


def time_once(interpreter: Interpreter) -> float:
    """Inputs are set anew each time, because a run may overwrite them. Ones serve as token ids and as masks."""
    for tensor in interpreter.get_input_details():
        shape, dtype = tensor["shape"], tensor["dtype"]
        values = np.random.default_rng(0).random(shape) if np.issubdtype(dtype, np.floating) else np.ones(shape)
        interpreter.set_tensor(tensor["index"], values.astype(dtype))
    start = time.perf_counter()
    interpreter.invoke()
    return time.perf_counter() - start


def race(interpreters: dict[Path, Interpreter], seconds: float) -> dict[Path, float]:
    """The median time of each. They take turns, so that a drift in the machine's speed touches all alike."""
    times: dict[Path, list[float]] = {file: [] for file in interpreters}
    deadline = time.perf_counter() + seconds
    rounds = 0
    while rounds < WARM_UP_ROUNDS + FEWEST_ROUNDS or time.perf_counter() < deadline:
        for file, interpreter in interpreters.items():
            times[file].append(time_once(interpreter))
        rounds += 1
    return {file: statistics.median(each[WARM_UP_ROUNDS:]) for file, each in times.items()}


def count_ops(file: Path) -> int:
    model = Model.GetRootAs(file.read_bytes())
    return sum(model.Subgraphs(index).OperatorsLength() for index in range(model.SubgraphsLength()))


def count_partitions(interpreter: Interpreter) -> int:
    """The pieces of the main subgraph that XNNPACK runs."""
    return sum(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--unknown-size", type=int, default=1, help="for unknown dimensions after the batch")
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()

    report: dict[str, dict[str, float]] = {str(file): {"ops": count_ops(file)} for file in options.files}
    interpreters = {}
    for file in options.files:
        try:
            interpreter = prepare(file, options.unknown_size)
            time_once(interpreter)
        except (RuntimeError, ValueError) as error:
            print(f"{file.name} does not run: {error}", file=sys.stderr)
        else:
            interpreters[file] = interpreter
    for file, latency in race(interpreters, options.seconds).items():
        report[str(file)] |= {"latency": latency, "partitions": count_partitions(interpreters[file])}
    print(json.dumps(report))


if __name__ == "__main__":
    main()
