"""The steps that fit a conversion to a target and to a release of the runtime."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tflkit import ops, passes
from tflkit.errors import ConversionError, UsageError
from tflkit.flatbuffer.versions import BASELINE, release_key, release_needed
from tflkit.ir import Dim, Graph, Module, Node, Rule, builder, rewrite
from tflkit.ir.dtypes import INT8, INT16
from tflkit.ir.rewrite import Replacement
from tflkit.legalize.request import Request
from tflkit.ops.arrivals import CHANNEL_SCALES_SINCE
from tflkit.passes.fused_activations import fuse
from tflkit.passes.loops import unroll_loops
from tflkit.passes.regions import optimize_regions
from tflkit.passes.reshapes import collapse_reshapes
from tflkit.passes.storage import unfold_grown_constants
from tflkit.quantize.settings import Settings
from tflkit.readers.records import DeclaredShape
from tflkit.targets import half_precision, target_named
from tflkit.targets.arena import plan_memory
from tflkit.targets.forms import forms_for
from tflkit.targets.forms.gpu_workarounds import keeping_inputs
from tflkit.targets.forms.integers import compute_in_float
from tflkit.targets.ordering import order_for_memory
from tflkit.targets.placement import Placement, lost_inputs, place
from tflkit.targets.target import Target, first_broken


@dataclass(frozen=True)
class Destination:
    target: Target
    release: str | None = None
    integer_only: bool = False

    @staticmethod
    def of(target: str | None, release: str | None, custom_ops: Sequence[str], *, integer_only: bool) -> Destination:
        chosen = target_named(target or "cpu")
        if chosen.host is None:  # the application registers kernels for these
            chosen = replace(chosen, ops={**dict.fromkeys(custom_ops, ()), **chosen.ops})
        return Destination(chosen, release, integer_only)

    def restricted(self, settings: Settings, *, io_is_chosen: bool) -> Settings:
        """The user's settings, with only the forms of quantization that the target runs."""
        target = self.target
        if not target.hybrid and not settings.is_integer:
            raise UsageError(f"{settings.scheme} weights do not run on {target.title}. Use --quantize int8.")
        if not target.int16 and settings.scheme == "int16x8":
            raise UsageError(f"16-bit activations do not run on {target.title}. Use --quantize int8.")
        channel_scales = release_key(self.release or BASELINE) >= release_key(CHANNEL_SCALES_SINCE)
        settings = settings._replace(hybrid=target.hybrid, int16=target.int16, channel_scales=channel_scales)
        if not target.integer or not settings.scheme:
            return settings
        if settings.keep_float:
            raise UsageError(f"--keep-float contradicts --target {target.name}, which has no float kernels.")
        io_type = settings.io_type if io_is_chosen else INT8 if settings.scheme == "int8" else INT16
        return settings._replace(integer_only=True, io_type=io_type)

    @property
    def is_recent_cpu(self) -> bool:
        """Whether the passes that trade on XNNPACK's habits suit it."""
        return not self.target.static and release_key(self.release or BASELINE) >= release_key(BASELINE)

    def read(self, reader: Callable[[Request], Module], request: Request) -> Module:
        """If the target needs a fixed batch, the source is read again with one, so that every size folds."""
        module = reader(request)
        shapes: dict[str, DeclaredShape] = {}
        for graph in module.roots if self.target.static else ():
            for value in graph.inputs:
                if Dim in map(type, value.shape[1:]):
                    example = ",".join(str(size) if isinstance(size, int) else "N" for size in value.shape[1:])
                    raise UsageError(
                        f"Shapes must be fixed on {self.target.title}, but the input {value.name!r} is {value.type}. "
                        f"Give its shape, as in --input {value.name}=1,{example}."
                    )
                if not value.is_static:
                    shapes[value.name] = (1, *(size for size in value.shape[1:] if isinstance(size, int)))
        if shapes:
            given = {name: shape for name, shape in request.inputs.items() if f"{name}:0" not in shapes}
            module = reader(replace(request, inputs=given | shapes))
            module.roots[0].notes.append(f"Set the batch to 1, since shapes must be fixed on {self.target.title}.")
        return module

    def first_passes(self) -> list[passes.Pass]:
        """These go before the optimizer."""
        return [passes.WholeModule(unroll_loops)] if self.target.static and "WHILE" not in self.target.ops else []

    def optimizations(self) -> list[passes.Pass]:
        """On a microcontroller each op costs memory, so loops stay loops if they can."""
        if self.target.host is not None:
            return list(passes.OPTIMIZATIONS)
        keep_loops = passes.WholeModule(optimize_regions, {"for_speed": False})
        steps = [keep_loops if step == passes.WholeModule(optimize_regions) else step for step in passes.OPTIMIZATIONS]
        return [*steps, passes.WholeModule(self._unroll_refused_loops)]

    def float_passes(self) -> list[passes.Pass]:
        """These go before quantization, so that it sees the ops that will run."""
        return [self._before_quantizing]

    def last_passes(self) -> list[passes.Pass]:
        """These follow the passes that every model needs."""
        again = (step for step in passes.FITTING if step != passes.WholeModule(unfold_grown_constants))
        fitting = [self._fit_to_target, *again]
        return [*fitting, order_for_memory] if self.target.is_microcontroller else fitting

    def finish(self, module: Module) -> Placement:
        """Refuse a model that would not load, and plan the memory of one for a microcontroller."""
        self._require_release(module)
        placement = place(module, self.target)
        if self.target.integer and not any(partition.on_target for partition in placement.partitions):
            raise UsageError(f"Only integer models run on {self.target.title}. Add --quantize int8 and --calibration.")
        if not placement.loads or placement.faults:
            raise ConversionError(
                f"{placement}\nChange those layers, cut them off with --output, or pick another --target."
            )
        return placement._replace(arena=plan_memory(module)) if self.target.host is None else placement

    def _require_release(self, module: Module) -> None:
        nodes = (node for graph in module.graphs() for node in graph.schedule())
        if too_new := {node.op.name: node for node in nodes if self._is_too_new(node)}:
            needs = [
                f"{name} version {node.version[0]} in {node.name!r} needs runtime {release_needed(node)}"
                for name, node in too_new.items()
            ]
            raise ConversionError(f"Runtime {self.release} cannot load the model: {'; '.join(needs)}. Raise --runtime.")

    def _unroll_refused_loops(self, module: Module) -> None:
        """Unrolling folds away integer arithmetic on a loop's counter, for which there are few kernels."""
        nodes = (node for graph in module.graphs() if graph not in module.roots for node in graph.nodes)
        if any(self._is_refused(node) and not all(x.is_float and x.is_static for x in node.outputs) for node in nodes):
            passes.Pipeline(module).run([passes.WholeModule(unroll_loops), *passes.OPTIMIZATIONS])

    def _before_quantizing(self, graph: Graph) -> None:
        def is_refused(node: Node) -> bool:
            is_tabulated = self.target.host is None and node.op is ops.GELU  # which keeps it exact
            return self._is_too_new(node) or (
                self.target.static and node.op.name not in self.target.ops and not is_tabulated
            )

        rewrite(graph, [*_guarded(forms_for(self.target.name), is_refused), collapse_reshapes, fuse])

    def _fit_to_target(self, graph: Graph) -> None:
        last_resorts = [compute_in_float] if self.target.host is None and not self.integer_only else []
        rules = [*_guarded(forms_for(self.target.name), self._is_refused, last_resorts), collapse_reshapes]
        if any(map(self._is_refused, graph.nodes)):
            rewrite(graph, rules, merge_and_fold=self.target.static)
        if self.target.half_precision and rewrite(graph, half_precision.RULES, merge_and_fold=False):
            rewrite(graph, rules)
        if losses := lost_inputs(graph, self.target):
            rewrite(graph, [keeping_inputs(losses)], merge_and_fold=False)

    def _is_too_new(self, node: Node) -> bool:
        return self.release is not None and release_key(release_needed(node)) > release_key(self.release)

    def _is_refused(self, node: Node) -> bool:
        if self._is_too_new(node):
            return True
        on_host = self.target.integer and any(value.is_float for value in (*node.inputs, *node.outputs))
        runner = self.target.host if on_host else self.target
        if not isinstance(runner, Target) or not runner.static:
            return False
        return bool(runner.refusal(node) or runner.fault(node) or first_broken(runner.vital, node))


def _guarded(
    forms: Sequence[Rule], is_refused: Callable[[Node], bool], last_resorts: Sequence[Rule] = ()
) -> list[Rule]:
    """Each form, where the node is refused and each op of the form is either taken or has forms of its own."""
    respelled = {op for form in forms for op in form.roots} - {ops.ADD, ops.SUB, ops.MUL}

    def guarded(form: Rule) -> Rule:
        def apply(node: Node) -> Replacement:
            if not is_refused(node):
                return None
            try:
                replacement = form.apply(node)
            except ConversionError:  # it needs a constant, or a fixed size
                return None
            helps = all(
                new.op in respelled or new.op is node.op or new.op.reshapes or not is_refused(new)
                for new in builder.current().created
            )
            return replacement if helps else None

        apply.__name__ = form.apply.__name__
        return form._replace(apply=apply)

    return list(map(guarded, [*forms, *last_resorts]))
