"""Graphs are many long-lived objects that refer to each other, which is the worst case for Python's collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MOST_UNCOLLECTED = 50_000

_uncollected = 0  # objects that were made while the collector was paused


@contextmanager
def collector_paused() -> Iterator[None]:
    """It would search a growing graph again and again, and add a third to the time."""
    global _uncollected
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        _uncollected += gc.get_count()[0]
        gc.enable()


def collect_earlier_graphs() -> None:
    """Left to itself, the collector would wait until they came to a quarter of all the objects in the process."""
    global _uncollected
    if _uncollected > _MOST_UNCOLLECTED and gc.isenabled():
        _uncollected = 0
        gc.collect()
