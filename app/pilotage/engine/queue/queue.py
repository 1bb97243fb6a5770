"""The queue: who goes next. Whoever the room is held for does, whatever kube-scheduler brings."""

import enum
import math
from collections import deque
from collections.abc import Iterator

from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.pacing import rest_until
from pilotage.engine.placement.room import RoomEstimates
from pilotage.engine.plan import Plan
from pilotage.engine.queue.admission import Admission
from pilotage.engine.queue.entries import RETRY_SECONDS, Entry, Order
from pilotage.engine.queue.lanes import Lanes
from pilotage.engine.queue.reclaiming import Reclaiming
from pilotage.engine.queue.reservations import Reservations
from pilotage.engine.queue.walk import Walk
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.units import Member, Unit
from pilotage.framework import Evict, Reject, WaitFor
from pilotage.model import Pod

NOT_ITS_TURN = Reject("waiting for its turn in Pilotage's queue", unresolvable=True)

# Work is counted in looks at a unit. Running the filters for one costs that many of them.
FILTER_WORK = 25
# What a call to /filter may spend on the units ahead of its pod.
CALL_WORK = 32 * FILTER_WORK
# A walk that has cost more than this goes on to its end when room is freed, and is then repeated.
LONG_WALK_WORK = 400 * FILTER_WORK
# Beyond the first of each lane, a walk asks this many units that cannot fit for a rule.
MAX_LOOKS = 200
# After this many searches for a reservation have failed in one walk, units rest between searches.
MAX_FAILED_SEARCHES = 8
SEARCH_REST_SECONDS = 30.0
# Up to this length, every key is read after each admission, and not only each lane's first.
SHORT_QUEUE = 200
# More arrivals than this are cheaper to walk by lanes.
MANY_ARRIVALS = 64
# The walk pauses while this many units have had their turn lately, and are not yet brought.
MAX_IN_FLIGHT = 128
IN_FLIGHT_SECONDS = 10.0


class _Next(enum.Enum):
    UNIT = "go on to the next unit of its lane"
    LANE = "the rest of its lane would fare no better"


class Queue:
    """Unless it is `paced`, no real scheduler waits for it, and a walk never pauses."""

    def __init__(
        self,
        clock: Clock,
        room: RoomEstimates,
        order: Order,
        lanes: Lanes,
        admission: Admission,
        reservations: Reservations,
        reclaiming: Reclaiming,
        *,
        paced: bool,
    ) -> None:
        self._clock, self._room, self._order, self._lanes = clock, room, order, lanes
        self._admission, self._reservations, self._paced = admission, reservations, paced
        self._reclaiming = reclaiming
        self._walk: Walk | None = None
        self._arrivals: list[Entry] = []
        self._in_flight: deque[tuple[float, Plan]] = deque()
        self._outside_epoch = self._admissions = 0
        # When time alone calls for a new walk, and how long one that may find nothing must wait.
        self._due, self._rests_until = math.inf, 0.0

    def review(self) -> Iterator[bool]:
        """Walk on, a unit a step. Each step says whether it gave a unit its turn."""
        lanes, clock = self._lanes, self._clock
        if self._outside_epoch != clock.outside_epoch:
            self._outside_epoch = clock.outside_epoch
            for unit in [each for each in lanes.blocked if each.gang]:
                lanes.remove(unit)
        while lanes.changed:
            self._file(next(iter(lanes.changed)))
            yield True
        if (self._order.has_keys and lanes.sort_again()) or self._may_have_changed():
            self._walk = None
        started = clock.now()
        while not self._is_full() and (entry := self._next()):
            yield self._step(entry)
        if self._walk and self._walk.refused_at is not None and not self._rests_until > started:
            self._rests_until = rest_until(started, clock.now())

    def next_due(self) -> float:
        walk = self._walk
        if not (self._lanes.entries or self._lanes.changed):
            return math.inf
        if self._lanes.changed or not walk or self._is_outdated(walk) or walk.peek():
            return 0
        refused = walk.refused_at not in (None, self._clock.epoch)
        return min(self._due, self._rests_until if refused else math.inf)

    def turn(self, member: Member, pod: Pod) -> Reject | None:
        """For /filter: settle the units ahead, and say why the pod may not go now, if it may not.

        A gang gets its plan here. A lone pod is left to choose among the nodes that are offered.
        """
        if member.on_its_way or not (self._lanes.entries or self._lanes.changed):
            return None
        self.file_all()
        entry = self._lanes.entry_for(pod)
        settled = self._settle_ahead_of(entry)
        if not member.unit.queued or member.on_its_way:
            return None
        if not settled:
            return NOT_ITS_TURN
        if (refusal := self._admission.refusal(entry)) or not entry.together:
            if self._walk and not refusal:
                self._walk.keys_are_old = True
            return refusal
        refusal = self._admission.start(entry, member)
        self._note_started(entry.unit, refusal)
        return refusal

    def file_all(self) -> None:
        while self._lanes.changed:
            self._file(next(iter(self._lanes.changed)))

    def start_over(self) -> None:
        self._walk = None
        self._reservations.forget_forecasts()

    def _step(self, entry: Entry) -> bool:
        """Come to one unit: the heart of the walk. Returns whether it got its turn."""
        assert self._walk
        walk, admissions = self._walk, self._admissions
        rest, walk.work = walk.pop(), walk.work + 1
        try:
            if self._visit(walk, entry) is _Next.UNIT:
                walk.go_on(rest)
        except PluginError as error:
            if error is not entry.error:
                self._order.note_error(entry, error)
            self._reservations.drop(entry.unit, str(error))
            self._due = min(self._due, entry.failed_at + RETRY_SECONDS)
            walk.go_on(rest)
        return admissions != self._admissions

    def _visit(self, walk: Walk, entry: Entry) -> _Next:
        reservations, unit = self._reservations, entry.unit
        if why := unit.cooling_down(self._clock.now()):
            reservations.drop(unit, why)
            return _Next.UNIT
        passed = [each for each in reservations.all if reservations.lets_pass(each, entry)]
        if self._room.may_fit(entry.size, lent=bool(passed)):
            if not self._is_admitted(walk, entry):
                return _Next.UNIT
            if not self._try(walk, entry, tuple(passed)):
                self._make_room(walk, entry)
            return _Next.UNIT
        after = self._make_room(walk, entry)
        # A unit further back may end soon enough to use reserved room.
        lends = any(each.start < math.inf for each in reservations.all)
        return _Next.UNIT if lends and self._room.may_fit(entry.size, lent=True) else after

    def _try(self, walk: Walk, entry: Entry, passed: tuple[object, ...]) -> bool:
        """Give the unit a plan if it fits. Lone pods of one shape share a refusal."""
        shape = self._admission.shape_of(entry), passed
        if (refusal := walk.refusals.get(shape)) is None:
            walk.work += FILTER_WORK
            refusal = self._admission.start(entry, entry.unit.members[entry.pod.uid])
            self._note_started(entry.unit, refusal)
        if refusal:
            walk.refusals[shape] = entry.refusal = refusal
            self._note_refusal(walk)
        return not refusal

    def _make_room(self, walk: Walk, entry: Entry) -> _Next:
        """Ask the plugins what to do for a unit that does not fit."""
        reservations, now = self._reservations, self._clock.now()
        hooks = entry.pipeline.hooks("make_room")
        given = [(hook, hook(entry.view)) for hook in hooks]
        for hook, evict in ((hook, each) for hook, each in given if isinstance(each, Evict)):
            if self._reclaim(walk, entry, hook, evict):
                return _Next.UNIT
        rules = [(hook, each) for hook, each in given if isinstance(each, WaitFor)]
        waiter, rule = min(rules, key=lambda each: each[1].after, default=(None, None))
        if not hooks or (rule and reservations.contenders(entry) >= rule.limit):
            reservations.drop(entry.unit, "units that are ahead have reserved")
            return _Next.LANE
        if not (waiter and rule) or now < rule.after:
            reservations.drop(entry.unit, "no plugin asks for a reservation")
            self._due = min(self._due, rule.after if rule else math.inf)
        elif self._is_admitted(walk, entry) and self._may_search(walk, entry):
            walk.work += FILTER_WORK
            if reservations.hold(entry, waiter, rule):
                return _Next.UNIT
            entry.searched, walk.failed_searches = now, walk.failed_searches + 1
        walk.looks += 1
        return _Next.UNIT if walk.looks < MAX_LOOKS else _Next.LANE

    def _reclaim(self, walk: Walk, entry: Entry, hook: Hook, rule: Evict) -> bool:
        """A search that finds nothing stands for the rest of the unit's lane."""
        if entry.lane in walk.searched or not self._is_admitted(walk, entry):
            return False
        if self._clock.now() < (due := self._reclaiming.not_before(entry)):
            self._due = min(self._due, due)
            return False
        walk.work += FILTER_WORK
        if self._reclaiming.start(entry, hook, rule):
            self._note_started(entry.unit, None)
            return True
        walk.searched.add(entry.lane)
        self._due = min(self._due, max(rule.again, self._clock.now() + 1))
        self._note_refusal(walk)
        return False

    def _may_search(self, walk: Walk, entry: Entry) -> bool:
        rested = self._clock.now() >= entry.searched + SEARCH_REST_SECONDS
        holds = self._reservations.of(entry.unit) is not None
        return rested or holds or walk.failed_searches < MAX_FAILED_SEARCHES

    def _is_admitted(self, walk: Walk, entry: Entry) -> bool:
        if refusal := self._admission.refusal(entry):
            self._reservations.drop(entry.unit, refusal.text)
            self._note_refusal(walk)
        return not refusal

    def _note_refusal(self, walk: Walk) -> None:
        if walk.refused_at is None:
            walk.refused_at = self._clock.epoch

    def _note_started(self, unit: Unit, refusal: Reject | None) -> None:
        if refusal:
            return
        self._admissions += 1
        if plan := next((each.plan for each in unit.members.values() if each.plan), None):
            self._in_flight.append((self._clock.now(), plan))
        self.file_all()
        if self._walk:
            self._walk.keys_are_old = True

    def _settle_ahead_of(self, entry: Entry) -> bool:
        """Whether nobody ahead is known to be still in line for the room that the unit could take.

        Units that are refused one after another must not hold up a call, so it then goes ahead.
        """
        work, admissions = 0, self._admissions
        while (first := self._next()) and self._is_before(first, entry):
            assert self._walk
            if self._paced and (work > CALL_WORK or len(self._in_flight) > 2 * MAX_IN_FLIGHT):
                giving = self._is_full() or admissions != self._admissions
                return not (giving and self._contend(first, entry))
            walk, before = self._walk, self._walk.work
            self._step(first)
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
        walk = self._walk
        if walk and len(self._arrivals) <= MANY_ARRIVALS:
            for entry in self._arrivals:
                walk.add([entry])
            self._arrivals.clear()
            if not self._is_outdated(walk) or (walk.work > LONG_WALK_WORK and walk.peek()):
                return walk.peek()
        walk = self._walk = Walk(self._order, self._clock.eased_epoch)
        self._due, self._arrivals = math.inf, []
        if self._order.has_keys and len(self._lanes.entries) <= SHORT_QUEUE:
            runs = [[each] for each in self._lanes.entries.values()]
        else:
            runs = [self._lanes.in_order(lane) for lane in self._lanes]
        for run in (*runs, *([each.entry] for each in self._reservations.all)):
            walk.add(run)
        return walk.peek()

    def _is_outdated(self, walk: Walk) -> bool:
        return walk.eased != self._clock.eased_epoch or self._due <= self._clock.now()

    def _may_have_changed(self) -> bool:
        """A bind frees no room, but it may end a refusal."""
        walk = self._walk
        if not walk or walk.refused_at in (None, self._clock.epoch) or walk.peek():
            return False
        return self._clock.now() >= self._rests_until

    def _is_full(self) -> bool:
        flying, since = self._in_flight, self._clock.now() - IN_FLIGHT_SECONDS
        if len(flying) >= MAX_IN_FLIGHT or (flying and flying[0][1].ended):
            flying = self._in_flight = deque(
                each for each in flying if each[0] > since and not each[1].ended
            )
        return self._paced and len(flying) >= MAX_IN_FLIGHT

    def _file(self, unit: Unit) -> None:
        entry, reservation = self._lanes.file(unit), self._reservations.of(unit)
        if entry:
            self._arrivals.append(entry)
        if reservation and entry:
            reservation.entry, reservation.rests_until = entry, 0
        elif reservation:
            self._reservations.drop(unit, "the unit has changed")
        self._admission.follow_up(unit, entry)
