"""The optimizer's main loop: local rules to a fixed point, with changes of layout in between."""

from tflkit.ir import Module, rewrite
from tflkit.passes import activations, algebra, convolutions, delegable, norms, reshapes, transposes
from tflkit.passes.sharing import Sharing
from tflkit.passes.weights import WeightRules

_MOST_LAYOUT_ROUNDS = 8


def simplify(module: Module) -> None:
    rules = [
        *algebra.RULES,
        *activations.RULES,
        *norms.RULES,
        *transposes.RULES,
        *reshapes.RULES,
        *convolutions.RULES,
        *WeightRules(Sharing(module)).rules,
    ]
    for graph in module.graphs():
        rewrite(graph, rules)
        for _ in range(_MOST_LAYOUT_ROUNDS):
            if not transposes.change_layouts(graph):
                break
            rewrite(graph, rules)
        if rewrite(graph, delegable.RULES, merge_and_fold=False):
            rewrite(graph, [*delegable.RULES, *rules])
