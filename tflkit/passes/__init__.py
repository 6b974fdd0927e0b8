"""Passes over the IR, and the order that they run in."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tflkit.files import PathLike, replacing
from tflkit.ir import Graph, Module
from tflkit.ir.garbage import collector_paused
from tflkit.ir.printer import module_text
from tflkit.passes.channels_last import make_channels_last as make_channels_last
from tflkit.passes.composites import expand_composites
from tflkit.passes.conform import conform
from tflkit.passes.cpu_kernels import suit_cpu_kernels as suit_cpu_kernels
from tflkit.passes.fused_activations import fuse_activations, split_activations
from tflkit.passes.guards import defer_guarded_regions
from tflkit.passes.outputs import separate_outputs
from tflkit.passes.overwrites import prevent_overwrites
from tflkit.passes.precision import narrow_constants as narrow_constants
from tflkit.passes.regions import announce_resizing, optimize_regions, separate_region_results
from tflkit.passes.simplify import simplify
from tflkit.passes.storage import store_tied_weights_once, unfold_grown_constants
from tflkit.passes.strides import move_strides_up


class WholeModule(NamedTuple):
    """A pass that has to see all graphs at once, and its arguments."""

    run: Callable[..., None]
    arguments: Mapping[str, Any] = {}


type Pass = Callable[[Graph], None] | WholeModule

OPTIMIZATIONS: tuple[Pass, ...] = (
    split_activations,
    WholeModule(optimize_regions),
    WholeModule(simplify),
    move_strides_up,
    WholeModule(store_tied_weights_once),
    fuse_activations,
)
"""These only make a model smaller or faster."""

FITTING: tuple[Pass, ...] = (
    WholeModule(unfold_grown_constants),
    expand_composites,
    conform,
    announce_resizing,
    WholeModule(defer_guarded_regions),
    separate_region_results,
    separate_outputs,
    prevent_overwrites,
)
"""These turn any well-typed graph into one that the runtime loads."""


class Pipeline:
    """Runs passes over every graph of a module, and can write the module out as text after each."""

    def __init__(self, module: Module, dump_folder: PathLike | None = None) -> None:
        self._module = module
        self._dump_folder = dump_folder
        self._steps = 0
        self.dump("read")

    @collector_paused()
    def run(self, passes: Iterable[Pass]) -> None:
        for run_pass in passes:
            if isinstance(run_pass, WholeModule):
                run_pass.run(self._module, **run_pass.arguments)
                self.dump(run_pass.run.__name__)
            else:
                for graph in self._module.graphs():
                    run_pass(graph)
                self.dump(run_pass.__name__)

    def dump(self, step: str) -> None:
        if self._dump_folder is not None:
            with replacing(Path(self._dump_folder, f"{self._steps:02}-{step}.txt")) as file:
                file.write(module_text(self._module).encode())
        self._steps += 1
