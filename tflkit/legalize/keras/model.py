"""Lowering a Keras model to a module with one signature."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tflkit.errors import UsageError, unknown_name
from tflkit.ir import Builder, DType, Graph, Module, Signature, Value
from tflkit.ir.dtypes import FLOAT32, dtype_named, is_float
from tflkit.legalize import interface
from tflkit.legalize.endpoints import DEFAULT_KEY, refined_shape
from tflkit.legalize.failures import MALFORMED, Failure, Problem, failures_among, report
from tflkit.legalize.keras.walker import NO_RULE, Context, Scope, Site, Tensor, policy_name
from tflkit.legalize.operands import Lowered, narrowed, restored
from tflkit.legalize.program import initialize_resources
from tflkit.legalize.request import Request
from tflkit.readers.keras.config import INPUT, declared_shape
from tflkit.readers.keras.records import KerasModel, Layer, Link, damaged
from tflkit.readers.records import DeclaredShape

_MOST_NAMES = 1000


def legalize_keras(model: KerasModel, request: Request) -> Module:
    root = model.root
    if not root.network:
        raise report([Failure(Problem(root.kind, root.name, NO_RULE))])
    for key in request.signatures:
        if key != DEFAULT_KEY:
            raise unknown_name("signature", key, [DEFAULT_KEY])
    declared_inputs, declared_outputs = _named(root.network.inputs), _named(root.network.outputs)
    outputs = {name: _link(root, "output", name, declared_outputs) for name in request.outputs} or declared_outputs
    pinned = {_link(root, "input", name, declared_inputs): name for name in request.constants}
    shapes = {_link(root, "input", name, declared_inputs): name for name in request.inputs}
    inputs = shapes | {link: name for name, link in declared_inputs.items()}
    order = dict.fromkeys([*declared_inputs.values(), *shapes])

    context, graph = Context(model), Graph(DEFAULT_KEY)
    scope = Scope(Site(context, root, root.name))
    with Builder(graph) as builder:
        for link in order:
            if link not in pinned:
                builder.source_name = name = inputs[link]
                dtype, declared = _type_at(model, link)
                shape = refined_shape(name, declared, request.inputs[shapes[link]] if link in shapes else None)
                scope.fed[link] = _fed(interface.add_input(graph, name, dtype, shape), dtype)
        for link, name in pinned.items():
            dtype, declared = _type_at(model, link)
            scope.fed[link] = _fed(interface.pinned_value(name, request.constants[name], dtype, declared), dtype)
        results = scope.tensors(outputs.values())
        if failures := failures_among(results):
            raise report(failures, _MOST_NAMES)
        builder.finish([restored(result.value, result.precision) for result in results if isinstance(result, Tensor)])
    if request.outputs or len(order) > len(declared_inputs):
        asked_for = {inputs[link] for link in shapes}
        graph.inputs = [value for value in graph.inputs if value.users or value.name in asked_for]
    initialize_resources(context.shared, [graph])
    graph.output_names = list(outputs)
    return Module([graph], [Signature.of(DEFAULT_KEY, graph)])


def _named(nest: Any) -> dict[str, Link]:
    """Inputs or outputs in declared order, under their keys or else their layers' names, numbered if those repeat."""
    named: dict[str, Link] = {}
    uses: Counter[str] = Counter()
    for key, link in _keyed(nest, ""):
        name = stem = key or link.layer
        while name in named:
            uses[stem] += 1
            name = f"{stem}_{uses[stem]}"
        named[name] = link
    return named


def _keyed(nest: Any, key: str) -> Iterator[tuple[str, Link]]:
    if isinstance(nest, Link):
        yield key, nest
    elif isinstance(nest, dict):
        for inner_key, member in nest.items():
            yield from _keyed(member, f"{key}_{inner_key}" if key else inner_key)
    else:
        for member in nest:
            yield from _keyed(member, key)


def _link(root: Layer, kind: str, name: str, declared: dict[str, Link]) -> Link:
    """What the user means by a declared name, or by `LAYER` or `LAYER:RESULT`."""
    assert root.network
    if name in declared:
        return declared[name]
    layer, _, result = name.rpartition(":")
    if name in root.parts or not result.isdecimal():
        layer, result = name, "0"
    if layer not in root.parts:
        raise unknown_name(f"{kind} or layer", name, dict.fromkeys([*declared, *root.parts]))
    if len(root.network.calls.get(layer, ())) > 1:
        raise UsageError(f"The layer {layer!r} is used more than once, so it names no one tensor. Choose another.")
    return Link(layer, 0, int(result))


def _type_at(model: KerasModel, link: Link) -> tuple[DType, DeclaredShape]:
    """An inner tensor declares no type, so the part of the model above it is lowered."""
    layer = model.root.parts.get(link.layer)
    if layer is None or layer.kind == INPUT:
        return _declared_type(model.root, link)
    scope = Scope(Site(Context(model), model.root, model.root.name))
    with Builder(scratch := Graph("scratch")):
        for name, source in _named(scope.network.inputs).items():
            dtype, shape = _declared_type(model.root, source)
            scope.fed[source] = _fed(interface.add_input(scratch, name, dtype, shape), dtype)
        [above] = scope.tensors([link])
    if isinstance(above, Failure):
        return FLOAT32, None
    shape = tuple(size if isinstance(size, int) else None for size in above.value.shape)
    return above.value.dtype if above.precision is None else above.precision, shape


def _declared_type(root: Layer, link: Link) -> tuple[DType, DeclaredShape]:
    try:
        config = root.parts[link.layer].config
        shape = declared_shape(config)
        dtype = dtype_named(policy_name(config).replace("mixed_float16", "").replace("mixed_bfloat16", "") or "float32")
        if shape is not None and not all(size is None or (type(size) is int and 0 <= size < 1 << 31) for size in shape):
            raise ValueError(shape)
    except MALFORMED as error:
        raise damaged(f"the type or shape of its input {link.layer!r} is malformed") from error
    if config.get("ragged"):
        raise report([Failure(Problem(INPUT, link.layer, "it is ragged, which TFLite cannot express; pad it instead"))])
    return dtype, None if shape is None else tuple(shape)


def _fed(operand: Lowered, dtype: DType) -> Tensor | Failure:
    if isinstance(operand, Failure):
        return operand
    value = operand if isinstance(operand, Value) else operand.as_tensor()
    return Tensor(narrowed(value), None, dtype if is_float(dtype) else None)
