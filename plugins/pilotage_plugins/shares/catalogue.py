"""Joining the policy's queues with the cluster's, and keeping faulty objects out."""

from collections.abc import Sequence
from dataclasses import replace

from pilotage.framework import ClusterView
from pilotage.model import Selector
from pilotage_plugins.shares.amounts import amount_of
from pilotage_plugins.shares.objects import KINDS, Definition
from pilotage_plugins.shares.settings import MAX_DEPTH, QueueSettings
from pilotage_plugins.shares.tree import Tree

ALL_NODES = Selector.of({})


class Catalogue:
    """`problems` says what is wrong with each faulty object, by its kind and key."""

    def __init__(self, cluster: ClusterView, settings: Sequence[QueueSettings]) -> None:
        self.problems: dict[str, str] = {}
        self._stores = [cluster.objects(kind) for kind in KINDS]
        self._written = [_defined(each) for each in settings]
        self._last_good: dict[str, Definition] = {}
        self.selectors = {ALL_NODES, *(each.pool for each in self._written if not each.parent)}

    @property
    def version(self) -> int:
        return sum(store.version for store in self._stores)

    def tree(self) -> Tree:
        self.problems, found, frozen = {}, self._read(), set()
        fallback = {title: self._last_good.get(title) for title in found}
        current = {title: each for title, each in found.items() if isinstance(each, Definition)}
        for title, each in found.items():
            if problem := each if isinstance(each, str) else _unrooted(each, current):
                self.problems[title] = problem
        good = {t: fallback[t] if t in self.problems else current[t] for t in found}
        self._last_good = {title: each for title, each in good.items() if each}

        names, definitions = {each.name for each in self._written}, list(self._written)
        homes = self._homes()
        renamed: dict[object, str] = {}
        for title, each in self._last_good.items():
            if taken := next(filter(None, map(homes.get, each.namespaces)), ""):
                self.problems[title] = f"its namespace is in the queue {taken} already"
                continue
            name = each.name if each.name not in names else title
            names.add(name)
            homes |= dict.fromkeys(each.namespaces, name)
            renamed[each.mark] = name
            definitions.append(replace(each, name=name))
            frozen |= {name} if title in self.problems else set()
        for i, each in enumerate(definitions):
            if each.mark and each.parent:
                definitions[i] = replace(each, parent=renamed.get((each.mark[0], each.parent), ""))
        return Tree(definitions, frozen)

    def _read(self) -> dict[str, Definition | str]:
        """Oldest first, since the first to name a namespace keeps it."""
        listed = [
            (each.created, f"{kind.plural}.{kind.group}/{each.key}", each)
            for kind, store in zip(KINDS, self._stores, strict=True)
            for each in store.values()
            if not (kind.group == "scheduling.volcano.sh" and each.name == "root")
        ]
        listed.sort(key=lambda each: each[:2])
        return {title: each.definition or each.problem for _, title, each in listed}

    def _homes(self) -> dict[str, str]:
        """The policy's queue of each namespace, in the pool of all nodes."""
        by_name, homes = {each.name: each for each in self._written}, dict[str, str]()
        for each in self._written:
            root = each
            while root.parent:
                root = by_name[root.parent]
            if root.pool == ALL_NODES:
                homes |= dict.fromkeys(each.namespaces, each.name)
        return homes


def _defined(queue: QueueSettings) -> Definition:
    return Definition(
        queue.name,
        queue.parent or "",
        tuple(queue.namespaces),
        pool=Selector.of(queue.node_selector),
        guarantee={name: amount_of(name, each) for name, each in queue.guarantee.items()},
        limit={name: amount_of(name, each) for name, each in queue.limit.items()},
        weight=queue.weight,
    )


def _unrooted(queue: Definition, others: dict[str, Definition]) -> str:
    if not (queue.mark and queue.parent):
        return ""
    by_mark = {each.mark: each for each in others.values()}
    for _ in range(MAX_DEPTH):
        if (parent := by_mark.get((queue.mark[0], queue.parent) if queue.mark else None)) is None:
            return f"the parent {queue.parent} is missing or faulty"
        if not (queue := parent).parent:
            return ""
    return "its parents form a cycle"
