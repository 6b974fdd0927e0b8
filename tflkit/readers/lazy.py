"""A mapping that does its work on demand."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any


class LazyMapping[Key, Decoded](Mapping[Key, Decoded]):
    """Has the keys of `sources`, and decodes each value when it is first asked for."""

    def __init__(self, sources: Mapping[Key, Any], decode: Callable[[Any], Decoded]) -> None:
        self._sources = sources
        self._decode = decode
        self._decoded: dict[Key, Decoded] = {}

    def __getitem__(self, key: Key) -> Decoded:
        if key not in self._decoded:
            self._decoded[key] = self._decode(self._sources[key])
        return self._decoded[key]

    def __contains__(self, key: object) -> bool:
        return key in self._sources

    def __iter__(self) -> Iterator[Key]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)
