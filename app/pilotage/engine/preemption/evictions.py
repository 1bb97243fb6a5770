"""Running the `post_filter` plugins, which evict for a pod that kube-scheduler will not help."""

import asyncio
import math
from collections.abc import Callable, Sequence

import structlog

from pilotage.cluster import Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.history import History
from pilotage.engine.lead import Lead
from pilotage.engine.plan import Plan
from pilotage.engine.planner import Planner
from pilotage.engine.preemption.preemption import Preemption
from pilotage.engine.preemption.saved_plans import SavedPlans
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.runtime.watchdog import watchdog
from pilotage.engine.tasks import Tasks
from pilotage.engine.unit import OUTDATED, Member
from pilotage.engine.units import Units
from pilotage.framework import Api, ApiError
from pilotage.model import POD, Pod

POST_FILTER_SECONDS = 120.0
# After a plan was given up.
RETRY_SECONDS = 5.0

log = structlog.get_logger()


class Evictions:
    """`observers` are told of each pod that a plugin has evicted."""

    def __init__(
        self,
        profiles: Profiles,
        api: Api,
        clock: Clock,
        lead: Lead,
        units: Units,
        planner: Planner,
        preemption: Preemption,
        saved_plans: SavedPlans,
        history: History,
        tasks: Tasks,
    ) -> None:
        self.observers: list[Callable[[Pod], None]] = []
        self._profiles, self._api, self._clock, self._lead = profiles, api, clock, lead
        self._units, self._planner, self._preemption = units, planner, preemption
        self._saved_plans, self._history, self._tasks = saved_plans, history, tasks

    def could_help(self, member: Member) -> bool:
        """Whether there is a plugin to ask, and nobody is making room for the pod already."""
        pod = member.pod
        if not self._profiles.of(pod).hooks("post_filter") or pod.nominated_node:
            return False
        return self._preemption.plan_of(pod) is None

    def start(self, member: Member, among: Callable[[], Nodes | None]) -> None:
        """`among` gives the nodes that the pod could go to, or `None` for all."""
        member.evict_after = math.inf
        room = PodRoom(self, member, among)
        room.task = self._tasks.start(self._post_filter(member, room))

    def plan(self, member: Member, among: Nodes | None) -> Plan | None:
        waiting = self._units.members.get(member.pod.uid) is member
        if not (waiting and self._lead.held() and (member.rejected or member.unit.declined)):
            return None
        if self._preemption.plan_of(member.pod):
            return None
        if (proposal := self._preemption.find(member, among=among, evicting=True)) is None:
            return None
        return self._preemption.start(member, proposal, evicting=True)

    def is_needless(self, plan: Plan, pod: Pod, among: Nodes | None) -> bool:
        """Cancel the plan if the pod can do without the victims that are left."""
        with watchdog.paused():
            if self._preemption.fits_without_victims(pod, among):
                self._planner.cancel(plan, "room has come free")
        return plan.ended

    async def confirm(self, plan: Plan, pod: Pod | None) -> bool:
        """Ask the API server itself, since the watch may be behind. `pod` is the plan's own."""
        try:
            if pod:
                await self._saved_plans.save(plan, pod)
                now = await self._api.read(POD, pod.key)
                if not (now and now.uid == pod.uid and now.pending):
                    self._planner.cancel(plan, f"{pod.key} no longer waits")
            await self._lead.refresh()
        except ApiError as error:
            self._planner.cancel(plan, str(error))
        with watchdog.paused():
            if not (plan.ended or (self._lead.held() and self._planner.still_fits(plan))):
                self._planner.cancel(plan, "the plan no longer holds")
        return not plan.ended

    def give_up(self, plan: Plan | None, refused: Pod | None) -> None:
        if refused:
            self._preemption.leaving.note_refusal(refused)
        if plan:
            self._planner.cancel(plan, "the plugin gave the plan up")

    def note_evicted(self, victim: Pod, **cause: str) -> None:
        """`cause` names the `pod` or the `gang` for the log."""
        log.info("evict", **cause, victim=victim.key, node=victim.node_name)
        self._history.actions["evict"] += 1
        for observer in self.observers:
            observer(victim)

    async def _post_filter(self, member: Member, room: "PodRoom") -> None:
        try:
            for hook in self._profiles.of(member.pod).hooks("post_filter"):
                try:
                    await hook.wait(POST_FILTER_SECONDS, member.pod, room)
                except PluginError:
                    room.cancel()
            if room.current:  # A plugin need not have called `confirm`.
                await self._saved_plans.save(room.current, member.pod)
        finally:
            member.evict_after = self._clock.now() + RETRY_SECONDS * room.given_up
            if room.given_up and member.rejected:
                member.rejected.judged = OUTDATED


class PodRoom:
    """The engine's side of `framework.Room`. The plan that it makes takes over its `task`."""

    def __init__(
        self, evictions: Evictions, member: Member, among: Callable[[], Nodes | None]
    ) -> None:
        self.task: asyncio.Task[object] | None = None
        self.current: Plan | None = None
        self.given_up = self._confirmed = False
        self._evictions, self._member, self._among = evictions, member, among

    def plan(self) -> Sequence[Pod]:
        if self.current is None:
            with watchdog.paused():
                self.current = self._evictions.plan(self._member, self._among())
        if self.current is None or self.current.ended:
            return ()
        self.current.task = self.task
        return tuple(self.current.victims.values())

    async def confirm(self) -> bool:
        plan, pod = self.current, self._member.pod
        if not (plan and await self._evictions.confirm(plan, pod)):
            self.given_up = True
            return False
        first, self._confirmed = not self._confirmed, True
        return self.is_still_wanted(plan, first=first)

    def is_still_wanted(self, plan: Plan, *, first: bool) -> bool:
        """Laying a gang out again before each of its victims would take too long."""
        check = first or not plan.gang
        return not (check and self._evictions.is_needless(plan, self._member.pod, self._among()))

    def evicted(self, victim: Pod) -> None:
        self._evictions.note_evicted(victim, pod=self._member.pod.key)

    def cancel(self, refused: Pod | None = None) -> None:
        plan, self.current = self.current, None
        if plan:
            plan.task, self.given_up = None, True
        self._evictions.give_up(plan, refused)
