"""Handing the survivors of a gang that preemption broke to a plugin, if the gang stays short."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.gangs.gangs import Gangs
from pilotage.engine.gangs.membership import PodGroups, job_of
from pilotage.engine.gangs.status import GangStatus
from pilotage.engine.ledger import Ledger
from pilotage.engine.plan import Plan, Purpose
from pilotage.engine.planner import Planner
from pilotage.engine.preemption.evictions import POST_FILTER_SECONDS, Evictions
from pilotage.engine.preemption.preemption import Preemption
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.runtime.profiles import Profiles
from pilotage.model import Pod

# While a replacement is on its way, or an eviction was refused.
RETRY_SECONDS = 10.0


@dataclass(eq=False)
class _Break:
    """The `jobs` of a `gang` lost a member. From `due` on, `hook` may evict the rest."""

    gang: str
    jobs: frozenset[str]
    hook: Hook
    due: float
    plan: Plan | None = None


class BrokenGangs:
    """It keeps nothing unless a plugin has `broken_gang` and has set `broken_gang_seconds`."""

    def __init__(
        self,
        profiles: Profiles,
        clock: Clock,
        ledger: Ledger,
        groups: PodGroups,
        planner: Planner,
        gangs: Gangs,
        preemption: Preemption,
        evictions: Evictions,
    ) -> None:
        self._profiles, self._clock, self._ledger, self._groups = profiles, clock, ledger, groups
        self._planner, self._gangs, self._evictions = planner, gangs, evictions
        self._preemption = preemption
        self._breaks: list[_Break] = []

    def note_preempted(self, victim: Pod) -> None:
        """Call it while the victim is still a member."""
        group, pipeline = self._groups.by_member.get(victim.uid), self._profiles.of(victim)
        if group is None or not self._profiles.serves(victim):
            return
        if any(each.gang == group.key and job_of(victim) in each.jobs for each in self._breaks):
            return
        for hook in pipeline.hooks("broken_gang"):
            if (seconds := pipeline.plugins[hook.plugin].broken_gang_seconds) is not None:
                with suppress(PluginError):
                    if isinstance(status := self._gangs.status_of(group, victim), GangStatus):
                        due = self._clock.now() + seconds
                        self._breaks.append(_Break(group.key, frozenset(status.jobs), hook, due))
                return

    def note_bound(self, pod: Pod) -> None:
        """A gang that is whole again starts afresh."""
        group = self._groups.by_member.get(pod.uid) if self._breaks else None
        for each in [each for each in self._breaks if group and each.gang == group.key]:
            if not self._status_if_short(each):
                self._drop(each)

    def review(self) -> None:
        now = self._clock.now()
        for each in [each for each in self._breaks if each.due <= now]:
            if (status := self._status_if_short(each)) is None:
                self._drop(each)
                continue
            each.due = now + RETRY_SECONDS
            if (each.plan is None or each.plan.ended) and self._may_go(status):
                plan = each.plan = Plan(Purpose.TEARDOWN, evicting=True)
                self._planner.start(plan, [], status.placed)
                self._planner.run(plan, self._tear_down(each, plan))

    def next_due(self) -> float:
        return min((each.due for each in self._breaks), default=math.inf)

    def _may_go(self, status: GangStatus) -> bool:
        """No replacement has a place, and the budgets would let all survivors go at once."""
        if any(each.uid in self._ledger.claims for each in status.waiting + status.placed):
            return False
        return not self._preemption.cost_for(status.placed[0]).violating(status.placed)

    def _status_if_short(self, broken: _Break) -> GangStatus | None:
        group = self._groups.by_key.get(broken.gang)
        running = (each for each in group.running if job_of(each) in broken.jobs) if group else ()
        if group and (survivor := next(iter(running), None)):
            with suppress(PluginError):
                status = self._gangs.status_of(group, survivor)
                return status if isinstance(status, GangStatus) and status.missing else None
        return None

    def _drop(self, broken: _Break) -> None:
        self._breaks.remove(broken)
        if broken.plan:
            self._planner.cancel(broken.plan, "the gang is no longer broken")

    async def _tear_down(self, broken: _Break, plan: Plan) -> None:
        room = _SurvivorsRoom(self._evictions, plan, broken.gang)
        with suppress(PluginError):
            await broken.hook.wait(POST_FILTER_SECONDS, broken.gang, room)
        self._planner.cancel(plan, "the plugin has finished")


class _SurvivorsRoom:
    """A `framework.Room` whose victims are the survivors."""

    def __init__(self, evictions: Evictions, plan: Plan, gang: str) -> None:
        self._evictions, self._plan, self._gang = evictions, plan, gang

    def plan(self) -> Sequence[Pod]:
        return () if self._plan.ended else tuple(self._plan.victims.values())

    async def confirm(self) -> bool:
        return await self._evictions.confirm(self._plan, None)

    def evicted(self, victim: Pod) -> None:
        self._evictions.note_evicted(victim, gang=self._gang)

    def cancel(self, refused: Pod | None = None) -> None:
        self._evictions.give_up(self._plan, refused)
