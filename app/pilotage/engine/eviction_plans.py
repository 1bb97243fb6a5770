"""The eviction plans under way, and the nominated claims that keep their room."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pilotage.engine.errors import PluginError
from pilotage.engine.judge import Judge
from pilotage.engine.ledger import State
from pilotage.model import POD, Kind, Pod
from pilotage.model.workloads import BUDGET, Budget

# How long a plan waits for its victims to start leaving, and for its pods once they have left.
PATIENCE_SECONDS = 15.0
# How long past its grace period a victim may take.
OVERTIME_SECONDS = 60.0
# How long a victim counts against a budget whose status does not change.
UNRECORDED_SECONDS = 120.0
# How long after the last refused eviction the refused victims are tried again.
REFUSED_SECONDS = 60.0


@dataclass(eq=False)
class EvictionPlan:
    """`key` names the gang, or is the pod's UID. `named` are the victims that were handed out.

    `evicted` is set if a plugin carries the plan out, `offered` once kube-scheduler has offered its
    node, and `recalled` once its members were brought back for their parts of it.
    """

    key: str
    placed: list[Pod]
    victims: list[Pod]
    expires: float
    limit: float
    named: set[str] = field(default_factory=set)
    evicted: bool = False
    offered: bool = False
    recalled: bool = False


class EvictionPlans:
    """`refused` are the UIDs of the victims that the API server would not evict."""

    def __init__(self, judge: Judge) -> None:
        self.by_key: dict[str, EvictionPlan] = {}
        self.refused: set[str] = set()
        self._refused_until = 0.0
        self._judge, self._ledger, self._cluster = judge, judge.ledger, judge.cluster
        self._unrecorded: dict[str, tuple[Pod, list[Budget], float]] = {}
        self._unclaimed: dict[str, Pod] = {}
        self._cluster.observers.append(self._observe)

    def start(self, key: str, placed: list[Pod], victims: Sequence[Pod]) -> EvictionPlan:
        """Keep the room. A victim that is not bound yet loses its claim instead of its life."""
        if earlier := self.by_key.get(key):
            self.cancel(earlier)
        now, bound = self._judge.now(), []
        # Cancelling one gang member's claim cancels its fellows', so sort them out first.
        for victim, claim in [(each, self._ledger.claims.get(each.uid)) for each in victims]:
            if claim and not claim.sent:
                self._ledger.release(claim, why=f"{placed[0].key} has a higher priority")
            else:
                bound.append(victim)
        limit = now + max((each.spec.grace_seconds for each in bound), default=0) + OVERTIME_SECONDS
        plan = self.by_key[key] = EvictionPlan(key, placed, bound, now + PATIENCE_SECONDS, limit)
        for victim in bound:
            if budgets := self._cluster.budgets(victim):
                self._unrecorded[victim.uid] = victim, budgets, now + UNRECORDED_SECONDS
        for pod in placed:
            self._judge.claim(pod, State.NOMINATED, math.inf)
        return plan

    def cancel(self, plan: EvictionPlan) -> None:
        if self.by_key.get(plan.key) is not plan:
            return
        del self.by_key[plan.key]
        for victim in plan.victims:
            if (now := self._cluster.placed.get(victim.uid)) and not now.terminating:
                self._unrecorded.pop(victim.uid, None)
        for pod in plan.placed:
            claim = self._ledger.claims.get(pod.uid)
            if claim and claim.state is State.NOMINATED:
                self._ledger.release(claim)

    def note_refusal(self, victim: Pod) -> None:
        # They are all kept while refusals go on, or a long row of them would never be got past.
        self.refused.add(victim.uid)
        self._refused_until = self._judge.now() + REFUSED_SECONDS

    def under_way(self, plan: EvictionPlan) -> bool:
        """Whether a victim has been told to go, and is still there."""
        present = filter(None, (self._cluster.placed.get(each.uid) for each in plan.victims))
        return any(plan.evicted or victim.terminating for victim in present)

    def unnamed(self, plan: EvictionPlan) -> list[Pod]:
        """The victims that are still there, and still to be handed out."""
        present = (each for each in plan.victims if each.uid in self._cluster.placed)
        return [each for each in present if each.uid not in plan.named]

    def leaving(self, key: str) -> list[Pod]:
        """Victims that their budgets do not show yet, but for those of this key's idle plan."""
        budgets, own = self._cluster.objects(BUDGET), self.by_key.get(key)
        idle = {each.uid for each in own.victims if each.uid in self._cluster.placed} if own else ()
        return [
            victim
            for uid, (victim, before, _) in self._unrecorded.items()
            if uid not in idle and any(budgets.get(each.key) is each for each in before)
        ]

    def adopt_nominations(self, *, search: bool = False) -> None:
        """Count the pods that the scheduler has nominated, as it does. They survive a restart."""
        if search:
            pods = self._cluster.pods.values()
            self._unclaimed = {pod.uid: pod for pod in pods if pod.nominated_node and pod.pending}
        while self._unclaimed:
            _, pod = self._unclaimed.popitem()
            node = self._cluster.nodes.get(pod.nominated_node)
            ours = pod.spec.scheduler_name in self._judge.served
            if node and ours and pod.uid not in self._ledger.claims:
                try:
                    placed = self._judge.pipeline(pod).assign(pod, node)
                except PluginError:
                    continue
                self._ledger.make(placed, State.NOMINATED)

    def tick(self, now: float) -> None:
        for plan in list(self.by_key.values()):
            if self.under_way(plan):
                plan.expires = min(now + PATIENCE_SECONDS, plan.limit)
            if plan.expires <= now or not any(map(self._is_nominated, plan.placed)):
                self.cancel(plan)
        self._unrecorded = {uid: each for uid, each in self._unrecorded.items() if each[2] > now}
        recent = self.refused if now < self._refused_until else ()
        self.refused = {uid for uid in recent if uid in self._cluster.placed}

    def _is_nominated(self, pod: Pod) -> bool:
        claim = self._ledger.claims.get(pod.uid)
        return claim is not None and claim.state is State.NOMINATED

    def _observe(self, kind: Kind[Any], old: Pod | None, new: Pod | None) -> None:
        if kind is not POD or not (pod := new or old):
            return
        before, after = (
            each.nominated_node if each and each.pending else "" for each in (old, new)
        )
        if before == after:
            return
        self._unclaimed.pop(pod.uid, None)
        if after:
            self._unclaimed[pod.uid] = pod
        claim = self._ledger.claims.get(pod.uid)
        if claim and claim.state is State.NOMINATED and claim.pod.node_name == before:
            planned = (each.uid for plan in self.by_key.values() for each in plan.placed)
            if pod.uid not in planned:
                self._ledger.release(claim)
