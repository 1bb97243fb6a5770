"""The queue: who goes next. Whoever the room is held for does, whatever kube-scheduler brings.

This decides when to walk it, and how far. `visits.py` says what happens to each unit.
"""

import math
from collections import deque
from collections.abc import Iterator

from pilotage.engine.clock import Clock
from pilotage.engine.pacing import rest_until
from pilotage.engine.placement.room import RoomEstimates
from pilotage.engine.plan import Plan
from pilotage.engine.queue.admission import Admission
from pilotage.engine.queue.entries import Entry, Lane, Order
from pilotage.engine.queue.lanes import Lanes
from pilotage.engine.queue.leftovers import Leftovers
from pilotage.engine.queue.reservations import Reservations
from pilotage.engine.queue.visits import Outcome, Visits
from pilotage.engine.queue.walk import FILTER_WORK, Walk
from pilotage.engine.unit import Member, Unit
from pilotage.framework import Reject
from pilotage.model import Pod

NOT_ITS_TURN = Reject("waiting for its turn in Pilotage's queue", unresolvable=True)
AWAITS_MOVES = Reject("waiting while pods are moved to make room", unresolvable=True)

# What a call to /filter may spend on the units ahead of its pod.
CALL_WORK = 32 * FILTER_WORK
# A walk that has cost more than this goes on to its end when room is freed, and is then repeated.
LONG_WALK_WORK = 400 * FILTER_WORK
# A walk that has passed over this many units leaves each further lane after its first. The rest
# are looked at in the background, this many a step.
MAX_PASSED_OVER = 64
LEFTOVERS_A_STEP = 32
# Up to this length, every key is read after each admission, and not only each lane's first.
SHORT_QUEUE = 200
# With more lanes than this, the idle ones are visited only every few seconds.
MANY_LANES = 200
THOROUGH_EVERY_SECONDS = 5.0
# More arrivals than this are cheaper to walk by lanes.
MANY_ARRIVALS = 64
# The walk pauses while this many units have had their turn lately, and are not yet brought.
MAX_IN_FLIGHT = 128
IN_FLIGHT_SECONDS = 10.0


class Queue:
    """Unless it is `paced`, no real scheduler waits for it, and a walk is never cut short."""

    def __init__(
        self,
        clock: Clock,
        room: RoomEstimates,
        order: Order,
        lanes: Lanes,
        admission: Admission,
        reservations: Reservations,
        visits: Visits,
        *,
        paced: bool,
    ) -> None:
        self._clock, self._room, self._order, self._lanes = clock, room, order, lanes
        self._admission, self._reservations = admission, reservations
        self._visits, self._paced = visits, paced
        self._walk: Walk | None = None
        self._arrivals: list[Entry] = []
        self._leftovers = Leftovers()
        self._in_flight: deque[tuple[float, Plan]] = deque()
        self._outside_epoch = 0
        # The most reservations that there were during the last walk.
        self._holders = 0
        self._thorough_at = self._rests_until = 0.0

    def review(self) -> Iterator[bool]:
        """Walk on, a unit a step. Each step says whether it got a unit any further."""
        lanes, clock = self._lanes, self._clock
        if self._outside_epoch != clock.outside_epoch:
            self._outside_epoch = clock.outside_epoch
            for unit in [each for each in lanes.blocked if each.gang]:
                lanes.remove(unit)
        while lanes.changed:
            self._file(next(iter(lanes.changed)))
            yield True
        resorted = self._order.has_keys and lanes.sort_again()
        if self._walk and (resorted or self._a_refusal_may_have_ended(self._walk)):
            self._walk.again_at(0)
        started = clock.now()
        while not self._is_full() and self._next():
            yield self._step()
        if self._walk and self._walk.refused_at is not None and self._rests_until <= started:
            self._rests_until = rest_until(started, clock.now())
        for _ in range(LEFTOVERS_A_STEP):
            if self._is_full() or self._next() or not (entry := self._leftovers.take()):
                break
            self._arrivals.append(entry)
            if self._next():
                yield self._step()

    def next_due(self) -> float:
        walk = self._walk
        if not (self._lanes.entries or self._lanes.changed):
            return math.inf
        if self._lanes.changed or not walk or self._is_outdated(walk) or walk.peek():
            return 0
        refused = walk.refused_at not in (None, self._clock.epoch)
        return min(walk.due, self._rests_until if refused else math.inf)

    def turn(self, member: Member, pod: Pod) -> Reject | None:
        """For /filter: settle the units ahead, and say why the pod may not go now, if it may not.

        A gang gets its plan here. A lone pod is left to choose among the nodes that are offered.
        """
        if member.awaits_moves:
            return AWAITS_MOVES
        if member.on_its_way or not (self._lanes.entries or self._lanes.changed):
            return None
        self.file_all()
        entry = self._lanes.entry_for(pod)
        settled = self._settle_ahead_of(entry)
        if not member.unit.queued or member.on_its_way:
            return None
        if not settled:
            return NOT_ITS_TURN
        refusal = self._admission.refusal(entry)
        if not refusal and entry.together:
            refusal = self._admission.start(entry, member)
        if not refusal:
            self._note_admission(entry.unit)
        return refusal

    def file_all(self) -> None:
        while self._lanes.changed:
            self._file(next(iter(self._lanes.changed)))

    def start_over(self) -> None:
        self._walk, self._thorough_at = None, 0
        self._reservations.forget_forecasts()

    def _file(self, unit: Unit) -> None:
        entry, reservation = self._lanes.file(unit), self._reservations.of(unit)
        if entry:
            self._arrivals.append(entry)
        if reservation and entry:
            reservation.entry, reservation.rests_until = entry, 0
        elif reservation:
            self._reservations.drop(unit, "the unit has changed")
        self._admission.follow_up(unit, entry)

    def _step(self) -> bool:
        """Visit the unit that `_next` gave, and say whether it has got a plan."""
        assert self._walk
        walk = self._walk
        entry, lane, rest = walk.pop()
        outcome = self._visits.visit(walk, entry, lane)
        self._holders = max(self._holders, len(self._reservations.all))
        walk.passed_over += outcome is Outcome.WAITS
        if outcome is Outcome.WAITS and self._paced and walk.passed_over > MAX_PASSED_OVER:
            # Thousands that are turned down one by one must not hold up the other lanes.
            self._leftovers.keep(lane, rest)
        elif outcome is not Outcome.LANE_WAITS:
            walk.go_on(rest)
        if outcome is Outcome.STARTED:
            self._note_admission(entry.unit)
        return outcome is Outcome.STARTED

    def _note_admission(self, unit: Unit) -> None:
        plans = (each.plan for each in unit.members.values() if each.on_its_way)
        if (plan := next(plans, None)) and not plan.leaving:
            self._in_flight.append((self._clock.now(), plan))
        self.file_all()
        if self._walk:
            self._walk.keys_are_old = True

    def _settle_ahead_of(self, entry: Entry) -> bool:
        """Whether nobody ahead is known to be still in line for the room that the unit could take.

        Units that are refused one after another must not hold up a call, so it then goes ahead.
        """
        work, giving = 0, False
        while (first := self._next()) and self._is_before(first, entry):
            assert self._walk
            walk, before = self._walk, self._walk.work
            if self._paced and walk.repeat and first.refusal:
                return True
            if self._paced and (work > CALL_WORK or len(self._in_flight) > 2 * MAX_IN_FLIGHT):
                return not ((giving or self._is_full()) and self._contend(first, entry))
            giving |= self._step()
            work += walk.work - before
        return True

    def _is_before(self, first: Entry, entry: Entry) -> bool:
        return first.unit is not entry.unit and self._order.is_ahead(first, entry)

    def _contend(self, a: Entry, b: Entry) -> bool:
        slots = (self._room.slots(each.size.counts[0][0], lent=True) > 0 for each in (a, b))
        return bool((next(slots) & next(slots)).any())

    def _next(self) -> Entry | None:
        """The unit that the walk comes to next. Freed room goes to the front of the queue."""
        if not self._lanes.entries:
            self._walk, self._arrivals = None, []
            return None
        walk, arrivals, self._arrivals = self._walk, self._arrivals, []
        goes_on = walk and (
            not self._is_outdated(walk) or (walk.work > LONG_WALK_WORK and walk.peek())
        )
        if not (walk and goes_on) or len(arrivals) > MANY_ARRIVALS:
            walk = self._walk = self._begin(walk)
        for entry in arrivals[-MANY_ARRIVALS:]:
            walk.add([entry])
        return walk.peek()

    def _begin(self, last: Walk | None) -> Walk:
        """With many lanes, those that had nothing to do and still lack room are seldom visited."""
        lanes, eased, now = self._lanes, self._clock.eased_epoch, self._clock.now()
        walk = Walk(self._order, eased, repeat=last is not None and last.eased == eased)
        holders = [each.entry for each in self._reservations.all]
        one_has_ended, self._holders = len(holders) < self._holders, len(holders)
        if len(lanes) <= MANY_LANES or now >= self._thorough_at or one_has_ended:
            self._thorough_at = now + THOROUGH_EVERY_SECONDS
        else:
            walk.again_at(self._thorough_at)
            walk.is_worth = self._is_worth_a_visit
        if self._order.has_keys and len(lanes.entries) <= SHORT_QUEUE:
            runs = [[each] for each in lanes.entries.values()]
        else:
            runs = [lanes.in_order(each) for each in lanes if walk.is_worth(each)]
        for run in (*runs, *([each] for each in holders)):
            walk.add(run)
        return walk

    def _is_worth_a_visit(self, lane: Lane) -> bool:
        return not lane.idle or self._room.may_fit(lane.key[0], lent=True)

    def _is_outdated(self, walk: Walk) -> bool:
        return walk.eased != self._clock.eased_epoch or walk.due <= self._clock.now()

    def _a_refusal_may_have_ended(self, walk: Walk) -> bool:
        """A bind frees no room, but it may satisfy an affinity or a plugin."""
        if walk.refused_at in (None, self._clock.epoch) or walk.peek():
            return False
        return self._clock.now() >= self._rests_until

    def _is_full(self) -> bool:
        flying, since = self._in_flight, self._clock.now() - IN_FLIGHT_SECONDS
        if len(flying) >= MAX_IN_FLIGHT or (flying and flying[0][1].ended):
            flying = self._in_flight = deque(
                each for each in flying if each[0] > since and not each[1].ended
            )
        return self._paced and len(flying) >= MAX_IN_FLIGHT
