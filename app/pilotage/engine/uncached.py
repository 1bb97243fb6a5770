"""Nodes that came with a /filter and were not in the cache, kept for the /bind that names one."""

from collections import OrderedDict
from collections.abc import Collection

from pilotage.model import Node

KEPT_SECONDS = 900.0
MAX_KEPT = 10_000


class UncachedNodes:
    def __init__(self) -> None:
        # By name and oldest first, each with the time until which it is kept.
        self._nodes: OrderedDict[str, tuple[Node, float]] = OrderedDict()

    def get(self, name: str) -> Node | None:
        return self._nodes[name][0] if name in self._nodes else None

    def add(self, nodes: Collection[Node], now: float) -> None:
        for node in nodes:
            self._nodes[node.name] = node, now + KEPT_SECONDS
            self._nodes.move_to_end(node.name)
        self.expire(now)

    def remove(self, name: str) -> None:
        self._nodes.pop(name, None)

    def expire(self, now: float) -> None:
        nodes = self._nodes
        while nodes and (len(nodes) > MAX_KEPT or next(iter(nodes.values()))[1] <= now):
            nodes.popitem(last=False)
