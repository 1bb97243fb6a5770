"""Questions about a pod, answered by the code that would place it. Asking holds no room for it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pilotage.cluster import Mask, NodeInfo, Nodes
from pilotage.engine.errors import PluginError
from pilotage.engine.gangs.gangs import Draft, Placement
from pilotage.engine.gangs.status import GangStatus
from pilotage.engine.history import Objection
from pilotage.engine.moves.emptying import Emptied
from pilotage.engine.moves.finder import Rule
from pilotage.engine.moves.several import Outcome, Several
from pilotage.engine.moves.trials import PLACEHOLDER, Proven, Relocation
from pilotage.engine.parts import Parts
from pilotage.engine.placement.evaluator import QUEUE, Choice
from pilotage.engine.placement.topology.survey import Level
from pilotage.engine.preemption.search import Proposal, briefly
from pilotage.engine.runtime.results import Verdicts
from pilotage.engine.steps import Search
from pilotage.framework import Evict, Reject
from pilotage.model import Pod
from pilotage.model.workloads import BUDGET

__all__ = [
    "QUEUE",
    "Choice",
    "Emptied",
    "GangSurvey",
    "Outcome",
    "Proven",
    "Relocation",
    "WhatIf",
    "briefly",
]


class GangSurvey(NamedTuple):
    key: str
    size: int
    source: str
    levels: list[Level]


class WhatIf:
    """Call the other methods inside `trial`, and do not await there."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self._evaluator = parts, parts.evaluator

    @contextmanager
    def trial(self, pod: Pod) -> Iterator[None]:
        """The cluster as it stands for this pod. Changes to the cache are undone afterwards."""
        self._parts.recovery.catch_up()
        with self._evaluator.view(pod):
            self._parts.cluster.lift(PLACEHOLDER + pod.uid)  # It may be about to move.
            yield

    @contextmanager
    def preserving_random_state(self) -> Iterator[None]:
        """Do not draw on the seeded ties, so that looking changes no later decision."""
        ties = self._evaluator.random.getstate()
        try:
            yield
        finally:
            self._evaluator.random.setstate(ties)

    def filter(self, pod: Pod, nodes: Nodes, *, exhaustive: bool = False) -> Verdicts:
        """For the pod alone, whatever its gang. `exhaustive` finds every reason on every node."""
        return self._evaluator.filter(pod, nodes, exhaustive=exhaustive)

    def fits(self, pod: Pod, node: NodeInfo) -> bool:
        return self._evaluator.fits(pod, node)

    def unknown_on(self, pod: Pod, nodes: Nodes) -> Mask:
        """Where kube-scheduler may refuse the pod its devices, although `filter` does not."""
        return self._evaluator.unknown_on(pod, nodes)

    def choose(self, pod: Pod) -> Choice:
        """Where the pod would go among all nodes, with its gang, and every reason against each."""
        nodes, placement = self._parts.cluster.all_nodes(), self._parts.gangs.preview(pod)
        if not isinstance(placement, Reject):
            domain, node = placement.domain, placement.node
            return self._evaluator.choose(pod, nodes, domain, prefer=node, exhaustive=True)
        verdicts, group = self.filter(pod, nodes, exhaustive=True), self._parts.groups.named_by(pod)
        verdicts.reject_all(group.hook.plugin if group else "", placement)
        return Choice(verdicts)

    def gang_domain(self, pod: Pod) -> Mask:
        """The column of the nodes that the pod's gang leaves it, which is all if it has none."""
        cluster, placement = self._parts.cluster, None
        with suppress(PluginError):
            if self._parts.groups.named_by(pod):
                with self._evaluator.view(pod):
                    placement = self._parts.gangs.preview(pod)
        if placement and not isinstance(placement, Reject) and (domain := placement.domain):
            return self._evaluator.inside(domain, cluster.at(np.arange(len(cluster.present))))
        return cluster.present

    def gang(self, pod: Pod) -> GangSurvey | None:
        """If the pod is in a gang whose size is known."""
        gangs, group = self._parts.gangs, self._parts.groups.named_by(pod)
        status = gangs.status_of(group, pod) if group else None
        if not (group and isinstance(status, GangStatus)):
            return None
        gang, levels = status.gang, list[Level]()
        if gang.levels or gang.topology:
            plan = gangs.plan_for(group, pod)
            found = None if plan else gangs.assess(group, status, pod)
            planned = (
                plan.placed if plan else found.layout.placed if isinstance(found, Draft) else []
            )
            # Without the waiting ones, the others would seem to be all that the gang spans.
            placed = [*status.placed, *planned] if planned or not status.needed else []
            with self._parts.cluster.trial():
                levels = gangs.placer(gangs.request(status)).survey(placed)
        return GangSurvey(group.key, gang.size, gang.source, levels)

    def without_topology(self, pod: Pod) -> list[str]:
        """The nodes that the pod's gang would start on, if no level were required of it."""
        gangs, group = self._parts.gangs, self._parts.groups.named_by(pod)
        status = gangs.status_of(group, pod) if group else None
        if not (group and isinstance(status, GangStatus)):
            return []
        if not (status.gang.topology or any(each.required for each in status.gang.subgroups)):
            return []
        loose = replace(status.gang, topology="", subgroups=())
        found = gangs.assess(group, replace(status, gang=loose, domain=None), pod)
        if isinstance(found, Draft):
            return sorted({each.node_name for each in found.layout.placed})
        return [found.node] if isinstance(found, Placement) and found.node else []

    @contextmanager
    def without_budgets(self) -> Iterator[None]:
        store = self._parts.cluster.objects(BUDGET)
        budgets = dict(store)
        try:
            for key in budgets:
                store.set(key, None)
            yield
        finally:
            for key, each in budgets.items():
                store.set(key, each)

    def objections(self, pod: Pod, choice: Choice) -> list[Objection]:
        """What audited plugins would have against the chosen node."""
        node_name = choice.placed.node_name if choice.placed else ""
        return self._parts.auditor.objections(pod, node_name, choice.scores)

    def not_admitted(self, pod: Pod) -> Reject | None:
        """Why the queue would not give a pending pod its turn. Call it outside `trial`."""
        parts = self._parts
        member, known = parts.units.members.get(pod.uid), parts.cluster.pods.get(pod.key)
        if not parts.profiles.of(pod).hooks("admit") or (known and not known.pending):
            return None
        if member and (member.on_its_way or member.unit in parts.lanes.blocked):
            return None
        return parts.admission.refusal(parts.lanes.entry_for(pod))

    def name_reservations(self, pod: Pod, verdicts: Verdicts) -> None:
        """Add a reason for the nodes that only a reservation closes. Call it outside `trial`."""
        self._parts.reservations.blame(pod, verdicts)

    def reclaim(self, pod: Pod) -> tuple[str, Proposal] | None:
        """Why a queue plugin would evict for the pod, and whom. Call it outside `trial`."""
        parts = self._parts
        hooks = parts.profiles.of(pod).hooks("make_room")
        for hook in hooks if not parts.preemption.plan_of(pod) else ():
            rule = hook((entry := parts.lanes.entry_for(pod)).view)
            if isinstance(rule, Evict) and (found := parts.reclaiming.propose(entry, hook, rule)):
                return rule.why, found
        return None

    def moves(self, pod: Pod) -> Search[Proven | str]:
        """The moves that would let the pod or its gang start, or what stands in the way.

        It runs in steps. Call it outside `trial`, as the next two.
        """
        return self._parts.finder.for_unit(pod, self._rule_for(pod))

    def moves_for_all(self, pods: Iterable[Pod], limit: int | None = None) -> Outcome:
        """For these pending pods and their gangs in turn, with `limit` moves at most in all."""
        return Several(self._parts.finder, self._rule_for, limit).plan(pods)

    def nodes_to_spare(self, prices: Mapping[str, float], limit: int | None = None) -> Emptied:
        """Of the nodes that have a price, those worth most together that could be emptied."""
        return self._parts.finder.to_empty(prices, limit)

    def _rule_for(self, pod: Pod) -> Rule | None:
        parts = self._parts
        asks = parts.profiles.of(pod).hooks("make_room")
        return parts.moving.rule_for(parts.lanes.entry_for(pod)) if asks else None

    def preemption(self, pod: Pod) -> Proposal | None:
        """Who would leave for the pod, at the hands of kube-scheduler or else of a plugin."""
        return self._parts.preemption.by_any_means(pod)
