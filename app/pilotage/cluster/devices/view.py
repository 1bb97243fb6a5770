"""The questions that plugins and the engine ask about devices."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pilotage.cluster.arrays import Ints, Mask
from pilotage.cluster.columns import Columns
from pilotage.cluster.devices.claims import Claims
from pilotage.cluster.devices.fitting import Fitting
from pilotage.cluster.devices.inventory import Inventory
from pilotage.cluster.devices.stock import Stock
from pilotage.cluster.node_info import NodeInfo
from pilotage.cluster.nodes import Nodes
from pilotage.cluster.placements import Placements
from pilotage.cluster.store import Store
from pilotage.model import POD, Kind, Pod
from pilotage.model.devices import DEVICE_CLASS, GPU, RESOURCE_SLICE
from pilotage.model.resource_claims import (
    CLAIM_TEMPLATE,
    EXTENDED,
    MAX_USERS,
    RESOURCE_CLAIM,
    ClaimSpec,
    DeviceId,
)
from pilotage.model.selectors import NodeTerms, named_node
from pilotage.model.wanted_devices import Ask, Use, Verdict, Wanted, extended_on


class Picked(NamedTuple):
    """The devices that a claim would get, and how many of them are GPUs."""

    use: Use
    devices: tuple[DeviceId, ...]
    gpus: int
    local: bool


class Held(NamedTuple):
    """A device of a node, with the keys of the pods that have it, or else of its claim."""

    name: str
    is_gpu: bool
    holders: tuple[str, ...]


class Devices:
    """What resource claims ask for and could get. Trials and Pilotage's own claims count."""

    def __init__(
        self, objects: Callable[[Kind[Any]], Store[Any]], columns: Columns, placements: Placements
    ) -> None:
        self._stores = [objects(kind) for kind in (DEVICE_CLASS, RESOURCE_SLICE, RESOURCE_CLAIM)]
        self._placements = placements
        self._inventory = Inventory(objects(RESOURCE_SLICE), objects(DEVICE_CLASS))
        stores = objects(POD), objects(RESOURCE_CLAIM), objects(CLAIM_TEMPLATE)
        self._claims = Claims(*stores, self._inventory, placements)
        self._fitting = Fitting(columns, objects(POD), self._inventory, self._claims)

    @property
    def known(self) -> bool:
        """False if the cluster shows nothing of DRA, or hides its classes, slices or claims."""
        return any(self._stores) and self._readable

    @property
    def _readable(self) -> bool:
        return all(each.readable for each in self._stores)

    def serves(self, resource: str) -> bool:
        """Whether a DeviceClass serves an extended resource, on nodes with no plugin for it."""
        return resource in self._inventory.extended

    def count_as(self, resource: str) -> bool:
        """Whether devices may be among what nodes offer of a resource, or pods hold."""
        return self.serves(resource) or (resource == GPU and any(self._stores))

    def wanted_by(self, pod: Pod) -> bool:
        return bool(pod.spec.claim_sources or self._claims.extended_requests(pod))

    def wanted(self, pod: Pod) -> Wanted | None:
        """`None` if the pod wants no device, or it cannot be told which."""
        if not (self.wanted_by(pod) and self.known):
            return None
        claims, extended = self._claims, self._claims.extended_requests(pod)
        uses, pins, gpus = list[Use](), list[tuple[str, NodeTerms]](), 0
        for use in {each.shared or each.entry: each for each in claims.of(pod)}.values():
            if not (use.spec or use.problem):
                return None
            if problem := use.problem or self._problem(pod, use):
                return Wanted(Ask((), ()), problem=problem)
            sharer = self._placements.sharing.first(use.shared, but=pod.uid)
            if allocation := claims.allocation(use.claim):
                pins += [(use.entry, allocation.nodes)] if allocation.nodes is not None else []
                gpus += 0 if sharer else claims.gpus_in(allocation)
            elif not sharer:
                uses.append(use)
            elif use.spec and not any(self._fitting.remote_slices(Ask((use.spec,), ()))):
                pins.append((use.entry, named_node(sharer.node_name)))
        if extended and (allocation := claims.allocation(claims.extended_claim(pod))):
            pins += [(EXTENDED, allocation.nodes)] if allocation.nodes is not None else []
            extended = ()
        ask = Ask(tuple(each.spec for each in uses if each.spec), extended)
        return Wanted(ask, tuple(uses), tuple(pins), gpus)

    def verdicts(self, wanted: Wanted, nodes: Nodes) -> Ints:
        """A `Verdict` for each node, on the claims that are to be allocated."""
        return self._fitting.judge(wanted.ask, nodes).verdicts

    def preferences(self, wanted: Wanted, nodes: Nodes) -> Ints:
        """For each request, 8 if its first alternative is served, 7 for the second, and so on."""
        return self._fitting.judge(wanted.ask, nodes).preference

    def claims_gpus(self, pod: Pod) -> bool:
        """Whether a resource claim of the pod may come to a GPU."""
        specs = (each.spec for each in pod.spec.claimed if each.spec)
        requests = Ask(tuple(specs), ()).requests if pod.spec.claimed else ()
        return any(map(self._inventory.may_get_gpus, requests))

    def gpus(self, pod: Pod, nodes: Nodes) -> Ints:
        """How many GPUs the pod would add on each node, which `pod.requests` may put too low."""
        if not (pod.spec.claim_sources and (wanted := self.wanted(pod))):
            return np.full(len(nodes), pod.requests.get(GPU, 0))
        least = sum(map(self._claims.least_gpus, wanted.ask.claims))
        by_class = sum(each.gpus for each in pod.spec.claimed if each.entry == EXTENDED)
        fixed = pod.spec.demand.of_containers.get(GPU, 0) + by_class + wanted.gpus
        return np.maximum(self._fitting.judge(wanted.ask, nodes).gpus, least) + fixed

    def as_placed(self, pod: Pod, node: NodeInfo) -> Pod:
        """The pod with the GPUs that its claims would get on this node, where nodes differ."""
        specs = (each.spec for each in pod.spec.claimed if each.spec)
        if all(map(self._claims.has_fixed_gpus, specs)) or not self.claims_gpus(pod):
            return pod
        gpus = {each.use.entry: each.gpus for each in self.picks(pod, node)}
        gpus.pop(EXTENDED, None)
        claimed = (each._replace(gpus=gpus.get(each.entry, each.gpus)) for each in pod.spec.claimed)
        return pod.claiming(tuple(claimed), pod.spec.shared_claims)

    def picks(self, pod: Pod, node: NodeInfo) -> list[Picked]:
        """What kube-scheduler would be likely to allocate there. It is empty if there is no way."""
        if (wanted := self.wanted(pod)) is None:
            return []
        stock, outcome = self._fitting.allocate(wanted.ask, node, but=pod.uid)
        uses, picks, found = list(wanted.open), list(outcome.picks), []
        if extended := extended_on(wanted.ask.extended, node.node):
            uses.append(Use(EXTENDED, spec=extended, claim=self._claims.extended_claim(pod)))
        for use in uses if picks else ():
            own = sum(picks.pop(0).devices for _ in (use.spec.requests if use.spec else ()))
            listed = [(source, device) for _, source, device in stock.devices(own)]
            ids = tuple(DeviceId(each.driver, each.pool, device.name) for each, device in listed)
            local = not listed or any(each.node_name for each, _ in listed)
            found.append(Picked(use, ids, (own & stock.gpus).bit_count(), local))
        return found

    def unknown_on(self, pod: Pod, nodes: Nodes) -> Mask:
        """The nodes where kube-scheduler may refuse the pod's claims although Pilotage does not."""
        if (wanted := self.wanted(pod)) is None:
            return np.full(len(nodes), self.wanted_by(pod))
        judged = self._fitting.judge(wanted.ask, nodes)
        # A selector that fails on one node ends the attempt for all.
        everywhere = any(self._doubts(wanted.ask)) or Verdict.SELECTOR_FAILS in judged.verdicts
        return judged.unknown | everywhere

    def doubts(self, pod: Pod, nodes: Nodes) -> list[str]:
        """What is not known about the pod's claims on these nodes."""
        if (wanted := self.wanted(pod)) is None:
            return ["its templates may not be read"] if self.known and self.wanted_by(pod) else []
        judged = self._fitting.judge(wanted.ask, nodes)
        found = dict.fromkeys(self._doubts(wanted.ask))
        for node in nodes.where(judged.unknown | (judged.verdicts == Verdict.SELECTOR_FAILS)):
            outcome = self._fitting.allocate(wanted.ask, node)[1]
            found[outcome.error or outcome.doubt] = None
        return list(found)

    def shortfall(self, wanted: Wanted, node: NodeInfo) -> str:
        """What each request finds on a node that cannot serve them all."""
        stock, outcome = self._fitting.allocate(wanted.ask, node)
        if outcome.error or not stock.slices:
            return outcome.error or "the node has no devices"
        taken = sum(self._fitting.holders(stock))
        taken |= sum(devices for _, devices in self._fitting.expected(node, stock, taken))
        return "; ".join(
            line for spec in wanted.ask.on(node.node) for line in _found(stock, spec, taken)
        )

    def on(self, node: NodeInfo) -> list[Held]:
        """The node's own devices. Claims that are not allocated yet have those they would get."""
        stock = Stock(self._inventory, self._inventory.local.get(node.name, ()))
        pods: dict[str, list[str]] = {}
        for pod in node.pods if stock.slices else ():
            for claim in self._claims.objects_of(pod):
                pods.setdefault(claim.key, []).append(pod.key)
        held = self._fitting.holders(stock)
        holders = {bit: pods.get(claim.key, [claim.key]) for bit, claim in held.items()}
        for pod, devices in self._fitting.expected(node, stock, sum(held)):
            holders |= {bit: [pod.key] for bit, _, _ in stock.devices(devices)}
        return [
            Held(device.name, bool(bit & stock.gpus), tuple(sorted(holders.get(bit, ()))))
            for bit, _, device in stock.devices()
        ]

    def may_wait_for_devices(self, placed: Pod) -> bool:
        """Whether kube-scheduler may wait for binding conditions before it binds the pod."""
        inventory = self._inventory
        slices = (*inventory.local.get(placed.node_name, ()), *inventory.remote)
        return any(each.has_binding_conditions for each in slices) and self.wanted_by(placed)

    def _problem(self, pod: Pod, use: Use) -> str:
        if use.claim and self._claims.allocation(use.claim):
            users = use.claim.reserved_for
            return (
                "resourceclaim in use" if len(users) >= MAX_USERS and pod.uid not in users else ""
            )
        for each in Ask((use.spec,) if use.spec else (), ()).requests:
            if self._inventory.selectors_of(each) is None:
                return f"request {each.name}: device class {each.device_class} does not exist"
        return ""

    def _doubts(self, ask: Ask) -> Iterator[str]:
        """Those that hold on every node."""
        yield from (f"a claim has {each.unmodelled}" for each in ask.claims if each.unmodelled)
        if any(self._fitting.remote_slices(ask)):
            yield "a device that serves several nodes counts as free until it is allocated"


def _found(stock: Stock, spec: ClaimSpec, taken: int) -> Iterator[str]:
    for alternatives in spec.requests:
        for request in alternatives:
            selection = stock.select(request)
            selected = selection.sure | selection.maybe
            yield (
                f"{request.name} needs {request.amount or 'all'} of class {request.device_class}: "
                f"{selected.bit_count()} match, {(selected & ~taken).bit_count()} of them free"
            )
    yield from (f"devices must agree in {each.attribute}" for each in spec.constraints)
