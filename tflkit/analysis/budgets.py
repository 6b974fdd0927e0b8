"""Limits that a model must keep to, and holding one file to them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tflkit.analysis.baselines import read_baseline
from tflkit.analysis.difference import Change, byte_changes, layer_changes
from tflkit.analysis.inspection import Inspection, OpUse, inspect_records
from tflkit.analysis.interface import interface_changes
from tflkit.analysis.quantities import (
    Growth,
    bytes_text,
    parse_count,
    parse_growth,
    parse_release,
    parse_size,
    share_text,
)
from tflkit.errors import UsageError, unknown_name
from tflkit.flatbuffer.options import member_names
from tflkit.flatbuffer.parser import parse_file
from tflkit.flatbuffer.records import ModelRecord
from tflkit.flatbuffer.versions import release_key
from tflkit.generated import tflite

_MOST_CAUSES = 5
_CUSTOM_PREFIXES = ("custom:", "flex", "tflite_")


class Budget(NamedTuple):
    """To add a setting, give it a field here, a parser in `_PARSERS` and a rule in `_RULES`."""

    max_size: int | None = None
    max_compressed_size: int | None = None
    max_arena: int | None = None
    max_macs: int | None = None
    baseline: str | None = None
    max_growth: Growth | None = None
    same_interface: bool | None = None
    forbid_ops: Sequence[str] | None = None
    runtime: str | None = None
    target: str | None = None
    allow_fallback: Sequence[str] | None = None

    @staticmethod
    def of(settings: Mapping[str, Any]) -> Budget:
        """From settings as people type them."""
        return Budget(**{name: _PARSERS[name](name.replace("_", "-"), given) for name, given in settings.items()})


class Finding(NamedTuple):
    """The outcome of one rule."""

    rule: str
    passed: bool
    message: str
    actual: int | None = None
    limit: int | None = None
    causes: Sequence[str] = ()  # of a failure: the layers that grew, say


class ModelCheck(NamedTuple):
    path: str
    size: int
    baseline_size: int | None
    findings: Sequence[Finding]

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)


class Subject(NamedTuple):
    """What the rules look at."""

    budget: Budget
    model: ModelRecord
    new: Inspection
    old: Inspection | None


def check_file(path: Path, budget: Budget) -> ModelCheck:
    rules = {name: rule for name, rule in _RULES.items() if getattr(budget, name) is not None}
    if not rules:
        raise UsageError(f"{str(path)!r} has no budget. Give one, such as --max-size 2MB, or list it in tflkit.toml.")
    if budget.baseline is None and (budget.max_growth or budget.same_interface):
        raise UsageError("max-growth and same-interface need a baseline: an older file, or a Git revision.")
    if budget.allow_fallback and budget.target is None:
        raise UsageError("allow-fallback needs a target, as in --target gpu.")
    model = parse_file(path)
    baseline = None if budget.baseline is None else read_baseline(budget.baseline, path)
    new = inspect_records(model, compressed=budget.max_compressed_size is not None, target=budget.target)
    subject = Subject(budget, model, new, inspect_records(baseline) if baseline else None)
    findings = [rule(subject, getattr(budget, name)) for name, rule in rules.items()]
    findings = [finding._replace(causes=()) if finding.passed else finding for finding in findings]
    return ModelCheck(str(path), new.size, subject.old.size if subject.old else None, findings)


def _max_size(subject: Subject, limit: int) -> Finding:
    return _at_most("max-size", "the file has {}", subject.new.size, limit, _size_causes(subject))


def _max_compressed_size(subject: Subject, limit: int) -> Finding:
    size = subject.new.compressed_size or 0
    return _at_most("max-compressed-size", "the file compresses to {}", size, limit, _size_causes(subject))


def _max_arena(subject: Subject, limit: int) -> Finding:
    causes = [f"the peak is at {step.layer} ({step.op})" for step in subject.new.peak_steps]
    if subject.new.placement and (arena := subject.new.placement.arena):
        finding = _at_most("max-arena", "the arena takes {}", arena.total, limit, [f"in all, {arena}", *_few(causes)])
        unknown = "" if arena.is_complete else ", not counting what its custom ops need"
        return finding._replace(message=finding.message + unknown)
    return _at_most("max-arena", "activations peak at {}", subject.new.peak_memory, limit, _few(causes))


def _max_macs(subject: Subject, limit: int) -> Finding:
    def spell(count: int) -> str:
        return f"{count:,}"

    causes = _grown(layer_changes(subject.old, subject.new, "macs"), spell) if subject.old else []
    dearest = sorted((layer for layer in subject.new.layers if layer.macs), key=lambda layer: -layer.macs)
    causes = causes or [f"{layer.name} takes {layer.macs:,}" for layer in dearest[:_MOST_CAUSES]]
    return _at_most("max-macs", "a run takes {} multiply-accumulates", subject.new.macs, limit, _few(causes), spell)


def _max_growth(subject: Subject, limit: Growth) -> Finding:
    if not subject.old:
        return _without_baseline("max-growth", subject)
    growth = subject.new.size - subject.old.size
    claim = f"the file changed by {'+' if growth > 0 else ''}{{}} ({share_text(growth, subject.old.size, '+')})"
    return _at_most("max-growth", claim, growth, limit.allowed(subject.old.size), _size_causes(subject))


def _same_interface(subject: Subject, _: bool) -> Finding:
    if not subject.old:
        return _without_baseline("same-interface", subject)
    changes = interface_changes(subject.old.signatures, subject.new.signatures)
    message = f"the inputs and outputs {'differ from' if changes else 'are'} those of {subject.old.path}"
    return Finding("same-interface", not changes, message, causes=changes)


def _forbid_ops(subject: Subject, names: Sequence[str]) -> Finding:
    found = {use.op: None for name in names for use in _uses_named(name, subject.new.ops)}
    causes = [f"{step.op} at {step.layer}" for step in subject.new.steps if step.op in found]
    message = f"the model uses {', '.join(found)}" if found else f"the model uses none of {', '.join(names)}"
    return Finding("forbid-ops", not found, message, causes=_few(causes))


def _runtime(subject: Subject, release: str) -> Finding:
    needed = subject.new.runtime
    causes = [
        f"{use.op} version {use.version} " + (f"needs {use.since}" if use.since else "is in no known release")
        for use in subject.new.ops
        if not use.is_custom and (not use.since or release_key(use.since) > release_key(release))
    ]
    passed = needed is not None and release_key(needed) <= release_key(release)
    message = (
        f"the file needs runtime {needed or '(unknown)'}, and {'may need' if passed else 'must load on'} {release}"
    )
    other_cause = "its min_runtime_version says so, or its weights are stored outside the FlatBuffer"
    return Finding("runtime", passed, message, causes=causes or [other_cause])


def _target(subject: Subject, _: str) -> Finding:
    placement, allowed = subject.new.placement, subject.budget.allow_fallback or ()
    assert placement
    names = [name for name in allowed if name.casefold() != "all"]
    excused = {use.op for name in names for use in _uses_named(name, subject.new.ops)}
    customs = {use.op for use in subject.new.ops if use.is_custom}  # the application may bring kernels for these
    causes = [
        f"{op} at {layer}: {reason}"
        for op, layer, reason, fatal in (*placement.faults, *placement.fallbacks)
        if (fatal and op not in customs) or (op not in excused and len(names) == len(allowed))
    ]
    return Finding("target", not causes, placement.summary, causes=_few(causes))


def _at_most(
    rule: str, claim: str, actual: int, limit: int, causes: Sequence[str], spell: Callable[[int], str] = bytes_text
) -> Finding:
    verdict = "within" if actual <= limit else f"{spell(actual - limit)} over"
    message = f"{claim.format(spell(actual))}, {verdict} the limit of {spell(limit)}"
    return Finding(rule, actual <= limit, message, actual, limit, causes)


def _without_baseline(rule: str, subject: Subject) -> Finding:
    return Finding(rule, True, f"the model is new: {subject.budget.baseline} has none at this path")


def _size_causes(subject: Subject) -> list[str]:
    if subject.old:
        parts = [change for change in byte_changes(subject.old, subject.new) if change.name != "weights"]
        parts = [change._replace(name=f"({change.name.replace('_', ' ')})") for change in parts]
        if grown := _grown([*layer_changes(subject.old, subject.new), *parts], bytes_text):
            return _few(grown)
    return [f"{layer.name} has {bytes_text(layer.weight_bytes)}" for layer in subject.new.layers[:_MOST_CAUSES]]


def _grown(changes: Sequence[Change], spell: Callable[[int], str]) -> list[str]:
    return [
        f"{change.name} grew by {spell(change.growth)}, to {spell(change.new)}"
        if change.old
        else f"{change.name} is new, with {spell(change.new)}"
        for change in sorted(changes, key=lambda change: -change.growth)
        if change.growth > 0
    ]


def _few(causes: Sequence[str]) -> list[str]:
    rest = len(causes) - _MOST_CAUSES
    return [*causes[:_MOST_CAUSES], f"and {rest:,} more"] if rest > 0 else list(causes)


def _uses_named(name: str, uses: Sequence[OpUse]) -> Iterator[OpUse]:
    """A name that could never match is an error, since it would otherwise pass for ever."""
    wanted = _letters(name.casefold().removeprefix("custom:"))
    builtins = member_names(tflite.BuiltinOperator).values()
    is_known = wanted in map(_letters, [*builtins, *(use.op for use in uses)])
    if not is_known and not name.casefold().startswith(_CUSTOM_PREFIXES):
        raise UsageError(f"{unknown_name('builtin op', name, builtins)} For a custom op, write custom:NAME.")
    for use in uses:
        kinds = ["custom", "flex" if use.op.startswith("Flex") else ""] if use.is_custom else []
        if use.uses and wanted in (_letters(use.op), *kinds):
            yield use


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _parse_flag(setting: str, given: object) -> bool | None:
    if str(given).strip().lower() not in ("true", "false"):
        raise UsageError(f"{setting} is {given!r}, but should be true or false.")
    return str(given).strip().lower() == "true" or None


def _parse_text(setting: str, given: object) -> str:
    if not isinstance(given, str | Path) or not str(given).strip():
        raise UsageError(f"{setting} is {given!r}, but should be a name. In a CI job, a variable may be unset.")
    return str(given).strip()


def _parse_target(setting: str, given: object) -> str:
    from tflkit.targets import target_named

    return target_named(_parse_text(setting, given)).name


def _parse_names(setting: str, given: object) -> list[str] | None:
    entries = given if isinstance(given, list | tuple | set | frozenset) else [given]
    return [
        name.strip() for entry in entries for name in _parse_text(setting, entry).split(",") if name.strip()
    ] or None


_PARSERS: dict[str, Callable[[str, object], Any]] = {
    "max_size": parse_size,
    "max_compressed_size": parse_size,
    "max_arena": parse_size,
    "max_macs": parse_count,
    "baseline": _parse_text,
    "max_growth": parse_growth,
    "same_interface": _parse_flag,
    "forbid_ops": _parse_names,
    "runtime": parse_release,
    "target": _parse_target,
    "allow_fallback": _parse_names,
}

_RULES: dict[str, Callable[[Subject, Any], Finding]] = {
    "max_size": _max_size,
    "max_compressed_size": _max_compressed_size,
    "max_arena": _max_arena,
    "max_macs": _max_macs,
    "max_growth": _max_growth,
    "same_interface": _same_interface,
    "forbid_ops": _forbid_ops,
    "runtime": _runtime,
    "target": _target,
}
