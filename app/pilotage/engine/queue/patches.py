"""The patches that make kube-scheduler try a pod again."""

from datetime import UTC, datetime

import structlog

from pilotage.engine.clock import Clock
from pilotage.engine.history import History
from pilotage.engine.placement.shapes import WOKEN_AT
from pilotage.framework import Api, ApiError
from pilotage.model import POD, Json, Pod

log = structlog.get_logger()


class Patches:
    """Each raises `ApiError` if it fails, and is counted in the history if it does not."""

    def __init__(self, api: Api, clock: Clock, history: History) -> None:
        self._api, self._clock, self._history = api, clock, history

    async def wake(self, pod: Pod) -> None:
        """Any change to it wakes a pod that an extender rejected."""
        await self._send("wake", pod, self._stamp())

    async def steer(self, pod: Pod, node_name: str) -> None:
        """A nominated node is offered first, whatever the sample."""
        await self._send("steer", pod, self._stamp() | _nomination(node_name), node=node_name)

    async def recall(self, pod: Pod, node_name: str) -> None:
        """A pod that kube-scheduler's own filters rejected sleeps through a change to itself.

        But kube-scheduler takes the end of a nomination for room that was freed, and tries the pod
        again, with others that lacked room. 1.33.4 and 1.34.3 do so, and 1.32.3 does not.
        """
        await self._send("recall", pod, _nomination(node_name), self._stamp() | _nomination(None))

    async def nominate(self, pod: Pod, node_name: str | None) -> None:
        """Set or clear a nomination, for a pod that needs no waking."""
        await self._patch("nominate", pod, _nomination(node_name), "status")

    async def remove_gate(self, pod: Pod) -> None:
        """Others' gates are written back. If one has just gone, the API server refuses that."""
        gates = [{"name": each} for each in pod.spec.foreign_gates]
        await self._patch("ungate", pod, {"spec": {"schedulingGates": gates}}, "")
        self._note_done("ungate", pod, pod.nominated_node or None)

    async def _send(self, action: str, pod: Pod, *patches: Json, node: str | None = None) -> None:
        for patch in patches:
            # Through `status`, which takes annotations too, and needs no right to change a pod.
            await self._patch(action, pod, patch, "status")
        self._note_done(action, pod, node)

    async def _patch(self, action: str, pod: Pod, patch: Json, subresource: str) -> None:
        if pod.uid != pod.key:  # It makes the patch fail on a new pod of the same name.
            patch = patch | {"metadata": {**patch.get("metadata", {}), "uid": pod.uid}}
        try:
            await self._api.patch(POD, pod.key, patch, subresource)
        except ApiError as error:
            if error.status != 404:
                log.warning(f"{action} failed", pod=pod.key, error=str(error))
            raise

    def _note_done(self, action: str, pod: Pod, node: str | None) -> None:
        self._history.actions[action] += 1
        log.info(action, pod=pod.key, node=node)

    def _stamp(self) -> Json:
        moment = datetime.fromtimestamp(self._clock.now(), UTC).isoformat(timespec="milliseconds")
        return {"metadata": {"annotations": {WOKEN_AT: moment}}}


def _nomination(node_name: str | None) -> Json:
    return {"status": {"nominatedNodeName": node_name}}
