"""Holding the room that the cluster shows to be spoken for: by nominations, and by saved plans.

Pilotage keeps nothing on disk, so this is also how it carries on after a restart or a handover.
"""

import math
from contextlib import suppress

from pilotage.cluster import Cluster
from pilotage.engine.errors import PluginError
from pilotage.engine.gangs.partly_bound import PartlyBoundGangs
from pilotage.engine.ledger import Ledger
from pilotage.engine.moves.saved_moves import SavedMoves
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.plan import Plan, Purpose
from pilotage.engine.planner import Planner
from pilotage.engine.preemption.saved_plans import SavedPlans
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.unit import Member
from pilotage.engine.units import Units


class Recovery:
    """It is not `enabled` in shadow mode, which holds no room."""

    def __init__(
        self,
        cluster: Cluster,
        profiles: Profiles,
        ledger: Ledger,
        units: Units,
        evaluator: Evaluator,
        planner: Planner,
        saved_plans: SavedPlans,
        saved_moves: SavedMoves,
        partly_bound: PartlyBoundGangs,
        *,
        enabled: bool,
    ) -> None:
        self._cluster, self._profiles, self._ledger, self._units = cluster, profiles, ledger, units
        self._evaluator, self._planner = evaluator, planner
        self._saved_plans, self._partly_bound = saved_plans, partly_bound
        self._saved_moves = saved_moves
        self._enabled, self._done = enabled, False

    def start_over(self) -> None:
        self._done = False

    def catch_up(self) -> None:
        """Call it before each decision. It reads all pending pods only the first time."""
        if self._done or not self._enabled:
            return
        self._done = True
        for pod in self._cluster.pods.values():
            if pod.pending and self._profiles.serves(pod):
                with suppress(PluginError):
                    self._units.track(pod)
        ours = [each for each in self._units.members.values() if self._profiles.serves(each.pod)]
        for member in (each for each in ours if each.unit.queued):
            self._saved_moves.restore(member.pod)
        for member in sorted(ours, key=lambda each: -each.pod.spec.priority):
            self._saved_plans.restore(member)
        for member in ours:
            self._adopt_nomination(member)
        self._partly_bound.check_all()

    def note_nomination(self, member: Member, before: str) -> None:
        """The pod's `nominatedNodeName` has changed. Count it as kube-scheduler does."""
        plan = member.plan
        if plan and plan.purpose is Purpose.NOMINATION and plan.placed[0].node_name == before:
            self._planner.cancel(plan, "the nomination has ended")
        if self._done and self._profiles.serves(member.pod):
            self._adopt_nomination(member)

    def _adopt_nomination(self, member: Member) -> None:
        node = self._cluster.nodes.get(member.pod.nominated_node)
        observed = member.forget_at == math.inf
        visible = observed and not member.pod.spec.gates
        if node and visible and member.pod.uid not in self._ledger.claims:
            with suppress(PluginError):
                placed = self._evaluator.assign(member.pod, node)
                self._planner.start(Plan(Purpose.NOMINATION), [placed], displace=False)
