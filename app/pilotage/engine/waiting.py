"""The pods that Pilotage rejected: waking them, steering them, or making room for them.

kube-scheduler cannot know when our reasons end, and would leave such a pod for five minutes.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import perf_counter

import numpy as np
import structlog

from pilotage.cluster import Ints, Nodes
from pilotage.engine.errors import PluginError
from pilotage.engine.gangs import Gangs
from pilotage.engine.judge import Choice, Judge
from pilotage.engine.ledger import State
from pilotage.engine.preemption import Preemption
from pilotage.engine.room import Room
from pilotage.engine.tasks import Tasks
from pilotage.framework import Api, ApiError
from pilotage.model import POD, Json, Pod

WOKEN_AT = "pilotage/woken-at"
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
    tried: set[str] = field(default_factory=set)


class Waiting:
    def __init__(
        self, judge: Judge, gangs: Gangs, preemption: Preemption, api: Api, tasks: Tasks
    ) -> None:
        self.by_uid: dict[str, Waiter] = {}
        self.nudges: Counter[str] = Counter()
        self.on_evicted: Callable[[Pod], None] = lambda _: None
        self._judge, self._cluster = judge, judge.cluster
        self._gangs, self._preemption, self._api, self._tasks = gangs, preemption, api, tasks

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
        waiter.pod, waiter.offered = pod, offered.rows
        waiter.spins |= "expected at least one victim pod" in pod.failure
        waiter.rejected, waiter.due, waiter.judged = now, now + SETTLE_SECONDS, -1

    def can_go_without_victims(self, pod: Pod) -> bool:
        """Whether a pod that was just rejected is about to be woken, or steered to a free node."""
        waiter = self.by_uid.get(pod.uid)
        if not waiter or self._judge.now() > waiter.rejected + RETRY_SECONDS:
            return False
        if self._gangs.plan_of(pod):
            return True
        return pod.uid not in self._gangs.rosters.by_member and bool(
            self._choose(waiter, self._reach(waiter)).placed
        )

    def expire(self, now: float) -> None:
        for uid in [
            uid for uid, each in self.by_uid.items() if each.rejected + FORGET_SECONDS < now
        ]:
            del self.by_uid[uid]

    async def review(self) -> None:
        """Judge again each pod for which something has changed, in a fifth of the loop's time."""
        resumed = perf_counter()
        for waiter in sorted(self.by_uid.values(), key=lambda each: -each.pod.priority):
            current = self.by_uid.get(waiter.pod.uid) is waiter
            if current and waiter.due <= self._judge.now() and waiter.judged != self._judge.epoch:
                try:
                    self._review(waiter)
                except PluginError:
                    waiter.due = self._judge.now() + RETRY_SECONDS
            if (busy := perf_counter() - resumed) > SLICE_SECONDS:
                await asyncio.sleep(4 * busy)
                resumed = perf_counter()

    def _review(self, waiter: Waiter) -> None:
        cached = self._cluster.pods.get(waiter.pod.key)
        if cached and cached.uid == waiter.pod.uid:
            waiter.pod = cached
        pod, now, reach = waiter.pod, self._judge.now(), self._reach(waiter)
        choice = self._choose(waiter, reach)
        plan, waiter.judged = self._gangs.plan_of(pod), self._judge.epoch
        if choice.placed and not self._api.live:
            waiter.due = math.inf  # No scheduler would come for the pod, so hold nothing for it.
        elif choice.placed:
            on_offer = np.isin(reach.rows, waiter.offered)
            # A planned member should get its own node, and any other pod may have any that fits.
            steer = not (
                on_offer[choice.position] if plan else (on_offer & choice.verdicts.fits).any()
            )
            if steer:
                waiter.steers += 1
                state, expires = (
                    (State.PLANNED, math.inf) if plan else (State.NOMINATED, now + STEERED_SECONDS)
                )
                self._judge.claim(choice.placed, state, expires)
            self._nudge(waiter, choice.placed.node_name if steer else "")
        elif plan:
            self._gangs.cancel(plan, f"member {pod.name} was offered no node that fits")
        elif self._judge.pipeline(pod).hooks("post_filter") and not self._preemption.plan_of(pod):
            if now < waiter.rejected + PREEMPT_AFTER_SECONDS:
                waiter.judged = -1
            elif not pod.nominated_node:
                waiter.due = math.inf
                self._tasks.start(self._post_filter(waiter))

    def _reach(self, waiter: Waiter) -> Nodes:
        """The nodes that the pod can still be brought to."""
        nodes = self._cluster.all_nodes()
        if waiter.steers >= MAX_STEERS:
            return nodes.where(np.isin(nodes.rows, waiter.offered))
        return (
            nodes.where(~nodes.pick(self._cluster.named(waiter.tried))) if waiter.tried else nodes
        )

    def _choose(self, waiter: Waiter, nodes: Nodes) -> Choice:
        pod, claim = waiter.pod, self._judge.ledger.claims.get(waiter.pod.uid)
        if roster := self._gangs.rosters.by_member.get(pod.uid):
            return self._gangs.choose(roster, pod, nodes)
        return self._judge.choose(pod, nodes, prefer=claim.pod.node_name if claim else "")

    def _nudge(self, waiter: Waiter, node_name: str) -> None:
        """Once is enough: the pod is left alone until it is rejected again."""
        waiter.due = math.inf
        self._tasks.start(self._patch(waiter, node_name))

    async def _patch(self, waiter: Waiter, node_name: str) -> None:
        pod, action = waiter.pod, "steer" if node_name else "wake"
        moment = datetime.fromtimestamp(self._judge.now(), UTC).isoformat(timespec="milliseconds")
        patch: Json = {"metadata": {"annotations": {WOKEN_AT: moment}}}
        if node_name:
            patch["status"] = {"nominatedNodeName": node_name}
        try:
            # Through `status`, which takes annotations too, and needs no right to change a pod.
            await self._api.patch(POD, pod.key, patch, "status")
        except ApiError as error:
            if error.status == 404:
                self.by_uid.pop(pod.uid, None)
            else:
                log.warning(f"{action} failed", pod=pod.key, error=str(error))
                waiter.due, waiter.judged = self._judge.now() + RETRY_SECONDS, -1
        else:
            self.nudges[action] += 1
            log.info(action, pod=pod.key, node=node_name or None)

    async def _post_filter(self, waiter: Waiter) -> None:
        room = Room(self._preemption, waiter.pod)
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
