"""Nodes that were registered again under running pods, and may not have all their labels yet."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pilotage.cluster.node_info import NodeInfo
from pilotage.cluster.placements import Placements
from pilotage.model import Node, Pod, Selector

# How long whatever labels the nodes may take to do so again.
RELABEL_SECONDS = 600.0
# Timestamps have whole seconds, and may come from different API servers.
_SKEW_SECONDS = 2


class _Return(NamedTuple):
    """`seen` says whether the labels that the node had before are known."""

    until: float
    seen: bool


class Returns:
    def __init__(self, placements: Placements) -> None:
        self.now: Callable[[], float] = time.time
        self.by_name: dict[str, _Return] = {}
        self._placements = placements

    def register(self, node: Node) -> None:
        """Add a node that the API server has just shown."""
        before = self._placements.absent.get(node.name)
        if before and before.pods and before.known:
            seen = node.name not in self.by_name or self.by_name[node.name].seen
            self.by_name[node.name] = _Return(self.now() + RELABEL_SECONDS, seen)
            self._placements.remember_labels(before, before.counted.labels)
        self._placements.set_node(node.name, node)
        for pod in before.pods if before else ():
            self.note_pod(pod)

    def note_pod(self, pod: Pod) -> None:
        """After a restart, all that shows a return is a pod that was there before its Node."""
        info = self._placements.nodes.get(pod.node_name)
        if info and 0 < (pod.scheduled or pod.created) < info.node.created - _SKEW_SECONDS:
            until = info.node.created + RELABEL_SECONDS
            if until > self.now():
                self.by_name.setdefault(info.name, _Return(until, seen=False))

    def rows_in(self, selector: Selector) -> Iterator[int]:
        """The rows of those that would match, if the labels that they lack came back."""
        for name, each in self.by_name.items():
            info = self._find(name)
            if info and info.pods and _may_match(selector, info, each.seen):
                yield info.row

    def expire(self) -> None:
        for name, each in list(self.by_name.items()):
            if each.until <= self.now() and name not in self._placements.absent:
                del self.by_name[name]
                if info := self._find(name):
                    self._placements.remember_labels(info, {})

    def _find(self, name: str) -> NodeInfo | None:
        return self._placements.nodes.get(name) or self._placements.absent.get(name)


def _may_match(selector: Selector, info: NodeInfo, seen: bool) -> bool:
    labels = info.counted.labels
    judged = (each for each in selector.requirements if seen or each.key in labels)
    return Selector(tuple(judged)).matches(labels)
