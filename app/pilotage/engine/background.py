"""What a serving engine does between requests."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog

from pilotage.engine.engine import Engine
from pilotage.engine.errors import PluginError
from pilotage.engine.hooks import Hook
from pilotage.engine.listeners import Listener, events_of
from pilotage.engine.tasks import Tasks
from pilotage.framework import Event, Plugin, PodPreempted
from pilotage.model import Kind

TICK_SECONDS = 0.1
# A rule may depend on the time of day, and nothing announces that.
REVIEW_ALL_SECONDS = 5.0
SWEEP_SECONDS = 60.0
REFRESH_SECONDS = 60.0
FIRST_REFRESH_SECONDS = 5.0

log = structlog.get_logger()


def refreshers(engine: Engine) -> list[tuple[Plugin, Hook]]:
    lines = engine.judge.pipelines.values()
    return [(line.plugins[hook.plugin], hook) for line in lines for hook in line.hooks("refresh")]


async def refresh_once(engine: Engine, seconds: float = FIRST_REFRESH_SECONDS) -> None:
    """Let the plugins fetch their outside data, for a command that answers once."""
    await asyncio.gather(*(_refresh(hook, seconds) for _, hook in refreshers(engine)))


async def _refresh(hook: Hook, seconds: float) -> None:
    with suppress(PluginError):
        await hook.wait(seconds)


class Background:
    """Start it once the cluster is filled. `may_act` says whether to write to the cluster."""

    def __init__(self, engine: Engine, may_act: Callable[[], bool]) -> None:
        lines = engine.judge.pipelines.values()
        self.listeners = [Listener(hook) for line in lines for hook in line.hooks("on_event")]
        self._engine, self._may_act, self._tasks = engine, may_act, Tasks()

    async def start(self, patience: float) -> None:
        """Return once each plugin has fetched its outside data, or after `patience` seconds."""
        engine, fetched = self._engine, []
        if self.listeners:
            engine.cluster.observers.append(self._observe)
            engine.waiting.on_evicted = lambda victim: self._tell(PodPreempted(victim))
        if engine.api.live and engine.policy.mode != "shadow":
            engine.waiting.inherit()
        for listener in self.listeners:
            self._tasks.start(listener.run())
        for plugin, hook in refreshers(engine):
            fetched.append(asyncio.Event())
            self._tasks.start(self._keep_fresh(plugin, hook, fetched[-1]))
        self._tasks.start(_every(TICK_SECONDS, engine.tick))
        self._tasks.start(_every(TICK_SECONDS, self._review))
        self._tasks.start(_every(REVIEW_ALL_SECONDS, engine.judge.changed))
        self._tasks.start(_every(SWEEP_SECONDS, engine.cluster.sweep))
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                for each in fetched:
                    await each.wait()

    async def stop(self) -> None:
        await self._tasks.finish(0)

    async def _review(self) -> None:
        if self._may_act():
            await self._engine.waiting.review()

    async def _keep_fresh(self, plugin: Plugin, hook: Hook, fetched: asyncio.Event) -> None:
        while True:
            await _refresh(hook, REFRESH_SECONDS)
            fetched.set()
            await asyncio.sleep(max(plugin.refresh_seconds, 0.01))

    def _observe(self, kind: Kind[Any], old: Any, new: Any) -> None:
        for event in events_of(kind, old, new):
            self._tell(event)

    def _tell(self, event: Event) -> None:
        for listener in self.listeners:
            listener.tell(event)


async def _every(seconds: float, work: Callable[[], Any]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            if asyncio.iscoroutine(result := work()):
                await result
        except Exception:  # One bad round must not end the time-outs and wake-ups for good.
            log.exception("background work failed")
