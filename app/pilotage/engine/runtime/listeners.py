"""Telling plugins what happened, off the request path."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pilotage.engine.errors import PluginError
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.tasks import Tasks
from pilotage.framework import (
    Event,
    NodeAdded,
    NodeRemoved,
    PodPreempted,
    PodScheduled,
    SchedulingFailed,
)
from pilotage.model import NODE, POD, Kind

QUEUE_LENGTH = 1000
EVENT_SECONDS = 30.0


class Listener:
    """One plugin's queue. When it is full, the plugin loses the newest events."""

    def __init__(self, hook: Hook) -> None:
        self.hook = hook
        self.dropped = 0
        self._queue: asyncio.Queue[Event] = asyncio.Queue(QUEUE_LENGTH)

    def tell(self, event: Event) -> None:
        try:
            self._queue.put_nowait(event)
        except asyncio.QueueFull:
            self.dropped += 1

    async def run(self) -> None:
        while True:
            event = await self._queue.get()
            with suppress(PluginError):
                await self.hook.wait(EVENT_SECONDS, event)
            await asyncio.sleep(0)


class Listeners:
    """Every plugin that has `on_event`. They hear nothing of what happened before `start`."""

    def __init__(self, hooks: Iterable[Hook]) -> None:
        self.all = [Listener(hook) for hook in hooks]
        self._started: list[Listener] = []

    def start(self, tasks: Tasks) -> None:
        self._started = self.all
        for listener in self.all:
            tasks.start(listener.run())

    def observe(self, kind: Kind[Any], old: Any, new: Any) -> None:
        for event in _events_of(kind, old, new) if self._started else ():
            self.tell(event)

    def tell(self, event: Event) -> None:
        for listener in self._started:
            listener.tell(event)


def _events_of(kind: Kind[Any], old: Any, new: Any) -> list[Event]:
    events: list[Event] = []
    if kind is NODE and not (old and new):
        events.append(NodeAdded(new) if new else NodeRemoved(old))
    elif kind is POD and new:
        if new.node_name and not (old and old.node_name):
            events.append(PodScheduled(new))
        if new.failure and new.pending and new.failure != (old and old.failure):
            events.append(SchedulingFailed(new, new.failure))
        if new.preempted and not (old and old.preempted):
            events.append(PodPreempted(new))
    return events
