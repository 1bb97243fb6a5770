"""The pods that Pilotage rejected: waking them, steering them, or making room for them.

kube-scheduler cannot know when our reasons end, and would leave such a pod for five minutes.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter

import numpy as np
import structlog

from pilotage.cluster import Ints, Nodes
from pilotage.engine.errors import PluginError
from pilotage.engine.gangs import Gangs
from pilotage.engine.judge import Choice, Judge
from pilotage.engine.ledger import State
from pilotage.engine.nudges import Nudges
from pilotage.engine.pacing import Searches
from pilotage.engine.preemption import Preemption
from pilotage.engine.recalls import Recalls
from pilotage.engine.room import Room
from pilotage.engine.tasks import Tasks
from pilotage.framework import Api, ApiError
from pilotage.model import Pod

# Let kube-scheduler write its own verdict first, which would undo ours. It may also preempt.
SETTLE_SECONDS = 0.1
PREEMPT_AFTER_SECONDS = 0.5
RETRY_SECONDS = 5.0
STEERED_SECONDS = 15.0
MAX_STEERS = 10
# kube-scheduler comes back to every pod within five minutes, unless the pod is gone.
FORGET_SECONDS = 900.0
MAX_WAITING = 20_000
POST_FILTER_SECONDS = 120.0
SLICE_SECONDS = 0.002

log = structlog.get_logger()


@dataclass(eq=False)
class Waiter:
    """`tried` are the nodes that the pod was steered to, and that were then not offered.

    An `inherited` pod was rejected before Pilotage started, perhaps by kube-scheduler itself.

    kube-scheduler 1.34 looks for victims on the nodes that we reject, finds that it needs none,
    and lists those nodes in the pod's condition in random order. Each new order wakes the pod.
    Once a pod `spins` like that, its nodes are reported as unresolvable, which ends the loop.
    """

    pod: Pod
    offered: Ints
    rejected: float = 0
    due: float = 0
    judged: int = -1
    steers: int = 0
    spins: bool = False
    inherited: bool = False
    searched: bool = False
    tried: set[str] = field(default_factory=set)


class Waiting:
    def __init__(
        self, judge: Judge, gangs: Gangs, preemption: Preemption, api: Api, tasks: Tasks
    ) -> None:
        self.by_uid: dict[str, Waiter] = {}
        self.on_evicted: Callable[[Pod], None] = lambda _: None
        self._judge, self._cluster = judge, judge.cluster
        self._gangs, self._preemption, self._api, self._tasks = gangs, preemption, api, tasks
        self._nudges, self._searches = Nudges(api, judge.now), Searches(judge.now)
        self._recalls = Recalls(judge, preemption, self._searches, self._nudges, tasks)
        self.nudges = self._nudges.counts

    def inherit(self) -> None:
        """Take on the pods that wait already. An earlier Pilotage may have owed them a wake-up."""
        everywhere, now = self._cluster.all_nodes().rows, self._judge.now()
        for pod in self._cluster.pods.values():
            ours = pod.spec.scheduler_name in self._judge.served
            if ours and pod.failure and pod.pending and not pod.spec.gates:
                self.by_uid.setdefault(pod.uid, Waiter(pod, everywhere, now, inherited=True))
            if len(self.by_uid) == MAX_WAITING:
                return

    def add(self, pod: Pod, offered: Nodes) -> None:
        waiter = self.by_uid.setdefault(pod.uid, Waiter(pod, offered.rows))
        if len(self.by_uid) > MAX_WAITING:
            del self.by_uid[next(iter(self.by_uid))]
        now = self._judge.now()
        if now > waiter.rejected + FORGET_SECONDS / 4:
            waiter.steers, waiter.tried = 0, set()
        if node := self._cluster.nodes.get(pod.nominated_node):
            # It is offered alone first, and the full list follows within the same attempt.
            just_offered = node.row in waiter.offered and now < waiter.due < math.inf
            if node.row in offered.rows or just_offered:
                waiter.tried.discard(node.name)
            else:
                waiter.tried.add(node.name)
        waiter.pod, waiter.offered, waiter.inherited = pod, offered.rows, False
        waiter.spins |= "expected at least one victim pod" in pod.failure
        waiter.rejected, waiter.due, waiter.judged = now, now + SETTLE_SECONDS, -1

    def can_go_without_victims(self, pod: Pod) -> bool:
        """Whether a pod that was just rejected is about to be woken, or steered to a free node."""
        waiter = self.by_uid.get(pod.uid)
        if not waiter or waiter.inherited or self._judge.now() > waiter.rejected + RETRY_SECONDS:
            return False
        return bool(self._gangs.plan_of(pod) or self._choose(waiter, self._reach(waiter)).placed)

    def expire(self, now: float) -> None:
        for waiter in [w for w in self.by_uid.values() if w.rejected + FORGET_SECONDS < now]:
            del self.by_uid[waiter.pod.uid]
        self._recalls.expire(now)

    async def review(self) -> None:
        """Judge again each pod for which something has changed, in a fifth of the loop's time."""
        resumed = perf_counter()
        for waiter in sorted(self.by_uid.values(), key=lambda each: -each.pod.priority):
            if waiter.judged != self._judge.epoch:
                self._review(waiter)
            if (busy := perf_counter() - resumed) > SLICE_SECONDS:
                await asyncio.sleep(4 * busy)
                resumed = perf_counter()
        if self._api.live:
            self._recalls.review()
        await self._searches.work()

    def _review(self, waiter: Waiter, *, may_search: bool = False) -> None:
        if self.by_uid.get(waiter.pod.uid) is not waiter or waiter.due > self._judge.now():
            return
        cached = self._cluster.pods.get(waiter.pod.key)
        if cached and cached.uid == waiter.pod.uid:
            waiter.pod = cached
        try:
            choice = self._choose(waiter, self._reach(waiter))
        except PluginError:
            waiter.due = self._judge.now() + RETRY_SECONDS
            return
        waiter.judged = self._judge.epoch
        if choice.placed:
            self._send_for(waiter, choice.placed, choice)
        elif plan := self._gangs.plan_of(waiter.pod):
            self._gangs.cancel(plan, f"member {waiter.pod.name} was offered no node that fits")
        elif not self._wants_room(waiter):
            return
        elif self._judge.now() < waiter.rejected + PREEMPT_AFTER_SECONDS:
            waiter.judged = -1
        elif may_search:
            waiter.due, waiter.searched = math.inf, True
            self._tasks.start(self._post_filter(waiter))
        else:
            search = partial(self._review, waiter, may_search=True)
            self._searches.add(waiter.pod.uid, search, waiter.pod.priority, again=waiter.searched)

    def _send_for(self, waiter: Waiter, placed: Pod, choice: Choice) -> None:
        """Once is enough: the pod is left alone until it is rejected again."""
        waiter.due = math.inf
        if not self._api.live:
            return  # No scheduler would come for the pod, so hold nothing for it.
        plan, verdicts = self._gangs.plan_of(placed), choice.verdicts
        on_offer = np.isin(verdicts.nodes.rows, waiter.offered)
        # A planned member should get its own node, and any other pod may have any that fits.
        if on_offer[choice.position] if plan else (on_offer & verdicts.fits).any():
            self._tasks.start(self._nudge(waiter, ""))
            return
        waiter.steers += 1
        if plan:
            self._judge.claim(placed, State.PLANNED, plan.deadline)
        else:
            self._judge.claim(placed, State.NOMINATED, self._judge.now() + STEERED_SECONDS)
        self._tasks.start(self._nudge(waiter, placed.node_name))

    def _wants_room(self, waiter: Waiter) -> bool:
        pod = waiter.pod
        if waiter.inherited or pod.nominated_node or self._preemption.plan_of(pod):
            return False
        return bool(self._judge.pipeline(pod).hooks("post_filter"))

    def _reach(self, waiter: Waiter) -> Nodes:
        """The nodes that the pod can still be brought to."""
        if waiter.steers >= MAX_STEERS:
            return self._offered(waiter)
        nodes = self._cluster.all_nodes()
        if waiter.tried:
            return nodes.where(~nodes.pick(self._cluster.named(waiter.tried)))
        return nodes

    def _worth_clearing(self, waiter: Waiter) -> Nodes:
        """Where kube-scheduler has reasons that we do not know, only its offers are sure."""
        unsure = waiter.tried or waiter.pod.spec.resource_claims
        return self._offered(waiter) if unsure else self._reach(waiter)

    def _offered(self, waiter: Waiter) -> Nodes:
        nodes = self._cluster.all_nodes()
        return nodes.where(np.isin(nodes.rows, waiter.offered))

    def _choose(self, waiter: Waiter, nodes: Nodes) -> Choice:
        pod, claim = waiter.pod, self._judge.ledger.claims.get(waiter.pod.uid)
        if roster := self._gangs.rosters.by_member.get(pod.uid):
            return self._gangs.choose(roster, pod, nodes)
        return self._judge.choose(pod, nodes, prefer=claim.pod.node_name if claim else "")

    async def _nudge(self, waiter: Waiter, node_name: str) -> None:
        pod = waiter.pod
        try:
            await (self._nudges.steer(pod, node_name) if node_name else self._nudges.wake(pod))
        except ApiError as error:
            if error.status == 404:
                self.by_uid.pop(pod.uid, None)
                self._gangs.forget(pod)
            else:
                waiter.due, waiter.judged = self._judge.now() + RETRY_SECONDS, -1

    async def _post_filter(self, waiter: Waiter) -> None:
        room = Room(self._preemption, waiter.pod, partial(self._worth_clearing, waiter))
        for hook in self._judge.pipeline(waiter.pod).hooks("post_filter"):
            try:
                await hook.wait(POST_FILTER_SECONDS, waiter.pod, room)
            except PluginError:
                room.cancel()
        for victim in room.gone:
            log.info("evict", pod=waiter.pod.key, victim=victim.key, node=victim.node_name)
            self.on_evicted(victim)
        self.nudges["evict"] += len(room.gone)
        if waiter.due == math.inf:
            waiter.due = self._judge.now() + (RETRY_SECONDS if room.refused else 0)
        if room.refused:
            waiter.judged = -1
