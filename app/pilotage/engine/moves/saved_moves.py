"""Writing the move that is under way on the waiting pod, so that a restart strands nobody."""

from contextlib import suppress
from dataclasses import replace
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
    """The annotation. `pod` is the UID of the pod that was evicted, and `node` its new place.

    The move is over once the controller has as many `replicas` on nodes as it had before.
    """

    version: Literal[1]
    pod: str
    controller: str
    replicas: int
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
        controller = controller_key(place.pod)
        saved = SavedMove(
            version=1,
            pod=place.pod.uid,
            controller=controller,
            replicas=len(self._bound(controller)),
            node=place.node,
            expires=int(expires),
        )
        patch = {"metadata": {"annotations": {SAVED_MOVE: saved.model_dump_json()}}}
        try:
            await self._api.patch(POD, waiting.key, patch, "status")
        except ApiError as error:  # It only matters if Pilotage also restarts.
            log.warning("the move could not be saved", pod=waiting.key, error=str(error))

    def restore(self, waiting: Pod) -> None:
        """Hold free room again for a replacement that has no node yet. Nobody is evicted."""
        if self._places.open or (text := waiting.annotations.get(SAVED_MOVE)) is None:
            return
        with suppress(ValidationError, PluginError):
            saved = SavedMove.model_validate_json(text)
            if saved.expires > self._clock.now() and saved.controller:
                self._hold(saved)

    def _bound(self, controller: str) -> list[Pod]:
        siblings = self._cluster.pods.having(controller_key, controller)
        return [e for e in siblings if e.node_name and not (e.terminating or e.finished)]

    def _hold(self, saved: SavedMove) -> None:
        node, bound = self._cluster.nodes.get(saved.node), self._bound(saved.controller)
        if not node or len(bound) >= saved.replicas or any(e.uid == saved.pod for e in bound):
            return
        # Any pod of the controller shows what its replacement will ask for.
        siblings = list(self._cluster.pods.having(controller_key, saved.controller))
        model = max(
            siblings, key=lambda e: (e.uid == saved.pod, e.pending, e.created), default=None
        )
        if model is None or (model in bound and model.claims):
            return
        with self._cluster.trial():
            evicted = replace(
                model, uid=saved.pod, node_name="" if model in bound else model.node_name
            )
            move = self._trials.move(evicted, self._cluster.only(node))
        if move:
            place = self._places.hold(move)
            self._places.begin(place, min(saved.expires, self._clock.now() + RESTORED_SECONDS))
            place.known -= {each.uid for each in siblings if each.pending}
            self._places.review()
