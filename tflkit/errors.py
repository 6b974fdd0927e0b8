"""The errors that tflkit raises. Each message names the cause and the way out."""

from collections.abc import Iterable, Sequence
from typing import Any


class TflkitError(Exception):
    """Base of every error that tflkit raises on purpose."""


class SourceError(TflkitError):
    """A model file is missing, damaged or not what it should be."""


class UsageError(TflkitError):
    """An option is malformed, or does not fit the model."""


class ConversionError(TflkitError):
    """The model is sound, but builtins cannot compute what it computes."""

    problems: Sequence[Any] = ()  # where nodes of the source are to blame, each with its `op`, `node` and `reason`


class RunError(TflkitError):
    """The runtime could not load or run a model."""


class OutputError(TflkitError):
    """A result could not be written."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a mistyped name: it lists the near matches, or else the first few choices."""
    from difflib import get_close_matches

    choices = sorted(known)
    by_folded_case = {choice.casefold(): choice for choice in choices}
    if near := [by_folded_case[match] for match in get_close_matches(name.casefold(), by_folded_case, n=5)]:
        return UsageError(f"There is no {kind} named {name!r}. Did you mean {' or '.join(map(repr, near))}?")
    return UsageError(f"There is no {kind} named {name!r}. The choices are: {listing(choices) or 'none'}.")


def listing(names: Iterable[str], most: int = 10) -> str:
    """Quote the first few names and count the rest."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")
