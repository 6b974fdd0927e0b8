"""Adding nodes to a graph. Ops find the builder in the context, so that rules read as plain tensor code."""

from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from tflkit.errors import ConversionError
from tflkit.ir import dims
from tflkit.ir import graph as graphs
from tflkit.ir.dims import Dim
from tflkit.ir.folding import Recipe, fold_constants, fold_sizes
from tflkit.ir.types import Type
from tflkit.ir.values import ABSENT, NOTATION, Const, Operand, Sizes, Value, as_value

if TYPE_CHECKING:
    from tflkit.ir.graph import Graph, Node
    from tflkit.ir.op import Op

MOST_ELEMENTS = 1 << 34  # of one tensor

_current: ContextVar[Builder] = ContextVar("builder")


def current() -> Builder:
    return _current.get()


def note(text: str) -> None:
    """Tell the user something in the conversion's summary."""
    current().graph.notes.append(text)


class UnavailableSize(ConversionError):
    """No tensor that is ready at this point of the graph has a size that was asked for."""


class Builder:
    """Infers and folds each op as it is added. Use it as a context manager.

    With a `parent`, it builds a branch or a loop body, and each outer tensor used there becomes one more input.
    """

    def __init__(self, graph: Graph, parent: Builder | None = None) -> None:
        self.graph = graph
        self.parent = parent
        self.source_name: str = parent.source_name if parent else ""  # given to new nodes
        self.captures: dict[Value, Value] = {}  # outer tensors, and the inputs that stand for them
        self.created: list[Node] = []
        self._anchor: Node | None = None
        self._folding = True
        self._witnesses: dict[Dim, tuple[Value, int]] = {}
        self._computed_sizes: dict[Hashable, Value] = {}

    def __enter__(self) -> Builder:
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Build here for a while, even from inside a graph that this one encloses."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def move_to(self, anchor: Node) -> None:
        """Build a stand-in for `anchor` from now on: new nodes take its name and its place in the order."""
        self._anchor, self.source_name = anchor, anchor.name
        self.created, self._witnesses, self._computed_sizes = [], {}, {}

    @contextmanager
    def verbatim(self) -> Iterator[None]:
        """Add nodes just as asked, folding nothing."""
        before, self._folding = self._folding, False
        try:
            yield
        finally:
            self._folding = before

    def add(
        self,
        op: Op,
        operands: Sequence[Operand | None],
        options: Mapping[str, Any],
        *,
        types: Sequence[Type] | None = None,
        like: Node | None = None,
    ) -> Sequence[Value]:
        """Apply `op`. `types` takes the place of its type rule; `like` is a node whose quantization carries over."""
        inputs = _as_values(op, operands)
        options = {name: option for name, option in {**op.defaults, **options}.items() if option is not None}
        if types is None:
            types = _infer(op, inputs, options)
        if like:
            pairs = zip(types, like.outputs, strict=True)
            types = [Type(old.dtype, new.shape, old.quantization) if old.quantization else new for new, old in pairs]
        known = None
        if self._folding and op.infer and not op.stateful:
            recipe = Recipe(op, inputs, options)
            if folded := _empty_results(types) or fold_constants(recipe, types):
                return folded
            known = fold_sizes(recipe, types)
            if known and any(dims.is_unwieldy(element) for array in known for element in array.flat):
                known = None
            if known and not any(element is None for array in known for element in array.flat):
                return [as_value(array, type.dtype) for array, type in zip(known, types, strict=True)]
        # A layer that absorbs its neighbours is still known by its own name.
        name = like.name if like and op.weight_axis is not None else self.source_name
        node = self._add_node(op, [self.tensor(value) for value in inputs], options, types, name)
        for value, array in zip(node.outputs, known or (), strict=False):
            value.known = array
        return node.outputs

    def finish(self, outputs: Sequence[Value]) -> None:
        """Name the graph's results, and drop what they do not need."""
        self.graph.set_outputs([self.tensor(value) for value in outputs])
        self.graph.remove_dead(self.graph.nodes)

    def tensor(self, value: Value) -> Value:
        """`value` in a form that a node of this graph can read."""
        if value.graph is self.graph:
            return value
        if isinstance(value, Sizes):
            key = (value.type, *value.entries())
            if key not in self._computed_sizes:
                self._computed_sizes[key] = self._computed(value)
            return self._computed_sizes[key]
        if value.graph is None:
            return value
        assert self.parent, f"{value} belongs to another graph"
        outer = self.parent.tensor(value)
        if outer not in self.captures:
            self.captures[outer] = self.graph.add_input(outer.type, outer.name)
            self.captures[outer].known = outer.known
        return self.captures[outer]

    def witness(self, size: Dim) -> tuple[Value, int] | None:
        """An early tensor and axis that have this size. Asking a late one for its shape would split a delegate."""
        found = _find_size(size, self.graph.inputs)
        found = found or (self._anchor and _find_size(size, _ancestors(self._anchor))) or self._witnesses.get(size)
        return found or (self.parent.witness(size) if self.parent else None)

    def _computed(self, sizes: Sizes) -> Value:
        """A loop's bound is worked out before the loop. A shape is not, or kernels could not plan ahead."""
        if self.parent and sizes.rank == 0:
            with suppress(UnavailableSize), self.parent.resumed():
                return self.tensor(self.parent.tensor(sizes))
        with self.verbatim():
            return NOTATION["sizes"](sizes)

    def _add_node(
        self, op: Op, inputs: list[Value], options: Mapping[str, Any], types: Sequence[Type], name: str
    ) -> Node:
        position = self._anchor.position if self._anchor else len(self.graph.nodes)
        node = graphs.Node(op, inputs, options, name, position)
        node.outputs = tuple([Value(type, name, self.graph, node) for type in types])
        self.graph.nodes[node] = None
        self.created.append(node)
        for value in node.outputs:
            for axis, size in enumerate(value.type.shape):
                if isinstance(size, Dim) and size not in self._witnesses:
                    self._witnesses[size] = (value, axis)
        return node


def _as_values(op: Op, operands: Sequence[Operand | None]) -> list[Value]:
    """Plain data among the data inputs takes the type of the tensors there."""
    values = []
    for index, operand in enumerate(operands):
        if not isinstance(operand, Value):
            peers = operands[op.data] if index in range(len(operands))[op.data] else ()
            dtype = next((peer.dtype for peer in peers if isinstance(peer, Value)), None)
            operand = ABSENT if operand is None else as_value(operand, dtype)
        values.append(operand)
    return values


def _infer(op: Op, inputs: Sequence[Value], options: Mapping[str, Any]) -> Sequence[Type]:
    assert op.infer, f"{op.name} has no type rule"
    hash(tuple(options.values()))  # passes will, and here the error falls on the rule that let a list through
    start = dims.mark()
    types = op.infer(*inputs, **{name: option for name, option in options.items() if name in op.parameters})
    types = [types] if isinstance(types, Type) else types
    if dims.mark() == start + 1:
        return list(map(_bounded, types))
    # A new unknown can be learnt at run time only as a whole size of the result, and not as a term of one.
    return [
        _bounded(type.with_shape(dims.unknown() if dims.depends_on_newer(size, start) else size for size in type.shape))
        for type in types
    ]


def _bounded(type: Type) -> Type:
    """Refuse an absurd shape, and forget the arithmetic behind a size once there is too much of it."""
    if not isinstance(type.dtype, np.dtype):
        raise ConversionError(f"{type.dtype!r} is no element type")
    elements = 1
    for size in type.shape:
        if isinstance(size, Dim):
            if dims.is_unwieldy(size):
                type = type.with_shape(dims.unknown() if other == size else other for other in type.shape)
        elif size < 0 or isinstance(size, float):
            raise ConversionError(f"its result would be {type}, which is no shape")
        else:
            elements *= size or 1
    if elements > MOST_ELEMENTS:
        raise ConversionError(f"its result would be {type}, past the limit of {MOST_ELEMENTS:,} elements")
    return type


def _empty_results(types: Sequence[Type]) -> list[Value] | None:
    """Results without elements need no kernel, and many kernels cannot cope with them."""
    if all(0 in type.shape and Value(type).is_static for type in types):
        return [Const(np.empty(Value(type).static_shape, type.dtype), "", type.quantization) for type in types]
    return None


def _find_size(size: Dim, values: Sequence[Value] | Iterator[Value]) -> tuple[Value, int] | None:
    return next(((value, value.shape.index(size)) for value in values if size in value.shape), None)


def _ancestors(node: Node) -> Iterator[Value]:
    """The tensors that `node` depends on, nearest first."""
    pending, seen = deque(node.inputs), set(node.inputs)
    while pending:
        value = pending.popleft()
        yield value
        unseen = [parent for parent in value.inputs if parent not in seen]
        pending.extend(unseen)
        seen.update(unseen)
