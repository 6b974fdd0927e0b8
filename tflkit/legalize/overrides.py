"""Rules that come before tflkit's own for a while."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar


class Overrides[Entry]:
    """A table that is empty outside `applied`, and in every other thread."""

    def __init__(self) -> None:
        self._table: ContextVar[Mapping[str, Entry]] = ContextVar("overrides")

    def get(self, name: str) -> Entry | None:
        return self._table.get({}).get(name)

    @contextmanager
    def applied(self, table: Mapping[str, Entry]) -> Iterator[None]:
        token = self._table.set(table)
        try:
            yield
        finally:
            self._table.reset(token)
