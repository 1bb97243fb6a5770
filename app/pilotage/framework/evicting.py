"""Carrying out a plan through the Eviction API."""

import asyncio
from contextlib import suppress

from pilotage.framework.api import Api, ApiError, Room
from pilotage.model import Pod

# A budget's 429 ends by itself, and the rest say nothing about the victim. A webhook may give 500.
_PASSING = (0, 401, 408, 429, 502, 503, 504)


async def evict_all(api: Api, room: Room, reason: str, cause: str) -> str:
    """Evict the room's victims, each with an Event. Returns the API server's refusal, if any."""

    async def evict(victim: Pod, *, dry_run: bool) -> None:
        try:
            await api.evict(victim, dry_run=dry_run)
        except ApiError as error:
            if error.status not in (404, 409):  # It is gone, or another pod has its name.
                raise

    async def evict_and_report(victim: Pod) -> None:
        await evict(victim, dry_run=False)
        room.evicted(victim)
        with suppress(ApiError):
            await api.record_event(victim, reason, f"{cause} on node {victim.node_name}")

    victims = room.plan()
    try:
        # If one victim may not go, evicting the others would be of no use.
        for victim in victims:
            await evict(victim, dry_run=True)
        for victim in victims:
            if not await room.confirm():
                break
            # An eviction that is on its way is reported, even if the plan ends meanwhile.
            await asyncio.shield(evict_and_report(victim))
    except ApiError as error:
        room.cancel(refused=None if error.status in _PASSING else victim)
        return str(error)
    return ""
