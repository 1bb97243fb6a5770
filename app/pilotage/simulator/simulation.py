"""Taking pods from the queue to the engine, as kube-scheduler would."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from pilotage.cluster import Cluster, NodeInfo
from pilotage.engine.engine import Engine
from pilotage.engine.errors import AttemptError, PluginError
from pilotage.engine.judge import Choice
from pilotage.framework import SKIP, Api
from pilotage.framework.policy import Policy
from pilotage.model import POD, Json, Kind, Pod
from pilotage.offline.memory import MemoryApi
from pilotage.simulator.preemption import make_room
from pilotage.simulator.queue import Entry, Queue

# In real time: a plugin's `permit` knows nothing of the simulated clock.
PERMIT_PATIENCE = 10.0
# How often one pod's failed bind gives the others another attempt. It keeps a run finite.
MAX_SETBACKS = 2

Undo = list[tuple[Kind[Any], Any]]


class Placement(NamedTuple):
    node: str
    annotations: Mapping[str, str]
    waited: float


class _ReadThrough(MemoryApi):
    """Writes stay in memory. Plugins may still fetch their outside data from the real cluster."""

    outside: Api | None = None

    async def get(self, path: str, params: Mapping[str, str] | None = None) -> Json:
        if self.outside:
            return await self.outside.get(path, params)
        return await super().get(path, params)


class Simulation:
    """`placed` is in the order of placement. `on_attempt` is told of each pod's first attempt."""

    def __init__(
        self, policy: Policy, seed: int, outside: Api | None = None, start: float | None = None
    ) -> None:
        self.now = time.time() if start is None else start
        self.cluster = Cluster()
        api = _ReadThrough(self.cluster, lambda: self.now)
        api.outside = outside
        self.engine = Engine(policy, self.cluster, api, seed, lambda: self.now)
        self.queue = Queue(
            self._queue_key,
            policy.source.pod_initial_backoff_seconds or 1,
            policy.source.pod_max_backoff_seconds or 10,
        )
        self.placed: dict[str, Placement] = {}
        self.preempted: list[str] = []
        self.on_attempt: Callable[[], object] = lambda: None
        self.on_placed: Callable[[Pod], object] = lambda _: None
        self._shapes: dict[Hashable, Pod] = {}
        self._offers: Counter[Hashable] = Counter()
        self._changes = 0
        self._rejected: dict[Hashable, tuple[int, str]] = {}
        self._sociable: dict[str, Entry] = {}
        self._binds: dict[asyncio.Task[None], Entry] = {}

    @property
    def pending(self) -> dict[str, str]:
        return {entry.pod.key: entry.message for entry in self.queue.entries.values()}

    def commonest(self, count: int) -> list[tuple[Pod, int]]:
        """One pod of each of the shapes that were submitted most, with how often."""
        return [(self._shapes[shape], times) for shape, times in self._offers.most_common(count)]

    def submit(self, pod: Pod) -> None:
        """Create a pending pod, in place of any other of its name."""
        if (known := self.cluster.pods.get(pod.key)) is not pod:
            if known:
                self.remove(known)
            self.cluster.put(POD, pod)
        self.queue.add(pod, self.now)
        shape = id(pod.spec)
        self._shapes.setdefault(shape, pod)
        self._offers[shape] += 1

    def remove(self, pod: Pod) -> None:
        known = self.cluster.pods.get(pod.key)
        self.queue.remove(pod.uid)
        self.cluster.delete(POD, pod.key)
        if known and known.node_name:
            self._room_freed()

    async def work(self) -> None:
        """Try every pod that is due now."""
        while True:
            while entry := self.queue.pop(self.now):
                await self._attempt(entry)
            if not await self._collect_binds():
                return

    async def run_until(self, moment: float) -> None:
        await self.work()
        while (due := self._next_time()) <= moment and due < math.inf:
            self.move_to(due)
            await self.work()
        if moment < math.inf:
            self.move_to(moment)

    async def settle(self) -> None:
        """Run until each pending pod has been rejected by the cluster as it then stands."""
        while True:
            await self.run_until(math.inf)
            waiting = self.queue.unschedulable.values()
            if not (stale := [each for each in waiting if each.judged != self._changes]):
                await self.engine.tasks.finish(PERMIT_PATIENCE)
                return
            self.queue.wake(stale, self.now)

    def _next_time(self) -> float:
        deadlines = (plan.deadline for plan in self.engine.gangs.plans.values())
        return min((self.queue.next_time, *deadlines))

    def move_to(self, moment: float) -> None:
        if moment >= self.now:
            self.now = moment
            self.engine.tick()

    async def _attempt(self, entry: Entry) -> None:
        pod, engine = entry.pod, self.engine
        if not entry.attempts:
            self.on_attempt()
        elif (known := self._rejected.get(_likeness(pod))) and known[0] == self._changes:
            # A long queue is mostly replicas, and one of them has just been given this answer.
            self._reject(entry, known[1])
            return
        try:
            choice = self._place(pod)
            if not choice.placed and await self._preempt(pod):
                choice = self._place(pod)
            undo = self._take_volumes(choice.placed) if choice.placed else []
        except AttemptError as error:
            self._reject(entry, str(error))
            return
        roster = engine.gangs.rosters.by_member.get(pod.uid)
        if choice.placed is None:
            self._reject(entry, choice.verdicts.message())
            if plan := engine.gangs.plan_of(pod):
                engine.gangs.cancel(plan, f"member {pod.name}: {entry.message}")
            elif not roster:
                self._rejected[_likeness(pod)] = self._changes, entry.message
        elif roster or engine.judge.pipeline(pod).hooks("permit"):
            # This bind may wait for other pods, which have yet to be placed.
            self._binds[asyncio.create_task(self._bind(entry, choice.placed, undo))] = entry
            if roster and engine.gangs.plan_of(pod) and self.queue.unschedulable:
                fellows = map(self.queue.unschedulable.get, roster.members)
                self.queue.wake(filter(None, fellows), math.inf)
            await asyncio.sleep(0)
        else:
            await self._bind(entry, choice.placed, undo)

    def _place(self, pod: Pod) -> Choice:
        try:
            return self.engine.place(pod, self.cluster.all_nodes())
        except PluginError:
            # Deadlines run in real time, and a stall of this machine should not change a result.
            return self.engine.place(pod, self.cluster.all_nodes())

    async def _preempt(self, pod: Pod) -> bool:
        victims = await make_room(self.engine, pod)
        for victim in victims:
            if not victim.terminating:
                self.preempted.append(victim.key)
            self.placed.pop(victim.key, None)
        if victims:
            self._room_freed()
        return bool(victims)

    def _take_volumes(self, placed: Pod) -> Undo:
        node: NodeInfo = self.cluster.nodes[placed.node_name]
        undo: Undo = []
        for hook in self.engine.judge.pipeline(placed).hooks("bound_objects"):
            changed = hook(placed, node)
            for kind, new in () if changed is SKIP else changed:
                undo.append((kind, self.cluster.objects(kind).get(new.key)))
                self.cluster.put(kind, new)
        return undo

    async def _bind(self, entry: Entry, placed: Pod, undo: Undo) -> None:
        pod = entry.pod
        try:
            await self.engine.bind(pod.key, pod.uid, placed.node_name)
        except (AttemptError, asyncio.CancelledError) as error:
            for kind, old in reversed(undo):
                if old:
                    self.cluster.put(kind, old)
            entry.setbacks += 1
            if entry.setbacks <= MAX_SETBACKS:
                self._changes += 1
            self._reject(entry, str(error) or f"its bind took over {PERMIT_PATIENCE:g} s")
            if isinstance(error, asyncio.CancelledError):
                raise
            return
        bound = self.cluster.pods[pod.key]
        if not bound.node_name:  # A plugin's own `bind` took the Binding's place.
            self.cluster.put(POD, bound := placed)
        added = {k: v for k, v in bound.annotations.items() if pod.annotations.get(k) != v}
        self.placed[pod.key] = Placement(bound.node_name, added, self.now - entry.arrived)
        self.queue.remove(pod.uid)
        self._changes += 1
        self.on_placed(bound)
        if self._sociable:
            woken, self._sociable = self._sociable, {}
            self.queue.wake(filter(None, map(self.queue.unschedulable.get, woken)), self.now)

    async def _collect_binds(self) -> bool:
        """Wait for the binds that can end now, and say whether there were any."""
        ending = []
        for task, entry in self._binds.items():
            plan = self.engine.gangs.plan_of(entry.pod)
            if task.done() or not plan or len(plan.arrived) >= plan.needed:
                ending.append(task)
        if ending:
            done, late = await asyncio.wait(ending, timeout=PERMIT_PATIENCE)
            for task in late:
                task.cancel()
            await asyncio.wait(ending)
            for task in ending:
                del self._binds[task]
            for task in done:
                task.result()
        return bool(ending)

    def _reject(self, entry: Entry, message: str) -> None:
        entry.message, entry.judged = message, self._changes
        self.queue.reject(entry, self.now)
        spec = entry.pod.spec
        if spec.pod_affinity.near or spec.spread:
            self._sociable[entry.pod.uid] = entry

    def _room_freed(self) -> None:
        self._changes += 1
        self.queue.wake(self.queue.unschedulable.values(), self.now)

    def _queue_key(self, pod: Pod) -> Any:
        # All profiles share one queue, and so the first one's order.
        hooks = next(iter(self.engine.judge.pipelines.values())).hooks("queue_key")
        key = hooks[-1](pod) if hooks else SKIP
        return (1, -pod.priority) if key is SKIP else (0, key)


def _likeness(pod: Pod) -> Hashable:
    return id(pod.spec), pod.namespace, pod.labels, pod.annotations, pod.claims, pod.disks
