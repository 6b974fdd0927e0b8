"""Passes over the IR, and the order that they run in."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeAlias

from tflkit.files import PathLike, replacing
from tflkit.ir import Graph, Module
from tflkit.ir.printer import module_text
from tflkit.passes.composites import expand_composites
from tflkit.passes.outputs import separate_outputs
from tflkit.passes.regions import separate_region_results

Pass: TypeAlias = Callable[[Graph], None]

OPTIMIZATIONS: tuple[Pass, ...] = ()
"""These only make a model smaller or faster."""

FITTING: tuple[Pass, ...] = (expand_composites, separate_region_results, separate_outputs)
"""These turn any well-typed graph into one that the runtime loads."""


class Pipeline:
    """Runs passes over every graph of a module, and can write the module out as text after each."""

    def __init__(self, module: Module, dump_folder: PathLike | None = None) -> None:
        self._module = module
        self._dump_folder = dump_folder
        self._steps = 0
        self.dump("read")

    def run(self, passes: Iterable[Pass]) -> None:
        for run_pass in passes:
            for graph in self._module.graphs():
                run_pass(graph)
            self.dump(run_pass.__name__)

    def dump(self, step: str) -> None:
        if self._dump_folder is not None:
            with replacing(Path(self._dump_folder, f"{self._steps:02}-{step}.txt")) as file:
                file.write(module_text(self._module).encode())
        self._steps += 1
