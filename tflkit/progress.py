"""How long work tells its caller how far it is."""

from collections.abc import Callable, Iterable
from typing import Any

type Progress = Callable[[Iterable[Any], str], Iterable[Any]]
"""Wraps the steps of a long stage, given its title, as `tqdm` does."""


def silently(steps: Iterable[Any], title: str) -> Iterable[Any]:
    return steps
