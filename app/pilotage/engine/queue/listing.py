"""The queue as people read it: who waits, in which order, and for what."""

import bisect
import heapq
import math
from collections.abc import Generator, Iterator
from itertools import islice
from typing import NamedTuple

from pilotage.engine.clock import Clock, timestamp
from pilotage.engine.errors import PluginError
from pilotage.engine.placement.room import RoomEstimates
from pilotage.engine.plan import Plan, Purpose
from pilotage.engine.queue.admission import Admission
from pilotage.engine.queue.entries import Entry, Order, queue_of
from pilotage.engine.queue.gates import is_gated
from pilotage.engine.queue.lanes import Lanes
from pilotage.engine.queue.reservations import Reservations
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.unit import OUTDATED, Unit
from pilotage.engine.units import Units
from pilotage.framework import some_of
from pilotage.model import Pod

STARTING = "it has its turn, and room is held for it"


class WaitingUnit(NamedTuple):
    """`state` is starting, waiting or blocked. A blocked unit could not use its turn."""

    key: str
    state: str
    pods: int
    priority: int
    since: float
    gated: bool
    reason: str
    reserved: tuple[str, ...] = ()
    expected_start: float | None = None
    queue: str | None = None


class QueuePlace(NamedTuple):
    """`place` counts from 1 among the `length` units that wait for their turn, and is 0 if none."""

    unit: WaitingUnit
    place: int
    length: int
    ahead: list[str]


class QueueTotals(NamedTuple):
    waiting: int
    blocked: int
    reservations: int
    oldest_since: float | None


class Listing:
    """Nothing here changes a decision. A unit that changed within the last step is left out."""

    def __init__(
        self,
        profiles: Profiles,
        clock: Clock,
        units: Units,
        room: RoomEstimates,
        order: Order,
        lanes: Lanes,
        admission: Admission,
        reservations: Reservations,
    ) -> None:
        self._profiles = profiles
        self._clock, self._units, self._room, self._order = clock, units, room, order
        self._lanes, self._admission, self._reservations = lanes, admission, reservations
        # Each entry's place in an epoch, so that explaining many pods sorts the queue once.
        self._places: tuple[int, dict[Entry, int]] = OUTDATED, {}
        units.observers.append(self._forget_places)

    def units(self) -> Iterator[WaitingUnit]:
        """Those that are starting, then those that wait in their order, then the blocked."""
        yield from map(self._without_entry, self._starting())
        yield from map(self._waiting, self._in_order())
        yield from map(self._without_entry, list(self._lanes.blocked))

    def front(self, most: int) -> Generator[None, None, list[WaitingUnit]]:
        """As `units`, with `most` of each state, in steps between which the queue may change."""
        lanes, found = self._lanes, []
        for unit in self._starting()[:most]:
            found += [self._without_entry(unit)] if self._is_starting(unit) else []
            yield
        for unit in islice(self.roughly_in_order()[1], most):
            found += filter(None, [self.waiting(unit)])
            yield
        for unit in self.blocked()[:most]:
            found += [self._without_entry(unit)] if unit in lanes.blocked and unit.members else []
            yield
        return found

    def place_of(self, pod: Pod, most_ahead: int = 5) -> QueuePlace | None:
        """For a pod that is only asked about, it is the place that the pod would get."""
        member, lanes = self._units.members.get(pod.uid), self._lanes
        if member and (member.on_its_way or member.awaits_moves or member.unit in lanes.blocked):
            return QueuePlace(self._without_entry(member.unit), 0, len(lanes.entries), [])
        entry = lanes.entry_for(pod)
        if self._places[0] != self._clock.epoch or (
            entry.lane is not None and entry not in self._places[1]
        ):
            self._places = self._clock.epoch, {e: i for i, e in enumerate(self._in_order())}
        places = self._places[1]
        if (place := places.get(entry)) is None:
            order, is_ahead = list(places), self._order.is_ahead
            place = bisect.bisect(order, False, key=lambda each: not is_ahead(each, entry))
        ahead = [each.view.key for each in islice(places, min(place, most_ahead))]
        return QueuePlace(
            self._waiting(entry), place + 1, len(places) + (entry not in places), ahead
        )

    @property
    def is_complete(self) -> bool:
        return not self._lanes.changed

    def roughly_in_order(self) -> tuple[int, Iterator[Unit]]:
        """How many wait, and those units. It merges the lanes as they were last sorted, lazily."""
        by_kind: dict[tuple[str, ...], list[list[Entry]]] = {}
        for lane in self._lanes:
            entries = list(self._lanes.in_order(lane))
            by_kind.setdefault(self._order.kind_of_key(entries[0]), []).append(entries)
        runs = [heapq.merge(*each, key=self._order.key) for each in by_kind.values()]
        merged = heapq.merge(*runs, key=lambda each: each.rank)
        return len(self._lanes.entries), (each.unit for each in merged)

    def blocked(self) -> list[Unit]:
        return list(self._lanes.blocked)

    def waiting(self, unit: Unit) -> WaitingUnit | None:
        entry = self._lanes.entries.get(unit)
        return self._waiting(entry) if entry else None

    def totals(self) -> QueueTotals:
        """A replica that does not lead files nobody, and counts them all as waiting."""
        lanes = self._lanes
        times = [each.view.since for each in lanes.entries.values()]
        unfiled = (next(iter(unit.members.values())) for unit in lanes.changed)
        times += (each.pod.created or self._clock.now() for each in unfiled if not each.plan)
        reservations = len(self._reservations.all)
        return QueueTotals(len(times), len(lanes.blocked), reservations, min(times, default=None))

    def reason(self, pod: Pod) -> str:
        member = self._units.members.get(pod.uid)
        if member and (
            member.on_its_way or member.awaits_moves or member.unit in self._lanes.blocked
        ):
            return self._without_entry(member.unit).reason
        return self._reason(self._lanes.entry_for(pod))

    def _forget_places(self, _unit: Unit) -> None:
        self._places = OUTDATED, {}

    def _starting(self) -> list[Unit]:
        queued = dict.fromkeys(m.unit for m in self._units.members.values() if m.unit.queued)
        return sorted(filter(self._is_starting, queued), key=lambda each: each.arrival)

    def _is_starting(self, unit: Unit) -> bool:
        lanes = self._lanes
        filed = unit in lanes.entries or unit in lanes.blocked or unit in lanes.changed
        return not filed and bool(unit.members)

    def _in_order(self) -> Iterator[Entry]:
        by_kind: dict[tuple[str, ...], list[Entry]] = {}
        for entry in self._lanes.entries.values():
            by_kind.setdefault(self._order.kind_of_key(entry), []).append(entry)
        runs = [sorted(each, key=self._order.key) for each in by_kind.values()]
        return heapq.merge(*runs, key=lambda each: each.rank)

    def _waiting(self, entry: Entry) -> WaitingUnit:
        view, reservation = entry.view, self._reservations.of(entry.unit)
        start = reservation.start if reservation else math.inf
        return WaitingUnit(
            view.key,
            "waiting",
            len(entry.unit.members) or len(view.pods),
            view.priority,
            view.since,
            is_gated(entry.pod),
            self._reason(entry),
            tuple(sorted(reservation.nodes)) if reservation else (),
            max(start, self._clock.now()) if start < math.inf else None,
            queue_of(entry.pipeline, entry.pod),
        )

    def _without_entry(self, unit: Unit) -> WaitingUnit:
        pods, why = [each.pod for each in unit.members.values()], self._lanes.blocked.get(unit)
        plan = next((each.plan for each in unit.members.values() if each.plan), None)
        return WaitingUnit(
            unit.gang or pods[0].key,
            "blocked" if why else "starting",
            len(pods),
            min(each.priority for each in pods),
            min(each.created or self._clock.now() for each in pods),
            any(map(is_gated, pods)),
            why or (plan and waiting_for(plan)) or STARTING,
            queue=queue_of(self._profiles.of(pods[0]), pods[0]),
        )

    def _reason(self, entry: Entry) -> str:
        room, size = self._room, entry.size
        try:
            if refusal := self._admission.refusal(entry):
                return refusal.text
        except PluginError as error:
            return str(error)
        if why := entry.unit.cooling_down(self._clock.now()):
            return f"backing off: {why}"
        if room.may_fit(size, lent=True):
            reservations = self._reservations
            closed = (each for each in reservations.all if not reservations.lets_pass(each, entry))
            if not room.may_fit(size) and (holders := [each.entry.view.key for each in closed]):
                return f"the free room is reserved for {some_of(holders)}"
            return entry.refusal.text if entry.refusal else "waiting for its turn"
        possible = sum(min(int(room.capacity(need).sum()), count) for need, count in size.counts)
        if possible < size.needed:
            if not all(room.allowed(need).any() for need, _ in size.counts):
                return "no schedulable node matches its node selector, affinity and tolerations"
            return "it would not fit even if the nodes that it may use were empty"
        if entry.unit.evicted_in_vain:
            return "waiting for room: kube-scheduler did not use what was reclaimed for it"
        lacking = dict.fromkeys(name for each in size.counts for name in room.lacking(*each))
        return f"waiting for {some_of(list(lacking))}" if lacking else "waiting for room"


def start_in_words(unit: WaitingUnit) -> str:
    when = "once pods there have ended, which have no deadline"
    if unit.expected_start is not None:
        when = f"by {timestamp(unit.expected_start)}"
    return f"room is reserved for it on {some_of(unit.reserved)}, and it will start {when}"


def waiting_for(plan: Plan) -> str:
    """Who has yet to make way for its pods, if anybody."""
    names = some_of([each.key for each in plan.leaving]) if plan.leaving else ""
    if plan.purpose is Purpose.MOVES:
        return f"room is held for it while pods are moved{f': {names}' if names else ''}"
    return f"room is held for it while pods leave: {names}" if names else ""
