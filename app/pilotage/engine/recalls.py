"""Bringing back the pods that /preempt declined, once it would answer them.

Our reasons, such as a spent budget or a gang that is short of members, end with nothing that
kube-scheduler would notice.
"""

from functools import partial
from typing import NamedTuple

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
# After each recall of one pod or gang. A recalled gang holds room, and may never get to use it.
PAUSES_SECONDS = (0, 0, 5, 30, 120, 300)


class Recalled(NamedTuple):
    pod: Pod
    times: int
    not_before: float


class Recalls:
    def __init__(
        self, judge: Judge, preemption: Preemption, searches: Searches, nudges: Nudges, tasks: Tasks
    ) -> None:
        self._judge, self._preemption, self._declined = judge, preemption, preemption.declined
        self._searches, self._nudges, self._tasks = searches, nudges, tasks
        self._recalled: dict[str, Recalled] = {}

    def review(self) -> None:
        """Queue a second look at each call for which something has changed."""
        now = self._judge.now()
        for key, call in self._declined.items():
            last = self._recalled.get(key)
            due = max(call.looked + LOOK_EVERY_SECONDS, last.not_before if last else 0)
            if call.epoch != self._judge.epoch and now >= due:
                look, again = partial(self._look, key, call), call.looked > call.time
                self._searches.add(f"recall {key}", look, call.pod.priority, again=again)

    def expire(self, now: float) -> None:
        for key, call in list(self._declined.items()):
            if call.time + FORGET_SECONDS < now or not self._is_stranded(call.pod):
                del self._declined[key]
        self._recalled = {
            key: last
            for key, last in self._recalled.items()
            if now < last.not_before + FORGET_SECONDS and self._is_stranded(last.pod)
        }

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
        steered = call.pod.uid in self._judge.ledger.soft and not self._preemption.plan_of(call.pod)
        if steered and not call.owed:
            return  # A recall would wipe the nomination.
        try:
            node_name = call.owed or self._preemption.reconsider(call)
        except PluginError:
            return
        if node_name:
            del self._declined[key]
            times = self._recalled[key].times if key in self._recalled else 0
            pause = PAUSES_SECONDS[min(times, len(PAUSES_SECONDS) - 1)]
            self._recalled[key] = Recalled(call.pod, times + 1, call.looked + pause)
            self._tasks.start(self._recall(key, call, node_name))

    async def _recall(self, key: str, call: Declined, node_name: str) -> None:
        try:
            await self._nudges.recall(call.pod, node_name)
        except ApiError:
            call.epoch, call.owed = -1, node_name
            self._declined.setdefault(key, call)
