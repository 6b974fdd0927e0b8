"""Timing models against each other."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from os import PathLike as FilePath
from time import perf_counter
from typing import Any

import numpy as np

from tflkit.errors import UsageError, unknown_name
from tflkit.execution import REPORT_FORMAT
from tflkit.execution.feeds import Data, Shapes, given_inputs, seeded_inputs
from tflkit.execution.run import Runnable, load_runner, stored_inputs
from tflkit.ir import Array
from tflkit.runtime import Runner

_WARM_UP_ROUNDS = 2
_FEWEST_ROUNDS = 5


@dataclass(frozen=True)
class Timing:
    """The latency of one model, in milliseconds."""

    model: str
    runs: int
    median_ms: float
    fastest_ms: float
    p90_ms: float
    partitions: list[int]  # the number of ops in each piece of the main graph that XNNPACK took
    fallbacks: dict[str, int]  # the ops of the main graph that it left to the builtin kernels


@dataclass(frozen=True)
class Benchmark:
    threads: int
    timings: list[Timing]

    def as_json(self) -> dict[str, Any]:
        return {"format_version": REPORT_FORMAT, **asdict(self)}


def bench(
    models: Iterable[Runnable] | Runnable,
    inputs: Data | None = None,
    *,
    shapes: Shapes | None = None,
    signature: str | None = None,
    threads: int = 1,
    delegate: bool = True,
    seconds: float = 3.0,
    runs: int | None = None,
) -> Benchmark:
    """Time models on LiteRT. They take turns, so that a drift in the machine's speed touches all alike.

    inputs: as for `run`. The default is seeded noise, of the given `shapes` where the model leaves sizes open.
    seconds: how long to go on, unless `runs` gives the number of runs of each model.
    """
    listed = list(models) if isinstance(models, Iterable) and not isinstance(models, str | bytes) else [models]
    if not listed or not 0 <= seconds < float("inf") or (runs is not None and runs < 1):
        raise UsageError("A benchmark needs a model, and a time or a number of runs above zero.")
    runners = [load_runner(model, signature, threads=threads, delegate=delegate) for model in listed]
    known = {name for runner in runners for name in runner.inputs}
    for name in (shapes or {}).keys() - known:
        raise unknown_name("input", name, known)
    feeds = [_feed(runner, inputs, shapes or {}) for runner in runners]

    def one_round() -> list[float]:
        times = []
        for runner, feed in zip(runners, feeds, strict=True):
            runner.feed(feed)
            times.append(runner.invoke())
        return times

    for _ in range(_WARM_UP_ROUNDS):
        one_round()
    deadline = perf_counter() + (0 if runs else seconds)
    rounds: list[list[float]] = []
    while len(rounds) < (runs or _FEWEST_ROUNDS) or perf_counter() < deadline:
        rounds.append(one_round())
    names = [str(model) if isinstance(model, str | FilePath) else f"model {at}" for at, model in enumerate(listed, 1)]
    return Benchmark(threads, list(map(_timing, names, runners, np.transpose(rounds) * 1000, strict=True)))


def _feed(runner: Runner, inputs: Data | None, shapes: Shapes) -> Mapping[str, Array]:
    if inputs is not None:
        return stored_inputs(runner, given_inputs(inputs, runner))
    own_shapes = {name: shape for name, shape in shapes.items() if name in runner.inputs}
    return stored_inputs(runner, seeded_inputs(runner.inputs, own_shapes, count=1, seed=0)[0])


def _timing(name: str, runner: Runner, times: Array) -> Timing:
    fastest, median, p90 = np.percentile(times, [0, 50, 90]).tolist()
    partitions, fallbacks = runner.delegation()
    counts = dict(Counter(fallbacks.values()).most_common())
    return Timing(name, len(times), median, fastest, p90, [len(ops) for ops in partitions], counts)
