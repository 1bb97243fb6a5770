"""Keeping the units: each pending pod is in one, until `forget` ends all that is known of it."""

import itertools
import math
from collections.abc import Callable
from typing import Protocol

from pilotage.cluster import Cluster
from pilotage.engine.clock import Clock
from pilotage.engine.ledger import Claim, Ledger, State
from pilotage.engine.unit import (
    OUTDATED,
    CoolDown,
    Member,
    Unit,
)
from pilotage.model import Pod

# How long a pod is kept that a call has named and the watch has not shown. A member of a gang
# counts towards its size meanwhile, and so gets less.
UNOBSERVED_SECONDS = 900.0
UNOBSERVED_MEMBER_SECONDS = 120.0
MAX_UNOBSERVED = 20_000
# A gang whose plan failed waits this long, and twice as long after each further failure.
FIRST_COOL_DOWN_SECONDS = 3.0
LONGEST_COOL_DOWN_SECONDS = 60.0
# The same for a lone pod that had its turn, and that kube-scheduler did not bring.
FIRST_ABSENCE_SECONDS = 30.0
LONGEST_ABSENCE_SECONDS = 1800.0


class Membership(Protocol):
    """What units need of the record of who is in which gang."""

    def add(self, pod: Pod) -> str:
        """Count the pod towards the gang that it names, and give that gang's key."""

    def remove(self, uid: str) -> None: ...


class Units:
    """`members` has every unit's members by UID, and `gangs` the gangs' units by key.

    `unsettled` has the members whose `rejected` or `declined` call the loop has to follow up.
    `observers` are told when a queued unit's pods or claims change.
    """

    def __init__(
        self,
        cluster: Cluster,
        clock: Clock,
        ledger: Ledger,
        membership: Membership,
        is_queued: Callable[[Pod], bool],
    ) -> None:
        self.members: dict[str, Member] = {}
        self.gangs: dict[str, Unit] = {}
        self.unsettled: dict[str, Member] = {}
        self.observers: list[Callable[[Unit], None]] = []
        self._cluster, self._clock = cluster, clock
        self._ledger, self._membership, self._is_queued = ledger, membership, is_queued
        self._unobserved: dict[str, Member] = {}
        # The units with a cool-down or a review to come.
        self._timed: dict[Unit, None] = {}
        self._arrivals = itertools.count()
        ledger.observers.append(self._note_claim)

    def gang_of(self, uid: str) -> str:
        member = self.members.get(uid)
        return member.unit.gang if member else ""

    def gangs_in(self, namespace: str) -> list[Unit]:
        """All of them, if there is no namespace."""
        prefix = f"{namespace}/" if namespace else ""
        return [unit for key, unit in self.gangs.items() if key.startswith(prefix)]

    def is_settled(self, pod: Pod) -> bool:
        """Whether the watch has shown that a pod which a call names needs no node any more."""
        cached = self._cluster.pods.get(pod.key)
        return cached is not None and cached.uid == pod.uid and not cached.pending

    def observe(self, pod: Pod, gang: str) -> Member:
        """Record a pending pod that the watch has shown."""
        member = self._file(pod, gang)
        member.forget_at = math.inf
        self._unobserved.pop(pod.uid, None)
        return member

    def track(self, pod: Pod) -> Member:
        """Record a pod that a call names, unless it `is_settled`. The watch may be behind."""
        cached = self._cluster.pods.get(pod.key)
        if cached and cached.uid == pod.uid:
            return self._file(cached, self.gang_of(pod.uid) or self._membership.add(pod))
        before, gang = self.members.get(pod.uid), self._membership.add(pod)
        differs = not (before and before.pod == pod)
        member = self._unobserved[pod.uid] = self._file(pod, gang)
        if differs:
            self.touch(member.unit)
        seconds = UNOBSERVED_MEMBER_SECONDS if gang else UNOBSERVED_SECONDS
        member.forget_at = self._clock.now() + seconds
        if len(self._unobserved) > MAX_UNOBSERVED:
            self.forget(next(iter(self._unobserved)))
        return member

    def move(self, member: Member, gang: str) -> None:
        """File an unchanged pod under another gang, or none. If it was rejected, it is woken."""
        rejected, moved = member.rejected, self._file(member.pod, gang)
        moved.attempted, moved.forget_at = member.attempted, member.forget_at
        if moved.forget_at < math.inf:
            self._unobserved[moved.pod.uid] = moved
        if rejected:
            moved.rejected, rejected.judged = rejected, OUTDATED
            self.follow_up(moved)

    def forget(self, uid: str, node_name: str = "") -> None:
        """End a pod's wait, with its claim and its plan. It is bound to `node_name`, or gone."""
        self._ledger.settle(uid, node_name)
        if member := self.members.get(uid):
            self._leave_unit(member)
            if not node_name:
                self._membership.remove(uid)

    def touch(self, unit: Unit) -> None:
        """Something about the unit has changed, and its verdict may have."""
        if unit.gang:
            self._clock.changed()
        unit.changed = self._clock.epoch
        for tell in self.observers if unit.queued else ():
            tell(unit)

    def follow_up(self, member: Member) -> None:
        if self.members.get(member.pod.uid) is member:
            self.unsettled[member.pod.uid] = member

    def back_off(self, unit: Unit, why: str) -> None:
        """Keep a unit that cannot start from holding its room all the time."""
        first, longest = FIRST_ABSENCE_SECONDS, LONGEST_ABSENCE_SECONDS
        if unit.gang:
            first, longest = FIRST_COOL_DOWN_SECONDS, LONGEST_COOL_DOWN_SECONDS
        seconds = min(unit.cool_down.seconds * 2 if unit.cool_down else first, longest)
        unit.cool_down = CoolDown(why, seconds, self._clock.now() + seconds)
        self._timed[unit] = None

    def review_at(self, unit: Unit, moment: float) -> None:
        unit.review_at = moment
        if moment < math.inf:
            self._timed[unit] = None

    def end_waits(self) -> None:
        """Leave the waking of all pods to whoever leads now."""
        for member in self.members.values():
            member.rejected = member.unit.declined = None
        self.unsettled.clear()

    def expire(self, now: float) -> None:
        for uid in [uid for uid, each in self._unobserved.items() if each.forget_at <= now]:
            if uid not in self._ledger.claims:
                self.forget(uid)
        for unit in [each for each in self._timed if _due(each) <= now]:
            if (last := unit.cool_down) and last.until <= now:
                unit.cool_down = last._replace(over=True)
            if unit.review_at <= now:
                unit.review_at = math.inf
            if _due(unit) == math.inf:
                del self._timed[unit]
            self.touch(unit)

    def next_due(self) -> float:
        return min(map(_due, self._timed), default=math.inf)

    def _note_claim(self, claim: Claim) -> None:
        if claim.state is not State.HELD and (member := self.members.get(claim.pod.uid)):
            self.touch(member.unit)

    def _file(self, pod: Pod, gang: str) -> Member:
        member = self.members.get(pod.uid)
        if member and member.unit.gang == gang:
            member.pod = pod
            if not member.unit.queued and self._is_queued(pod):
                member.unit.queued = True
                self.touch(member.unit)
            return member
        if member:  # It was moved to another gang, and what was planned for it no longer holds.
            if member.plan and not member.plan.claims[pod.uid].sent:
                self._ledger.settle(pod.uid, "")
            self._leave_unit(member)
        if (unit := self.gangs.get(gang)) is None:
            unit = Unit(gang, next(self._arrivals))
            if gang:
                self.gangs[gang] = unit
        member = self.members[pod.uid] = unit.members[pod.uid] = Member(unit, pod)
        unit.queued |= self._is_queued(pod)
        unit.follows_binds |= follows_binds(pod)
        self.touch(unit)
        return member

    def _leave_unit(self, member: Member) -> None:
        uid, unit = member.pod.uid, member.unit
        del self.members[uid], unit.members[uid]
        self._unobserved.pop(uid, None)
        self.unsettled.pop(uid, None)
        member.rejected = None
        unit.refusals.clear()
        member.clear_declined()
        if not unit.members:
            self.gangs.pop(unit.gang, None)
            self._timed.pop(unit, None)
        self.touch(unit)


def follows_binds(pod: Pod) -> bool:
    """Whether it may fit only once another pod is bound."""
    return bool(pod.spec.pod_affinity.near) or any(rule.hard for rule in pod.spec.spread)


def _due(unit: Unit) -> float:
    cool_down = unit.cool_down
    return min(unit.review_at, cool_down.until if cool_down and not cool_down.over else math.inf)
