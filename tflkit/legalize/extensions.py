"""The rules that plug-ins and custom ops add for the length of one conversion."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from tflkit.errors import ConversionError, listing
from tflkit.ir import Builder, Graph, Value, builder, dims
from tflkit.legalize.custom_ops import custom_op, declared_results, require_float32
from tflkit.legalize.failures import Blocked, failures_among
from tflkit.legalize.keras import rules as keras_rules
from tflkit.legalize.operands import Lowered, narrowed
from tflkit.legalize.plugins import Claim, Kind, call_rule, load_plugins
from tflkit.legalize.request import Request
from tflkit.legalize.rules import OVERRIDES, Rule, own_rules_for
from tflkit.legalize.walker import Site
from tflkit.readers.records import Function

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_TRACED_NAME = re.compile(r"__inference_(.+?)_\d+(?:_frozen_\d+)?")

type _Lowering = Callable[[Site, Sequence[Value], Mapping[str, Any]], Sequence[Value]]


class Extensions:
    def __init__(self, request: Request) -> None:
        self._lowerings: dict[Kind, dict[str, _Lowering]] = {"op": {}, "function": {}}
        self._layer_rules: dict[str, keras_rules.Rule] = {}
        self._passed_over: list[str] = []
        self._used: set[str] = set()
        for claim, rule in load_plugins(request.plugins).items():
            if claim.kind == "layer":
                self._layer_rules[claim.name] = self._layer_rule(claim, rule)
            elif claim.replace or not own_rules_for(claim.name):
                self._lowerings[claim.kind][claim.name] = partial(_run_plugin, rule)
            else:
                self._passed_over.append(claim.name)
        for name in map(str.strip, request.custom_ops):
            for table in self._lowerings.values():
                table[name] = partial(_keep, name)

    @contextmanager
    def applied(self) -> Iterator[None]:
        rules: dict[str, dict[type, Rule]] = {
            name: {Value: Rule(self._lower_op, ("site",), writes=False, lazy=False)} for name in self._lowerings["op"]
        }
        rules.update(
            (name, {object: Rule(self._lower_call, ("f", "site"), writes=False, lazy=True)}) for name in _CALLS
        )
        with OVERRIDES.applied(rules), keras_rules.OVERRIDES.applied(self._layer_rules):
            yield

    def notes(self) -> Iterator[str]:
        if self._passed_over:
            yield f"Kept tflkit's own rule for {listing(self._passed_over)}; a plug-in overrides with replace=True."
        if unused := set(self._layer_rules).union(*self._lowerings.values()) - self._used:
            yield f"The converted part of the model has nothing named {listing(sorted(unused))}."

    def _layer_rule(self, claim: Claim, rule: Callable[..., Any]) -> keras_rules.Rule:
        def lower(*inputs: Any, site: Any, mask: Any = None, **named: Any) -> Sequence[Value]:
            self._used.add(claim.name)
            weights = {name: site.weight(name) for name in site.layer.weights}
            settings = {**site.layer.config, **named, "weights": weights, "mask": mask}
            return list(map(narrowed, call_rule(rule, inputs, settings)))

        spec = inspect.getfullargspec(rule)
        settings = ("site", "mask", *spec.kwonlyargs)
        return keras_rules.Rule(
            lower, tuple(spec.args) or ("inputs",), settings, frozenset("*"), False, claim.keeps_mask
        )

    def _lower_op(self, *inputs: Value, site: Site) -> Sequence[Value]:
        op, attributes = site.record.op, site.record.attrs
        if op not in self._lowerings["op"]:
            raise ConversionError("it is made of an op that a plug-in or --custom-op has taken over")
        self._used.add(op)
        declaration = site.context.program.declarations.get(op)
        attributes = {**(declaration.defaults if declaration else {}), **attributes}
        public = {name: value for name, value in attributes.items() if not name.startswith("_")}
        return self._lowerings["op"][op](site, list(map(narrowed, inputs)), public)

    def _lower_call(self, *arguments: Lowered, f: str, site: Site) -> Sequence[Lowered]:
        function = site.function(f)
        name = next((name for name in _names_of(function) if name in self._lowerings["function"]), None)
        if name is None:
            return site.call(f, arguments)
        self._used.add(name)
        if failures := failures_among(arguments):
            raise Blocked(failures)
        inputs = [narrowed(x if isinstance(x, Value) else x.as_tensor()) for x in arguments]
        return self._lowerings["function"][name](site, inputs, function.implements.attrs if function.implements else {})


def _names_of(function: Function) -> Iterator[str]:
    if function.implements:
        yield function.implements.name
    yield function.name
    if traced := _TRACED_NAME.fullmatch(function.name):
        yield traced[1]


def _run_plugin(
    rule: Callable[..., Any], site: Site, inputs: Sequence[Value], attributes: Mapping[str, Any]
) -> Sequence[Value]:
    results = call_rule(rule, inputs, attributes)
    for result, recorded in zip(results, site.record.attrs.get("_output_shapes", ()), strict=False):
        if recorded is not None and not _fits(result, recorded):
            raise ConversionError(f"the rule {rule.__name__} gave {result.type}, but the model has {list(recorded)}")
    return list(map(narrowed, results))


def _fits(x: Value, shape: Sequence[int | None]) -> bool:
    pairs = zip(x.shape, shape, strict=False)
    return x.rank == len(shape) and all(size is None or dims.may_equal(own, size) for own, size in pairs)


def _keep(name: str, site: Site, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> Sequence[Value]:
    require_float32([*attributes.values(), *(site.record.attrs.get(types) for types in ("Tin", "Tout"))])
    declaration = site.context.program.declarations.get(site.record.op)
    if lowered := _trial(site, inputs):
        shapes = ([size if isinstance(size, int) else None for size in x.shape] for x in lowered)
        return custom_op(name, inputs, zip((x.dtype for x in lowered), shapes, strict=True), attributes)
    return custom_op(name, inputs, declared_results(site.record, declaration), attributes)


def _trial(site: Site, inputs: Sequence[Value]) -> Sequence[Value]:
    """The results of tflkit's own lowering, if it has one: they know more of their shapes than the model records."""
    with OVERRIDES.applied({}), Builder(Graph("trial"), builder.current()):
        try:
            results = site.lower(site.record.op, inputs, site.record.attrs)
        except ConversionError, Blocked:
            return ()
    tensors = [result for result in results if isinstance(result, Value)]
    return tensors if len(tensors) == len(results) else ()
