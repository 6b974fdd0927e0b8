"""The table of rules that lower Keras layers."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any, NamedTuple

from tflkit.ir.op import keyword_names
from tflkit.legalize.overrides import Overrides
from tflkit.readers.keras.records import Layer

# In the order of how often models need them. Each is imported only when the earlier ones lack a rule.
_FAMILIES = (
    *("core", "windows", "reshaping", "norms", "merging", "preprocessing"),
    *("operations", "recurrent", "attention", "nn_operations", "tf_functions", "quantizing"),
)


class Rule(NamedTuple):
    lower: Callable[..., Any]
    tensors: tuple[str, ...]  # the names of the positional parameters
    settings: tuple[str, ...]
    ignores: frozenset[str]
    floating: bool
    keeps_mask: bool


LAYER_RULES: dict[str, Rule] = {}
OP_RULES: dict[str, Rule] = {}
OVERRIDES: Overrides[Rule] = Overrides()


def lowers_layer[Function: Callable[..., Any]](
    *kinds: str,
    ignores: Iterable[str] = (),
    floating: bool = False,
    keeps_mask: bool = False,
    table: dict[str, Rule] = LAYER_RULES,
) -> Callable[[Function], Function]:
    """Register a rule for layers of these classes.

    The rule takes the call's arguments by position, and returns a tensor or a sequence of them. Its keyword-only
    parameters name the settings that it reads, from the layer's config or the call, with the defaults of files that
    predate them. One called `site` gets the `Site`, `arguments` all of the call's keywords, `mask` the mask of the
    first argument, and `NAME_mask` that of the argument `NAME`.

    ignores: settings that do not change the result, or that the weights' shapes imply. Any other stops the conversion,
        unless this has "*".
    floating: the layer turns integers into floats.
    keeps_mask: the first argument's mask also holds for the result.
    """

    def register(lower: Function) -> Function:
        tensors = lower.__code__.co_varnames[: lower.__code__.co_argcount]
        rule = Rule(lower, tensors, keyword_names(lower), frozenset(ignores), floating, keeps_mask)
        table.update(dict.fromkeys(kinds, rule))
        return lower

    return register


def lowers_op[Function: Callable[..., Any]](
    *kinds: str, ignores: Iterable[str] = (), floating: bool = False
) -> Callable[[Function], Function]:
    """The same for the nodes that `keras.ops` functions leave in a model."""
    return lowers_layer(*kinds, ignores=ignores, floating=floating, table=OP_RULES)


def load_all() -> None:
    for family in _FAMILIES:
        import_module(f"tflkit.legalize.keras.{family}")


def rule_for(layer: Layer) -> Rule | None:
    for name in (layer.name, layer.kind, layer.kind.rpartition(">")[2]):  # a registered class is "package>Name"
        if rule := OVERRIDES.get(name):
            return rule
    if layer.origin == "custom":
        return None
    table = OP_RULES if layer.origin == "op" else LAYER_RULES
    for family in _FAMILIES:
        if layer.kind in table:
            break
        import_module(f"tflkit.legalize.keras.{family}")
    return table.get(layer.kind)
