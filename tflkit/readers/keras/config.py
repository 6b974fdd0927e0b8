"""The JSON that describes a model, in the dialects of Keras 2 and Keras 3."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tflkit.errors import SourceError
from tflkit.ir.dtypes import dtype_named
from tflkit.readers.keras.records import Call, Layer, Link, Network, damaged, leaves, mapped
from tflkit.readers.keras.roles import roles_of

DEEPEST_MODEL = 32
MOST_CALLS = 1_000_000  # counted after nested models are inlined
INPUT = "InputLayer"

_MODELS = ("Functional", "Model", "Sequential")
_KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow", "tensorflow_model_optimization")
_SHAPE_KEYS = ("batch_shape", "batch_input_shape")
_WRAPPED = ("layer", "backward_layer", "cell")
_LISTED = {"StackedRNNCells": "cells", "Pipeline": "layers"}
# Layers whose config does not say whether they are trainable.
_TERSE_LAYERS = (INPUT, *_MODELS, "Pipeline", "Discretization", "SpatialDropout", "Random")
_CONSTANT = "_CONSTANT_VALUE"  # what Keras 2 writes for the layer of an argument that is no tensor

# What a file raises whose JSON is well formed, but not laid out as Keras writes it.
_MALFORMED = (AttributeError, LookupError, OverflowError, TypeError, ValueError)


def read_config(text: str | bytes, version: tuple[int, int]) -> Layer:
    try:
        root = read_layer(json.loads(text, object_hook=_decoded), version)
        for layer in root.walk():
            roles_of(layer)  # the readers of weights rely on the settings that this reads
    except RecursionError:
        raise _too_deep() from None
    except _MALFORMED as error:
        raise damaged(f"its description of the model is malformed ({type(error).__name__}: {error})") from error
    if _inlined_size(root) > MOST_CALLS:
        raise SourceError(f"The model has more than {MOST_CALLS:,} layers once its inner models are inlined.")
    return root


def _inlined_size(layer: Layer) -> int:
    uses = {name: len(calls) for name, calls in layer.network.calls.items()} if layer.network else {}
    return 1 + sum(uses.get(name, 1) * _inlined_size(part) for name, part in layer.parts.items())


def _require_shallow(nest: Any, depth: int = 0) -> None:
    """Later code recurses over the arguments of a call."""
    if depth > DEEPEST_MODEL:
        raise _too_deep()
    for member in nest.values() if isinstance(nest, dict) else nest if isinstance(nest, list | tuple) else ():
        _require_shallow(member, depth + 1)


def _too_deep() -> SourceError:
    return SourceError(f"The model nests more than {DEEPEST_MODEL} deep. Flatten it, or export a SavedModel.")


def _decoded(entry: dict[str, Any]) -> Any:
    """Restore the values that JSON has no notation for. Code, such as that of a Lambda, stays text."""
    kind = entry.get("class_name")
    if kind is None:
        return (
            slice(entry["start"], entry["stop"], entry["step"]) if entry.keys() == {"start", "stop", "step"} else entry
        )
    config = entry.get("config", entry)
    match kind:
        case "__tuple__":
            return tuple(entry["items"] if "items" in entry else config["value"])
        case "TensorShape":
            return entry["items"]
        case "__ellipsis__":
            return ...
        case "__slice__":
            return config
        case "__bytes__":
            return config["value"]
        case "__numpy__" | "__tensor__":
            return np.array(config["value"], dtype_named(config["dtype"]))
        case "__keras_tensor__":
            return _link(config["keras_history"])
    return entry


def read_layer(entry: Mapping[str, Any], version: tuple[int, int], depth: int = 0) -> Layer:
    if depth > DEEPEST_MODEL:
        raise _too_deep()
    kind, config = str(entry["class_name"]), entry.get("config") or {}
    config = {"layers": config} if isinstance(config, list) else dict(config)  # a Sequential before Keras 2.2.3
    layer = Layer(str(entry.get("name") or config.get("name") or kind), kind, _origin(entry, config, version), config)
    if layer.origin != "layer":
        return layer
    if kind in _MODELS:
        entries = config.pop("layers")
        members = [read_layer(member, version, depth + 1) for member in entries]
        if kind == "Sequential":
            _chain(layer, members, (entry.get("build_config") or {}).get("input_shape"))
        else:
            _wire(layer, members, [member["inbound_nodes"] for member in entries], version)
    elif kind in _LISTED:
        listed = enumerate(config.pop(_LISTED[kind]))
        layer.parts = {str(index): read_layer(member, version, depth + 1) for index, member in listed}
    else:
        layer.parts = {role: read_layer(config.pop(role), version, depth + 1) for role in _WRAPPED if config.get(role)}
        if kind == "Bidirectional" and "backward_layer" not in layer.parts:
            if any(part.kind == kind for part in layer.parts["layer"].walk()):  # each level would double the work
                raise damaged("one Bidirectional layer wraps another")
            backward = layer.parts["backward_layer"] = read_layer(entry["config"]["layer"], version, depth + 1)
            backward.config["go_backwards"] = not backward.config.get("go_backwards")
    return layer


def _origin(
    entry: Mapping[str, Any], config: Mapping[str, Any], version: tuple[int, int]
) -> Literal["layer", "op", "custom"]:
    if "module" in entry:
        module = entry["module"] or ""
        if module.partition(".")[0] not in _KERAS_PACKAGES:
            return "custom"
        return "op" if module.startswith(("keras.src.ops", "keras.ops", "keras.src.activations")) else "layer"
    # An HDF5 file names no modules. Unlike a layer, an op cannot be frozen.
    is_op = version >= (3, 0) and "trainable" not in config and not entry["class_name"].startswith(_TERSE_LAYERS)
    return "op" if is_op else "layer"


def _chain(model: Layer, members: list[Layer], built_shape: Any) -> None:
    """Wire a Sequential model, and give it the input layer that it may leave implicit."""
    if not members or members[0].kind != INPUT:
        first = members[0] if members else model
        declaring = next((layer for layer in first.walk() if any(map(layer.config.get, _SHAPE_KEYS))), None)
        config = (
            dict(declaring.config)
            if declaring
            else {"batch_shape": model.config.get("build_input_shape") or built_shape}
        )
        members.insert(0, Layer(f"{first.name}_input", INPUT, "layer", config))
    _adopt(model, members)
    links = [Link(member.name) for member in members]
    calls = {member.name: [Call([link], {})] for member, link in zip(members[1:], links, strict=False)}
    model.network = Network(calls, links[0], links[-1])


def _wire(model: Layer, members: list[Layer], nodes: Sequence[Sequence[Any]], version: tuple[int, int]) -> None:
    _adopt(model, members)
    _require_shallow([nodes, model.config["input_layers"], model.config["output_layers"]])
    calls = {member.name: [_call(node, model) for node in own] for member, own in zip(members, nodes, strict=True)}
    inputs, outputs = (_linked(model.config.pop(side), model) for side in ("input_layers", "output_layers"))

    # A nested model may count its own graph as call 0. Keras 3 does that for outputs alone.
    if version >= (3, 0):
        first_call = {member.name: 1 for member in members if member.network and member.kind != "Sequential"}
    else:
        links = [leaf for leaf in leaves([*calls.values(), outputs]) if isinstance(leaf, Link)]
        from_zero = {link.layer for link in links if link.call == 0}
        first_call = {member.name: 1 for member in members if member.network and member.name not in from_zero}

    def renumbered(leaf: Any) -> Any:
        if isinstance(leaf, Link) and leaf.layer in first_call:
            return Link(leaf.layer, max(leaf.call - 1, 0), leaf.result)
        return leaf

    if first_call and version < (3, 0):
        calls = {name: [Call(*mapped(renumbered, [*call])) for call in own] for name, own in calls.items()}
    model.network = Network(calls, inputs, mapped(renumbered, outputs))
    if not all(isinstance(leaf, Link) for leaf in leaves([inputs, outputs])):
        raise damaged(f"an input or output of {model.name!r} is none of its layers")


def _adopt(model: Layer, members: Sequence[Layer]) -> None:
    model.parts = {member.name: member for member in members}
    if len(model.parts) != len(members):
        raise damaged(f"two layers of {model.name!r} have the same name")


def _call(node: Any, model: Layer) -> Call:
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        return Call(list(node["args"]), dict(node["kwargs"]))
    # Keras 2 lists the tensors of the first argument, and repeats all other arguments with each.
    kwargs: dict[str, Any] = {}

    def first_argument(nest: Any) -> Any:
        if isinstance(nest, dict):
            return {key: first_argument(member) for key, member in nest.items()}
        if not isinstance(nest[0], str):
            return [first_argument(member) for member in nest]
        kwargs.update(*nest[3:])
        return nest[2] if nest[0] == _CONSTANT else _link(nest[:3])

    first = first_argument(node)
    return Call([first[0] if isinstance(first, list) and len(first) == 1 else first], _linked(kwargs, model))


def _linked(nest: Any, model: Layer) -> Any:
    """Make links of the triples that name a layer."""
    match nest:
        case [str(name), int(), int()] if name in model.parts:
            return _link(nest)
        case list() | tuple():
            return type(nest)(_linked(member, model) for member in nest)
        case dict():
            return {key: _linked(member, model) for key, member in nest.items()}
        case slice():
            return slice(*_linked([nest.start, nest.stop, nest.step], model))
    return nest


def _link(history: Sequence[Any]) -> Link:
    name, call, result = history
    if min(call, result) < 0:
        raise ValueError(f"a negative index in {history}")
    return Link(str(name), int(call), int(result))


def declared_shape(config: Mapping[str, Any]) -> Any:
    """The shape that an input layer declares, with its batch size."""
    return next((config[key] for key in _SHAPE_KEYS if config.get(key) is not None), None)
