"""Judging a pod's claims on many nodes. A node is judged again only once it has changed."""

from collections.abc import Hashable, Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from pilotage.cluster.arrays import Ints, Mask
from pilotage.cluster.columns import Columns
from pilotage.cluster.devices.claims import Claims
from pilotage.cluster.devices.inventory import Inventory, Selection, pool_of, reaches
from pilotage.cluster.devices.stock import Outcome, Stock, allocate
from pilotage.cluster.idle import IdleCache
from pilotage.cluster.node_info import NodeInfo
from pilotage.cluster.nodes import Nodes
from pilotage.cluster.store import Store
from pilotage.model import Pod
from pilotage.model.devices import ResourceSlice
from pilotage.model.resource_claims import EXTENDED, MAX_ALTERNATIVES, ClaimSpec, ResourceClaim
from pilotage.model.wanted_devices import Ask, Use, Verdict, extended_on

MAX_TABLES = 128
_BESIDE_A_PLUGIN = "kube-scheduler 1.34 does not let a pod with claims use a device plugin as well"


class Judged(NamedTuple):
    """For each node a `Verdict`, and how many GPUs the pod's `resourceClaims` would take there.

    It is `unknown` where something that is not modelled bears on them. Its `preference` is higher,
    the earlier the alternatives of `firstAvailable` that it serves.
    """

    verdicts: Ints
    gpus: Ints
    unknown: Mask
    preference: Ints


class _Table:
    """The columns of one ask. `seen` has the generation at which each row was judged."""

    def __init__(self, size: int, stamp: Hashable) -> None:
        self.stamp = stamp
        self.seen, self.verdicts, self.gpus, self.preference = np.full((4, size), -1, np.int64)
        self.unknown: Mask = np.zeros(size, np.bool_)


class _Usage(NamedTuple):
    generation: int
    taken: int
    coming: tuple[ClaimSpec, ...]


class Fitting:
    def __init__(
        self, columns: Columns, pods: Store[Pod], inventory: Inventory, claims: Claims
    ) -> None:
        self._columns, self._pods, self._inventory, self._claims = columns, pods, inventory, claims
        self._tables: IdleCache[Ask, _Table] = IdleCache(MAX_TABLES)
        self._usage: dict[int, _Usage] = {}

    def judge(self, ask: Ask, nodes: Nodes) -> Judged:
        remote, size = self._remote(ask), self._columns.size
        stamp = size, tuple(remote.items())
        table = self._tables.get(ask, lambda: _Table(size, stamp))
        if table.stamp != stamp:
            table = self._tables.entries[ask] = _Table(size, stamp)
        stale = nodes.pick(self._columns.generations.column != table.seen)
        ranked = [each[0].is_alternative for spec in ask.claims for each in spec.requests]
        for node in nodes.where(stale) if np.count_nonzero(stale) else ():
            stock, outcome = self._allocate(ask, node, remote)
            own = outcome.picks[: len(ranked)]
            table.preference[node.row] = sum(
                max(MAX_ALTERNATIVES - each.alternative, 0) for each in compress(own, ranked)
            )
            table.verdicts[node.row] = outcome.verdict
            table.gpus[node.row] = sum((each.devices & stock.gpus).bit_count() for each in own)
            table.unknown[node.row] = bool(outcome.doubt)
            table.seen[node.row] = node.generation
        return Judged(
            nodes.pick(table.verdicts),
            nodes.pick(table.gpus),
            nodes.pick(table.unknown),
            nodes.pick(table.preference),
        )

    def allocate(self, ask: Ask, node: NodeInfo, but: str = "") -> tuple[Stock, Outcome]:
        """`but` is the UID of a pod that is on the node already, and is not to count there."""
        return self._allocate(ask, node, self._remote(ask), but)

    def remote_slices(self, ask: Ask) -> Iterator[ResourceSlice]:
        """Those of no one node that have a device which the ask might be given."""
        inventory = self._inventory
        asked = [each for each in map(inventory.selectors_of, ask.requests) if each is not None]
        for each in inventory.remote:
            if any(inventory.select(selectors, each) != Selection() for selectors in asked):
                yield each

    def holders(self, stock: Stock) -> dict[int, ResourceClaim]:
        """By a device's bit, the claim that has it."""
        found = {}
        for offset, each in stock.slices:
            pool = pool_of(each)
            held = {
                device.name: claim
                for claim in self._claims.holding(pool)
                for device in (claim.allocation.devices if claim.allocation else ())
                if device[:2] == pool
            }
            for position, listed in enumerate(each.devices if held else (), offset):
                if listed.name in held:
                    found[1 << position] = held[listed.name]
        return found

    def coming(self, node: NodeInfo) -> Iterator[tuple[Pod, Use]]:
        """The claims of the node's pods that the watch has not shown allocated, each once."""
        claims, seen = self._claims, {""}
        for pod in node.pods:
            uses = claims.of(pod) if pod.spec.claim_sources else []
            if extended := extended_on(claims.extended_requests(pod), node.node):
                uses.append(Use(EXTENDED, spec=extended, claim=claims.extended_claim(pod)))
            for use in uses:
                counted = use.shared and use.shared in seen
                if not (counted or claims.allocation(use.claim) or self._is_stuck(pod, use)):
                    seen.add(use.shared)
                    yield pod, use

    def expected(self, node: NodeInfo, stock: Stock, taken: int) -> Iterator[tuple[Pod, int]]:
        """The devices that the claims which are `coming` would get, one claim after another."""
        for pod, use in self.coming(node) if stock.slices else ():
            needs = (stock.need(use.spec),) if use.spec else ()
            devices = sum(
                each.devices for each in allocate(needs, (), taken, stock.shareable).picks
            )
            taken |= devices
            yield pod, devices

    def sweep(self) -> None:
        self._tables.sweep()

    def _allocate(
        self, ask: Ask, node: NodeInfo, remote: dict[str, int], but: str = ""
    ) -> tuple[Stock, Outcome]:
        local = self._inventory.local.get(node.name, ())
        reached = [each for each in self._inventory.remote if each.key in remote]
        stock = Stock(self._inventory, [*local, *(e for e in reached if reaches(e, node.node))])
        if not (specs := ask.on(node.node)):
            return stock, Outcome(Verdict.FITS)
        usage = self._usage.get(node.row)
        if but or usage is None or usage.generation != node.generation:
            coming = self.coming(node) if local else ()
            others = tuple(use.spec for pod, use in coming if use.spec and pod.uid != but)
            usage = _Usage(
                node.generation, sum(self.holders(Stock(self._inventory, local))), others
            )
            if not but:
                self._usage[node.row] = usage
        taken = usage.taken
        for offset, each in stock.slices[len(local) :]:
            taken |= remote[each.key] << offset
        needs = tuple(map(stock.need, specs))
        rivals = tuple(map(stock.need, usage.coming))
        rivals = tuple(each for each in rivals if any(each.reach & own.reach for own in needs))
        outcome = allocate(needs, rivals, taken, stock.shareable)
        if ask.extended and any(node.node.allocatable.get(each.name) for each in ask.extended):
            outcome = outcome._replace(doubt=_BESIDE_A_PLUGIN)
        return stock, outcome

    def _remote(self, ask: Ask) -> dict[str, int]:
        """By the key of each such slice, its devices that are taken."""
        slices = self.remote_slices(ask) if self._inventory.remote else ()
        return {each.key: sum(self.holders(Stock(self._inventory, [each]))) for each in slices}

    def _is_stuck(self, pod: Pod, use: Use) -> bool:
        """Nobody allocates for a pod that was given its node by hand, so it never starts."""
        known = self._pods.get(pod.key) if use.claim else None
        return bool(known and known.node_name and known.phase == "Pending" and not known.ready)
