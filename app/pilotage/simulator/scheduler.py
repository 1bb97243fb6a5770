"""A stand-in for kube-scheduler: it takes pods from its queue to the engine, and binds them."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Any

from pilotage.engine.engine import Engine
from pilotage.engine.errors import AttemptError, PluginError
from pilotage.engine.placement.shapes import shape_of
from pilotage.engine.what_if import Choice
from pilotage.framework import SKIP
from pilotage.model import POD, Kind, Pod
from pilotage.simulator.preemption import preempt
from pilotage.simulator.queue import Entry, Queue

# In real time: a plugin's `permit` knows nothing of the simulated clock.
PERMIT_PATIENCE = 10.0
# How often a pod's failed bind gives it and the others another attempt. It keeps a run finite.
MAX_SETBACKS = 2

# Objects as they were before a bind, each with its kind and key.
Undo = list[tuple[Kind[Any], str, Any]]


class Scheduler:
    """It calls `on_attempt` at a pod's first attempt, `on_bound`, and `on_preempted`."""

    def __init__(self, engine: Engine) -> None:
        source = engine.policy.source
        self.queue = Queue(
            self._queue_key,
            source.pod_initial_backoff_seconds or 1,
            source.pod_max_backoff_seconds or 10,
        )
        self.on_attempt: Callable[[], object] = lambda: None
        self.on_bound: Callable[[Entry, Pod], object] = lambda *_: None
        self.on_preempted: Callable[[Pod], object] = lambda _: None
        self._engine, self._cluster = engine, engine.cluster
        # How many pods have come to nodes or left them.
        self._changes = 0
        self._last_rejections: dict[Hashable, tuple[int, str]] = {}
        # The rejected pods that another pod's bind may help: those with affinity or spread.
        self._woken_by_binds: set[str] = set()
        self._binds: dict[asyncio.Task[None], Entry] = {}

    async def work(self) -> None:
        """Try every pod that is due now."""
        while True:
            while entry := self.queue.pop(self._engine.now()):
                await self._attempt(entry)
            if not await self._collect_binds():
                return

    def note_room_freed(self) -> None:
        self._changes += 1
        # Pilotage wakes a queued pod when its turn comes, so trying it before would only cost time.
        waiting = self.queue.unschedulable.values()
        self.queue.wake(filter(self._may_take_freed_room, waiting), self._engine.now())

    def note_woken(self, key: str) -> None:
        """Pilotage has patched the pod, because it would now fit."""
        pod = self._cluster.pods[key]
        self._last_rejections.pop(shape_of(pod), None)
        self.queue.ungate(pod)
        if entry := self.queue.unschedulable.get(pod.uid):
            self._retry(entry)

    def hurry_planned(self) -> bool:
        """Spare the queued pods that have their turn a back-off, and say if there were any."""
        status, now = self._engine.status, self._engine.now()
        planned = [
            each
            for each in self.queue.unschedulable.values()
            if (place := status.place_of(each.pod)) and place.state != "held"
            if status.is_queued(each.pod)
            and not status.waits_for(each.pod)
            and each.judged != self._changes
        ]
        for each in planned:
            each.ready = now
        self.queue.wake(planned, now)
        return bool(planned)

    def retry_outdated(self) -> bool:
        """Wake the pods that were rejected before the last change, and say if there were any."""
        outdated = [
            each for each in self.queue.unschedulable.values() if each.judged != self._changes
        ]
        self.queue.wake(outdated, self._engine.now())
        return bool(outdated)

    async def drop_binds(self) -> None:
        """Stop waiting for the binds that are held."""
        for task in self._binds:
            task.cancel()
        await asyncio.gather(*self._binds, return_exceptions=True)
        self._binds.clear()

    async def _attempt(self, entry: Entry) -> None:
        pod, engine = entry.pod, self._engine
        if not entry.attempts:
            self.on_attempt()
        elif message := self._known_rejection(pod):
            self._reject(entry, message)
            return
        try:
            choice = self._place(pod)
            if not choice.placed and self._preempt(pod):
                choice = self._place(pod)
            undo = self._take_volumes(choice.placed) if choice.placed else []
        except AttemptError as error:
            self._fail(entry, error)
            return
        in_gang = engine.status.gang_of(pod)
        if choice.placed is None:
            self._reject(entry, choice.verdicts.message())
            if not (in_gang or engine.status.is_queued(pod)):
                self._last_rejections[shape_of(pod)] = self._changes, entry.message
        elif in_gang or engine.profiles.of(pod).hooks("permit"):
            # This bind may wait for other pods, which have yet to be placed.
            self._binds[asyncio.create_task(self._bind(entry, choice.placed, undo))] = entry
            await asyncio.sleep(0)
        else:
            await self._bind(entry, choice.placed, undo)

    def _may_take_freed_room(self, entry: Entry) -> bool:
        status = self._engine.status
        if not status.is_queued(entry.pod):
            return True
        return not status.place_of(entry.pod) and status.outranks_any(entry.pod)

    def _known_rejection(self, pod: Pod) -> str:
        """A long queue is mostly replicas, and one of them may just have been given its answer."""
        if self._engine.status.place_of(pod):
            return ""
        changes, message = self._last_rejections.get(shape_of(pod), (-1, ""))
        return message if changes == self._changes else ""

    def _place(self, pod: Pod) -> Choice:
        try:
            return self._engine.place(pod, self._cluster.all_nodes(), filtered=False)
        except PluginError:
            # Deadlines run in real time, and a stall of this machine should not change a result.
            return self._engine.place(pod, self._cluster.all_nodes(), filtered=False)

    def _preempt(self, pod: Pod) -> bool:
        victims = preempt(self._engine, pod)
        for victim in victims:
            self.on_preempted(victim)
        if victims:
            self.note_room_freed()
        return bool(victims)

    def _take_volumes(self, placed: Pod) -> Undo:
        node = self._cluster.nodes[placed.node_name]
        undo: Undo = []
        for hook in self._engine.profiles.of(placed).hooks("bound_objects"):
            changed = hook(placed, node)
            for kind, new in () if changed is SKIP else changed:
                undo.append((kind, new.key, self._cluster.objects(kind).get(new.key)))
                self._cluster.put(kind, new)
        return undo

    async def _bind(self, entry: Entry, placed: Pod, undo: Undo) -> None:
        pod = entry.pod
        try:
            await self._engine.bind(pod.key, pod.uid, placed.node_name)
        except (AttemptError, asyncio.CancelledError) as error:
            for kind, key, old in reversed(undo):
                if old:
                    self._cluster.put(kind, old)
                else:
                    self._cluster.delete(kind, key)
            entry.setbacks += 1
            self._changes += entry.setbacks <= MAX_SETBACKS
            if isinstance(error, AttemptError):
                self._fail(entry, error)
                self._retry(entry)  # After an error, only its back-off applies.
                return
            self._reject(entry, f"its bind took over {PERMIT_PATIENCE:g} s")
            raise
        if not self._cluster.pods[pod.key].node_name:  # A plugin's `bind` took the Binding's place.
            self._cluster.put(POD, placed)
        self.queue.remove(pod.uid)
        self._changes += 1
        self.on_bound(entry, self._cluster.pods[pod.key])
        if self._woken_by_binds:
            waiting = self.queue.unschedulable
            woken, self._woken_by_binds = waiting.keys() & self._woken_by_binds, set()
            self.queue.wake(map(waiting.__getitem__, woken), self._engine.now())

    async def _collect_binds(self) -> bool:
        """Wait for the binds that can end now, and say whether there were any."""
        held = self._engine.status.waits_for_members
        ending = [task for task, entry in self._binds.items() if task.done() or not held(entry.pod)]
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

    def _retry(self, entry: Entry) -> None:
        if entry.setbacks <= MAX_SETBACKS:
            self.queue.wake([entry], self._engine.now())

    def _fail(self, entry: Entry, error: AttemptError) -> None:
        self._reject(entry, str(error))

    def _reject(self, entry: Entry, message: str) -> None:
        entry.message, entry.judged = message, self._changes
        self.queue.reject(entry, self._engine.now())
        if entry.pod.spec.pod_affinity.near or entry.pod.spec.spread:
            self._woken_by_binds.add(entry.pod.uid)

    def _queue_key(self, pod: Pod) -> Any:
        # All profiles share one queue, and so the first one's order.
        hooks = self._engine.profiles.first.hooks("queue_key")
        key = hooks[-1](pod) if hooks else SKIP
        return (1, -pod.priority) if key is SKIP else (0, key)
