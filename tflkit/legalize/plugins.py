"""Loading plug-ins, and calling the user's code so that whatever goes wrong in it is one clear message."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

from tflkit.errors import ConversionError, TflkitError, UsageError
from tflkit.files import user_path
from tflkit.ir import Value
from tflkit.legalize.request import Plugin

type Kind = Literal["op", "function", "layer"]

_CLAIMS = "_tflkit_claims"


class Claim(NamedTuple):
    """What a function of a plug-in says that it lowers."""

    kind: Kind
    name: str
    replace: bool = True
    keeps_mask: bool = False


def add_claims[Function: Callable[..., Any]](function: Function, claims: Sequence[Claim]) -> Function:
    setattr(function, _CLAIMS, (*getattr(function, _CLAIMS, ()), *claims))
    return function


def load_plugins(plugins: Iterable[Plugin]) -> dict[Claim, Callable[..., Any]]:
    found: dict[Claim, Callable[..., Any]] = {}
    owners: dict[tuple[Kind, str], Callable[..., Any]] = {}
    for plugin in dict.fromkeys(plugins):
        for function in _rules_in(plugin):
            for claim in getattr(function, _CLAIMS):
                if owners.setdefault((claim.kind, claim.name), function) is not function:
                    raise UsageError(f"The plug-ins have two rules for the {claim.kind} {claim.name!r}. Remove one.")
                found[claim] = function
    return found


def call_rule(rule: Callable[..., Any], inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Value]:
    """Give the rule the attributes that it names, or all of them if it has `**attributes`."""
    spec = inspect.getfullargspec(rule)
    named = {*spec.kwonlyargs, *spec.args[len(inputs) :]}
    keywords = {name: attributes[name] for name in attributes if spec.varkw or name in named}
    file = inspect.unwrap(rule).__code__.co_filename
    try:
        returned = rule(*inputs, **keywords)
    except (Exception, SystemExit) as error:
        raise ConversionError(f"the plug-in {_describe(error, file)}") from error
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    if not all(isinstance(result, Value) for result in results):
        raise ConversionError(f"the rule {rule.__name__} in {file} should return tensors, but gave {returned!r:.80}")
    return results


def _rules_in(plugin: Plugin) -> Iterator[Callable[..., Any]]:
    source = _run(user_path(plugin)) if isinstance(plugin, str | os.PathLike) else plugin
    members = vars(source).values() if isinstance(source, ModuleType) else [source]
    rules = [member for member in members if inspect.isfunction(member) and hasattr(member, _CLAIMS)]
    if not rules:
        name = getattr(plugin, "__name__", plugin)
        raise UsageError(f"The plug-in {name} has no rule. Mark top-level functions with `@tflkit.plugin.lowers(...)`.")
    return iter(rules)


def _run(path: Path) -> ModuleType:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UsageError(f"The plug-in {path} cannot be read: {error.strerror}. Name a Python file.") from error
    module = ModuleType(f"tflkit_plugin_{id(source)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # `dataclass` looks for it there
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise UsageError(f"The plug-in {_describe(error, str(path))}.") from error
    finally:
        del sys.modules[module.__name__]
    return module


def _describe(error: BaseException, file: str) -> str:
    """The error, with the last line of the plug-in that ran."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    reason = str(error)
    if isinstance(error, SyntaxError) and error.filename == file:
        lines, reason = [error.lineno], error.msg
    place = f" at line {lines[-1]}" if lines else ""
    kind = "" if isinstance(error, TflkitError) else f"{type(error).__name__}: "
    return f"{file} failed{place}: {kind}{reason.rstrip('.')}"
