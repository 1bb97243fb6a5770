"""What outer layers may read of the engine's records."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import NamedTuple

from pilotage.engine.errors import PluginError
from pilotage.engine.gangs.status import GangStatus
from pilotage.engine.ledger import State
from pilotage.engine.parts import Parts
from pilotage.engine.queue.listing import QueuePlace, QueueTotals, WaitingUnit, start_in_words
from pilotage.framework import SKIP, QueueReport
from pilotage.model import Pod

__all__ = [
    "GangProgress",
    "HeldPlace",
    "PlannedMove",
    "QueuePlace",
    "QueueTotals",
    "Status",
    "WaitingUnit",
    "start_in_words",
]


class HeldPlace(NamedTuple):
    """`state` is held (for a reservation), nominated, planned, reserved or binding."""

    state: str
    node: str


class GangProgress(NamedTuple):
    """`needed` members must start together, of which `arrived` wait in /bind, once it is planned.

    `size` is 0 if it is not known. `missing` is how far the gang is below it.
    """

    size: int = 0
    topology: str = ""
    missing: int = 0
    needed: int = 0
    waiting: int = 0
    arrived: int | None = None


class PlannedMove(NamedTuple):
    """`state` is planned, moving (from the eviction until the replacement is bound) or done.

    `unit` is the key of the pod or gang that it makes room for, and empty once that plan has ended.
    """

    pod: str
    source: str
    destination: str
    state: str
    unit: str


class Status:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    @property
    def claims(self) -> dict[str, int]:
        """How many claims there are in each state."""
        counts = Counter(claim.state for claim in self._parts.ledger.claims.values())
        return {state.value: counts[state] for state in State}

    @property
    def unsent_binds(self) -> int:
        claims = self._parts.ledger.claims.values()
        return sum(each.state is State.BINDING and not each.sent for each in claims)

    @property
    def rejected_pods(self) -> int:
        return sum(each.rejected is not None for each in self._parts.units.members.values())

    @property
    def starting_gangs(self) -> int:
        return sum(plan.barrier is not None for plan in self._parts.planner.plans)

    @property
    def dropped_events(self) -> Counter[str]:
        """By plugin, the events that its `on_event` was too slow for."""
        dropped: Counter[str] = Counter()
        for listener in self._parts.listeners.all:
            dropped[listener.hook.plugin] += listener.dropped
        return dropped

    @property
    def awaited_pods(self) -> list[Pod]:
        """The terminating pods whose room a plan holds."""
        awaited = (each for plan in self._parts.planner.plans for each in plan.awaited.values())
        return [each for each in awaited if each.terminating]

    @property
    def queue_totals(self) -> QueueTotals:
        return self._parts.listing.totals()

    @property
    def has_queued_units(self) -> bool:
        lanes = self._parts.lanes
        return bool(lanes.changed or lanes.entries or lanes.blocked)

    @property
    def queued_units(self) -> int:
        """How many wait for their turn, or are blocked."""
        return len(self._parts.lanes.entries) + len(self._parts.lanes.blocked)

    @property
    def reserved_nodes(self) -> dict[str, str]:
        """By node, the key of a unit that has reserved room there."""
        reservations = self._parts.reservations.all
        return {name: each.entry.view.key for each in reservations for name in each.nodes}

    def moves(self) -> list[PlannedMove]:
        """Those of the plan that is being carried out, in order, and any that outlast theirs."""
        run = self._parts.moves.current
        units = dict.fromkeys(self._parts.places.open, "")
        if run:
            units = {each: "" for each in units if each not in run.places}
            units |= dict.fromkeys(run.places, run.key)
        return [
            PlannedMove(each.pod.key, each.pod.node_name, each.node, each.state, unit)
            for each, unit in units.items()
        ]

    def queue(self) -> Iterator[WaitingUnit]:
        """The queued units in order. Do not await while reading it."""
        return self._parts.listing.units()

    def front_of_queue(self, most: int) -> Generator[None, None, list[WaitingUnit]]:
        """The first of them in each state, in small steps."""
        return self._parts.listing.front(most)

    def queues(self) -> list[QueueReport]:
        """The teams' queues, as plugins report them, parents first."""
        reported = (hook.quietly() for hook in self._parts.profiles.hooks("queues"))
        listed = (each for found in reported if found is not SKIP for each in found)
        return list({each.name: each for each in listed if isinstance(each, QueueReport)}.values())

    def is_queued(self, pod: Pod) -> bool:
        member = self._parts.units.members.get(pod.uid)
        return member.unit.queued if member else self._parts.profiles.queues(pod)

    def outranks_any(self, pod: Pod) -> bool:
        return self._parts.preemption.outranks_any(pod)

    def place_in_queue(self, pod: Pod) -> QueuePlace | None:
        return self._parts.listing.place_of(pod) if self.is_queued(pod) else None

    def reason_in_queue(self, pod: Pod) -> str:
        return self._parts.listing.reason(pod)

    def place_of(self, pod: Pod) -> HeldPlace | None:
        claim = self._parts.ledger.claims.get(pod.uid)
        return HeldPlace(claim.state.value, claim.pod.node_name) if claim else None

    def waits_for(self, pod: Pod) -> list[Pod] | None:
        """The pods that are to leave for this one or its gang. `None` if it has no such plan."""
        if (member := self._parts.units.members.get(pod.uid)) and member.awaits_moves:
            return []  # Pods that are moved are no victims, and it gets none meanwhile.
        plan = self._parts.preemption.plan_of(pod)
        return plan.leaving if plan else None

    def waits_for_members(self, pod: Pod) -> bool:
        """Whether the pod's bind cannot end before more members of its gang arrive."""
        plan = member.plan if (member := self._parts.units.members.get(pod.uid)) else None
        return bool(plan and plan.barrier and len(plan.barrier.arrived) < plan.needed)

    def gang_of(self, pod: Pod) -> str:
        """The gang's `namespace/name`, if the pod is in one."""
        group = self._parts.groups.by_member.get(pod.uid)
        return group.key if group else ""

    def gangs(self) -> Iterator[tuple[str, list[Pod]]]:
        """Each gang's key and members. The cluster may change while this is being read."""
        groups = list(self._parts.groups.by_key.values())
        return ((group.key, list(group.members.values())) for group in groups)

    def members(self, gang: str) -> list[Pod]:
        group = self._parts.groups.by_key.get(gang)
        return list(group.members.values()) if group else []

    def progress(self, member: Pod) -> GangProgress:
        """That of the run of its gang that this member is in."""
        gangs = self._parts.gangs
        with suppress(PluginError):
            group = self._parts.groups.by_member.get(member.uid)
            if group and isinstance(status := gangs.status_of(group, member), GangStatus):
                gang, plan = status.gang, gangs.plan_for(group, member)
                needed, arrived = status.needed, None
                if plan and plan.barrier:
                    needed, arrived = plan.needed, len(plan.barrier.arrived)
                return GangProgress(
                    gang.size, gang.topology, status.missing, needed, len(status.waiting), arrived
                )
        return GangProgress()
