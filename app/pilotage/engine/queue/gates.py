"""Removing the gate `pilotage/queue`, so that kube-scheduler sees a pod."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager

from pilotage.engine.clock import Clock
from pilotage.engine.lead import Lead
from pilotage.engine.queue.patches import Patches
from pilotage.engine.tasks import Tasks
from pilotage.engine.unit import Member, Unit
from pilotage.engine.units import Units
from pilotage.framework import ApiError
from pilotage.model import Pod
from pilotage.model.pod_spec import QUEUE_GATE

# Half of the API client's connections, which leaves the rest to binds.
PATCHES_AT_ONCE = 8
RETRY_SECONDS = 2.0

# Says whether the gate is gone.
_Work = Callable[[Patches, Member], Awaitable[bool]]


def is_gated(pod: Pod) -> bool:
    return QUEUE_GATE in pod.spec.gates


class Gates:
    """Without `patches` there is no scheduler, and gates stay."""

    def __init__(
        self, clock: Clock, lead: Lead, units: Units, patches: Patches | None, tasks: Tasks
    ) -> None:
        self._clock, self._lead, self._units = clock, lead, units
        self._patches, self._tasks = patches, tasks
        self._slots = asyncio.Semaphore(PATCHES_AT_ONCE)

    def send(self, member: Member) -> None:
        """Nominate the pod's planned node and open its gate. It needs that plan until then."""
        self._start(member, self._send)

    def let_through(self, member: Member) -> None:
        """Open its gate although it has no plan."""
        self._start(member, self._open)

    def let_all_through(self, units: Iterable[Unit]) -> None:
        for member in [each for unit in units for each in unit.members.values()]:
            self.let_through(member)

    def withdraw(self, member: Member) -> None:
        """kube-scheduler keeps room for a nominated pod, even one that is still gated."""
        self._start(member, self._withdraw)

    @contextmanager
    def left_alone(self) -> Iterator[None]:
        patches, self._patches = self._patches, None
        try:
            yield
        finally:
            self._patches = patches

    def _start(self, member: Member, work: _Work) -> None:
        if not (self._patches and is_gated(member.pod)) or member.ungate_after == math.inf:
            return
        if self._clock.now() < member.ungate_after:
            self._units.review_at(member.unit, member.ungate_after)
            return
        member.ungate_after = math.inf
        self._tasks.start(self._run(work, self._patches, member))

    async def _run(self, work: _Work, patches: Patches, member: Member) -> None:
        """If the gate is still there afterwards, the unit is filed again, which tries again."""
        try:
            async with self._slots:
                waits = self._units.members.get(member.pod.uid) is member
                if waits and self._lead.held() and await work(patches, member):
                    return
        except ApiError as error:
            if error.status == 404:
                self._units.forget(member.pod.uid)
        if self._units.members.get(member.pod.uid) is member:
            member.ungate_after = self._clock.now() + RETRY_SECONDS
            self._units.review_at(member.unit, member.ungate_after)

    async def _send(self, patches: Patches, member: Member) -> bool:
        if member.on_its_way and member.pod.nominated_node != member.planned_node:
            await patches.nominate(member.pod, member.planned_node)
        return member.on_its_way and self._lead.held() and await self._open(patches, member)

    async def _open(self, patches: Patches, member: Member) -> bool:
        await patches.remove_gate(member.pod)
        return True

    async def _withdraw(self, patches: Patches, member: Member) -> bool:
        if not member.on_its_way:
            await patches.nominate(member.pod, None)
        return False
