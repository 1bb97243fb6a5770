"""Evictor."""

from contextlib import suppress

from pydantic import Field

from pilotage.framework import ApiError, Arguments, Permission, Plugin, Pod, Room, evict_all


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
        if refusal := await evict_all(self.api, room, "Preempted", f"Preempted by pod {pod.key}"):
            with suppress(ApiError):
                await self.api.record_event(pod, "PreemptionRefused", refusal)

    async def broken_gang(self, gang: str, room: Room) -> None:
        cause = f"Evicted with the rest of gang {gang}, which stayed short,"
        await evict_all(self.api, room, "Preempted", cause)
