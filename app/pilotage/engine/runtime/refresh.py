"""Letting plugins fetch their outside data.

A rule must not be applied without its data. So until a plugin's `refresh` has succeeded once, a
failed one counts as a failure of each of its methods that take part in a decision.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from pilotage.engine.errors import PluginError
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.runtime.pipeline import Pipeline
from pilotage.engine.runtime.profiles import Profiles
from pilotage.framework import SKIP

REFRESH_SECONDS = 60.0
# The longest pause between two tries, while none has succeeded.
RETRY_SECONDS = 5.0

_DECIDING = frozenset(
    {"pre_filter", "filter", "filter_nodes", "pre_score", "score", "score_nodes"}
    | {"assign", "reserve", "permit", "pre_bind", "bind", "gang", "protects", "post_filter"}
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

    async def refresh(self) -> None:
        failed = True
        with suppress(PluginError):
            failed = await self._hook.wait(REFRESH_SECONDS) is SKIP
        # The cause stays in the log. Its text may change, which would make kube-scheduler retry.
        problem = "it has no data yet, and the log says why" if failed else ""
        if not self._has_data:
            self._has_data = not problem
            for hook in self._deciding:
                hook.blocked = problem
            if self._has_data:
                self._on_data()

    async def keep_fresh(self) -> None:
        while True:
            seconds = max(self._plugin.refresh_seconds, 0.01)
            await asyncio.sleep(seconds if self._has_data else min(seconds, RETRY_SECONDS))
            await self.refresh()


def refreshers(profiles: Profiles, on_data: Callable[[], None]) -> list[Refresher]:
    lines = profiles.pipelines.values()
    return [Refresher(line, hook, on_data) for line in lines for hook in line.hooks("refresh")]
