"""What converts, read from the rule tables."""

from annotationlib import Format, get_annotations
from collections.abc import Callable
from typing import Any, NoReturn

from tflkit.legalize import rules
from tflkit.legalize.keras import rules as keras_rules


def supported_ops() -> dict[str, list[str]]:
    """The sorted names of all that has a rule, under a title for each kind of source."""
    keras_rules.load_all()
    tables = {
        "TensorFlow ops": {op: [rule.lower for rule in kinds.values()] for op, kinds in rules.all_rules().items()},
        "Keras layers": {kind: [rule.lower] for kind, rule in keras_rules.LAYER_RULES.items()},
        "Keras operations": {kind: [rule.lower] for kind, rule in keras_rules.OP_RULES.items()},
    }
    return {
        title: sorted((name for name, lowerings in table.items() if not all(map(_refuses, lowerings))), key=str.lower)
        for title, table in tables.items()
    }


def _refuses(lower: Callable[..., Any]) -> bool:
    """Some rules exist only to explain why an op cannot convert."""
    return get_annotations(lower, format=Format.FORWARDREF).get("return") is NoReturn
