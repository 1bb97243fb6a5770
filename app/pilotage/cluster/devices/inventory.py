"""The devices that drivers offer, and which of them a request selects."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from pilotage.cluster.devices.selectors import Problem, device_selector
from pilotage.cluster.idle import IdleCache
from pilotage.cluster.store import Store
from pilotage.model import Node
from pilotage.model.devices import CLASS_RESOURCE, GPU, NVIDIA, DeviceClass, ResourceSlice
from pilotage.model.resource_claims import DeviceId, Request

MAX_SELECTIONS = 128

Selectors = tuple[str, ...]


class Selection(NamedTuple):
    """Each number has a bit for each device.

    Whether those in `maybe` can be had is not known, as `doubt` says. On those in `failed`, a
    selector ends in the `error`. Those `unjudged` are in `maybe` because a selector gave no answer.
    """

    sure: int = 0
    maybe: int = 0
    failed: int = 0
    doubt: str = ""
    error: str = ""
    unjudged: int = 0


# Most slices give the same few selections.
_shared = lru_cache(maxsize=1024)(Selection)


class Inventory:
    """`local` has each node's slices by its name, and `remote` those that serve several nodes.

    Only a pool's newest generation is in them. `extended` gives the class that serves a resource.
    """

    def __init__(self, slices: Store[ResourceSlice], classes: Store[DeviceClass]) -> None:
        self.local: dict[str, tuple[ResourceSlice, ...]] = {}
        self.remote: tuple[ResourceSlice, ...] = ()
        self.extended: dict[str, str] = {}
        self._slices, self._classes = slices, classes
        self._pools: dict[tuple[str, str], list[ResourceSlice]] = {}
        self._unsettled: set[tuple[str, str]] = set()
        self._selections: IdleCache[Selectors, dict[str, Selection]] = IdleCache(MAX_SELECTIONS)
        # Whether the selectors have been seen to select a GPU, and whether another device.
        self._selected: dict[Selectors, tuple[bool, bool]] = {}

    def pool(self, key: tuple[str, str]) -> Collection[ResourceSlice]:
        return self._pools.get(key, ())

    def read_pool(self, key: tuple[str, str]) -> set[str]:
        """Follow a change of a pool's slices. Gives the names of the nodes that it concerns."""
        old, found = self._pools.pop(key, []), self._slices.having(pool_of, key)
        newest = max((each.generation for each in found), default=0)
        new = sorted((each for each in found if each.generation == newest), key=lambda e: e.name)
        self._unsettled.discard(key)
        if new:
            self._pools[key] = new
            names = [device.name for each in new for device in each.devices]
            if len(new) != new[0].slices_in_pool or len(set(names)) < len(names):
                self._unsettled.add(key)
        for selections in self._selections.entries.values():
            for each in old:
                selections.pop(each.key, None)
        node_names = {each.node_name for each in (*old, *new)}
        for name in node_names:
            before = self.local.pop(name, ()) if name else self.remote
            kept = [each for each in before if pool_of(each) != key]
            kept += (each for each in new if each.node_name == name)
            kept.sort(key=lambda each: (pool_of(each), each.name))
            if not name:
                self.remote = tuple(kept)
            elif kept:
                self.local[name] = tuple(kept)
        return node_names - {""}

    def read_classes(self) -> None:
        """Of the classes that name one resource, the newest serves it."""
        by_age = sorted(self._classes.values(), key=lambda each: (-each.created, each.name))
        self.extended = {CLASS_RESOURCE + each.name: each.name for each in by_age}
        for each in by_age:
            if each.extended_resource:
                self.extended.setdefault(each.extended_resource, each.name)

    def learn_kinds(self, pool: tuple[str, str]) -> bool:
        """Whether the pool's devices change what `is_for_gpus` has said."""
        before = self._selected
        self._selected = {
            selectors: self._kinds(selectors, self.pool(pool), *seen)
            for selectors, seen in before.items()
        }
        return before != self._selected

    def offered_by(self, node: Node) -> Mapping[str, int]:
        """The extended resources that a node has through its devices."""
        if not (slices := self.local.get(node.name, ())) and not self.remote:
            return {}
        offered = {GPU: sum(each.gpus.bit_count() for each in slices)}
        for resource, name in self.extended.items():
            counted = offered.get(resource) or node.allocatable.get(resource)
            if not (counted or resource.startswith(CLASS_RESOURCE)):
                reached = (*slices, *(each for each in self.remote if reaches(each, node)))
                found = (self.select(self._classes[name].selectors, each) for each in reached)
                offered[resource] = sum((each.sure | each.maybe).bit_count() for each in found)
        return {resource: count for resource, count in offered.items() if count}

    def selectors_of(self, request: Request) -> Selectors | None:
        """Its class's and its own, or `None` if there is no such class."""
        found = self._classes.get(request.device_class)
        return found.selectors + request.selectors if found else None

    def select(self, selectors: Selectors, among: ResourceSlice) -> Selection:
        known = self._selections.get(selectors, dict)
        if (found := known.get(among.key)) is None:
            found = known[among.key] = self._select(selectors, among)
        return found

    def is_for_gpus(self, request: Request) -> bool:
        """Whether it can only be given GPUs. With no device to go by, its class's name decides."""
        found = self._classes.get(request.device_class)
        gpus, others = self._selects(found.selectors) if found else (False, False)
        if found and gpus and others:
            gpus, others = self._selects(found.selectors + request.selectors)
        return not (request.admin or others) and (gpus or request.device_class == NVIDIA)

    def may_get_gpus(self, request: Request) -> bool:
        found = self._classes.get(request.device_class)
        return self.is_for_gpus(request) or bool(found and self._selects(found.selectors)[0])

    def is_gpu(self, device: DeviceId) -> bool:
        """One that is no longer published is taken for what its driver mostly has."""
        for each in self.pool(device[:2]) if device.driver == NVIDIA else ():
            for position, listed in enumerate(each.devices):
                if listed.name == device.name:
                    return bool(each.gpus >> position & 1)
        return device.driver == NVIDIA

    def sweep(self) -> None:
        self._selections.sweep()
        if len(self._selected) > MAX_SELECTIONS:
            self._selected = {}

    def _selects(self, selectors: Selectors) -> tuple[bool, bool]:
        if selectors not in self._selected:
            slices = [each for pool in self._pools.values() for each in pool]
            self._selected[selectors] = self._kinds(selectors, slices)
        return self._selected[selectors]

    def _kinds(
        self,
        selectors: Selectors,
        slices: Collection[ResourceSlice],
        gpus: bool = False,
        others: bool = False,
    ) -> tuple[bool, bool]:
        for each in slices:
            found = self.select(selectors, each)
            selected = found.sure | found.maybe & ~found.unjudged
            gpus, others = gpus or bool(selected & each.gpus), others or selected & ~each.gpus > 0
        return gpus, others

    def _select(self, selectors: Selectors, among: ResourceSlice) -> Selection:
        """As in kube-scheduler, a selector is not asked about what an earlier one has refused."""
        devices = among.devices
        left, maybe, failed, doubt, error = (1 << len(devices)) - 1, 0, 0, "", ""
        for expression in selectors:
            answers = device_selector(expression).answers(among.driver, devices) if left else ()
            for position, answer in enumerate(answers):
                if answer is True or not left & (bit := 1 << position):
                    continue
                if isinstance(answer, Problem) and (not answer.certain or maybe & bit):
                    maybe, doubt = maybe | bit, doubt or answer.text
                    continue
                left &= ~bit
                if isinstance(answer, Problem):
                    failed, error = failed | bit, answer.text
        unjudged = left & maybe
        if pool_of(among) in self._unsettled:
            maybe, doubt = left, doubt or f"pool {among.pool} is incomplete or invalid"
        for position, device in enumerate(devices):
            if device.unmodelled and left >> position & 1:
                maybe |= 1 << position
                doubt = doubt or f"devices of {among.driver} have {device.unmodelled}"
        maybe &= left
        return _shared(left & ~maybe, maybe, failed, doubt if maybe else "", error, unjudged)


def pool_of(found: ResourceSlice) -> tuple[str, str]:
    return found.driver, found.pool


def reaches(remote: ResourceSlice, node: Node) -> bool:
    return remote.nodes is None or any(
        term.matches(node.name, node.labels) for term in remote.nodes
    )
