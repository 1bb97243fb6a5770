"""The objects of one kind, by key."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, ValuesView
from typing import Any, TypeVar

from pilotage.model import Object

T = TypeVar("T", bound=Object)


class Store(Mapping[str, T]):
    """`version` grows with every change.

    An optional kind may lack objects because it is `forbidden`, or `undefined` by any CRD.
    """

    def __init__(self) -> None:
        self.objects: dict[str, T] = {}
        self.version = 0
        self.forbidden = self.undefined = False
        self._indexes: dict[Callable[[T], Hashable], dict[Hashable, dict[str, T]]] = {}

    @property
    def readable(self) -> bool:
        return not (self.forbidden or self.undefined)

    def __getitem__(self, key: str) -> T:
        return self.objects[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.objects)

    def __len__(self) -> int:
        return len(self.objects)

    def get(self, key: str, default: Any = None, /) -> T | None:  # type: ignore[override]
        return self.objects.get(key, default)

    def values(self) -> ValuesView[T]:
        return self.objects.values()

    def having(self, read: Callable[[T], Hashable], value: Hashable) -> Collection[T]:
        """The objects for which `read` gives this value. Pass the same function every time."""
        found = self.grouped(read).get(value)
        return found.values() if found else ()

    def grouped(self, read: Callable[[T], Hashable]) -> Mapping[Hashable, Mapping[str, T]]:
        """The objects by what `read` gives, and then by key. Pass the same function every time."""
        if (index := self._indexes.get(read)) is None:
            index = {}
            for key, each in self.objects.items():
                index.setdefault(read(each), {})[key] = each
            self._indexes[read] = index
        return index

    def set(self, key: str, new: T | None) -> None:
        old = self.objects.get(key)
        if new is None:
            del self.objects[key]
        else:
            self.objects[key] = new
        self.version += 1
        for read, index in list(self._indexes.items()):
            try:
                if old is not None:
                    del index[read(old)][key]
                    if not index[read(old)]:
                        del index[read(old)]
                if new is not None:
                    index.setdefault(read(new), {})[key] = new
            except Exception:  # The plugin meets its mistake when it asks for the index again.
                del self._indexes[read]
