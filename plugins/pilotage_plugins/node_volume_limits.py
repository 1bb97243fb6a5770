"""NodeVolumeLimits."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from pilotage.framework import Ints, NodeInfo, Nodes, Plugin, Pod, Rejection
from pilotage.model.storage import (
    ATTACHMENT,
    CSI_NODE,
    STORAGE_CLASS,
    VOLUME,
    VOLUME_CLAIM,
    VolumeClaim,
)
from pilotage.model.volumes import MIGRATED_DRIVERS, Disk
from pilotage_plugins.shared.claims import find_claim

_node_of = attrgetter("node_name")


class Attached(NamedTuple):
    driver: str
    handle: str


def _volume_count(pod: Pod) -> list[tuple[None, int]]:
    return [(None, len(pod.claims) + len(pod.disks))] if pod.claims or pod.disks else []


class NodeVolumeLimits(Plugin):
    """Keeps a pod off nodes that cannot attach more volumes of its CSI drivers."""

    kinds = (VOLUME_CLAIM, VOLUME, STORAGE_CLASS, CSI_NODE, ATTACHMENT)

    def __init__(self) -> None:
        self._mounted = self.cluster.tally(_volume_count)
        self._headroom: dict[str, tuple[object, Ints]] = {}

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        if not (pod.claims or pod.disks):
            return
        wanted = self._volumes(pod)
        # Counting every mount and attachment as a volume of its own clears most nodes at once.
        mounted, doubtful = nodes.pick(self._mounted.column(None)), np.zeros(len(nodes), np.bool_)
        for driver, count in Counter(volume.driver for volume in wanted).items():
            doubtful |= mounted + count > nodes.pick(self._unattached(driver))
        for position in np.flatnonzero(doubtful).tolist():
            doubtful[position] = bool(self._excess(wanted, nodes[position]))
        text = "node(s) exceed max volume count"
        yield Rejection(doubtful, text, detail=lambda node: self._excess(wanted, node))

    def _unattached(self, driver: str) -> Ints:
        """The column of the driver's limit, less the node's VolumeAttachments."""
        csi_nodes, attachments = self.cluster.objects(CSI_NODE), self.cluster.objects(ATTACHMENT)
        version = (self.cluster.nodes_version, csi_nodes.version, attachments.version)
        if driver not in self._headroom or self._headroom[driver][0] != version:
            column = np.full_like(self._mounted.column(None), 2**31)
            for name, csi_node in csi_nodes.items():
                if driver in csi_node.limits and (node := self.cluster.nodes.get(name)):
                    attached = len(attachments.having(_node_of, name))
                    column[node.row] = csi_node.limits[driver] - attached
            self._headroom = {k: v for k, v in self._headroom.items() if v[0] == version}
            self._headroom[driver] = version, column
        return self._headroom[driver][1]

    def _excess(self, wanted: set[Attached], node: NodeInfo) -> str:
        """How the node's limit would be passed, or nothing if it would not."""
        if (csi_node := self.cluster.objects(CSI_NODE).get(node.name)) is None:
            return ""
        in_use = {v for pod in node.pods if pod.claims or pod.disks for v in self._volumes(pod)}
        new = Counter(volume.driver for volume in wanted - in_use)
        for attachment in self.cluster.objects(ATTACHMENT).having(_node_of, node.name):
            volume = self.cluster.objects(VOLUME).get(attachment.volume_name)
            if volume and volume.driver:
                in_use.add(Attached(attachment.driver, volume.handle))
        for driver, count in new.items():
            present = sum(volume.driver == driver for volume in in_use)
            if driver in csi_node.limits and present + count > csi_node.limits[driver]:
                limit = csi_node.limits[driver]
                return f"{driver} has {present} of {limit} attached, and the pod needs {count} more"
        return ""

    def _volumes(self, pod: Pod) -> set[Attached]:
        claims = (find_claim(self.cluster, pod, use.name) for use in pod.claims)
        found = [*(self._of_claim(claim) for claim in claims if claim), *map(_of_disk, pod.disks)]
        return set(filter(None, found))

    def _of_claim(self, claim: VolumeClaim) -> Attached | None:
        if volume := self.cluster.objects(VOLUME).get(claim.volume_name):
            if volume.driver:
                return Attached(volume.driver, volume.handle)
            return _of_disk(volume.disk) if volume.disk else None
        if storage := self.cluster.objects(STORAGE_CLASS).get(claim.storage_class):
            driver = MIGRATED_DRIVERS.get(storage.provisioner, storage.provisioner)
            return Attached(driver, f"to be made for {claim.key}")
        return None


def _of_disk(disk: Disk) -> Attached | None:
    if disk.source not in MIGRATED_DRIVERS:
        return None
    handle = disk.identity
    if disk.source == "awsElasticBlockStore":
        handle = handle.rpartition("/")[2]  # It may be written aws://ZONE/ID.
    return Attached(MIGRATED_DRIVERS[disk.source], handle)
