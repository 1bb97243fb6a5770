"""Letting plugins fetch their outside data.

A rule must not be applied without its data. So until a plugin's `refresh` has succeeded once, a
failed one counts as a failure of each of its methods that take part in a decision.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

from pilotage.engine.errors import PluginError
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.runtime.pipeline import Pipeline
from pilotage.framework import SKIP
from pilotage.framework.points import QUEUE_HOOKS

REFRESH_SECONDS = 60.0
# How long a command waits for an audited plugin's data. A server does not wait at all.
AUDITED_REFRESH_SECONDS = 5.0
# The longest pause between two tries, while none has succeeded.
RETRY_SECONDS = 5.0

_DECIDING = frozenset(
    {"pre_filter", "filter", "filter_nodes", "pre_score", "score", "score_nodes"}
    | {"assign", "reserve", "permit", "pre_bind", "bind", "gang", "protects", "post_filter"}
    | {"broken_gang", *QUEUE_HOOKS}
)


class Refresher:
    """Calls one plugin's `refresh`, and `on_data` once that has first succeeded."""

    def __init__(self, pipeline: Pipeline, hook: Hook, on_data: Callable[[], None]) -> None:
        self._hook, self._on_data, self._plugin = hook, on_data, pipeline.plugins[hook.plugin]
        self._deciding = [
            each
            for each in pipeline.all_hooks.values()
            if each.plugin == hook.plugin and each.name in _DECIDING
        ]
        self._has_data = False
        self.plugin = hook.plugin

    async def refresh(self, seconds: float = REFRESH_SECONDS) -> None:
        failed = True
        if not self._has_data:
            # The cause stays in the log. Its text may change, and kube-scheduler would then retry.
            self._block("it has no data yet, and the log says why")
        with suppress(PluginError):
            failed = await self._hook.wait(seconds) is SKIP
        if not (failed or self._has_data):
            self._has_data = True
            self._block("")
            self._on_data()

    def _block(self, problem: str) -> None:
        for hook in self._deciding:
            hook.blocked = problem

    async def keep_fresh(self, *, at_once: bool = False) -> None:
        if at_once:
            await self.refresh()
        while True:
            seconds = max(self._plugin.refresh_seconds, 0.01)
            await asyncio.sleep(seconds if self._has_data else min(seconds, RETRY_SECONDS))
            await self.refresh()


def refreshers(lines: Iterable[Pipeline], on_data: Callable[[], None]) -> list[Refresher]:
    return [Refresher(line, hook, on_data) for line in lines for hook in line.hooks("refresh")]
