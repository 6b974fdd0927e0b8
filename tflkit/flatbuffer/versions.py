"""Releases of the runtime, and which one a module needs."""

from collections.abc import Iterable
from contextlib import suppress

from tflkit.ir import Module, Node
from tflkit.ops.arrivals import ARRIVALS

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


def release_needed(node: Node) -> str:
    """The first release that has the node's version of its op, and whose kernel gets the node right."""
    release = node.version[1]
    if arrivals := ARRIVALS.get(node.op.name):
        with suppress(LookupError, ValueError):  # an opaque node may have any inputs and results
            later = [arrival for arrival, needs_it in arrivals.items() if needs_it(node)]
            return max([release, *later], key=release_key) if later else release
    return release


def runtime_needed(module: Module) -> str:
    """The first release of the runtime that runs every node of the module."""
    return latest(release_needed(node) for graph in module.graphs() for node in graph.nodes)
