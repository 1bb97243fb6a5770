"""Where claims that wait for their pod can get a volume: one that exists, or a new one."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter, itemgetter

import numpy as np

from pilotage.framework import ClusterView, Ints, Mask, NodeInfo, Nodes
from pilotage.model import Selector
from pilotage.model.selectors import NodeTerms
from pilotage.model.storage import (
    STORAGE_CAPACITY,
    STORAGE_CLASS,
    VOLUME,
    Volume,
    VolumeClaim,
)
from pilotage.model.storage_pools import pools_for


def _offered_to(volume: Volume) -> tuple[str, str]:
    return volume.storage_class, volume.claim_key


class VolumeMatcher:
    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._version = -1
        self._rows: dict[NodeTerms | None, Ints] = {}

    def reach(self, terms: NodeTerms | None) -> Mask:
        """The column of the nodes that can use a volume with this node affinity."""
        if terms is None:
            return self._cluster.matching(Selector())
        # A volume is matched against a node's labels alone, so a term's names do not count.
        if any(term.names and not term.labels.requirements for term in terms):
            return self._cluster.matching(Selector())
        return self._cluster.matching_any(term._replace(names=()) for term in terms)

    def match(self, claims: list[VolumeClaim]) -> tuple[list[Volume], list[Ints]]:
        """Some volumes, and for each claim a column of the one it gets there, or -1.

        Each claim in turn takes the smallest that is left, so pass the smallest claims first.
        """
        numbers: dict[str, int] = {}
        volumes: list[Volume] = []
        columns: list[Ints] = []
        for claim in claims:
            column = np.full(len(self.reach(None)), -1)
            for volume in self._suitable(claim, spare=len(claims)):
                if (number := numbers.setdefault(volume.name, len(volumes))) == len(volumes):
                    volumes.append(volume)
                rows = self._rows_of(volume.node_terms)
                free = column[rows] < 0
                for earlier in columns:
                    free &= earlier[rows] != number
                column[rows[free]] = number
            columns.append(column)
        return volumes, columns

    def provision(self, claim: VolumeClaim, nodes: Nodes, besides: Ints) -> tuple[Mask, Mask]:
        """Where the claim's class can make a volume at all, and where it has the space.

        `besides` is what the pod's other claims take of that class on each node.
        """
        everywhere = np.ones(len(nodes), np.bool_)
        storage = self._cluster.objects(STORAGE_CLASS)[claim.storage_class]
        if storage.provisioner in ("", "kubernetes.io/no-provisioner"):
            return ~everywhere, everywhere
        allowed = nodes.pick(self.reach(storage.topologies))
        if (pools := pools_for(claim, self._cluster.objects)) is None:
            return allowed, everywhere
        space = np.full(len(self.reach(None)), -1, np.int64)
        for pool, left in pools:
            rows = self._rows_of(pool.node_terms)
            space[rows] = np.maximum(space[rows], left)
        return allowed, nodes.pick(space) - besides >= claim.size

    def from_metered_pool(
        self, claim: VolumeClaim, node: NodeInfo, taken: Counter[str]
    ) -> Volume | None:
        """A new volume from the node's emptiest pool. `taken` is what each has just given."""
        reached = [
            (left - taken[pool.key], pool)
            for pool, left in pools_for(claim, self._cluster.objects) or ()
            if pool.metered and pool.nodes.matches(node.labels)
        ]
        if not reached:
            return None
        _, pool = max(reached, key=itemgetter(0))
        storage = self._cluster.objects(STORAGE_CLASS)[claim.storage_class]
        return storage.new_volume(claim, pool.node_terms, pool.key)

    def _suitable(self, claim: VolumeClaim, spare: int) -> Iterable[Volume]:
        def offered(key: str) -> list[Volume]:
            return [
                volume
                for volume in self._cluster.objects(VOLUME).having(
                    _offered_to, (claim.storage_class, key)
                )
                if volume.size >= claim.size
                and volume.volume_mode == claim.volume_mode
                and volume.attributes_class == claim.attributes_class
                and not volume.terminating
            ]

        if kept := [volume for volume in offered(claim.key) if volume.claim_uid in ("", claim.uid)]:
            return kept[:1]
        # Of the volumes that reach the same nodes, only as many as there are claims can matter.
        taken: dict[NodeTerms | None, int] = {}
        suitable = []
        for volume in sorted(offered(""), key=attrgetter("size", "name")):
            if (
                volume.phase == "Available"
                and claim.access_modes <= volume.access_modes
                and claim.selector.matches(volume.labels)
                and taken.get(volume.node_terms, 0) < spare
            ):
                taken[volume.node_terms] = taken.get(volume.node_terms, 0) + 1
                suitable.append(volume)
        return suitable

    def _rows_of(self, terms: NodeTerms | None) -> Ints:
        sources = len(self._cluster.objects(VOLUME)) + len(self._cluster.objects(STORAGE_CAPACITY))
        outgrown = len(self._rows) > sources
        if self._version != self._cluster.nodes_version or outgrown:
            self._version, self._rows = self._cluster.nodes_version, {}
        if (rows := self._rows.get(terms)) is None:
            rows = self._rows[terms] = np.flatnonzero(self.reach(terms))
        return rows
