"""Finding a node for every member of a gang, inside a trial."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from pilotage.cluster import Floats, NodeInfo, Nodes
from pilotage.engine.judge import Domain, Judge
from pilotage.engine.results import Verdicts
from pilotage.engine.rosters import Standing
from pilotage.framework import SKIP
from pilotage.model import Pod
from pilotage.model.storage import VOLUME

# Well inside kube-scheduler's time-out for one call.
BUDGET_SECONDS = 5.0

# Given a member that fits nowhere, lift some victims and return the node that they were on.
MakeRoom = Callable[[Pod, Nodes], NodeInfo | None]


@dataclass
class Layout:
    """The members that found a node, and what kept the first of the others out."""

    domain: Domain | None
    placed: list[Pod] = field(default_factory=list)
    obstacle: str = ""
    detail: str = ""

    def blame(self, member: Pod, verdicts: Verdicts) -> None:
        if not self.obstacle:
            commonest = verdicts.counts().most_common(3)
            self.obstacle = ", ".join(sorted(text for text, _ in commonest)) or "no nodes"
            self.detail = f"{member.key}: {verdicts.message()}"


def same_shape(a: Pod, b: Pod) -> bool:
    return (a.spec, a.claims, a.disks) == (b.spec, b.claims, b.disks)


class Planner:
    """Use it inside `Judge.view`. It breaks ties the same way each time, so its reasons stay."""

    def __init__(self, judge: Judge, standing: Standing) -> None:
        self._judge, self._cluster = judge, judge.cluster
        self._roster, self._standing = standing.roster, standing
        self._deadline = judge.now() + BUDGET_SECONDS
        self._totals: dict[str, float] = {}
        self.members = sorted(standing.waiting, key=self._turn)
        for member in self.members:
            self._cluster.lift(member.uid)

    @property
    def out_of_time(self) -> bool:
        return self._judge.now() > self._deadline

    def best(self) -> Layout:
        """The layout in the tightest domain that takes the gang, or else the closest attempt."""
        closest = Layout(None, obstacle=f"no node has the label {self._standing.gang.topology}")
        alike = all(each.requests == self.members[0].requests for each in self.members)
        for number, (domain, nodes) in enumerate(self._tightest_first()):
            # Spreading the large members can leave no gap for the small ones, where packing would.
            for pack in (False,) if alike else (False, True):
                with self._cluster.trial():
                    layout = self.fill(domain, nodes, pack=pack)
                if len(layout.placed) >= self._standing.needed:
                    return layout
                if not number or len(layout.placed) > len(closest.placed):
                    closest = layout
            if self.out_of_time:
                break
        return closest

    def domains(self, nodes: Nodes) -> Iterator[tuple[Domain | None, Nodes]]:
        if not (key := self._standing.gang.topology):
            yield None, nodes
            return
        groups, fixed = self._cluster.label(key), self._standing.domain
        codes = nodes.pick(groups.codes)
        for value in sorted(str(groups.values[code]) for code in np.unique(codes[codes > 0])):
            if not fixed or value == fixed.value:
                domain = Domain(self._roster.hook.plugin, key, value)
                yield domain, nodes.where(codes == groups.code_of(value))

    def fill(
        self,
        domain: Domain | None,
        nodes: Nodes,
        *,
        pack: bool = False,
        make_room: MakeRoom | None = None,
    ) -> Layout:
        """Place members until there are enough. They stay placed until the trial ends."""
        layout, left = Layout(domain), self.members
        ties = random.Random(self._roster.key)  # noqa: S311 - it breaks ties

        def place(member: Pod) -> bool:
            verdicts = self._judge.pipeline(member).filter(member, nodes)
            if feasible := nodes.where(verdicts.fits):
                node = self._best_node(member, feasible, ties, pack)
            elif make_room and (freed := make_room(member, nodes)):
                node = freed
            else:
                layout.blame(member, verdicts)
                return False
            layout.placed.append(self._judge.pipeline(member).assign(member, node))
            self._take_volumes(member, node, undo)
            self._cluster.place(layout.placed[-1])
            return True

        with ExitStack() as undo:
            while left:
                failed: list[Pod] = []
                for member in left:
                    if len(layout.placed) == self._standing.needed:
                        return layout
                    if self.out_of_time:
                        layout.obstacle = "planning ran out of time"
                        return layout
                    if (failed and same_shape(member, failed[-1])) or not place(member):
                        failed.append(member)
                # A member with affinity to another fits only after it, so go round again.
                hopeful = any(each.spec.pod_affinity.near for each in failed)
                left = failed if hopeful and len(failed) < len(left) else []
        return layout

    def _turn(self, member: Pod) -> tuple[float, bool, bool, str]:
        """Large members are hard to place, and go first. Then those that are likely to come."""
        uid, claims = member.uid, self._judge.ledger.claims
        return -self._size(member), uid not in claims, uid not in self._roster.brought, member.key

    def _best_node(self, pod: Pod, feasible: Nodes, ties: random.Random, pack: bool) -> NodeInfo:
        """A member that has a claim, as after preemption, stays where it is."""
        claim = self._judge.ledger.claims.get(pod.uid)
        claimed = self._cluster.nodes.get(claim.pod.node_name) if claim else None
        if claimed and claimed.row in feasible.rows:
            return claimed
        pipeline = self._judge.pipeline(pod)
        total = -self._slots(pod, feasible) if pack else pipeline.score(pod, feasible).total
        return feasible[ties.choice(np.flatnonzero(total == total.max()))]

    def _take_volumes(self, pod: Pod, node: NodeInfo, undo: ExitStack) -> None:
        """Keep the existing volumes that the member would get from the members after it.

        A volume that is yet to be made is left alone: where it will be of use is not known.
        """
        volumes = self._cluster.objects(VOLUME)
        for hook in self._judge.pipeline(pod).hooks("bound_objects") if pod.claims else ():
            changed = hook(pod, node)
            for kind, taken in () if changed is SKIP else changed:
                if kind is VOLUME:
                    undo.callback(volumes.set, taken.key, volumes.get(taken.key))
                    volumes.set(taken.key, taken)

    def _tightest_first(self) -> list[tuple[Domain | None, Nodes]]:
        domains = list(self.domains(self._cluster.all_nodes()))
        if len(domains) < 2:
            return domains
        # Tightness is counted in the largest member, and only the smallest can rule a domain out.
        room, bound = (self._room(self.members[i], domains) for i in (0, -1))
        alike = all(same_shape(self.members[0], each) for each in self.members)
        needed = self._standing.needed if alike else 0
        order = sorted(range(len(domains)), key=lambda i: (room[i], bound[i]))
        possible = [i for i in order if bound[i] >= needed and not self._hopeless(domains[i][1])]
        return [domains[i] for i in possible or order[-1:]]

    def _room(self, pod: Pod, domains: list[tuple[Domain | None, Nodes]]) -> list[float]:
        """How many such pods each domain has the resources for."""
        everywhere = self._cluster.all_nodes()
        slots = np.zeros(everywhere.rows.max() + 1)
        verdicts = self._judge.pipeline(pod).filter(pod, everywhere)
        # Affinity to a fellow member is not met yet, and must not count against a node.
        usable = verdicts.fits | bool(pod.spec.pod_affinity.near)
        fitting = np.maximum(np.floor(self._slots(pod, everywhere)), verdicts.fits)
        slots[everywhere.rows] = fitting * usable
        return [float(nodes.pick(slots).sum()) for _, nodes in domains]

    def _hopeless(self, nodes: Nodes) -> bool:
        """Whether the domain lacks what even the smallest members would add up to."""
        for resource in self._resources(self.members[-1]):
            asked = sorted(member.requests.get(resource, 0) for member in self.members)
            free = np.maximum(nodes.free(resource), 0).sum(dtype=float)
            if sum(asked[: self._standing.needed]) > free:
                return True
        return False

    def _slots(self, pod: Pod, nodes: Nodes) -> Floats:
        slots = nodes.free("pods").astype(np.float64)
        for resource in self._resources(pod):
            slots = np.minimum(slots, nodes.free(resource) / pod.requests[resource])
        return np.maximum(slots, 0)

    def _size(self, pod: Pod) -> float:
        """The largest share of any one resource of the cluster that the pod asks for."""
        shares = (
            amount / total for name, amount in pod.requests.items() if (total := self._total(name))
        )
        return max(shares, default=0)

    def _resources(self, pod: Pod) -> list[str]:
        """Those that nodes report, as opposed to those that a plugin counts."""
        counted = self._judge.pipeline(pod).counted
        asked = (name for name, amount in pod.requests.items() if amount)
        return [name for name in asked if name not in counted and self._total(name)]

    def _total(self, resource: str) -> float:
        if resource not in self._totals:
            allocatable = self._cluster.all_nodes().allocatable(resource)
            self._totals[resource] = allocatable.sum(dtype=float)
        return self._totals[resource]
