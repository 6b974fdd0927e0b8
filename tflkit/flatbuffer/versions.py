"""Releases of the runtime, and which one a module needs."""

from collections.abc import Iterable

from tflkit.ir import Module

BASELINE = "2.14"
"""The oldest runtime that tflkit's own choices of ops must work on."""

OUTSIDE_BUFFERS_SINCE = "2.14"

_FIRST = "1.5"


def release_key(release: str) -> tuple[int, ...]:
    """Orders releases, so that "2.9" is before "2.14" and the same as "2.9.0"."""
    return (*map(int, release.split(".")), 0, 0)[:3]


def latest(releases: Iterable[str]) -> str:
    """In three parts, as `min_runtime_version` has it."""
    return ".".join(map(str, max(map(release_key, {_FIRST, *releases}))))


def runtime_needed(module: Module) -> str:
    """The first release of the runtime that has every op of the module, in the version that it is used in."""
    return latest(node.version[1] for graph in module.graphs() for node in graph.nodes)
