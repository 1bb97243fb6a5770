"""The engine that a recording is replayed on."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from pilotage.cluster import Cluster
from pilotage.engine.engine import Engine
from pilotage.engine.rerun import Rerun
from pilotage.framework.policy import Policy
from pilotage.model import Kind
from pilotage.offline.memory import MemoryApi
from pilotage.recording.report import Report

# Fills a cluster with some kinds from a snapshot.
Fill = Callable[[Cluster, list[Kind[Any]]], Awaitable[None]]


class _Passive(Engine):
    holds_room = False


class Stage:
    """An engine that only answers, on a clock that the recording moves."""

    def __init__(self, policy: Policy, start: float) -> None:
        self.time, self.cluster = start, Cluster()
        self.api = MemoryApi(self.cluster, lambda: self.time)
        self.engine = _Passive(policy, self.cluster, self.api, 0, lambda: self.time)
        self.rerun: Rerun = self.engine.rerun()

    async def fetch_data(self, report: Report, recorded: Iterable[str] = ()) -> None:
        """For the plugins whose outside data is not `recorded`."""
        plugins = self.engine.plugins
        fed = {each.name for each in plugins if hasattr(each, "use_recorded_data")} & {*recorded}
        lacking = dict.fromkeys(
            p.name for p in plugins if hasattr(p, "refresh") and p.name not in fed
        )
        await self.engine.loop.refresh(only=lacking)
        for name in lacking:
            report.note(
                f"The recording lacks the outside data of {name}, which judged by what it could "
                "fetch now, so its answers may be wrong"
            )
