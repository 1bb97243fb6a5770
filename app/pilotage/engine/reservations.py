"""The Reserve point: making a firm claim, and undoing the plugins' part in it if it fails."""

from contextlib import suppress
from functools import partial

from pilotage.engine.errors import AttemptError, PluginError
from pilotage.engine.hooks import Hook
from pilotage.engine.judge import Judge
from pilotage.engine.ledger import Claim, End, State
from pilotage.engine.tasks import Tasks
from pilotage.framework import Reject
from pilotage.model import Pod

RESERVED_SECONDS = 30.0
# Between /filter and /bind, kube-scheduler may wait ten minutes for a pod's volumes.
RESERVED_WITH_VOLUMES_SECONDS = 630.0
UNRESERVE_SECONDS = 30.0


class Reservations:
    def __init__(self, judge: Judge, tasks: Tasks) -> None:
        self._judge, self._tasks = judge, tasks

    def reserve(self, placed: Pod) -> Claim:
        seconds = RESERVED_WITH_VOLUMES_SECONDS if placed.claims else RESERVED_SECONDS
        claim = self._judge.claim(placed, State.RESERVED, self._judge.now() + seconds)
        pipeline = self._judge.pipeline(placed)
        if undo := pipeline.hooks("unreserve"):
            claim.on_end.append(partial(self._unreserve, undo))
        try:
            for hook in pipeline.hooks("reserve"):
                if isinstance(refusal := hook(placed, placed.node_name), Reject):
                    raise AttemptError(f"{hook.plugin} refused {placed.node_name}: {refusal.text}")
        except AttemptError as error:
            self._judge.ledger.release(claim, why=str(error))
            raise
        claim.checked = self._judge.stamp(placed)
        return claim

    def _unreserve(self, hooks: list[Hook], claim: Claim) -> None:
        if claim.end is End.BOUND:
            return
        left = hooks.copy()
        # As far as possible this happens at once, and so before the pod's next Reserve.
        while left and not left[-1].is_async:
            left.pop().quietly(claim.pod, claim.pod.node_name)
        if left:
            self._tasks.start(_unreserve_later(left, claim.pod))


async def _unreserve_later(hooks: list[Hook], pod: Pod) -> None:
    for hook in reversed(hooks):
        with suppress(PluginError):
            await hook.wait(UNRESERVE_SECONDS, pod, pod.node_name)
