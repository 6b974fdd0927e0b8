"""Limits on inlining. A few functions that each call the next one twice stand for billions of nodes."""

from collections.abc import Iterator, Mapping

from tflkit.errors import SourceError
from tflkit.readers.records import Function, Record

DEEPEST_CALL = 64
MOST_RECORDS = 2_000_000  # counted after inlining

_NAMING_FUNCTIONS = ("f", "cond", "body", "then_branch", "else_branch", "branches")


def too_deep(name: str) -> SourceError:
    return SourceError(f"Calls nest more than {DEEPEST_CALL} deep at {name!r}, as in recursion. Use a loop instead.")


def too_large() -> SourceError:
    return SourceError(
        f"The model has more than {MOST_RECORDS:,} nodes once its calls are inlined. Use a loop instead."
    )


class InlinedSizes:
    """Counts the records that a function stands for, without lowering any."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._functions = functions
        self._sizes: dict[str, int] = {}

    def of(self, name: str, depth: int = 0) -> int:
        """Raises if the function is past a limit."""
        if name not in self._sizes:
            if depth > DEEPEST_CALL:
                raise too_deep(name)
            records = self._functions[name].records
            callees = [callee for record in records.values() for callee in self._callees(record)]
            self._sizes[name] = len(records) + sum(self.of(callee, depth + 1) for callee in callees)
        if self._sizes[name] > MOST_RECORDS:
            raise too_large()
        return self._sizes[name]

    def _callees(self, record: Record) -> Iterator[str]:
        for named in (record.attrs[key] for key in _NAMING_FUNCTIONS if key in record.attrs):
            names = named if isinstance(named, tuple) else [named]
            yield from (name for name in names if isinstance(name, str) and name in self._functions)
