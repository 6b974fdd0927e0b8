"""From a float model to a quantized one."""

from functools import partial

from tflkit.errors import ConversionError, UsageError, listing
from tflkit.ir import Module, Node
from tflkit.ir.dtypes import FLOAT32
from tflkit.quantize import forms
from tflkit.quantize.calibration import calibrate
from tflkit.quantize.edits import edit
from tflkit.quantize.equalization import equalize
from tflkit.quantize.policy import Plan, Policy, Precision, matching
from tflkit.quantize.preferences import fastest_wishes, sparing_the_trunk
from tflkit.quantize.ranges import Ranges
from tflkit.quantize.report import OutputSnr, QuantizationReport, Raise, layer_snrs
from tflkit.quantize.search import Search
from tflkit.quantize.settings import Settings
from tflkit.quantize.trained import fuse_into_ranges, has_untrained_weights, trained_ranges
from tflkit.quantize.weights import Weights


def quantize_module(module: Module, settings: Settings) -> QuantizationReport:
    """Give `module`, which must be ready to run, quantized graphs in the place of its own."""
    exactly = settings.scheme is None  # nobody asked for any loss
    for graph in module.graphs():
        if not exactly:
            forms.prepare(graph, settings)
        fuse_into_ranges(graph, exactly=exactly)
    trained = trained_ranges(module, exactly=exactly)
    if exactly and not trained and (settings.integer_only or settings.keep_float or settings.io_type != FLOAT32):
        raise UsageError("--io-type, --integer-only and --keep-float need a scheme. Add one, as in --quantize int8.")
    kept = matching(module, settings.keep_float)  # a mistyped name should not have to wait for calibration
    statistics, reference = ({}, None) if settings.calibration is None else calibrate(module, settings)
    if settings.scheme in ("int8", "dynamic") and not trained:
        equalize(module, statistics)
    ranges, weights = Ranges(module, statistics, trained), Weights(module, statistics)
    policy = Policy(module, settings, ranges, kept)
    _check_feasible(module, settings, policy, ranges)

    build = partial(edit, module, ranges=ranges, weights=weights, settings=settings)
    asked = sparing_the_trunk(module, policy) if settings.scheme == "dynamic" else policy.uniform(policy.ladder[0])
    if exactly:
        asked = {node: wish for node, wish in asked.items() if not has_untrained_weights(node)}
    fast = wishes = asked if trained or settings.scheme != "int8" else fastest_wishes(policy)
    outputs = []
    if reference:
        search = Search(policy, ranges, reference, lambda plan: build(plan).graphs, settings)
        wishes = search.improve(fast)
        outputs = [OutputSnr(*key, noise.snr) for key, noise in search.measure(wishes).items()]
    plan = policy.plan(wishes)
    if settings.integer_only:
        _require_integers(plan, policy)
    edited = build(plan)
    raised = _raises(policy, policy.plan(asked), policy.plan(fast), plan, settings)
    samples = reference.count if reference else 0
    module.roots, module.signatures = edited.module.roots, edited.module.signatures
    return QuantizationReport(
        settings.scheme or "int8", samples, outputs, raised, partial(layer_snrs, plan, edited, ranges, reference)
    )


def _check_feasible(module: Module, settings: Settings, policy: Policy, ranges: Ranges) -> None:
    lowest = policy.ladder[0]
    if settings.scheme and lowest.has_integer_activations and policy.nodes and settings.calibration is None:
        if not ranges.trained or lowest is Precision.INT16:
            raise UsageError(
                f"{settings.scheme} needs samples to learn the ranges of activations from. "
                "Give them with --calibration, or use --quantize dynamic, which needs none."
            )
    if settings.io_type != FLOAT32:
        edges = [pair for graph in module.roots for pair in zip(graph.outputs, graph.output_names, strict=False)]
        edges += [(value, value.name) for graph in module.roots for value in graph.inputs]
        floats = [(value, name) for value, name in edges if value.dtype == FLOAT32 and value.graph]
        if unknown := [name for value, name in floats if not ranges.is_known(value, settings.io_type)]:
            raise UsageError(f"--io-type needs the range of {listing(unknown)}. Give samples with --calibration.")
    if settings.integer_only:
        _require_integers(policy.plan(policy.uniform(lowest)), policy)


def _require_integers(plan: Plan, policy: Policy) -> None:
    if floats := [node for node, precision in plan.items() if not precision.has_integer_activations]:
        obstacles = [f"  {node.name!r}: {policy.obstacle(node, policy.ladder[0].dtype)}" for node in floats]
        more = [f"  and {len(floats) - 10} more"] if len(floats) > 10 else []
        lines = ["These ops cannot compute in integers:", *obstacles[:10], *more]
        raise ConversionError(
            "\n".join([*lines, "To keep them in float, leave out --integer-only, and any --target that implies it."])
        )


def _raises(policy: Policy, asked: Plan, fast: Plan, final: Plan, settings: Settings) -> list[Raise]:
    lowest = policy.ladder[0]

    def reason(node: Node) -> str | None:
        if final[node] > fast[node]:
            return f"to reach {settings.min_snr:g} dB"
        if final[node] > asked[node]:
            return "to run faster"
        if node in policy.kept:
            return "as --keep-float asks"
        if lowest.has_integer_activations and final[node] > lowest:
            return "for want of a kernel or a range" if policy.obstacle(node, lowest.dtype) else "to keep a fine scale"
        return None

    reasons = {node: reason(node) for node in final if not node.op.reshapes or node in policy.kept}
    return [Raise(node.name, node.op.name, str(final[node]), why) for node, why in reasons.items() if why]
