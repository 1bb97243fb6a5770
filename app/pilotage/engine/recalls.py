"""Bringing back the pods that /preempt declined, once it would answer them.

Our reasons, such as a spent budget or a gang that is short of members, end with nothing that
kube-scheduler would notice.
"""

from functools import partial

from pilotage.engine.errors import PluginError
from pilotage.engine.judge import Judge
from pilotage.engine.nudges import Nudges
from pilotage.engine.pacing import Searches
from pilotage.engine.preemption import Declined, Preemption
from pilotage.engine.tasks import Tasks
from pilotage.framework import ApiError
from pilotage.model import Pod

LOOK_EVERY_SECONDS = 1.0
# By then kube-scheduler has come back by itself.
FORGET_SECONDS = 360.0


class Recalls:
    def __init__(
        self, judge: Judge, preemption: Preemption, searches: Searches, nudges: Nudges, tasks: Tasks
    ) -> None:
        self._judge, self._preemption, self._declined = judge, preemption, preemption.declined
        self._searches, self._nudges, self._tasks = searches, nudges, tasks

    def review(self) -> None:
        """Queue a second look at each call for which something has changed."""
        now = self._judge.now()
        for key, call in self._declined.items():
            if call.epoch != self._judge.epoch and now >= call.looked + LOOK_EVERY_SECONDS:
                self._searches.add(f"recall {key}", partial(self._look, key, call))

    def expire(self, now: float) -> None:
        for key, call in list(self._declined.items()):
            if call.time + FORGET_SECONDS < now or not self._is_stranded(call.pod):
                del self._declined[key]

    def _is_stranded(self, pod: Pod) -> bool:
        """Whether the pod still waits, and not for a bind that is on its way."""
        cached, claim = (
            self._judge.cluster.pods.get(pod.key),
            self._judge.ledger.claims.get(pod.uid),
        )
        if claim and not claim.state.soft:
            return False
        return cached is not None and cached.uid == pod.uid and cached.pending

    def _look(self, key: str, call: Declined) -> None:
        if self._declined.get(key) is not call or not self._is_stranded(call.pod):
            return
        call.looked, call.epoch = self._judge.now(), self._judge.epoch
        try:
            node_name = self._preemption.reconsider(call)
        except PluginError:
            return
        if node_name:
            del self._declined[key]
            self._tasks.start(self._recall(key, call, node_name))

    async def _recall(self, key: str, call: Declined, node_name: str) -> None:
        try:
            await self._nudges.recall(call.pod, node_name)
        except ApiError:
            call.epoch = -1
            self._declined.setdefault(key, call)
