"""The tree of queues, built from the policy's and the cluster's definitions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from pilotage.model import Selector
from pilotage_plugins.shares.amounts import Amounts
from pilotage_plugins.shares.objects import Definition

# A pod's namespace, and the queue that it names, if any.
Origin = tuple[str, tuple[str, str] | None]


@dataclass(slots=True)
class Held:
    """`total` is what pods hold, claims included. The others are parts of it."""

    total: Counter[str] = field(default_factory=Counter)
    leaving: Counter[str] = field(default_factory=Counter)
    claimed: Counter[str] = field(default_factory=Counter)
    not_preemptible: Counter[str] = field(default_factory=Counter)
    # How many pods there are of each priority.
    priorities: Counter[int] = field(default_factory=Counter)

    def staying(self, resource: str) -> int:
        return self.total[resource] - self.leaving[resource]

    def add(self, other: "Held") -> None:
        for name in self.__slots__:
            getattr(self, name).update(getattr(other, name))


@dataclass(eq=False)
class Queue:
    """Pods are in leaves. A parent has an `implicit` one for its own, with what is left to it.

    `path` runs from the queue itself up to its root. A `frozen` queue has a faulty object: nobody
    is evicted for it or from it.
    """

    definition: Definition
    name: str
    pool: "Pool"
    guarantee: dict[str, int]
    limit: Amounts
    frozen: bool = False
    implicit: bool = False
    path: tuple["Queue", ...] = ()
    children: list["Queue"] = field(default_factory=list)
    held: Held = field(default_factory=Held)


@dataclass(eq=False)
class Pool:
    """`shared` are the resources that its queues name. `outside` is held by pods in no queue."""

    selector: Selector
    roots: list[Queue] = field(default_factory=list)
    shared: dict[str, None] = field(default_factory=dict)
    guaranteed: set[str] = field(default_factory=set)
    outside: Held = field(default_factory=Held)


class Tree:
    """The definitions have unique names and known parents, with no cycle."""

    def __init__(self, definitions: Sequence[Definition], frozen: Iterable[str] = ()) -> None:
        self.pools: dict[Selector, Pool] = {}
        self.queues: list[Queue] = []
        self._by_namespace: dict[str, list[Queue]] = {}
        self._by_mark: dict[tuple[str, str], Queue] = {}
        self._frozen, self._children = set(frozen), dict[str, list[Definition]]()
        for each in definitions:
            self._children.setdefault(each.parent, []).append(each)
        for each in self._children.get("", ()):
            pool = self.pools.setdefault(each.pool, Pool(each.pool))
            pool.roots.append(self._grow(each, pool, ()))

    def leaves_of(self, origin: Origin) -> list[Queue]:
        """One for each pool at most. A namespace's queue goes before one that the pod names."""
        leaves = self._by_namespace.get(origin[0], [])
        named = self._by_mark.get(origin[1]) if origin[1] else None
        return (
            [*leaves, named] if named and all(q.pool is not named.pool for q in leaves) else leaves
        )

    def _grow(self, definition: Definition, pool: Pool, above: tuple[Queue, ...]) -> Queue:
        frozen = definition.name in self._frozen or any(each.frozen for each in above)
        guarantee = dict(definition.guarantee)
        queue = leaf = Queue(definition, definition.name, pool, guarantee, definition.limit, frozen)
        queue.path = (queue, *above)
        self.queues.append(queue)
        pool.shared |= dict.fromkeys((*guarantee, *definition.limit))
        pool.guaranteed.update(name for name, amount in guarantee.items() if amount)
        if below := self._children.get(definition.name):
            queue.children = [self._grow(each, pool, queue.path) for each in below]
            promised = sum_of(each.guarantee for each in queue.children)
            queue.guarantee = {**promised, **guarantee}
            rest = {r: each - promised[r] for r, each in guarantee.items() if each > promised[r]}
            own = replace(definition, weight=1)
            leaf = Queue(own, queue.name, pool, rest, {}, frozen, implicit=True)
            leaf.path = (leaf, *queue.path)
            queue.children.append(leaf)
        for namespace in set(definition.namespaces):
            self._by_namespace.setdefault(namespace, []).append(leaf)
        if definition.mark:
            self._by_mark[definition.mark] = leaf
        return queue


def sum_of(amounts: Iterable[Amounts]) -> dict[str, int]:
    """A resource that is missing from the result reads as 0."""
    total: Counter[str] = Counter()
    for each in amounts:
        total.update(each)
    return total


def apart(queue: Queue, other: Queue) -> Iterator[Queue]:
    """The queue and its parents, up to where its path meets the other's."""
    return (each for each in queue.path if each not in other.path)
