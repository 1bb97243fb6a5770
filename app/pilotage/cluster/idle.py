"""A cache for indexes that are built on demand, and dropped when nobody asks for them."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class IdleCache(Generic[K, V]):
    def __init__(self, limit: int, on_drop: Callable[[V], None] | None = None) -> None:
        self.entries: dict[K, V] = {}
        self._used: set[K] = set()
        self._limit = limit
        self._on_drop = on_drop

    def get(self, key: K, build: Callable[[], V]) -> V:
        value = self.entries.get(key)
        if value is None:
            if len(self.entries) >= self._limit:
                self.drop(next(iter(self.entries)))
            value = self.entries[key] = build()
        self._used.add(key)
        return value

    def drop(self, key: K) -> None:
        self._used.discard(key)
        value = self.entries.pop(key, None)
        if value is not None and self._on_drop:
            self._on_drop(value)

    def sweep(self) -> None:
        """Drop what has not been asked for since the last sweep."""
        for key in self.entries.keys() - self._used:
            self.drop(key)
        self._used.clear()

    def clear(self) -> None:
        for key in list(self.entries):
            self.drop(key)
