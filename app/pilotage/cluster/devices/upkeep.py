"""Keeping devices up to date, and with them the GPUs that nodes offer and pods ask for."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from pilotage.cluster.columns import Columns
from pilotage.cluster.devices.claims import pools_of, template_key
from pilotage.cluster.devices.inventory import pool_of
from pilotage.cluster.devices.view import Devices
from pilotage.cluster.placements import Placements
from pilotage.cluster.store import Store
from pilotage.model import POD, Kind, Pod
from pilotage.model.devices import DEVICE_CLASS, RESOURCE_SLICE, ResourceSlice
from pilotage.model.resource_claims import CLAIM_TEMPLATE, RESOURCE_CLAIM, ResourceClaim


class LiveDevices(Devices):
    """`Devices`, with the methods that only the cache and the engine call."""

    def __init__(
        self, objects: Callable[[Kind[Any]], Store[Any]], columns: Columns, placements: Placements
    ) -> None:
        super().__init__(objects, columns, placements)
        self._pods: Store[Pod] = objects(POD)
        columns.offered_by_devices = self._inventory.offered_by

    def resolved(self, pod: Pod) -> Pod:
        """The pod as the cache holds it: with the GPUs of its claims among its requests."""
        if not (pod.spec.claimed or self.wanted_by(pod)):
            return pod
        return self._claims.resolved(pod) if self._readable else pod.claiming(())

    def kept_by_victims(self) -> AbstractContextManager[None]:
        """Inside, lifting a running pod frees no device, as in kube-scheduler's own preemption."""
        return self._claims.kept_by_victims()

    def follow(self, kind: Kind[Any], old: Any, new: Any) -> Iterable[str]:
        """Gives the keys of the pods that may now resolve differently."""
        if kind is POD:
            pod: Pod = new or old
            concerned = pod.generated_claims or self.wanted_by(pod) or (old and old.spec.claimed)
            return self._claims.note_pod(old, new) if concerned else ()
        if kind is RESOURCE_CLAIM:
            return self._follow_claim(old, new)
        if kind is RESOURCE_SLICE:
            return self._follow_slices([each for each in (old, new) if each])
        if kind is CLAIM_TEMPLATE:
            return self._touch_pods(self._claims.users(template_key((new or old).key)))
        if kind is DEVICE_CLASS:
            self._inventory.read_classes()
            self._renew(self._placements.nodes)
            return self.pods_with_devices()
        return ()

    def pods_with_devices(self) -> list[str]:
        return [key for key, pod in self._pods.items() if pod.spec.claimed or self.wanted_by(pod)]

    def sweep(self) -> None:
        self._inventory.sweep()
        self._fitting.sweep()

    def _follow_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> list[str]:
        self._claims.note_claim(old, new)
        for pool in pools_of(old) | pools_of(new):
            for each in self._inventory.pool(pool):
                self._placements.touch(each.node_name)
        claim = new or old
        assert claim
        keys = self._touch_pods(self._claims.pods_of(claim))
        for pod in map(self._pods.__getitem__, keys):
            if pod.node_name and not pod.finished:
                self._claims.note_running(pod, pod.node_name)
        return keys

    def _follow_slices(self, slices: list[ResourceSlice]) -> Iterable[str]:
        inventory, keys, remote = self._inventory, list[str](), self._inventory.remote
        for pool in {pool_of(each) for each in slices}:
            self._renew(inventory.read_pool(pool))
            if inventory.learn_kinds(pool):
                keys += self.pods_with_devices()
            keys += (
                key for each in self._claims.holding(pool) for key in self._claims.pods_of(each)
            )
        if remote is not inventory.remote:
            self._renew(self._placements.nodes)
        return keys

    def _renew(self, node_names: Iterable[str]) -> None:
        for node in filter(None, map(self._placements.nodes.get, list(node_names))):
            self._placements.set_node(node.name, node.node)

    def _touch_pods(self, keys: Iterable[str]) -> list[str]:
        """Have their nodes judged again."""
        pods = list(filter(None, map(self._pods.get, keys)))
        for placed in filter(None, (self._placements.placed.get(each.uid) for each in pods)):
            self._placements.touch(placed.node_name)
        return [each.key for each in pods]
