"""Applying rules that a model cannot do without, even where the sizes that they need are hard to come by."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tflkit.errors import ConversionError
from tflkit.ir import Node, Rule, Size, dims
from tflkit.ir.builder import UnavailableSize
from tflkit.ir.rewrite import Replacement


def required(rule: Rule) -> Rule:
    """The driver skips a rule that lacks a size, which here would leave a node that no kernel runs."""

    def insist(node: Node) -> Replacement:
        with suppress(UnavailableSize):
            return rule.apply(node)
        try:
            with _sizes_renamed(node):
                return rule.apply(node)
        except UnavailableSize as error:
            raise ConversionError(f"{node.name!r} cannot be fitted to the {node.op.name} kernel: {error}") from error

    return rule._replace(apply=insist)


@contextmanager
def _sizes_renamed(node: Node) -> Iterator[None]:
    """A branch may see `n + 3` but not `n`. As new unknowns, the sizes of the node's inputs can be read off those."""
    types = {value: value.type for value in node.inputs}
    names: dict[Size, Size] = defaultdict(dims.unknown)
    for value, type in types.items():
        value.type = type.with_shape(size if isinstance(size, int) else names[size] for size in type.shape)
    try:
        yield
    finally:
        for value, type in types.items():
            value.type = type
