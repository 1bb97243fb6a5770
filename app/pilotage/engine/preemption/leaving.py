"""The pods that are on their way out. A search counts them as gone."""

from collections.abc import Iterable
from typing import NamedTuple

from pilotage.cluster import Cluster
from pilotage.engine.clock import Clock
from pilotage.engine.plan import Plan
from pilotage.engine.planner import Planner
from pilotage.model import Pod
from pilotage.model.workloads import BUDGET, Budget

# How long past its grace period a pod may take. After that it is stuck, and counts as staying.
OVERTIME_SECONDS = 60.0
# How long a victim counts against a budget whose status does not change.
UNRECORDED_SECONDS = 120.0
# How long after the last refused eviction the refused victims are tried again.
REFUSED_SECONDS = 60.0


class _Disruption(NamedTuple):
    """A victim, and its budgets as they were when it was chosen."""

    victim: Pod
    plan: Plan
    budgets: list[Budget]
    until: float


class Leaving:
    """Unless the cluster is `live`, its timestamps are of another day, and deletions begin now."""

    def __init__(self, cluster: Cluster, clock: Clock, planner: Planner, *, live: bool) -> None:
        self._cluster, self._clock, self._planner, self._live = cluster, clock, planner, live
        # All by UID. For a terminating pod, the time by which it should be gone.
        self._deadlines: dict[str, float] = {}
        self._disruptions: dict[str, _Disruption] = {}
        self._refused: set[str] = set()
        self._refused_until = 0.0

    def pods(self, own: Plan | None) -> list[Pod]:
        """Those that are terminating, and the victims that plans other than `own` have named."""
        now = self._clock.now()
        uids = {uid for uid, deadline in self._deadlines.items() if deadline > now}
        uids |= self._planner.requested_victims(but=own) - self._deadlines.keys()
        return list(filter(None, map(self._cluster.placed.get, sorted(uids))))

    def gone_by(self, pods: Iterable[Pod]) -> float:
        """When to stop waiting for these pods, if those that still run are told to go now."""
        times = (self._deadlines.get(each.uid) or self._deadline(each) for each in pods)
        return max(times, default=self._clock.now() + OVERTIME_SECONDS)

    def unrecorded(self, own: Plan | None) -> list[Pod]:
        """Victims that their budgets do not show yet, but for those that `own` has yet to take."""
        found = []
        for uid, each in self._disruptions.items():
            told = uid in self._deadlines or uid not in self._cluster.placed
            if (told or not (each.plan.ended or each.plan is own)) and self._is_unrecorded(each):
                found.append(each.victim)
        return found

    def is_refused(self, pod: Pod) -> bool:
        return pod.uid in self._refused and self._clock.now() < self._refused_until

    def note_victims(self, plan: Plan) -> None:
        until = self._clock.now() + UNRECORDED_SECONDS
        for uid, victim in plan.victims.items():
            if budgets := self._cluster.budgets(victim):
                self._disruptions[uid] = _Disruption(victim, plan, budgets, until)

    def note_refusal(self, victim: Pod) -> None:
        """They are all kept while refusals go on, or a long row of them would never be got past."""
        now = self._clock.now()
        if now >= self._refused_until:
            self._refused.clear()
        if victim.uid in self._cluster.placed:
            self._refused.add(victim.uid)
        self._refused_until = now + REFUSED_SECONDS

    def note_terminating(self, pod: Pod) -> None:
        if self._live and pod.deletion_time:
            self._deadlines[pod.uid] = pod.deletion_time + OVERTIME_SECONDS
        else:
            self._deadlines.setdefault(pod.uid, self._deadline(pod))

    def note_gone(self, uid: str) -> None:
        self._deadlines.pop(uid, None)
        self._refused.discard(uid)

    def expire(self, now: float) -> None:
        for uid, each in list(self._disruptions.items()):
            if each.until <= now or not self._is_unrecorded(each):
                del self._disruptions[uid]

    def _deadline(self, pod: Pod) -> float:
        return self._clock.now() + pod.spec.grace_seconds + OVERTIME_SECONDS

    def _is_unrecorded(self, disruption: _Disruption) -> bool:
        current = self._cluster.objects(BUDGET)
        return any(current.get(each.key) is each for each in disruption.budgets)
