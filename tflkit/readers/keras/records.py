"""A Keras model as plain records, the same for every version of Keras and every file format."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tflkit.errors import SourceError
from tflkit.ir.data import Data


@dataclass(frozen=True)
class Link:
    """One result of one call of a layer. It is no tuple, so that it is a leaf in nested arguments."""

    layer: str
    call: int = 0
    result: int = 0


class Call(NamedTuple):
    """The arguments of one use of a layer: links, plain values, and lists, tuples and dicts of those."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]


class Network(NamedTuple):
    """How the layers of a model are wired. Inputs and outputs are links, nested as the model declares them."""

    calls: Mapping[str, Sequence[Call]]
    inputs: Any
    outputs: Any


@dataclass(eq=False)
class Layer:
    """A layer, a `keras.ops` node, or a whole model."""

    name: str
    kind: str  # the name of its class
    origin: Literal["layer", "op", "custom"]
    config: dict[str, Any]
    parts: dict[str, Layer] = field(default_factory=dict)  # a model's layers by name, a wrapper's by role
    network: Network | None = None
    weights: dict[str, Data] = field(default_factory=dict)  # by role; those of a custom layer by where they are stored
    defect: str = ""  # why its weights could not be read, which matters only if an output needs it

    def walk(self) -> Iterator[Layer]:
        yield self
        for part in self.parts.values():
            yield from part.walk()


class KerasModel(NamedTuple):
    root: Layer
    version: tuple[int, int]  # of the Keras that saved it
    backend: str = ""


def damaged(problem: str) -> SourceError:
    return SourceError(f"The Keras file is damaged: {problem}. Copy or save it again.")


def leaves(nest: Any) -> list[Any]:
    """The members of nested lists, tuples and dicts in the order that Keras numbers them, which sorts keys."""
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    if isinstance(nest, list | tuple):
        return [leaf for member in nest for leaf in leaves(member)]
    return [nest]


def mapped(change: Callable[[Any], Any], nest: Any) -> Any:
    """The same nest with each leaf changed. The bounds of a slice count as leaves."""
    if isinstance(nest, dict):
        return {key: mapped(change, member) for key, member in nest.items()}
    if isinstance(nest, list | tuple):
        return type(nest)(mapped(change, member) for member in nest)
    if isinstance(nest, slice):
        return slice(change(nest.start), change(nest.stop), change(nest.step))
    return change(nest)


def wrong_count(stored: int, wanted: int) -> str:
    return f"the file holds {stored} weights for it, but its settings call for {wanted}"


def parse_version(text: str) -> tuple[int, int]:
    found = re.match(r"\s*(\d{1,4})\.(\d{1,4})", text)
    if not found:
        raise damaged(f"{text[:40]!r} is no version of Keras")
    if int(found[1]) not in (2, 3):
        raise SourceError(
            f"The file is from Keras {found[0]}, but tflkit reads Keras 2 and 3. Save it with one of those."
        )
    return int(found[1]), int(found[2])
