"""Reading shapes and values as people type them."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

_UNKNOWN_SIZES = {"?", "-1", "none", "null"}


def expanded(path: str | Path) -> Path:
    """Unlike `Path.expanduser`, it takes a `~` that names no home folder for part of the name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def named_shapes(arguments: Iterable[str]) -> dict[str, list[int | None] | None]:
    """From `NAME` or `NAME=1,224,224,3`."""
    shapes: dict[str, list[int | None] | None] = {}
    for argument in arguments:
        name, equals, shape = argument.rpartition("=")
        shapes[(name if equals else shape).strip()] = _shape(shape) if equals else None
    return shapes


def named_values(arguments: Iterable[str]) -> dict[str, Any]:
    """From `NAME=VALUE`, where the value is a number, true or false, a list in brackets, or else text."""
    values = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not equals:
            raise click.BadParameter(f"{argument!r} should be NAME=VALUE, as in keep_prob=1.0", param_hint="--const")
        values[name.strip()] = _value(text.strip())
    return values


def _shape(text: str) -> list[int | None]:
    sizes = [size for size in re.split(r"[\s,x×]+", text.lower().strip("[]() ")) if size]  # noqa: RUF001
    if not all(size.isdecimal() or size in _UNKNOWN_SIZES for size in sizes):
        raise click.BadParameter(f"{text!r} should be a shape, as in 1,224,224,3 or ?,128", param_hint="--input")
    return [int(size) if size.isdecimal() else None for size in sizes]


def _value(text: str) -> Any:
    for parse in (lambda text: json.loads(text if text.startswith('"') else text.lower()), float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text
