"""Whether another node would take a running pod, if it alone were made again."""

from collections import deque
from collections.abc import Collection, Iterator

import numpy as np

from pilotage.cluster import Ints, Nodes
from pilotage.engine.engine import Engine
from pilotage.engine.errors import PluginError
from pilotage.insight.audit.filters import Filters
from pilotage.model import Pod

# One node is proof enough, and a filter may take one at a time: so a few are tried before all.
REMEMBERED = 8
SAMPLED = 64


class Elsewhere:
    """`skipped` are the plugins whose failure keeps no pod from a node."""

    def __init__(self, engine: Engine, filters: Filters, skipped: Collection[str]) -> None:
        self._cluster, self._what_if = engine.cluster, engine.what_if
        self._filters, self._skipped = filters, skipped
        self._all = engine.cluster.all_nodes().rows
        self._took_others: deque[int] = deque(maxlen=REMEMBERED)

    def takes(self, pod: Pod) -> bool:
        if pod.owner and pod.owner.kind == "DaemonSet":
            return False
        allowed = self._what_if.gang_domain(pod).copy()
        allowed[self._cluster.nodes[pod.node_name].row] = False
        with self._cluster.without(pod) as pending:
            for rows in self._rounds():
                if left := self._fitting(pending, self._cluster.at(rows[allowed[rows]])):
                    if (row := int(left.rows[0])) not in self._took_others:
                        self._took_others.append(row)
                    return True
        return False

    def _rounds(self) -> Iterator[Ints]:
        if len(self._all) > SAMPLED:
            yield np.array(self._took_others, np.int64)
            yield self._all[np.linspace(0, len(self._all) - 1, SAMPLED, dtype=np.int64)]
        yield self._all

    def _fitting(self, pod: Pod, nodes: Nodes) -> Nodes | None:
        for name in self._filters.names:
            if not nodes:
                break
            found = self._filters.ask(name, pod, nodes)
            if isinstance(found, PluginError):
                if name not in self._skipped:
                    return None
            elif found:
                nodes = nodes.where(~np.logical_or.reduce([each.mask for each in found]))
        return nodes
