"""Running the rules over the layers of a model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tflkit import emit
from tflkit.errors import ConversionError, listing
from tflkit.ir import Const, DType, Value, builder
from tflkit.ir.dtypes import FLOAT32, STRING, dtype_named
from tflkit.legalize import walker
from tflkit.legalize.failures import MALFORMED, Blocked, Failure, Problem, failures_among
from tflkit.legalize.keras.activations import activation_from
from tflkit.legalize.keras.borrowing import empty_context
from tflkit.legalize.keras.rules import Rule, rule_for
from tflkit.legalize.operands import narrowed
from tflkit.readers.keras.config import declared_shape, read_layer
from tflkit.readers.keras.records import KerasModel, Layer, Link, damaged, leaves, mapped

NO_RULE = (
    "no rule lowers this layer, and its code is never run; lower it yourself with --plugin, "
    "or export a SavedModel from Keras and convert that"
)

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_ACTIVATION_LAYERS = ("Activation", "ELU", "LeakyReLU", "ReLU", "Softmax", "ThresholdedReLU")
_TENSORFLOW_OPS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
_FIRST_ARGUMENTS = ("inputs", "sequences", "data", "x")
_BOOKKEEPING = {"name", "trainable", "dtype", "batch_input_shape", "autocast", "seed", "rng_type", "training", "mask"}
_ONLY_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint")


@dataclass(eq=False)
class Tensor:
    """A value with what Keras tracks beside it."""

    value: Value
    mask: Value | None = None
    precision: DType | None = None  # the type in Keras, if it is a float; here every float is float32


@dataclass
class Context:
    """What all the scopes of one conversion share."""

    model: KerasModel
    weights: dict[tuple[Layer, str], Value] = field(default_factory=dict)
    shared: walker.Context = field(default_factory=empty_context)  # holds the variables of stateful layers


class Site(NamedTuple):
    """The use of a layer that a rule is lowering."""

    context: Context
    layer: Layer
    name: str
    training: bool = False
    inputs: Sequence[Tensor] = ()

    def saved_before(self, major: int, minor: int = 0) -> bool:
        """Layers change between versions, above all in how they treat masks. A model means what its own Keras did."""
        return self.context.model.version < (major, minor)

    def weight(self, role: str) -> Value:
        key = (self.layer, role)
        if key not in self.context.weights:
            self.context.weights[key] = narrowed(Const(self.layer.weights[role], f"{self.name}/{role}"))
        return self.context.weights[key]

    def optional_weight(self, role: str) -> Value | None:
        return self.weight(role) if role in self.layer.weights else None

    def activation(self, setting: Any) -> Callable[[Value], Value]:
        if isinstance(setting, dict) and setting.get("class_name") in _ACTIVATION_LAYERS:
            layer = read_layer(setting, self.context.model.version)
            return lambda x: self._replace(layer=layer).apply(x)[0].value
        return activation_from(setting, self.context.model.version)

    def finish(self, y: Value, activation: Any, channel_axis: int = -1) -> Value:
        """Add the bias, if there is one, and activate."""
        if bias := self.optional_weight("bias"):
            y = y + (bias if bias.rank > 1 else emit.along(bias, channel_axis, y.rank))
        return self.activation(activation)(y)

    def part(self, role: str) -> Site:
        inner = self.layer.parts[role]
        return self._replace(layer=inner, name=f"{self.name}/{inner.name}")

    def apply(self, *args: Any, **kwargs: Any) -> list[Tensor]:
        """Lower this layer as part of another. Arguments may hold `Value`s or `Tensor`s."""
        results = lower_call(self, *mapped(_as_tensor, [args, kwargs]))
        if isinstance(results, Failure):
            raise Blocked([results])
        return results


class Scope:
    """One use of a model."""

    def __init__(self, site: Site, prefix: str = "") -> None:
        assert site.layer.network
        self.site = site
        self.network = site.layer.network
        self.prefix = prefix
        self.fed: dict[Link, Tensor | Failure] = {}
        self._results: dict[tuple[str, int], list[Tensor] | Failure] = {}

    def tensors(self, links: Iterable[Link]) -> list[Tensor | Failure]:
        """Layers run in the order that Keras runs them in, since one may take the mask off a tensor that others use."""
        for name, calls in self.network.calls.items():
            if calls and Link(name) not in self.fed:
                self._run(Link(name))
        return [self._tensor(link) for link in links]

    def _tensor(self, link: Link) -> Tensor | Failure:
        if link in self.fed:
            return self.fed[link]
        if (link.layer, link.call) not in self._results:
            self._run(link)
        results = self._results[link.layer, link.call]
        if isinstance(results, Failure):
            return results
        if link.result >= len(results):
            raise damaged(f"{link.layer!r} has no result {link.result}")
        return results[link.result]

    def _run(self, wanted: Link) -> None:
        """Lower a call, after all that it waits for."""
        pending, entered = [(wanted.layer, wanted.call)], set()
        while pending:
            name, index = key = pending[-1]
            if key in self._results:
                pending.pop()
                continue
            if index >= len(self.network.calls.get(name, ())):
                raise damaged(f"it refers to a use of {name!r} that it does not hold")
            arguments = [*self.network.calls[name][index]]
            links: list[Any] = []
            mapped(links.append, arguments)
            needs = [(link.layer, link.call) for link in links if isinstance(link, Link) and link not in self.fed]
            if waiting := [need for need in needs if need not in self._results]:
                if key in entered:
                    raise damaged(f"its layers form a cycle through {name!r}")
                entered.add(key)
                pending.extend(reversed(waiting))
                continue
            args, kwargs = mapped(lambda leaf: self._tensor(leaf) if isinstance(leaf, Link) else leaf, arguments)
            site = self.site._replace(layer=self.site.layer.parts[name], name=self.prefix + name)
            self._results[key] = lower_call(site, args, kwargs)


def lower_call(site: Site, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor] | Failure:
    """The results of one use of a layer, in the order that Keras numbers them."""
    layer, kwargs = site.layer, dict(kwargs)
    if kwargs.get("training") is not None:
        site = site._replace(training=bool(kwargs["training"]))
    args = args or [kwargs.pop(name) for name in _FIRST_ARGUMENTS if name in kwargs]
    arguments: list[Any] = []
    mapped(arguments.append, [args, kwargs])
    causes, problem = failures_among(arguments), None
    outer_name, builder.current().source_name = builder.current().source_name, site.name
    try:
        if layer.network:
            return _inline(site, args[0], kwargs.get("mask"))
        if not causes and (rule := rule_for(layer)):
            return _apply(rule, site, args, kwargs)
        causes += _without_rules(site)
    except Blocked as blocked:
        causes += blocked.failures
    except ConversionError as error:
        problem = Problem(layer.kind, site.name, str(error), error)
    except MALFORMED as error:
        problem = Problem(layer.kind, site.name, f"its inputs or settings do not fit it ({error})", error)
    finally:
        builder.current().source_name = outer_name
    return Failure(problem, causes)


def _without_rules(site: Site) -> list[Failure]:
    """Those among a layer and its parts that could not be lowered whatever their inputs, so that one report has all."""
    found = []
    if not site.layer.network and site.layer.kind != "InputLayer" and not rule_for(site.layer):
        found.append(Failure(Problem(site.layer.kind, site.name, NO_RULE)))
    return found + [failure for role in site.layer.parts for failure in _without_rules(site.part(role))]


def _inline(site: Site, given: Any, masks: Any) -> list[Tensor]:
    scope = Scope(site, f"{site.name}/")
    inputs = leaves(scope.network.inputs)
    if isinstance(given, dict) and not isinstance(scope.network.inputs, dict):
        given = [given[link.layer] for link in inputs]
    masks = leaves(masks) if masks is not None else [None] * len(inputs)
    for link, tensor, mask in zip(inputs, leaves(given), masks, strict=True):
        if isinstance(tensor, Tensor):
            tensor = _fitted(tensor, site.layer.parts[link.layer])
            tensor = replace(tensor, mask=mask.value) if isinstance(mask, Tensor) else tensor
        scope.fed[link] = mask if isinstance(mask, Failure) else tensor
    results = scope.tensors(leaves(scope.network.outputs))
    if failures := failures_among(results):
        raise Blocked(failures)
    return [result for result in results if isinstance(result, Tensor)]


def _fitted(tensor: Tensor, declaration: Layer) -> Tensor:
    """A model casts what it is given, and adds or drops a last axis of size 1, to match its input layer."""
    value, shape = tensor.value, declared_shape(declaration.config)
    if shape and len(shape) == value.rank + 1 and shape[-1] == 1:
        value = emit.expand_dims(value, -1)
    elif shape and len(shape) == value.rank - 1 and value.shape[-1] == 1:
        value = emit.squeeze(value, -1)
    if shape and (declared := policy_name(declaration.config)):
        value = emit.cast(value, FLOAT32 if "float" in declared else dtype_named(declared))
    return tensor if value is tensor.value else replace(tensor, value=value)


def _apply(rule: Rule, site: Site, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    layer, policy = site.layer, policy_name(site.layer.config)
    if "_from_" in policy:
        raise ConversionError(f"Keras has quantized it ({policy}); save the float model, and use --quantize")
    if layer.defect:
        raise ConversionError(layer.defect)
    site = site._replace(inputs=_tensors_in([args, kwargs]))
    named = {name: kwargs.pop(name) for name in rule.tensors[len(args) :] if name in kwargs}
    arguments = mapped(_value_of, kwargs)
    settings = {**layer.config, **arguments}
    if "*" not in rule.ignores:
        refuse_unknown(settings, [*rule.ignores, *rule.settings])
    settings |= {"site": site, "arguments": arguments}
    for key, argument in _mask_sources(site, dict(zip(rule.tensors, args, strict=False)) | named).items():
        if key in rule.settings and all(mask is None for mask in leaves(settings.get(key))):
            settings[key] = mapped(_mask_of, argument)

    def operand(leaf: Any) -> Any:
        value = _value_of(leaf)
        is_number = isinstance(value, Value) and value.dtype != STRING
        return emit.cast(value, FLOAT32) if rule.floating and is_number else value

    keywords = {name: settings[name] for name in rule.settings if name in settings}
    results = rule.lower(*mapped(operand, args), **mapped(operand, named), **keywords)
    return [_result(result, site, rule.keeps_mask, _precision(site, policy)) for result in leaves(results)]


def _mask_sources(site: Site, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The argument whose mask each parameter gets. Keras 3 fills in `mask` only if there can be no doubt which."""
    with_tensors = [argument for argument in arguments.values() if _tensors_in(argument)]
    sources = {f"{name}_mask": argument for name, argument in arguments.items()}
    if with_tensors and (site.saved_before(3) or len(with_tensors) == 1):
        sources["mask"] = with_tensors[0]
    return sources


def _precision(site: Site, policy: str) -> DType:
    """A layer computes in the type of its policy, and an op in that of its operands."""
    name = policy.removeprefix("mixed_")
    if name in _FLOATS and site.layer.origin != "op" and site.layer.kind not in _TENSORFLOW_OPS:
        return dtype_named(name)
    precisions = [tensor.precision for tensor in site.inputs if tensor.precision is not None]
    return max(precisions, key=lambda dtype: dtype.itemsize, default=FLOAT32)


def _result(result: Tensor | Value, site: Site, keeps_mask: bool, precision: DType) -> Tensor:
    source = site.inputs[0] if keeps_mask else None
    if source and result is source.value and source.precision == precision:
        return source  # as in Keras, where what befalls the mask of one befalls that of the other
    tensor = result if isinstance(result, Tensor) else Tensor(result, source.mask if source else None)
    if tensor.value.is_float and tensor.precision is None:
        return Tensor(tensor.value, tensor.mask, precision)
    return tensor


def _tensors_in(nest: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(nest) if isinstance(leaf, Tensor)]


def refuse_unknown(settings: Mapping[str, Any], known: Iterable[str]) -> None:
    others = settings.keys() - _BOOKKEEPING - set(known)
    unknown = [key for key in others if settings[key] is not None and not key.endswith(_ONLY_FOR_TRAINING)]
    if unknown:
        raise ConversionError(
            f"tflkit does not know its setting {listing(sorted(unknown))}, which may change the result; "
            "export a SavedModel from Keras and convert that"
        )


def policy_name(config: Mapping[str, Any]) -> str:
    """A layer's element type or mixed-precision policy, or "" if it names none."""
    policy = config.get("dtype")
    if isinstance(policy, dict):
        settings = policy.get("config") or {}
        policy = (
            f"{settings['mode']}_from_{settings.get('source_name')}" if "mode" in settings else settings.get("name")
        )
    return str(policy or "")


def _as_tensor(leaf: Any) -> Any:
    return Tensor(leaf) if isinstance(leaf, Value) else leaf


def _value_of(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return narrowed(Const(leaf))
    return leaf.value if isinstance(leaf, Tensor) else leaf


def _mask_of(leaf: Any) -> Value | None:
    return leaf.mask if isinstance(leaf, Tensor) else None
