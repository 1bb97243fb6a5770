"""VolumeRestrictions."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from pilotage.framework import SKIP, NodeInfo, Nodes, Plugin, Pod, Reject, Rejection, Skip
from pilotage.model.storage import VOLUME_CLAIM
from pilotage.model.volumes import Disk
from pilotage_plugins.shared.claims import named_claims

_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)


def _disks(pod: Pod) -> list[tuple[Disk, int]]:
    return [(disk, 1) for disk in pod.disks]


def _claims(pod: Pod) -> list[tuple[str, int]]:
    return [(f"{pod.namespace}/{use.name}", 1) for use in pod.claims if not use.ephemeral]


def _clash(a: Disk, b: Disk) -> bool:
    if a[:2] != b[:2]:
        return False
    written = not (a.read_only and b.read_only)
    if a.source == "rbd":
        return written and bool(a.monitors & b.monitors)
    return a.source == "awsElasticBlockStore" or (
        written and a.source in ("gcePersistentDisk", "iscsi")
    )


class VolumeRestrictions(Plugin):
    """Keeps two pods from using a disk or a claim that only one may."""

    kinds = (VOLUME_CLAIM,)

    def __init__(self) -> None:
        self._disks = self.cluster.tally(_disks, shelves=lambda disk: [disk.identity])
        self._claims = self.cluster.tally(_claims, absent_nodes=False)

    def pre_filter(self, pod: Pod) -> list[str] | Reject | Skip:
        """The pod's ReadWriteOncePod claims that another pod is using."""
        if not (pod.claims or pod.disks):
            return SKIP
        claims = named_claims(self.cluster, pod)
        if isinstance(claims, Reject):
            return claims
        exclusive = (claim.key for claim in claims if "ReadWriteOncePod" in claim.access_modes)
        return [key for key in exclusive if self._claims.rows(key)]

    def filter_nodes(self, pod: Pod, nodes: Nodes, in_use: list[str]) -> Iterator[Rejection]:
        clashing = np.zeros(len(nodes), np.bool_)
        for disk in pod.disks:
            for other in filter(partial(_clash, disk), self._disks.shelf(disk.identity)):
                clashing |= nodes.pick(self._disks.column(other)) > 0
        yield Rejection(clashing, "node(s) had no available disk", detail=partial(_users, pod))
        if in_use:
            yield Rejection(~clashing, _IN_USE, detail=lambda _: self._user(in_use[0]))

    def _user(self, key: str) -> str:
        nodes = self.cluster.all_nodes()
        node = nodes.where(nodes.pick(self._claims.column(key)) > 0)[0]
        user = next(pod for pod in node.pods if (key, 1) in _claims(pod))
        return f"claim {key} is used by {user.key}"


def _users(pod: Pod, node: NodeInfo) -> str:
    return ", ".join(
        f"disk {disk.identity} is used by {other.key}"
        for disk in pod.disks
        for other in node.pods
        if any(_clash(disk, theirs) for theirs in other.disks)
    )
