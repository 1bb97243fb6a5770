"""Starting, changing and cancelling plans. Every claim is made here."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from pilotage.cluster import Cluster
from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.ledger import ALL_BUT_SYSTEM_CRITICAL, Claim, End, Ledger, State
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.plan import Plan, Purpose
from pilotage.engine.tasks import Tasks
from pilotage.engine.unit import Member
from pilotage.engine.units import Units
from pilotage.model import Pod

# How long a plan waits for its victims to start leaving, and for its pods once they have left.
PATIENCE_SECONDS = 15.0

_SUPERSEDED = "a newer plan has replaced it"
_NOT_PLACED = "it had its turn, and kube-scheduler did not place it"
_STILL_GATED = "it had its turn, and Pilotage could not remove its gate: Pilotage's log says why"


class Planner:
    """`plans` are those that have not ended, oldest first.

    `observers` are told of each plan and its pods, just before it starts.
    """

    def __init__(
        self,
        cluster: Cluster,
        clock: Clock,
        ledger: Ledger,
        units: Units,
        evaluator: Evaluator,
        tasks: Tasks,
    ) -> None:
        self.plans: dict[Plan, None] = {}
        self.observers: list[Callable[[Plan, Sequence[Pod]], None]] = []
        self._cluster, self._clock, self._ledger = cluster, clock, ledger
        self._units, self._evaluator, self._tasks = units, evaluator, tasks

    def start(
        self, plan: Plan, placed: Sequence[Pod], victims: Iterable[Pod] = (), displace: bool = True
    ) -> None:
        """Hold room for these pods, in place of their earlier plans.

        With `displace`, claims of lower priority end where there is no room for both.
        """
        for tell in self.observers:
            tell(plan, placed)
        unit = self._units.gangs.get(plan.gang)
        earlier = [
            unit.plan if unit else None,
            *(self._units.members[each.uid].plan for each in placed),
        ]
        for each in filter(None, earlier):
            self.cancel(each, _SUPERSEDED)
        # A victim that is not bound yet loses its claim, and nothing is evicted. That may cancel
        # its gang's other claims, so all are looked up first.
        for victim, claim in [(each, self._ledger.claims.get(each.uid)) for each in victims]:
            if claim and not claim.sent:
                self._ledger.release(claim, why=f"{placed[0].key} has a higher priority")
            else:
                plan.victims[victim.uid] = victim
        self.plans[plan] = None
        if unit:
            unit.plan = plan
        for pod in placed:
            self._hold(plan, pod)
        for pod in placed if displace else ():
            self._displace_lower(pod)

    def cancel(self, plan: Plan, why: str, *, cool_down: bool = False) -> None:
        """Stop its task and release its room. With `cool_down`, a gang waits before it retries."""
        if plan.ended:
            return
        plan.ended = True
        del self.plans[plan]
        if (unit := self._units.gangs.get(plan.gang)) and unit.plan is plan:
            unit.plan = None
            if cool_down and plan.barrier:
                self._units.back_off(unit, why)
        if plan.task and not plan.task.done() and plan.task is not asyncio.current_task():
            plan.task.cancel()
        for claim in list(plan.claims.values()):
            self._detach(plan, claim.pod.uid)
            text = f"gang {plan.gang} was released: {why}" if plan.gang else why
            self._ledger.release(claim, why=text)
        if plan.on_end:
            plan.on_end(why)
        self._clock.changed()

    def hold_place(self, placeholder: Pod) -> Claim:
        """Hold room for a pod that does not exist yet."""
        return self._ledger.make(placeholder, State.PLANNED, hold=ALL_BUT_SYSTEM_CRITICAL)

    def release_place(self, claim: Claim, end: End, why: str) -> None:
        self._ledger.release(claim, end, why)

    def run(self, plan: Plan, work: Coroutine[Any, Any, object]) -> None:
        plan.task = self._tasks.start(work)

    def join(self, plan: Plan, claim: Claim) -> None:
        """Make a member's claim part of a plan, so that it ends if the plan does."""
        member = self._units.members[claim.pod.uid]
        if member.plan is not plan:
            member.plan, plan.claims[claim.pod.uid] = plan, claim
            claim.on_end.append(partial(self._claim_ended, plan))

    def place(self, plan: Plan, *placed: Pod) -> None:
        """Hold these places as part of the plan, in place of any that the pods had."""
        for pod in placed:
            self._detach(plan, pod.uid)
            self._hold(plan, pod)
        for pod in placed:
            self._displace_lower(pod)

    def reserve(self, member: Member, placed: Pod, expires: float) -> Claim:
        """Make a firm claim for a pod that goes to its node now."""
        plan, member.rejected = member.plan, None
        planned = self._detach(plan, placed.uid) if plan else None
        claim = self._ledger.make(placed, State.RESERVED, expires)
        if plan and plan.barrier:
            self.join(plan, claim)
        elif plan and planned:
            plan.needed -= 1
            # If it went elsewhere, some of the victims may no longer be needed.
            if not plan.claims or (plan.victims and planned.pod.node_name != placed.node_name):
                self.cancel(plan, f"{placed.key} has found a node")
        self._displace_lower(placed)
        return claim

    def begin_attempt(self, member: Member) -> None:
        """kube-scheduler has given up the pod's last attempt. A plan's room stays."""
        if not member.plan and (claim := self._ledger.claims.get(member.pod.uid)):
            self._ledger.release(claim, End.REPLACED)

    def open(self, plan: Plan) -> None:
        """Let a gang's members be bound. Those that have yet to come keep their places."""
        barrier, unit = plan.barrier, self._units.gangs[plan.gang]
        assert barrier
        plan.barrier, plan.needed, unit.plan, unit.cool_down = None, 0, None, None
        plan.expires = max(plan.expires, self._clock.now() + 2 * PATIENCE_SECONDS)
        for uid in [uid for uid, claim in plan.claims.items() if not claim.state.soft]:
            self._detach(plan, uid)
        if not plan.claims:
            self.cancel(plan, "the gang has started")
        self._units.touch(unit)
        barrier.opened.set()

    def release_unsent(self, why: str) -> None:
        for claim in [each for each in self._ledger.claims.values() if not each.sent]:
            self._ledger.release(claim, why=why)

    def under_way(self, plan: Plan) -> bool:
        """Whether a pod that the plan waits for has been told to go, and is still there."""
        present = filter(None, map(self._cluster.placed.get, plan.victims))
        return bool(plan.awaited) or any(plan.evicting or each.terminating for each in present)

    def still_fits(self, plan: Plan) -> bool:
        """Whether all of its pods would fit in their places, once those that leave are gone."""
        members = plan.placed
        if not members:
            return not plan.ended
        with self.after_departures(members):
            for member in members:
                self._cluster.place(member)
            return all(map(self._evaluator.fits_where_placed, members))

    @contextmanager
    def after_departures(self, placed: Sequence[Pod]) -> Iterator[None]:
        """The view of the weakest of these pods, once all that leave for any plan are gone."""
        nodes = filter(None, (self._cluster.nodes.get(each.node_name) for each in placed))
        leaving = [each for node in nodes for each in node.pods if each.terminating]
        leaving += (each for plan in self.plans for each in plan.leaving)
        with self._evaluator.view(min(placed, key=lambda each: each.priority)):
            for each in leaving:
                self._cluster.lift(each.uid)
            yield

    def has_room(self, claim: Claim) -> bool:
        """By the filters that /bind runs again. Only a soft claim may count on pods that leave."""
        pod = claim.pod
        try:
            with self.after_departures([pod]) if claim.state.soft else self._evaluator.view(pod):
                return self._evaluator.fits_where_placed(pod, recheck=True)
        except PluginError:
            return False

    def requested_victims(self, but: Plan | None = None) -> set[str]:
        """The UIDs of the pods that someone has been told to remove."""
        return {uid for plan in self.plans if plan is not but for uid in plan.requested}

    def is_victim(self, uid: str) -> bool:
        """A pod that is being moved is none."""
        return any(
            uid in each.requested for each in self.plans if each.purpose is not Purpose.MOVES
        )

    def waiting_for_room(self) -> list[Pod]:
        """The pods whose held room is not free yet, but for those that pods are moved for."""
        plans = (each for each in self.plans if each.purpose is not Purpose.MOVES)
        return [pod for e in plans if e.leaving or e.state is State.HELD for pod in e.placed]

    def is_held_for_moves(self, uid: str) -> bool:
        """Whether it is a placeholder, a replacement, or a pod that others are moved for."""
        member = self._units.members.get(uid)
        return bool(member.awaits_moves or member.pinned_to) if member else uid in self._ledger.soft

    def note_gone(self, uid: str) -> None:
        """A pod has left its node."""
        for plan in self.plans:
            if plan.victims.pop(uid, None) or plan.awaited.pop(uid, None):
                plan.requested.discard(uid)
                if plan.purpose is Purpose.MOVES:
                    continue
                plan.expires = self._clock.now() + PATIENCE_SECONDS
                if not plan.leaving and plan.claims:
                    self._units.touch(self._units.members[next(iter(plan.claims))].unit)

    def note_foreign_bind(self, pod: Pod) -> None:
        """Someone else has put a pod on a node. Plans that it leaves no room for are void."""
        unsent = (each for each in self._claims_beside(pod, self._ledger.claims) if not each.sent)
        self._release_crowded(unsent, f"{pod.key} has taken its place")

    def expire(self, now: float) -> None:
        requested = self.requested_victims()
        # Each move has its own deadline.
        for plan in [each for each in self.plans if each.purpose is not Purpose.MOVES]:
            if self.under_way(plan):
                plan.expires = min(now + PATIENCE_SECONDS, plan.limit)
            if plan.expires <= now and not plan.leaving:
                for uid, claim in plan.claims.items():
                    self._units.members[uid].absent = claim.state.soft
            awaited = filter(None, map(self._cluster.placed.get, plan.awaited))
            if any(not each.terminating and each.uid not in requested for each in awaited):
                self.cancel(plan, "a pod that was to leave is staying")
            elif plan.expires <= now and plan.barrier:
                why = f"only {len(plan.barrier.arrived)} of {plan.needed} members arrived in time"
                self.cancel(plan, why, cool_down=True)
            elif plan.expires <= now:
                for uid in plan.claims if plan.purpose is Purpose.ADMISSION else ():
                    member = self._units.members[uid]
                    why = _STILL_GATED if member.pod.spec.gates else _NOT_PLACED
                    self._units.back_off(member.unit, why)
                self.cancel(plan, "its room was not taken in time")

    def next_due(self) -> float:
        return min((plan.expires for plan in self.plans), default=math.inf)

    def _hold(self, plan: Plan, placed: Pod) -> None:
        """The queue's order may go against priority, so a turn that it has given stands."""
        queued = self._units.members[placed.uid].unit.queued
        admitted = queued and plan.purpose not in (Purpose.RESERVATION, Purpose.NOMINATION)
        hold = ALL_BUT_SYSTEM_CRITICAL if admitted else plan.hold
        self.join(plan, self._ledger.make(placed, plan.state, hold=hold))

    def _detach(self, plan: Plan, uid: str) -> Claim | None:
        if claim := plan.claims.pop(uid, None):
            self._units.members[uid].plan = None
            if plan.barrier:
                plan.barrier.arrived.discard(uid)
        return claim

    def _claim_ended(self, plan: Plan, claim: Claim) -> None:
        if plan.claims.get(claim.pod.uid) is not claim:
            return
        self._detach(plan, claim.pod.uid)
        if plan.barrier:
            plan.barrier.followers.discard(claim.pod.uid)
        if len(plan.claims) < max(plan.needed, 1):
            why = f"member {claim.pod.name}: {claim.why}"
            self.cancel(plan, why, cool_down=claim.end is End.FAILED)

    def _displace_lower(self, placed: Pod) -> None:
        outranked = [
            each
            for each in self._claims_beside(placed, self._ledger.soft)
            if each.hold
            and each.hold.yields_to(placed)
            and not self._evaluator.same_gang(placed, each.pod.uid)
        ]
        if outranked:
            self._release_crowded(outranked, f"{placed.key} has a higher priority")

    def _claims_beside(self, pod: Pod, claims: Mapping[str, Claim]) -> list[Claim]:
        """A reservation is left out: it has no room yet, and moves by itself."""
        node = self._cluster.nodes.get(pod.node_name) if claims else None
        beside = (claims[uid] for uid in node.by_uid if uid in claims) if node else ()
        return [each for each in beside if each.state is not State.HELD]

    def _release_crowded(self, claims: Iterable[Claim], why: str) -> None:
        for claim in sorted(claims, key=lambda each: each.pod.priority):
            if not (claim.end or self.has_room(claim)):
                self._ledger.release(claim, why=why)
