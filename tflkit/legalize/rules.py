"""The table of rules that lower TensorFlow ops."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from tflkit.ir import Value
from tflkit.ir.op import keyword_names
from tflkit.legalize.overrides import Overrides

# Importing every family would be a good part of a conversion's time. So the others load one by one, in this order,
# until an op has its rule. Whatever makes a new kind of operand loads the family that gives common ops a rule for it.
_COMMON_FAMILIES = ("arrays", "calls", "math", "nn", "variables")
_OTHER_FAMILIES = (
    "control",
    "lists",
    "diagonals",
    "searches",
    "special",
    "rearrangements",
    "fused",
    "quantization",
    "updates",
    "tables",
    "segments",
    "sparse",
    "fourier",
    "audio",
    "images",
    "detection",
    "bits",
    "scans",
    "scatters",
    "squeezed",
    "recurrent",
    "xla",
    "colours",
    "complex_numbers",
    "fractional_pools",
    "patches",
    "gradients",
    "linear_algebra",
    "nn_gradients",
    "philox",
    "ragged",
    "sampling",
    "decoding",
    "strings",
)


class Rule(NamedTuple):
    lower: Callable[..., Any]
    attributes: tuple[str, ...]
    writes: bool
    lazy: bool


RULES: dict[str, dict[type, Rule]] = {}
OVERRIDES: Overrides[dict[type, Rule]] = Overrides()


def lowers[Function: Callable[..., Any]](
    *ops: str, of: type = Value, writes: bool = False, lazy: bool = False
) -> Callable[[Function], Function]:
    """Register a rule for TensorFlow ops.

    The rule takes the op's inputs by position and returns its result, or a sequence of them. Its keyword-only
    parameters name the attributes that it reads, with TensorFlow's defaults; one called `site` gets the `Site`.

    of: the rule applies when some input is this kind of `Abstract`; with `object`, whatever the inputs are.
    writes: the op may change state, so a failure counts even if nothing reads its results.
    lazy: the rule runs even if some inputs are `Failure`s, since it may not need them.
    """

    def register(lower: Function) -> Function:
        for op in ops:
            assert of not in RULES.get(op, ()), f"{op} has two rules for a {of.__name__}"
            RULES.setdefault(op, {})[of] = Rule(lower, keyword_names(lower), writes, lazy)
        return lower

    return register


def rules_for(op: str, kinds: Sequence[type] = ()) -> dict[type, Rule]:
    """The op's rules by the kind of operand that they are for, with one for `kinds` if there is any."""
    return OVERRIDES.get(op) or own_rules_for(op, kinds)


def own_rules_for(op: str, kinds: Sequence[type] = ()) -> dict[type, Rule]:
    load_families(_COMMON_FAMILIES)
    for family in _OTHER_FAMILIES:
        if op in RULES and not RULES[op].keys().isdisjoint((Value, object, *kinds)):
            break
        load_families((family,))
    return RULES.get(op, {})


def all_rules() -> dict[str, dict[type, Rule]]:
    load_families(_COMMON_FAMILIES + _OTHER_FAMILIES)
    return RULES


@cache
def load_families(families: Iterable[str]) -> None:
    for family in families:
        import_module(f"tflkit.legalize.tf.{family}")
