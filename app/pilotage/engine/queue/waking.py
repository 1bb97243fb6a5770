"""The pods that /filter rejected: waking them, steering them, or having room made for them.

kube-scheduler cannot know when our reasons end, and would leave such a pod for five minutes.
"""

import math
from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np

from pilotage.cluster import Cluster, Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.gangs.gangs import Gangs
from pilotage.engine.placement.evaluator import Choice, Evaluator
from pilotage.engine.placement.shapes import shape_of
from pilotage.engine.plan import Plan, Purpose
from pilotage.engine.planner import Planner
from pilotage.engine.preemption.evictions import Evictions
from pilotage.engine.queue.admission import Admission
from pilotage.engine.queue.patches import Patches
from pilotage.engine.queue.searches import Wanted
from pilotage.engine.tasks import Tasks
from pilotage.engine.unit import OUTDATED, LastRejection, Member
from pilotage.engine.units import Units
from pilotage.framework import ApiError, Reject
from pilotage.model import Pod

# Let kube-scheduler write its own verdict first, which would undo ours. It may also preempt.
SETTLE_SECONDS = 0.1
PREEMPT_AFTER_SECONDS = 0.5
RETRY_SECONDS = 5.0
STEERED_SECONDS = 15.0
MAX_STEERS = 10
# kube-scheduler comes back to every pod within five minutes, unless the pod is gone.
FORGET_SECONDS = 900.0


class Waker:
    """Without `patches` there is no scheduler to wake, and so no room is held for a pod."""

    def __init__(
        self,
        cluster: Cluster,
        clock: Clock,
        units: Units,
        evaluator: Evaluator,
        planner: Planner,
        gangs: Gangs,
        evictions: Evictions,
        admission: Admission,
        patches: Patches | None,
        tasks: Tasks,
    ) -> None:
        self._cluster, self._clock, self._units, self._evaluator = cluster, clock, units, evaluator
        self._planner, self._gangs, self._evictions = planner, gangs, evictions
        self._admission, self._patches, self._tasks = admission, patches, tasks
        # The shapes of the lone pods that fit on no node at all in that epoch.
        self._hopeless: tuple[int, set[Hashable]] = OUTDATED, set()

    def inherit(self, members: list[Member]) -> None:
        """Take on pods that wait already. An earlier Pilotage may have been about to wake them."""
        everywhere, now = self._cluster.all_nodes().rows, self._clock.now()
        for member in members:
            if member.pod.failure and not (member.pod.spec.gates or member.rejected):
                member.rejected = LastRejection(everywhere, now, inherited=True)
                self._units.follow_up(member)

    def note_rejection(self, member: Member, pod: Pod, offered: Nodes) -> None:
        now = self._clock.now()
        last = member.rejected = member.rejected or LastRejection(offered.rows, now)
        self._units.follow_up(member)
        if now > last.time + FORGET_SECONDS / 4:
            last.steers, last.tried = 0, set()
        if node := self._cluster.nodes.get(pod.nominated_node):
            # It is offered alone first, and the full list follows within the same attempt.
            just_offered = node.row in last.offered and now < last.due < math.inf
            # kube-scheduler may not have seen the victims go yet.
            clearing = member.plan and member.plan.purpose is Purpose.PREEMPTION
            if node.row in offered.rows or just_offered or clearing:
                last.tried.discard(node.name)
            else:
                last.tried.add(node.name)
        last.offered, last.inherited, last.wants_victims = offered.rows, False, False
        last.hot_loop |= "expected at least one victim pod" in pod.failure
        last.time, last.due, last.judged = now, now + SETTLE_SECONDS, OUTDATED
        if len(offered) == len(self._cluster.nodes) and _is_plain(member, last):
            self._note_hopeless(member, last)

    def note_lack_of_devices(self, member: Member) -> None:
        """kube-scheduler makes no call and preempts nobody for devices, but a plugin may evict."""
        if self._evictions.could_help(member) and (
            not member.rejected or member.rejected.inherited
        ):
            member.rejected = LastRejection(np.zeros(0, np.int64), self._clock.now())
            self._units.follow_up(member)

    def can_go_without_victims(self, member: Member) -> bool:
        """Whether a pod that was just rejected is about to be woken or steered. Nothing changes."""
        last, pod = member.rejected, member.pod
        if not last or last.inherited or self._clock.now() > last.time + RETRY_SECONDS:
            return False
        if member.plan and member.plan.barrier:
            return True
        if member.unit.queued and not self._admission.may_preempt(member):
            return False
        placement = self._gangs.cached_refusal(member) or self._gangs.preview(pod)
        if isinstance(placement, Reject):
            return False
        choice = self._evaluator.choose(
            pod, self._reachable_nodes(last), placement.domain, pick=False
        )
        return bool(choice.verdicts.feasible)

    def review(self, wanted: list[Wanted]) -> Iterator[None]:
        """Judge again, one pod a step, each for which something has changed.

        Pods that fit nowhere and could have victims evicted are added to `wanted`.
        """
        unsettled, now, due = self._units.unsettled, self._clock.now(), []
        for uid, member in list(unsettled.items()):
            last = member.rejected
            if last and last.time + FORGET_SECONDS < now and not member.unit.queued:
                last = member.rejected = None
            if not (member.unit.declined or (last and self._is_ours(member))):
                del unsettled[uid]
            elif last and self._due(member, last) <= now:
                due.append(member)
        for member in sorted(due, key=lambda each: -each.pod.spec.priority):
            if (last := member.rejected) and last.due <= (now := self._clock.now()):
                if self._is_outdated(member, last):
                    self._review(member, last)
                    yield
                if self._search_due(member, last) <= now:
                    search = partial(self._search, member, last)
                    wanted.append(Wanted(last.searched, member.pod.priority, search))

    def next_due(self) -> float:
        members = self._units.unsettled.values()
        times = (self._due(each, each.rejected) for each in members if each.rejected)
        return min(times, default=math.inf)

    def _is_ours(self, member: Member) -> bool:
        """A queued pod sleeps until the queue gives it a plan, unless victims could help it."""
        return not member.unit.queued or member.on_its_way or self._evictions.could_help(member)

    def _is_outdated(self, member: Member, last: LastRejection) -> bool:
        return last.judged < member.unit.last_help(self._clock)

    def _due(self, member: Member, last: LastRejection) -> float:
        return last.due if self._is_outdated(member, last) else self._search_due(member, last)

    def _search_due(self, member: Member, last: LastRejection) -> float:
        if not last.wants_victims:
            return math.inf
        return max(last.due, last.time + PREEMPT_AFTER_SECONDS, member.evict_after)

    def _review(self, member: Member, last: LastRejection) -> None:
        """Identical pods share a rejection, unless something outside the cluster has changed."""
        clock, (epoch, shapes) = self._clock, self._hopeless
        may_share = last.judged >= clock.outside_epoch and _is_plain(member, last)
        if may_share and epoch == clock.epoch and shape_of(member.pod) in shapes:
            self._note_hopeless(member, last)
            return
        try:
            if self._must_wait(member):
                self._note_hopeless(member, last)
                return
            if self._patches is None and member.unit.gang and self._would_start(member):
                last.due = math.inf
                return
            choice = self._gangs.choose(member, member.pod, self._reachable_nodes(last))
        except PluginError:
            last.due = clock.now() + RETRY_SECONDS
            return
        last.judged, last.wants_victims = clock.epoch, False
        if choice.placed:
            self._wake_or_steer(member, last, choice, choice.placed)
        elif (plan := member.plan) and plan.barrier:
            why = f"member {member.pod.name} was offered no node that fits"
            self._planner.cancel(plan, why, cool_down=True)
        else:
            self._note_hopeless(member, last)

    def _must_wait(self, member: Member) -> bool:
        """For its turn, or because its gang plainly lacks the room. That spares a layout."""
        unit = member.unit
        if member.on_its_way or not (unit.queued or unit.gang):
            return False
        return unit.queued or (not unit.plan and self._gangs.lacks_room(member))

    def _would_start(self, member: Member) -> bool:
        return not (
            self._gangs.cached_refusal(member)
            or isinstance(self._gangs.preview(member.pod), Reject)
        )

    def _note_hopeless(self, member: Member, last: LastRejection) -> None:
        """The pod fits on none of the nodes that it can be brought to."""
        last.judged = self._clock.epoch
        last.wants_victims = not last.inherited and self._evictions.could_help(member)
        if self._hopeless[0] != last.judged:
            self._hopeless = last.judged, set()
        if _is_plain(member, last):
            self._hopeless[1].add(shape_of(member.pod))

    def _search(self, member: Member, last: LastRejection) -> None:
        if member.rejected is last and self._is_outdated(member, last):
            self._review(member, last)
        if member.rejected is not last or not last.wants_victims:
            return
        last.wants_victims = False
        # kube-scheduler may have nominated a node since.
        if self._evictions.could_help(member) and self._admission.may_preempt(member):
            last.searched = self._clock.now()
            self._evictions.start(member, partial(self._preemption_nodes, member, last))

    def _wake_or_steer(
        self, member: Member, last: LastRejection, choice: Choice, placed: Pod
    ) -> None:
        """Once is enough: the pod is left alone until it is rejected again."""
        last.due = math.inf
        if self._patches is None:
            return
        plan, verdicts = member.plan, choice.verdicts
        on_offer = np.isin(verdicts.nodes.rows, last.offered)
        # A planned member should get its own node, and any other pod may have any that fits.
        if on_offer[choice.position] if plan and plan.barrier else (on_offer & verdicts.fits).any():
            self._tasks.start(self._patch(self._patches, member, last, ""))
            return
        last.steers += 1
        until = self._clock.now() + STEERED_SECONDS
        if plan and plan.purpose in (Purpose.GANG, Purpose.ADMISSION):
            self._planner.place(plan, placed)
        elif plan and member.planned_node == placed.node_name:
            plan.expires = max(plan.expires, until)
        else:
            self._planner.start(Plan(Purpose.NOMINATION, until), [placed])
        self._tasks.start(self._patch(self._patches, member, last, placed.node_name))

    def _reachable_nodes(self, last: LastRejection) -> Nodes:
        """The nodes that the pod can still be brought to."""
        if last.steers >= MAX_STEERS:
            return self._offered(last)
        nodes = self._cluster.all_nodes()
        return nodes.where(~nodes.pick(self._cluster.named(last.tried))) if last.tried else nodes

    def _preemption_nodes(self, member: Member, last: LastRejection) -> Nodes:
        """Where kube-scheduler has reasons that we do not know, only its offers are sure."""
        # A pod that kube-scheduler never brought tries no node, and only shows it by staying away.
        in_vain = last.tried or (member.absent and not len(last.offered))
        nodes = self._offered(last) if in_vain else self._reachable_nodes(last)
        unknown = self._evaluator.unknown_on(member.pod, nodes)
        return nodes.where(~unknown | self._evaluator.vouched_for(member.pod, nodes, last.offered))

    def _offered(self, last: LastRejection) -> Nodes:
        nodes = self._cluster.all_nodes()
        return nodes.where(np.isin(nodes.rows, last.offered))

    async def _patch(
        self, patches: Patches, member: Member, last: LastRejection, node: str
    ) -> None:
        try:
            await (patches.steer(member.pod, node) if node else patches.wake(member.pod))
        except ApiError as error:
            if error.status == 404:
                self._units.forget(member.pod.uid)
            else:
                last.due, last.judged = self._clock.now() + RETRY_SECONDS, OUTDATED


def _is_plain(member: Member, last: LastRejection) -> bool:
    """Whether its verdict is that of any pod of its shape."""
    unit = member.unit
    return not (unit.gang or unit.queued or member.plan or last.tried) and last.steers < MAX_STEERS
