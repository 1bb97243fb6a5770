"""The one loop under `serve`, `simulate` and `pilotage.testing`.

Events come in through `events.py`. `step` does all that is due, and `next_due` says when there will
be more. A server calls `run`, which steps in real time. A simulation moves its own clock.
"""

import asyncio
from collections.abc import Callable, Container
from contextlib import suppress
from itertools import chain
from time import perf_counter
from typing import Any

import structlog

from pilotage.engine import notices
from pilotage.engine.errors import PluginError
from pilotage.engine.parts import Parts
from pilotage.engine.queue.searches import Wanted
from pilotage.engine.runtime.refresh import AUDITED_REFRESH_SECONDS, REFRESH_SECONDS, refreshers
from pilotage.engine.tasks import Tasks
from pilotage.framework import PodPreempted

TICK_SECONDS = 0.1
# In real time, a step pauses after this much work, for four times as long.
SLICE_SECONDS = 0.002
# A rule may depend on the time of day, and nothing announces that.
REVIEW_ALL_SECONDS = 5.0
SWEEP_SECONDS = 60.0
LEADING_SECONDS = 1.0

log = structlog.get_logger()


class Loop:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._clock = parts, parts.clock
        self._refreshers = refreshers(parts.profiles.pipelines.values(), self.start_over)
        self._audited_refreshers = refreshers(parts.profiles.all_audited, lambda: None)
        self._background = Tasks()
        writes = parts.holds_room and parts.live
        self._while_leading = parts.profiles.hooks("while_leading") if writes else []

    @property
    def has_work_for_a_leader(self) -> bool:
        """Whether there is something to write although kube-scheduler does not call."""
        return bool(self._while_leading) or self._parts.notices.has_gangs_to_tell

    async def refresh(self, only: Container[str] | None = None, *, audited: bool = True) -> None:
        """Have each plugin, or `only` these, fetch its outside data once.

        A server leaves the `audited` ones to `run`.
        """
        limits = dict.fromkeys(self._refreshers, REFRESH_SECONDS)
        if audited:
            limits |= dict.fromkeys(self._audited_refreshers, AUDITED_REFRESH_SECONDS)
        wanted = (each for each in limits if only is None or each.plugin in only)
        await asyncio.gather(*(each.refresh(limits[each]) for each in wanted))

    async def step(self, *, in_slices: bool = False) -> None:
        """End what has expired. A replica that leads also judges the waiting pods again."""
        parts, resumed = self._parts, perf_counter()
        self._expire()
        if not parts.lead.held():
            return
        if not parts.holds_room:
            parts.gates.let_all_through(parts.lanes.take_changed())
            return
        parts.recovery.catch_up()
        parts.moves.review()
        wanted: list[Wanted] = []
        for gave_turn in chain(parts.queue.review(), parts.waker.review(wanted)):
            if in_slices and (busy := perf_counter() - resumed) > SLICE_SECONDS:
                # Giving units their turn is the work itself, and only has to let the verbs in.
                await asyncio.sleep(0 if gave_turn else 4 * busy)
                if not parts.lead.held():
                    return
                resumed = perf_counter()
        parts.showing.review(wanted)
        parts.recalls.review(wanted)
        parts.broken_gangs.review()
        await parts.searches.run(wanted)

    async def catch_up(self, patience: float) -> None:
        """For a clock that stands still: `step`, and wait for the patches and evictions too."""
        await self.step()
        await self._parts.tasks.finish(patience)

    def walk_queue(self) -> None:
        """For an engine that only reports: work out turns and reservations as a server would."""
        parts = self._parts
        if parts.lanes.changed or parts.lanes.entries:
            parts.recovery.catch_up()
            acts, parts.reclaiming.acts, parts.moving.acts = parts.reclaiming.acts, False, False
            try:
                with parts.gates.left_alone():
                    for _ in parts.queue.review():
                        pass
            finally:
                parts.reclaiming.acts = parts.moving.acts = acts

    @property
    def next_due(self) -> float:
        """When `step` will have something to do, if no event comes first."""
        parts = self._parts
        waiting = parts.queue, parts.showing, parts.waker, parts.recalls, parts.broken_gangs
        timed = parts.ledger, parts.planner, parts.units, parts.moves
        return min(each.next_due() for each in (*timed, *waiting))

    @property
    def queue_is_due(self) -> bool:
        return self._parts.queue.next_due() <= self._clock.now()

    def start_over(self) -> None:
        """Read nominations and saved plans again, and judge all waiting pods afresh."""
        self._parts.recovery.start_over()
        self._parts.queue.start_over()
        self._clock.changed_outside()

    def inherit(self) -> None:
        """Take on the pods that were unschedulable before this engine started."""
        parts = self._parts
        members = parts.units.members.values()
        parts.waker.inherit([each for each in members if parts.profiles.serves(each.pod)])

    def run(self) -> None:
        """Step in real time until `stop`, and keep plugins' data and listeners going."""
        parts, start = self._parts, self._background.start
        parts.listeners.start(self._background)
        parts.evictions.observers.append(lambda pod: parts.listeners.tell(PodPreempted(pod)))
        for each in self._refreshers:
            start(each.keep_fresh())
        for each in self._audited_refreshers:
            start(each.keep_fresh(at_once=True))
        start(_every(TICK_SECONDS, lambda: self.step(in_slices=True)))
        # A long review must not delay a time-out.
        start(_every(1, self._expire))
        start(_every(REVIEW_ALL_SECONDS, self._clock.changed_outside))
        start(_every(SWEEP_SECONDS, self.sweep))
        if parts.notices.enabled:
            start(_every(notices.EVERY_SECONDS, self.record_event))
        if self._while_leading:
            start(_every(LEADING_SECONDS, self._act_as_leader))

    def sweep(self) -> None:
        """Drop the indexes and the memories that have gone unused."""
        self._parts.cluster.sweep()
        self._parts.reservations.forget_forecasts()
        self._parts.groups.expire(self._clock.now())

    async def record_event(self) -> None:
        if self._parts.lead.held():
            await self._parts.notices.step()

    async def stop(self) -> None:
        await self._background.finish(0)

    async def _act_as_leader(self) -> None:
        for hook in self._while_leading:
            if self._parts.lead.held():
                with suppress(PluginError):  # It is logged and counted.
                    await hook.wait(REFRESH_SECONDS)

    def _expire(self) -> None:
        parts, now = self._parts, self._clock.now()
        parts.planner.expire(now)
        parts.ledger.expire(now)
        parts.binder.confirm_overdue(now)
        parts.units.expire(now)
        parts.leaving.expire(now)
        parts.uncached.expire(now)


async def _every(seconds: float, work: Callable[[], Any]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            if asyncio.iscoroutine(result := work()):
                await result
        except Exception:  # One bad round must not end the time-outs and wake-ups for good.
            log.exception("background work failed")
