"""Filing the queued units that could start: each in its lane, and each lane in order."""

import bisect
import math
from collections.abc import Hashable, Iterator, Sequence

from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.gangs.gangs import Gangs
from pilotage.engine.gangs.membership import PodGroups, job_of
from pilotage.engine.ledger import Ledger, State
from pilotage.engine.placement.room import RoomEstimates
from pilotage.engine.queue.entries import Entry, Lane, Order, queue_of, view_of
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.unit import Member, Unit
from pilotage.engine.units import Units
from pilotage.framework import Reject
from pilotage.model import Pod

# Keys may change with time alone, so lanes are sorted again, this many keys a step.
RESORT_AFTER_SECONDS = 5.0
RESORTED_A_STEP = 128
MAX_OTHERS = 8


class Lanes:
    """`entries` has the units that wait for their turn, and `blocked` those that could not use it.

    A unit that has changed is in neither until `file` has come to it.
    """

    def __init__(
        self,
        profiles: Profiles,
        clock: Clock,
        ledger: Ledger,
        groups: PodGroups,
        units: Units,
        gangs: Gangs,
        room: RoomEstimates,
        order: Order,
    ) -> None:
        self.entries: dict[Unit, Entry] = {}
        self.blocked: dict[Unit, str] = {}
        self.changed: dict[Unit, None] = {}
        self._profiles, self._clock, self._ledger, self._groups = profiles, clock, ledger, groups
        self._units, self._gangs, self._room, self._order = units, gangs, room, order
        self._lanes: dict[Hashable, Lane] = {}
        self._credit = 0
        units.observers.append(self.remove)

    def __iter__(self) -> Iterator[Lane]:
        return iter(list(self._lanes.values()))

    def __len__(self) -> int:
        return len(self._lanes)

    def remove(self, unit: Unit) -> None:
        self.blocked.pop(unit, None)
        if unit.members:
            self.changed[unit] = None
        else:
            self.changed.pop(unit, None)
        if (entry := self.entries.pop(unit, None)) and (lane := entry.lane) is not None:
            entry.lane = None
            if entry in lane.arrivals:
                del lane.arrivals[entry]
            else:
                lane.entries.remove(entry)
            if not lane:
                del self._lanes[lane.key]

    def file(self, unit: Unit) -> Entry | None:
        del self.changed[unit]
        try:
            entry = self._entry(unit)
        except PluginError as error:
            entry = str(error)
        if isinstance(entry, str):
            self.blocked[unit] = entry
        elif entry:
            key = (
                entry.size,
                entry.view.namespace,
                queue_of(entry.pipeline, entry.pod),
                entry.completes,
                unit if entry.others else None,
            )
            if (lane := self._lanes.get(key)) is None:
                lane = self._lanes[key] = Lane(key, entry.pod.spec, sorted_at=self._clock.now())
            lane.mixed = lane.mixed or entry.pod.spec != lane.spec
            entry.lane, entry.size, self.entries[unit] = lane, lane.key[0], entry
            lane.arrivals[entry], lane.idle = None, False
            return entry
        return None

    def take_changed(self) -> list[Unit]:
        """For shadow mode, which files nobody."""
        units, self.changed = list(self.changed), {}
        return units

    def entry_for(self, pod: Pod) -> Entry:
        """The entry that the pod starts with. One is made up for a pod that has none."""
        member = self._units.members.get(pod.uid)
        entry = self.entries.get(member.unit) if member else None
        if entry and (entry.together or entry.view.pods[0].uid == pod.uid):
            return entry
        made = self._made(member.unit if member else Unit(), [pod], 1)
        made.completes = bool(entry and entry.completes)
        return made

    def in_order(self, lane: Lane) -> list[Entry]:
        if len(lane.arrivals) * 16 > len(lane.entries):
            lane.entries += lane.arrivals
            lane.entries.sort(key=self._order.key)
        else:
            for entry in lane.arrivals:
                bisect.insort(lane.entries, entry, key=self._order.key)
        lane.arrivals.clear()
        return lane.entries

    def sort_again(self) -> bool:
        """Sort the lanes that have gone longest without, and say whether anything moved."""
        now, moved = self._clock.now(), False
        self._credit = min(self._credit + RESORTED_A_STEP, len(self.entries))
        while self._lanes:
            key, lane = next(iter(self._lanes.items()))
            if len(lane) > self._credit or now < lane.sorted_at + RESORT_AFTER_SECONDS:
                break
            before = self.in_order(lane)
            lane.entries, lane.sorted_at = sorted(before, key=self._order.key), now
            moved |= lane.entries != before
            self._credit -= len(lane)
            self._lanes[key] = self._lanes.pop(key)
        return moved

    def _entry(self, unit: Unit) -> Entry | str | None:
        """Or why it cannot start, or `None` if all of it is on its way."""
        plan = unit.plan
        if plan and plan.state is not State.HELD:
            return None
        waiting = [each.pod for each in unit.members.values() if self._waits(each)]
        ready = [each for each in waiting if not each.spec.foreign_gates]
        if waiting and not ready:
            return f"waiting for scheduling gates: [{' '.join(waiting[0].spec.foreign_gates)}]"
        if not unit.gang:
            return self._made(unit, ready, 1) if ready else None
        why, runs = None, dict[str, Pod]()
        for pod in sorted(ready, key=_age):
            runs.setdefault(job_of(pod), pod)
        # The runs of a gang start one after another, the oldest that is complete first.
        for pod in runs.values():
            found = self._gang_entry(unit, pod)
            if isinstance(found, Entry):
                return found
            why = why or found
        return why

    def _gang_entry(self, unit: Unit, pod: Pod) -> Entry | str:
        status = self._gangs.status_of(self._groups.by_key[unit.gang], pod)
        if isinstance(status, Reject):
            return status.text
        if status is None:
            return self._made(unit, [pod], 1)
        if len(status.waiting) < status.needed:
            if job_of(pod) and status.settles_at > self._clock.now():
                self._units.review_at(unit, status.settles_at)
            return status.shortage
        pods = status.to_start(sorted(status.waiting, key=_age)) if status.needed else [pod]
        entry = self._made(unit, pods, status.needed or 1)
        entry.together, entry.completes = (
            bool(status.needed),
            bool(status.placed and status.missing),
        )
        if not entry.together:
            entry.others = tuple(self._others(entry, status.waiting))
        return entry

    def _others(self, entry: Entry, waiting: Sequence[Pod]) -> Iterator[Entry]:
        """One for the oldest member of each further size."""
        seen = {self._room.need_of(entry.pod)}
        for pod in sorted(waiting, key=_age):
            need, member = self._room.need_of(pod), entry.unit.members.get(pod.uid)
            if need not in seen and len(seen) <= MAX_OTHERS and member and self._waits(member):
                seen.add(need)
                other = self._made(entry.unit, [pod], 1)
                other.completes = entry.completes
                yield other

    def _made(self, unit: Unit, pods: Sequence[Pod], needed: int) -> Entry:
        view = view_of(unit.gang or pods[0].key, pods[:needed], self._clock.now())
        rank = self._order.rank(view, unit.arrival if unit.members else math.inf)
        size = self._room.size_of(pods, needed)
        return Entry(unit, view, self._profiles.of(pods[0]), size, rank)

    def _waits(self, member: Member) -> bool:
        claim = self._ledger.claims.get(member.pod.uid)
        return claim is None or claim.state is State.HELD


def _age(pod: Pod) -> float:
    return pod.created
