"""Backfill."""

import math

import numpy as np
from pydantic import Field

from pilotage.framework import SKIP, Arguments, Floats, Nodes, Plugin, Pod, Skip, Unit, WaitFor
from pilotage.model import Object
from pilotage.model.workloads import JOB

MAX_EXEC_TIME = "kueue.x-k8s.io/max-exec-time-seconds"
# A pod that is this far past its deadline or its grace period is stuck, and may stay for ever.
STUCK_SECONDS = 300


class Backfill(Plugin):
    """Reserves room for a unit that has waited, and lends it to pods that will end in time."""

    class Args(Arguments):
        reserve_after_seconds: float = Field(300, ge=0)
        max_reservations: int = Field(1, ge=0, le=100)

    args: Args
    kinds = (JOB,)

    def pre_score(self, pod: Pod, _nodes: Nodes) -> list[str] | Skip:
        asked = (name for name, amount in pod.requests.items() if amount and "/" in name)
        return [name for name in asked if name not in self.counted_resources] or SKIP

    def score_nodes(self, _pod: Pod, nodes: Nodes, devices: list[str]) -> Floats:
        """The fewer devices are left, the better. Spread pods would leave no node to wait for."""
        free: Floats = np.sum([nodes.free(name) for name in devices], axis=0, dtype=float)
        return -free

    def make_room(self, unit: Unit) -> WaitFor:
        after = unit.since + self.args.reserve_after_seconds
        return WaitFor(self._ends, after=after, limit=self.args.max_reservations)

    def _ends(self, pod: Pod) -> float | None:
        if pod.terminating:
            gone = pod.deletion_time or self.now()
            return gone if self.now() < gone + STUCK_SECONDS else None
        started = pod.started or pod.scheduled or self.now()
        owned = pod.owner if pod.owner and pod.owner.kind == JOB.name else None
        job = self.cluster.objects(JOB).get(f"{pod.namespace}/{owned.name}") if owned else None
        limits = [(started, pod.spec.deadline_seconds), (started, _exec_time(pod))]
        if job:
            began = job.started or started
            limits += [(began, job.deadline_seconds), (began, _exec_time(job))]
        # A deadline that is long past is not enforced, as Kueue's label is not without Kueue.
        deadlines = (start + seconds for start, seconds in limits if seconds)
        if ahead := [each for each in deadlines if self.now() < each + STUCK_SECONDS]:
            return min(ahead)
        return None if pod.spec.restart_policy == "Always" else math.inf


def _exec_time(holder: Object) -> int:
    text = holder.labels.get(MAX_EXEC_TIME, "")
    return int(text) if text.isdecimal() and len(text) < 19 else 0
