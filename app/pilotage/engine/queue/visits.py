"""What a walk does for one unit: give it its turn, or have room made for it, or pass it over."""

import enum
import math

from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.moves.finder import Rule
from pilotage.engine.pacing import rest_until
from pilotage.engine.placement.room import RoomEstimates
from pilotage.engine.queue.admission import Admission
from pilotage.engine.queue.entries import RETRY_SECONDS, Entry, Lane, Order
from pilotage.engine.queue.moving import Moving
from pilotage.engine.queue.reclaiming import Reclaiming
from pilotage.engine.queue.reservations import Reservation, Reservations
from pilotage.engine.queue.walk import FILTER_WORK, Walk
from pilotage.engine.runtime.hooks import Hook
from pilotage.framework import Evict, Move, WaitFor

# Beyond the first of each lane, a walk asks this many units that cannot fit for a rule.
MAX_LOOKS = 200
# In one walk, victims are sought for this many kinds of pod in each lane.
MAX_KINDS_SEARCHED = 8
# After this many searches for a reservation have failed in one walk, units rest between searches.
MAX_FAILED_SEARCHES = 8
SEARCH_REST_SECONDS = 30.0


class Outcome(enum.Enum):
    STARTED = "it has a plan"
    WAITS = "it waits, and the next of its lane may fare better"
    LANE_WAITS = "the rest of its lane would fare no better"


class Visits:
    def __init__(
        self,
        clock: Clock,
        room: RoomEstimates,
        order: Order,
        admission: Admission,
        reservations: Reservations,
        reclaiming: Reclaiming,
        moving: Moving,
    ) -> None:
        self._clock, self._room, self._order, self._admission = clock, room, order, admission
        self._reservations, self._reclaiming, self._moving = reservations, reclaiming, moving
        self._next_search = -math.inf

    def visit(self, walk: Walk, entry: Entry, lane: Lane) -> Outcome:
        """A plugin's failure keeps only this unit waiting."""
        try:
            return self._visit(walk, entry, lane)
        except PluginError as error:
            if error is not entry.error:
                self._order.note_error(entry, error)
            self._reservations.drop(entry.unit, str(error))
            walk.again_at(entry.failed_at + RETRY_SECONDS)
            return Outcome.WAITS

    def _visit(self, walk: Walk, entry: Entry, lane: Lane) -> Outcome:
        reservations = self._reservations
        if why := entry.unit.cooling_down(self._clock.now()):
            reservations.drop(entry.unit, why)
            return Outcome.WAITS
        passed = self._passed_by(entry)
        may_fit = self._room.may_fit(entry.size, lent=bool(passed))
        admitted = may_fit and self._is_admitted(walk, entry)
        if admitted and self._start(walk, entry, passed):
            return Outcome.STARTED
        if any(self._start_instead(walk, each) for each in entry.others):
            return Outcome.STARTED
        if may_fit and not admitted:
            return Outcome.WAITS
        outcome = self._make_room(walk, entry, lane)
        if outcome is Outcome.LANE_WAITS and (may_fit or self._could_backfill(entry)):
            return Outcome.WAITS
        return outcome

    def _passed_by(self, entry: Entry) -> tuple[Reservation, ...]:
        reservations = self._reservations
        return tuple(each for each in reservations.all if reservations.lets_pass(each, entry))

    def _start_instead(self, walk: Walk, entry: Entry) -> bool:
        passed = self._passed_by(entry)
        may_fit = self._room.may_fit(entry.size, lent=bool(passed))
        if may_fit and self._admission.refusal(entry):
            walk.note_refusal(self._clock.epoch)
            return False
        return may_fit and self._start(walk, entry, passed)

    def _could_backfill(self, entry: Entry) -> bool:
        """A unit further back may end soon enough to use reserved room."""
        lends = any(each.start < math.inf for each in self._reservations.all)
        return lends and self._room.may_fit(entry.size, lent=True)

    def _start(self, walk: Walk, entry: Entry, passed: tuple[Reservation, ...]) -> bool:
        """Give the unit a plan if it fits. Lone pods of one shape share a refusal."""
        shape = self._admission.shape_of(entry), passed
        if (refusal := walk.refusals.get(shape)) is None:
            walk.work += FILTER_WORK
            refusal = self._admission.start(entry, entry.unit.members[entry.pod.uid])
        if refusal:
            walk.refusals[shape] = entry.refusal = refusal
            walk.note_refusal(self._clock.epoch)
        return not refusal

    def _make_room(self, walk: Walk, entry: Entry, lane: Lane) -> Outcome:
        """Move pods for a unit that does not fit, or else evict or reserve, as plugins say."""
        given = [(hook, hook(entry.view)) for hook in entry.pipeline.hooks("make_room")]
        evicting = [(hook, each) for hook, each in given if isinstance(each, Evict)]
        moving = next((Rule(hook, each) for hook, each in given if isinstance(each, Move)), None)
        lane.idle = not (evicting or moving or entry.others or self._reservations.of(entry.unit))
        if moving and self._move(walk, entry, moving, urgent=bool(evicting)):
            return Outcome.STARTED if entry.lane is None else Outcome.WAITS
        if any(self._reclaim(walk, entry, lane, *each) for each in evicting):
            return Outcome.STARTED
        waiting = [(hook, each) for hook, each in given if isinstance(each, WaitFor)]
        hook, rule = min(waiting, key=lambda each: each[1].after, default=(None, None))
        if not given or (rule and self._reservations.contenders(entry) >= rule.limit):
            self._reservations.drop(entry.unit, "units that are ahead have reserved")
            if not (evicting and lane.mixed):
                return Outcome.LANE_WAITS
        elif not (hook and rule) or self._clock.now() < rule.after:
            self._reservations.drop(entry.unit, "no plugin asks for a reservation")
            walk.again_at(rule.after if rule else math.inf)
        elif self._is_admitted(walk, entry) and self._reserve(walk, entry, lane, hook, rule):
            return Outcome.WAITS
        walk.looks += 1
        return Outcome.WAITS if walk.looks < MAX_LOOKS else Outcome.LANE_WAITS

    def _move(self, walk: Walk, entry: Entry, rule: Rule, *, urgent: bool) -> bool:
        """Whether the unit has a plan of moves, or a search for one is under way."""
        moving, is_due = self._moving, self._clock.now() >= self._moving.not_before(entry, rule)
        wanted = (is_due or urgent) and self._is_admitted(walk, entry)
        if wanted and (moving.start(entry, rule) if is_due else moving.comes_first(entry)):
            return True
        if (due := moving.not_before(entry, rule)) > self._clock.now():
            walk.again_at(due)
        return False

    def _reclaim(self, walk: Walk, entry: Entry, lane: Lane, hook: Hook, rule: Evict) -> bool:
        """A search that finds nothing stands for the units of the lane that have the same spec."""
        failed, spec = walk.searched.setdefault(lane, []), entry.pod.spec
        if spec in failed or len(failed) >= MAX_KINDS_SEARCHED or entry.unit.evicted_in_vain:
            return False
        if not self._is_admitted(walk, entry):
            return False
        if self._clock.now() < (due := self._reclaiming.not_before(entry)):
            walk.again_at(due)
            return False
        walk.work += FILTER_WORK
        if self._reclaiming.start(entry, hook, rule):
            return True
        failed.append(spec)
        walk.again_at(max(rule.again, self._clock.now() + 1))
        walk.note_refusal(self._clock.epoch)
        return False

    def _reserve(self, walk: Walk, entry: Entry, lane: Lane, hook: Hook, rule: WaitFor) -> bool:
        now = self._clock.now()
        if not (self._reservations.of(entry.unit) or self._may_search(walk, entry, lane)):
            return False
        walk.work += FILTER_WORK
        if self._reservations.hold(entry, hook, rule):
            return True
        entry.searched = lane.searched = now
        walk.failed_searches += 1
        self._next_search = rest_until(now, self._clock.now()) or self._next_search
        return False

    def _may_search(self, walk: Walk, entry: Entry, lane: Lane) -> bool:
        """While searches are slow and find nothing, lanes take turns, in a tenth of the time."""
        now = self._clock.now()
        if now < self._next_search + SEARCH_REST_SECONDS:
            return now >= max(self._next_search, lane.searched + SEARCH_REST_SECONDS)
        rested = now >= entry.searched + SEARCH_REST_SECONDS
        return rested or walk.failed_searches < MAX_FAILED_SEARCHES

    def _is_admitted(self, walk: Walk, entry: Entry) -> bool:
        if refusal := self._admission.refusal(entry):
            self._reservations.drop(entry.unit, refusal.text)
            walk.note_refusal(self._clock.epoch)
        return not refusal
