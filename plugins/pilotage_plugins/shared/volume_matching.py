"""Where claims that wait for their pod can get a volume: one that exists, or a new one."""

from collections.abc import Iterable
from operator import attrgetter

import numpy as np

from pilotage.framework import ClusterView, Ints, Mask, Nodes
from pilotage.model import Selector
from pilotage.model.selectors import NodeTerms
from pilotage.model.storage import (
    CSI_DRIVER,
    STORAGE_CAPACITY,
    STORAGE_CLASS,
    VOLUME,
    Volume,
    VolumeClaim,
)

_class_of = attrgetter("storage_class")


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

    def provision(self, claim: VolumeClaim, nodes: Nodes) -> tuple[Mask, Mask]:
        """Where the claim's class can make a volume at all, and where it has the space."""
        everywhere = np.ones(len(nodes), np.bool_)
        storage = self._cluster.objects(STORAGE_CLASS)[claim.storage_class]
        if storage.provisioner in ("", "kubernetes.io/no-provisioner"):
            return ~everywhere, everywhere
        allowed = nodes.pick(self.reach(storage.topologies))
        driver = self._cluster.objects(CSI_DRIVER).get(storage.provisioner)
        if not (claim.size and driver and driver.reports_capacity):
            return allowed, everywhere
        roomy = np.zeros_like(self.reach(None))
        for each in self._cluster.objects(STORAGE_CAPACITY).having(_class_of, storage.name):
            if each.largest is not None and each.largest >= claim.size:
                roomy |= self._cluster.matching(each.nodes)
        return allowed, nodes.pick(roomy)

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
        outgrown = len(self._rows) > len(self._cluster.objects(VOLUME))
        if self._version != self._cluster.nodes_version or outgrown:
            self._version, self._rows = self._cluster.nodes_version, {}
        if (rows := self._rows.get(terms)) is None:
            rows = self._rows[terms] = np.flatnonzero(self.reach(terms))
        return rows
