"""All that a plug-in needs to teach tflkit an op of its own. See docs/extending.md.

The decorators only label a function. It takes effect in a conversion that is given its file, its module or itself.
"""

from collections.abc import Callable
from typing import Any

from tflkit import emit, ops
from tflkit.errors import ConversionError
from tflkit.ir import Const, Type, Value, note
from tflkit.legalize.custom_ops import custom_op
from tflkit.legalize.plugins import Claim, Kind, add_claims

__all__ = [
    "Const",
    "ConversionError",
    "Type",
    "Value",
    "custom_op",
    "emit",
    "lowers",
    "lowers_function",
    "lowers_layer",
    "note",
    "ops",
]


def lowers[Rule: Callable[..., Any]](*names: str, replace: bool = False) -> Callable[[Rule], Rule]:
    """Make a function the rule for TensorFlow ops.

    It takes the inputs by position and attributes as keyword-only parameters, and returns a tensor or several.
    An op that tflkit can lower by itself keeps that lowering, unless `replace` is set.
    """
    return _claiming("op", names, replace=replace)


def lowers_function[Rule: Callable[..., Any]](*names: str) -> Callable[[Rule], Rule]:
    """Make a function the rule for calls of a `tf.function`, by its name or by what it `experimental_implements`."""
    return _claiming("function", names)


def lowers_layer[Rule: Callable[..., Any]](*names: str, keeps_mask: bool = False) -> Callable[[Rule], Rule]:
    """Make a function the rule for the layers of these classes in a Keras file.

    It takes the arguments of the layer's `call`. Keyword-only parameters get entries of its config, `weights` its
    weights by the names that the file has for them, and `mask` the first argument's mask. Set `keeps_mask` if the layer
    has `supports_masking`.
    """
    return _claiming("layer", names, keeps_mask=keeps_mask)


def _claiming[Rule: Callable[..., Any]](kind: Kind, names: tuple[str, ...], **flags: bool) -> Callable[[Rule], Rule]:
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f'the decorator takes the names of what it lowers, as in ("My{kind.title()}")')
    return lambda rule: add_claims(rule, [Claim(kind, name, **flags) for name in names])
