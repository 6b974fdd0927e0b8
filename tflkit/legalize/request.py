"""The part of a model that the user asks for, and in what shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tflkit.readers.records import DeclaredShape


@dataclass(frozen=True)
class Request:
    signatures: Sequence[str] = ()
    inputs: Mapping[str, DeclaredShape] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    constants: Mapping[str, Any] = field(default_factory=dict)
