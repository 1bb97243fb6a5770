"""Writing a plan that evicts on one of its pods, so that its room is held again after a restart.

A nomination would not do, because kube-scheduler clears it when a call to /filter fails.
"""

from contextlib import suppress
from typing import Literal

import structlog
from pydantic import BaseModel, ValidationError

from pilotage.cluster import Cluster
from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.placement.shapes import SAVED_PLAN
from pilotage.engine.plan import Plan, Purpose
from pilotage.engine.planner import PATIENCE_SECONDS, Planner
from pilotage.engine.preemption.leaving import Leaving
from pilotage.engine.unit import Member, Unit
from pilotage.engine.units import Units
from pilotage.framework import Api, ApiError
from pilotage.model import POD, Pod

# Past the time by which its victims should be gone. It allows for a slow restart.
KEPT_SECONDS = 300.0
# How long room that is free already is held. kube-scheduler may be restarting too.
RETURN_SECONDS = 60.0

log = structlog.get_logger()


class SavedPlan(BaseModel):
    """The annotation. `nodes` is keyed by the UIDs of the unit's pods, and `victims` are UIDs."""

    version: Literal[1]
    nodes: dict[str, str]
    victims: list[str]
    expires: int


class SavedPlans:
    def __init__(
        self,
        cluster: Cluster,
        api: Api,
        clock: Clock,
        units: Units,
        evaluator: Evaluator,
        planner: Planner,
        leaving: Leaving,
    ) -> None:
        self._cluster, self._api, self._clock, self._units = cluster, api, clock, units
        self._evaluator, self._planner, self._leaving = evaluator, planner, leaving

    async def save(self, plan: Plan, pod: Pod) -> None:
        """If the pod turns out to be gone, the plan is cancelled."""
        if plan.saved or plan.ended or not (plan.victims and self._api.live):
            return
        saved = SavedPlan(
            version=1,
            nodes={each.uid: each.node_name for each in plan.placed},
            victims=[*plan.victims, *plan.awaited],
            expires=int(plan.limit + KEPT_SECONDS),
        )
        patch = {"metadata": {"annotations": {SAVED_PLAN: saved.model_dump_json()}}}
        try:
            await self._api.patch(POD, pod.key, patch, "status")
            plan.saved = True
        except ApiError as error:
            if error.status == 404:
                self._units.forget(pod.uid)
            else:  # It only matters if Pilotage also restarts, and that must not stop preemption.
                log.warning("the plan could not be saved", pod=pod.key, error=str(error))

    def restore(self, member: Member) -> None:
        """Hold the room of a plan that is written on this pod.

        A pod's owner can write the annotation too. So it holds only room that the pod could get by
        preempting, and nobody is evicted on its word.
        """
        if (text := member.pod.annotations.get(SAVED_PLAN)) is None or member.plan:
            return
        with suppress(ValidationError, PluginError):
            saved = SavedPlan.model_validate_json(text)
            if saved.expires > self._clock.now() and saved.nodes:
                self._hold(member.unit, saved)

    def _hold(self, unit: Unit, saved: SavedPlan) -> None:
        members = [unit.members[uid] for uid in saved.nodes if uid in unit.members]
        pods = [each.pod for each in members if each.pod.spec.may_preempt and not each.plan]
        if not pods:
            return
        weakest = min(pods, key=lambda each: each.priority)
        victims = list(filter(None, map(self._cluster.placed.get, saved.victims)))
        placed = []
        with self._planner.after_departures([weakest]):
            for victim in victims:
                if victim.terminating or victim.priority < weakest.priority:
                    self._cluster.lift(victim.uid)
            for pod in pods:
                node = self._cluster.nodes.get(saved.nodes[pod.uid])
                if not (node and self._evaluator.fits(pod, node)):
                    return
                placed.append(self._evaluator.assign(pod, node))
                self._cluster.place(placed[-1])
        awaited = {each.uid: each for each in victims if each.terminating}
        # Victims that still run need a new search, which should not have to wait long.
        seconds = PATIENCE_SECONDS if victims else RETURN_SECONDS
        plan = Plan(
            Purpose.PREEMPTION,
            expires=self._clock.now() + seconds,
            needed=len(placed),
            gang=unit.gang if len(placed) > 1 else "",
            awaited=awaited,
            limit=self._leaving.gone_by(awaited.values()),
        )
        self._planner.start(plan, placed)
