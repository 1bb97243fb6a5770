"""A cluster on a simulated clock: the engine's own loop, and a stand-in for kube-scheduler."""

import math
import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

from pilotage.cluster import Cluster
from pilotage.engine.engine import Engine
from pilotage.engine.loop import TICK_SECONDS
from pilotage.framework import Api
from pilotage.framework.policy import Policy
from pilotage.model import POD, Pod
from pilotage.model.workloads import BUDGET
from pilotage.offline import eviction
from pilotage.simulator.api import SimulatedApi
from pilotage.simulator.copies import unbound
from pilotage.simulator.queue import Entry
from pilotage.simulator.scheduler import PERMIT_PATIENCE, Scheduler

# The engine retries some things for ever. A run ends once no pod has come or gone for this long.
QUIET_SECONDS = 900.0
# An eviction or a bind lets the queue go on. After this many in a row, time moves on too.
MAX_ROUNDS = 100


class PlacedPod(NamedTuple):
    node: str
    annotations: Mapping[str, str]
    waited: float


class Simulation:
    """`placed` is in the order of placement. `moves` has each moved pod, and its planned node."""

    def __init__(
        self,
        policy: Policy,
        seed: int,
        outside: Api | None = None,
        start: float | None = None,
        scheduler: type[Scheduler] = Scheduler,
    ) -> None:
        self.now = self._last_change = time.time() if start is None else start
        self.cluster = Cluster()
        api = SimulatedApi(self.cluster, lambda: self.now, outside, self._note_woken)
        self.engine = Engine(policy, self.cluster, api, seed, lambda: self.now, wakes=True)
        self.engine.on_evicted(self._note_evicted)
        self.engine.on_moved(self._note_moved)
        self.scheduler = scheduler(self.engine)
        self.scheduler.on_bound, self.scheduler.on_preempted = self._note_bound, self._note_victim
        self.queue = self.scheduler.queue
        self.placed: dict[str, PlacedPod] = {}
        self.preempted: list[str] = []
        self.moves: list[tuple[Pod, str]] = []
        self.on_placed: Callable[[Pod], object] = lambda _: None
        self.on_victim: Callable[[Pod], object] = lambda _: None
        # By a replacement's UID, the budgets that are short of it.
        self._replacing: dict[str, list[str]] = {}
        self._shapes: dict[Hashable, Pod] = {}
        self._offers: Counter[Hashable] = Counter()

    @property
    def pending(self) -> dict[str, str]:
        reason = self.engine.status.reason_in_queue
        return {
            each.pod.key: f"in the queue: {reason(each.pod)}" if each.is_gated else each.message
            for each in self.queue.entries.values()
        }

    @property
    def next_time(self) -> float:
        """When the scheduler or the engine has something to do next."""
        due = max(self.engine.loop.next_due, self.now + TICK_SECONDS)
        return min(
            self.queue.next_time, due if due <= self._last_change + QUIET_SECONDS else math.inf
        )

    def commonest(self, count: int) -> list[tuple[Pod, int]]:
        """One pod of each of the shapes that were submitted most, with how often."""
        return [(self._shapes[shape], times) for shape, times in self._offers.most_common(count)]

    def is_unsure_of_devices(self, pod: Pod) -> bool:
        return bool(self.engine.what_if.unknown_on(pod, self.cluster.all_nodes()).any())

    def submit(self, pod: Pod) -> None:
        """Create a pending pod, in place of any other of its name."""
        known = self.cluster.pods.get(pod.key)
        if known is not pod and not (
            known and known.spec.claimed and known == self.cluster.resolved(pod)
        ):
            if known:
                self.remove(known)
            self.cluster.put(POD, pod)
        pod = self.cluster.pods[pod.key] if pod.spec.claim_sources else pod
        self.queue.add(pod, self.now)
        self._last_change, shape = self.now, id(pod.spec)
        self._shapes.setdefault(shape, pod)
        self._offers[shape] += 1

    def remove(self, pod: Pod) -> None:
        known = self.cluster.pods.get(pod.key)
        self.queue.remove(pod.uid)
        self.cluster.delete(POD, pod.key)
        self._last_change = self.now
        if known and known.node_name:
            self.scheduler.note_room_freed()

    def move_to(self, moment: float) -> None:
        self.now = max(moment, self.now)

    async def work(self) -> None:
        """Do all that is due now. The scheduler goes first, as it is the quicker in a cluster."""
        await self.scheduler.work()
        for _ in range(MAX_ROUNDS):
            await self.engine.loop.catch_up(PERMIT_PATIENCE)
            # A pod that a plan waits for leaves at once, as victims do.
            for pod in self.engine.status.awaited_pods:
                self.remove(pod)
            await self.scheduler.work()
            if self.scheduler.hurry_planned():
                await self.scheduler.work()
            if not self.engine.loop.queue_is_due:
                break

    async def run_until(self, moment: float) -> None:
        await self.work()
        while (due := self.next_time) <= moment and due < math.inf:
            self.move_to(due)
            await self.work()
        if moment < math.inf:
            self.move_to(moment)

    async def settle(self) -> None:
        """Run until each pending pod has been rejected by the cluster as it then stands."""
        await self.run_until(math.inf)
        while self.scheduler.retry_outdated():
            await self.run_until(math.inf)
        await self.engine.finish(PERMIT_PATIENCE)

    def _note_woken(self, key: str) -> None:
        self.scheduler.note_woken(key)

    def _note_bound(self, entry: Entry, bound: Pod) -> None:
        added = {k: v for k, v in bound.annotations.items() if entry.pod.annotations.get(k) != v}
        before = self.placed.get(bound.key) if bound.uid in self._replacing else None
        waited = self.now - entry.arrived + (before.waited if before else 0)
        self.placed[bound.key] = PlacedPod(bound.node_name, added, waited)
        self._last_change = self.now
        for key in self._replacing.pop(bound.uid, ()):
            budget = self.cluster.objects(BUDGET)[key]
            self.cluster.put(BUDGET, replace(budget, allowed=budget.allowed + 1))
        self.on_placed(bound)

    def _note_victim(self, victim: Pod) -> None:
        if not victim.terminating:
            self.preempted.append(victim.key)
        self.placed.pop(victim.key, None)
        self.on_victim(victim)

    def _note_moved(self, pod: Pod, node_name: str) -> None:
        """Its controller makes it again at once. It keeps its name, so that it can be followed."""
        self.moves.append((pod, node_name))
        again = replace(unbound(pod, self.now), uid=f"{pod.uid}/{len(self.moves)}")
        budgets = eviction.guarding(self.cluster, pod) if pod.ready else []
        self._replacing[again.uid] = [each.key for each in budgets]
        self.cluster.put(POD, again)
        self.queue.add(again, self.now)
        self._last_change = self.now

    def _note_evicted(self, victim: Pod) -> None:
        moving = (each.pod for each in self.engine.status.moves() if each.state == "moving")
        if victim.key not in moving:
            self._note_victim(victim)
        self.scheduler.note_room_freed()
