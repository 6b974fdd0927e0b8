"""The part of a model that the user asks for, and in what shapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from tflkit.files import PathLike
from tflkit.readers.records import DeclaredShape

type Plugin = PathLike | ModuleType | Callable[..., Any]
"""A Python file or a module with rules in it, or one such rule."""


@dataclass(frozen=True)
class Request:
    signatures: Sequence[str] = ()
    inputs: Mapping[str, DeclaredShape] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    constants: Mapping[str, Any] = field(default_factory=dict)
    plugins: Sequence[Plugin] = ()
    custom_ops: Sequence[str] = ()
