"""Evictor."""

import asyncio
from contextlib import suppress

from pydantic import Field

from pilotage.framework import ApiError, Arguments, Permission, Plugin, Pod, Room

# A budget's 429 ends by itself, and the rest say nothing about the victim. A webhook may give 500.
_PASSING = (0, 401, 408, 429, 502, 503, 504)


class Evictor(Plugin):
    """Preempts through the Eviction API for a pod that only Pilotage rejects."""

    class Args(Arguments):
        broken_gang_seconds: float | None = Field(
            None,
            ge=0,
            description="Evict the rest of a gang that stays short this long after a preemption.",
        )

    args: Args
    permissions = (
        Permission("", "pods/eviction", ("create",)),
        Permission("", "events", ("create",)),
    )

    def __init__(self) -> None:
        self.broken_gang_seconds = self.args.broken_gang_seconds

    async def post_filter(self, pod: Pod, room: Room) -> None:
        if refusal := await self._evict_all(room, f"Preempted by pod {pod.key}"):
            with suppress(ApiError):
                await self.api.record_event(pod, "PreemptionRefused", refusal)

    async def broken_gang(self, gang: str, room: Room) -> None:
        await self._evict_all(room, f"Evicted with the rest of gang {gang}, which stayed short,")

    async def _evict_all(self, room: Room, cause: str) -> str:
        """Returns the API server's refusal, if there is one."""
        victims = room.plan()
        try:
            # If one victim may not go, evicting the others would be of no use.
            for victim in victims:
                await self._evict(victim, dry_run=True)
            for victim in victims:
                if not await room.confirm():
                    break
                # An eviction that is on its way is reported, even if the plan ends meanwhile.
                await asyncio.shield(self._evict_and_report(victim, room, cause))
        except ApiError as error:
            room.cancel(refused=None if error.status in _PASSING else victim)
            return str(error)
        return ""

    async def _evict_and_report(self, victim: Pod, room: Room, cause: str) -> None:
        await self._evict(victim, dry_run=False)
        room.evicted(victim)
        with suppress(ApiError):
            await self.api.record_event(victim, "Preempted", f"{cause} on node {victim.node_name}")

    async def _evict(self, victim: Pod, dry_run: bool) -> None:
        try:
            await self.api.evict(victim, dry_run=dry_run)
        except ApiError as error:
            if error.status not in (404, 409):  # It is gone, or another pod has its name.
                raise
