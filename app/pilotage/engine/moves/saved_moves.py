"""Writing the move that is under way on the waiting pod, so that a restart strands nobody."""

from contextlib import suppress
from typing import Literal

import structlog
from pydantic import BaseModel, ValidationError

from pilotage.cluster import Cluster
from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.moves.movable import controller_key
from pilotage.engine.moves.places import Place, Places
from pilotage.engine.moves.trials import Trials
from pilotage.engine.placement.shapes import SAVED_MOVE
from pilotage.framework import Api, ApiError
from pilotage.model import POD, Pod

# How long a place is held again. The pod's owner can write the annotation too.
RESTORED_SECONDS = 120.0

log = structlog.get_logger()


class SavedMove(BaseModel):
    """The annotation. `pod` is the UID of the pod that was evicted, and `node` its new place."""

    version: Literal[1]
    pod: str
    controller: str
    node: str
    expires: int


class SavedMoves:
    def __init__(
        self, cluster: Cluster, api: Api, clock: Clock, trials: Trials, places: Places
    ) -> None:
        self._cluster, self._api, self._clock = cluster, api, clock
        self._trials, self._places = trials, places

    async def save(self, waiting: Pod, place: Place, expires: float) -> None:
        if not self._api.live:
            return
        pod, controller = place.pod.uid, controller_key(place.pod)
        saved = SavedMove(
            version=1, pod=pod, controller=controller, node=place.node, expires=int(expires)
        )
        patch = {"metadata": {"annotations": {SAVED_MOVE: saved.model_dump_json()}}}
        try:
            await self._api.patch(POD, waiting.key, patch, "status")
        except ApiError as error:  # It only matters if Pilotage also restarts.
            log.warning("the move could not be saved", pod=waiting.key, error=str(error))

    def restore(self, waiting: Pod) -> None:
        """Hold free room again for a pod that is terminating or pending. Nobody is evicted."""
        if self._places.open or (text := waiting.annotations.get(SAVED_MOVE)) is None:
            return
        with suppress(ValidationError, PluginError):
            saved = SavedMove.model_validate_json(text)
            if saved.expires > self._clock.now() and saved.controller:
                self._hold(saved)

    def _hold(self, saved: SavedMove) -> None:
        old, node = self._cluster.placed.get(saved.pod), self._cluster.nodes.get(saved.node)
        siblings = self._cluster.pods.having(controller_key, saved.controller)
        pending = sorted((each for each in siblings if each.pending), key=lambda e: e.created)
        if not node or (old and not old.terminating):
            return
        # Only a StatefulSet waits for the old pod to go before it makes the new one.
        awaited = old if old and old.owner and old.owner.kind == "StatefulSet" else None
        if (model := old if old and pending else pending[-1] if pending else awaited) is None:
            return
        with self._cluster.trial():
            move = self._trials.move(model, self._cluster.only(node))
        if move:
            place = self._places.hold(move)
            self._places.begin(place, min(saved.expires, self._clock.now() + RESTORED_SECONDS))
            place.known -= {each.uid for each in pending}
            if model.pending:
                place.pod = model.on(node.name)
            self._places.review()
