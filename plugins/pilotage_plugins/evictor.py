"""Evictor."""

from contextlib import suppress

from pilotage.framework import ApiError, Permission, Plugin, Pod, Room

# A budget's 429 ends by itself, and the rest say nothing about the victim. A webhook may give 500.
_PASSING = (0, 401, 408, 429, 502, 503, 504)


class Evictor(Plugin):
    """Preempts through the Eviction API for a pod that only Pilotage rejects."""

    permissions = (
        Permission("", "pods/eviction", ("create",)),
        Permission("", "events", ("create",)),
    )

    async def post_filter(self, pod: Pod, room: Room) -> None:
        victims = [victim for victim in room.plan() if not victim.terminating]
        try:
            # One victim that may not go would make the others' deaths pointless.
            for victim in victims:
                await self._evict(victim, dry_run=True)
            for victim in victims:
                await self._evict(victim, dry_run=False)
                room.evicted(victim)
                with suppress(ApiError):
                    message = f"Preempted by pod {pod.key} on node {victim.node_name}"
                    await self.api.record_event(victim, "Preempted", message)
        except ApiError as error:
            room.cancel(refused=None if error.status in _PASSING else victim)
            with suppress(ApiError):
                await self.api.record_event(pod, "PreemptionRefused", str(error))

    async def _evict(self, victim: Pod, dry_run: bool) -> None:
        try:
            await self.api.evict(victim, dry_run=dry_run)
        except ApiError as error:
            if error.status not in (404, 409):  # It is gone, or another pod has its name.
                raise
