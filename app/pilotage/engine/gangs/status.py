"""Where a gang stands: which members have started, and how many must still start together."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from pilotage.cluster import Cluster
from pilotage.engine.clock import Clock
from pilotage.engine.gangs.membership import PodGroup, is_running, job_of
from pilotage.engine.gangs.runs import Run, runs_of, succeeded_in
from pilotage.engine.ledger import Ledger, State
from pilotage.engine.plan import Domain
from pilotage.framework import Gang, Reject, Role, some_of
from pilotage.model import Pod

MAX_TIMEOUT_SECONDS = 600.0
# An owner creates its pods in quick succession. After this pause, no more are expected.
SETTLED_SECONDS = 5.0


@dataclass(frozen=True)
class GangStatus:
    """It describes one run of the gang: the members of its `jobs`.

    The run is `missing` that many members. `needed` of the `waiting` ones must start together. At
    0, each is placed singly, as spare members and replacements are.
    """

    group: PodGroup
    gang: Gang
    jobs: Collection[str]
    placed: list[Pod]
    waiting: list[Pod]
    succeeded: int
    needed: int
    domain: Domain | None
    # Each role, and how many more of its members must start.
    roles: Sequence[tuple[Role, int]] = ()

    @property
    def settles_at(self) -> float:
        """When to stop expecting more members."""
        return max((each.created for each in self.waiting), default=0) + SETTLED_SECONDS

    @property
    def missing(self) -> int:
        return max(self.gang.size - len(self.placed) - self.succeeded, 0)

    @property
    def shortage(self) -> str:
        """Which members it waits for, if too few exist."""
        for role, lacking in self.roles:
            if (count := sum(each.uid in role.members for each in self.waiting)) < lacking:
                exist = f"{role.least - lacking + count} of {role.least}"
                return f"waiting for members: {exist} in the role {role.name} exist"
        return f"waiting for members: {len(self.waiting)} of {self.gang.size} exist"

    def essential(self, waiting: list[Pod]) -> set[str]:
        """The UIDs of the first of these that each role needs."""
        return {
            uid
            for role, lacking in (self.roles if self.needed else ())
            for uid in [each.uid for each in waiting if each.uid in role.members][:lacking]
        }

    def to_start(self, waiting: list[Pod]) -> list[Pod]:
        """Those that may start together. With roles they are chosen here, or one could go short."""
        if not (essential := self.essential(waiting)):
            return waiting
        return sorted(waiting, key=lambda each: each.uid not in essential)[: self.needed]


class StatusReader:
    """Works a gang's status out from its members, their claims and its plugin."""

    def __init__(self, cluster: Cluster, clock: Clock, ledger: Ledger) -> None:
        self._cluster, self._clock, self._ledger = cluster, clock, ledger

    def of(self, group: PodGroup, pod: Pod) -> GangStatus | Reject | None:
        """The status of this pod's run. `None` if the gang's plugin is skipped."""
        runs = runs_of(group, lambda run: _size_of(group, run))
        # A pod that is only asked about belongs to no job yet.
        run = next((each for each in runs if job_of(pod) in each), {})
        status = self._of_run(group, run, pod)
        if not isinstance(status, GangStatus) or not self._no_more_members_expected(status):
            return status
        earlier = runs[: runs.index(run)] if run else runs
        if earlier and _may_join(status, earlier[-1]):
            return self._of_run(group, earlier[-1] | run, pod)
        return _discount_deleted_successes(status, run)

    def _of_run(self, group: PodGroup, run: Run, pod: Pod) -> GangStatus | Reject | None:
        present = [each for each in _members(run, pod) if not (each.terminating or each.finished)]
        gang = group.hook(pod, present or [pod])
        if not isinstance(gang, Gang):
            return gang if isinstance(gang, Reject) else None
        gang = replace(gang, timeout_seconds=min(gang.timeout_seconds, MAX_TIMEOUT_SECONDS))
        placed, waiting = [], []
        for each in present:
            claim = self._ledger.claims.get(each.uid)
            if each.node_name:
                placed.append(each)
            elif claim and claim.state is State.BINDING and (claim.sent or each is not pod):
                placed.append(claim.pod)
            elif not each.spec.foreign_gates:
                waiting.append(each)
        # A Job's members that have done their work are not made again.
        succeeded = succeeded_in(run)
        started = len(placed) + succeeded
        roles = [(each, _lacking(each, placed, succeeded)) for each in gang.roles]
        needed = _needed(gang.size - started, roles, waiting)
        was_whole = sum(job.most_running for job in run.values()) >= gang.size
        if started and (len(waiting) < needed or was_whole or _made_after(pod, placed)):
            needed = 0
        if needed and (late := _without_claims(waiting)) and 0 <= len(waiting) - needed < len(late):
            names = some_of(sorted(each.name for each in late))
            return Reject(f"waiting for the resource claims of {names}", unresolvable=True)
        domain = self._domain(group, gang, placed)
        return GangStatus(
            group, gang, {*run, job_of(pod)}, placed, waiting, succeeded, needed, domain, roles
        )

    def _no_more_members_expected(self, status: GangStatus) -> bool:
        """Whether it waits for more members, although their owners have stopped making any."""
        return len(status.waiting) < status.needed and self._clock.now() >= status.settles_at

    def _domain(self, group: PodGroup, gang: Gang, placed: list[Pod]) -> Domain | None:
        nodes = filter(None, (self._cluster.nodes.get(each.node_name) for each in placed))
        values = Counter(
            node.labels[gang.topology] for node in nodes if gang.topology in node.labels
        )
        if not values:
            return None
        return Domain(group.hook.plugin, gang.topology, values.most_common(1)[0][0])


def _lacking(role: Role, placed: list[Pod], succeeded: int) -> int:
    """The role of a member that has succeeded is not known any more, so it may be this one."""
    return max(role.least - succeeded - sum(each.uid in role.members for each in placed), 0)


def _needed(missing: int, roles: Sequence[tuple[Role, int]], waiting: list[Pod]) -> int:
    """More than are waiting, if a role has too few."""
    absent = sum(max(n - sum(p.uid in role.members for p in waiting), 0) for role, n in roles)
    return max(missing, sum(n for _, n in roles), len(waiting) + absent if absent else 0)


def _without_claims(waiting: list[Pod]) -> list[Pod]:
    """Those whose claims are not made, unlike the others'. kube-scheduler does not try them."""
    if not any(each.generated_claims for each in waiting):
        return []
    return [
        each
        for each in waiting
        if any(s.template and s.name not in each.generated_claims for s in each.spec.claim_sources)
    ]


def _pods(run: Run) -> list[Pod]:
    return [each for job in run.values() for each in job.members.values()]


def _members(run: Run, pod: Pod) -> Iterable[Pod]:
    """The run's members, with this form of the pod in place of the known one."""
    members = {each.uid: each for each in _pods(run)}
    if (known := members.get(pod.uid)) and known.spec != pod.spec:
        # A what-if about one member is a what-if about the template that it came from.
        alike = (each for each in members.values() if each.pending and each.spec == known.spec)
        members |= {each.uid: replace(each, spec=pod.spec) for each in alike}
    return (members | {pod.uid: pod}).values()


def _size_of(group: PodGroup, run: Run) -> int:
    pods = _pods(run)
    gang = group.hook.quietly(pods[0], pods) if pods else None
    return gang.size if isinstance(gang, Gang) else 0


def _made_after(pod: Pod, placed: list[Pod]) -> bool:
    """Tell a replacement or an addition from the remainder of a gang whose binds were cut short.

    The remainder is older than every bind. Additions are older than each other's.
    """
    return any(each.scheduled is not None and pod.created > each.scheduled for each in placed)


def _may_join(late: GangStatus, earlier: Run) -> bool:
    """Too few to be a run, these pods fill a gap in the one before, or add to it while it runs.

    They add to it if they have another role, or if it is made of several jobs anyway.
    """
    running = sum(map(is_running, _pods(earlier)))
    started = running + succeeded_in(earlier)
    if started < late.gang.size:
        return started + len(late.waiting) >= late.gang.size
    asked = {each.spec.demand.requests for each in late.waiting}
    new_role = asked.isdisjoint(each.spec.demand.requests for each in _pods(earlier))
    return bool(running) and (new_role or len(earlier) > 1)


def _discount_deleted_successes(status: GangStatus, run: Run) -> GangStatus:
    """Members that succeeded and were deleted leave no trace after a restart.

    A failed member shows that its Job had started. Those that are neither there nor made again
    are then done, and the retries start together without them.
    """
    failed = any(each.node_name and each.phase == "Failed" for each in _pods(run))
    all_seen = sum(job.ever_bound for job in run.values()) >= status.gang.size
    if failed and not all_seen and "" not in run:
        return replace(status, needed=len(status.waiting))
    return status
