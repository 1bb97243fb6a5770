"""Letting a few gated pods through that have no room, so that others can make some.

kube-scheduler cannot preempt for a pod that it does not see, nor an autoscaler add a node.
"""

import math
from contextlib import suppress
from functools import partial

import numpy as np

from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.placement.room import RoomEstimates
from pilotage.engine.preemption.preemption import Preemption
from pilotage.engine.queue.admission import Admission
from pilotage.engine.queue.entries import Entry
from pilotage.engine.queue.gates import Gates, is_gated
from pilotage.engine.queue.lanes import Lanes
from pilotage.engine.queue.searches import Wanted
from pilotage.framework.upstream import DEFAULT_PROFILE

# kube-scheduler retries each pod that it sees whenever room is freed.
SHOWN_IN_A_LANE = 3
MAX_SHOWN = 200
# Room that comes sooner than this is not worth a new node.
AUTOSCALE_AFTER_SECONDS = 10.0
EVERY_SECONDS = 1.0


class Showing:
    """Only a `live` cluster has autoscalers."""

    def __init__(
        self,
        clock: Clock,
        evaluator: Evaluator,
        preemption: Preemption,
        room: RoomEstimates,
        lanes: Lanes,
        admission: Admission,
        gates: Gates,
        *,
        live: bool,
    ) -> None:
        self._clock, self._evaluator, self._preemption = clock, evaluator, preemption
        self._room, self._lanes = room, lanes
        self._admission, self._gates, self._live = admission, gates, live
        self._reviewed, self._epoch = -math.inf, -1

    def review(self, wanted: list[Wanted]) -> None:
        """Add to `wanted` a look at the first gated units of each lane."""
        now = self._clock.now()
        if now < self._reviewed + EVERY_SECONDS or not self._lanes.entries:
            return
        self._reviewed, self._epoch = now, self._clock.epoch
        fronts = [
            (place, entry)
            for lane in self._lanes
            if self._live or self._preemption.outranks_any(self._lanes.in_order(lane)[0].pod)
            for place, entry in enumerate(self._lanes.in_order(lane)[:SHOWN_IN_A_LANE])
        ]
        gated = [each for each in fronts if is_gated(each[1].pod)]
        spare = MAX_SHOWN - (len(fronts) - len(gated)) if self._live else 0
        for _, entry in sorted(gated, key=lambda each: (each[0], each[1].rank)):
            for_nodes = spare > 0 and now >= entry.view.since + AUTOSCALE_AFTER_SECONDS
            spare -= for_nodes
            if for_nodes or self._may_preempt(entry):
                look = partial(self._look, entry, for_nodes)
                wanted.append(Wanted(entry.hidden_at, entry.view.priority, look))

    def next_due(self) -> float:
        if self._epoch == self._clock.epoch or not self._lanes.entries:
            return math.inf
        may_preempt = (self._may_preempt(self._lanes.in_order(lane)[0]) for lane in self._lanes)
        return self._reviewed + EVERY_SECONDS if any(may_preempt) else math.inf

    def _may_preempt(self, entry: Entry) -> bool:
        pod = entry.pod
        return pod.spec.may_preempt and is_gated(pod) and self._preemption.outranks_any(pod)

    def _look(self, entry: Entry, for_nodes: bool) -> None:
        entry.hidden_at = self._clock.now()
        if entry.lane is None or (self._room.may_fit(entry.size) and not entry.refusal):
            return  # The walk has come to it, or soon will.
        with suppress(PluginError):
            if self._admission.refusal(entry):
                return
            if (for_nodes and self._lacks_only_nodes(entry)) or self._would_preempt(entry):
                for pod in entry.view.pods:
                    self._gates.let_through(entry.unit.members[pod.uid])

    def _lacks_only_nodes(self, entry: Entry) -> bool:
        """Not if it waits only for a reservation, or if a rule of ours would refuse a new node."""
        if self._room.may_fit(entry.size, lent=True) and not self._room.may_fit(entry.size):
            return False
        pod = entry.pod
        nodes = self._room.nodes.where(self._room.capacity(self._room.need_of(pod)) > 0)
        refused = np.zeros(len(nodes), np.bool_)
        with self._evaluator.view(pod):
            for plugin, rejection in self._evaluator.filter(pod, nodes, exhaustive=True).found:
                if plugin not in DEFAULT_PROFILE:
                    refused |= rejection.mask
        return not (nodes and refused.all())

    def _would_preempt(self, entry: Entry) -> bool:
        return self._may_preempt(entry) and self._preemption.by_any_means(entry.pod) is not None
