"""When to search for moves for a queued unit, by the rule that a plugin's `make_room` has given."""

import asyncio
import math
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import NamedTuple

from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.lead import Lead
from pilotage.engine.moves.finder import Finder, Rule
from pilotage.engine.moves.moves import Moves
from pilotage.engine.moves.survey import shortage
from pilotage.engine.moves.trials import Proven
from pilotage.engine.pacing import rest_until
from pilotage.engine.queue.admission import Admission
from pilotage.engine.queue.entries import Entry
from pilotage.engine.queue.lanes import Lanes
from pilotage.engine.steps import Search, finish
from pilotage.engine.tasks import Tasks
from pilotage.engine.unit import Member, Unit
from pilotage.framework import Move

# After a search that found nothing, the next waits this long for each trial that was made. Trials
# are counted instead of time, so that a simulation behaves as a server does.
SECONDS_A_TRIAL = 1.0
LONGEST_SECONDS = 120.0
# The shortest wait if no room has been freed since.
UNCHANGED_SECONDS = 60.0
# In a server, a search works for this long and then pauses for as long.
SLICE_SECONDS = 0.001


class _Failure(NamedTuple):
    time: float
    eased: int
    pause: float


class Moving:
    """It searches only if it `acts`. If it is `live`, searches run in the background."""

    def __init__(
        self,
        clock: Clock,
        lead: Lead,
        lanes: Lanes,
        admission: Admission,
        finder: Finder,
        moves: Moves,
        tasks: Tasks,
        *,
        acts: bool,
        live: bool,
    ) -> None:
        self.acts = acts
        self._clock, self._lead, self._lanes, self._admission = clock, lead, lanes, admission
        self._finder, self._moves, self._tasks, self._live = finder, moves, tasks, live
        self._searching: Unit | None = None
        self._rests_until, self._trials_before = 0.0, 0
        # By the lane's key, and the unit's too unless all its pods are alike.
        self._failures: dict[object, _Failure] = {}

    def rule_for(self, entry: Entry) -> Rule | None:
        given = ((hook, hook(entry.view)) for hook in entry.pipeline.hooks("make_room"))
        return next((Rule(hook, each) for hook, each in given if isinstance(each, Move)), None)

    def not_before(self, entry: Entry, rule: Rule) -> float:
        """When the unit may next search. The end of another plan or search starts a new walk."""
        if not self.acts or self._searching or self._moves.current or entry.unit.evicted_in_vain:
            return math.inf
        due = max(rule.move.after, entry.unit.move_after, self._rests_until)
        if (last := self._failures.get(_likeness(entry))) is None:
            return due
        unchanged = last.eased == self._clock.eased_epoch
        return max(due, last.time + max(last.pause, UNCHANGED_SECONDS * unchanged))

    def start(self, entry: Entry, rule: Rule) -> bool:
        """Says whether the unit has a plan, or may get one from a search that has begun."""
        request, trials = self._finder.request(entry.pod), self._finder.trials
        self._trials_before = trials.count
        if isinstance(request, str):
            return self._conclude(entry, rule, request)
        with trials.after(request.members):
            why = shortage(trials, request)
        search = self._finder.for_unit(entry.pod, rule)
        if why or not self._live:
            return self._conclude(entry, rule, why or finish(search))
        self._searching = entry.unit
        self._tasks.start(self._in_background(entry, rule, search))
        return True

    def comes_first(self, entry: Entry) -> bool:
        """Whether to hold back an eviction for the unit, because moves may do.

        This search does not wait for the rule's time, and each unit gets only one.
        """
        unit, now = entry.unit, self._clock.now()
        if not self.acts or unit.tried_moves or now < unit.move_after or self._moves.current:
            return False
        if entry.lane is None or unit.evicted_in_vain or (rule := self.rule_for(entry)) is None:
            return False
        return bool(self._searching) or self.start(entry, rule)

    def spares_victims(self, member: Member) -> bool:
        """As `comes_first`, for preemption."""
        entry = self._lanes.entry_for(member.pod)
        return member.pod.spec.may_preempt and self.comes_first(entry)

    async def _in_background(self, entry: Entry, rule: Rule, search: Search[Proven | str]) -> None:
        started = self._clock.now()
        found: Proven | str = ""
        try:
            with suppress(PluginError):
                found = await _paced(search)
        finally:
            self._searching = None
            self._clock.eased()
            self._rests_until = (
                0 if isinstance(found, Proven) else rest_until(started, self._clock.now())
            )
            with suppress(PluginError):
                self._conclude(entry, rule, found)

    def _conclude(self, entry: Entry, rule: Rule, found: Proven | str) -> bool:
        now, unit = self._clock.now(), entry.unit
        unit.tried_moves = True
        self._moves.note_search()
        if isinstance(found, Proven) and found.moves and self._is_wanted(entry, found):
            member, request = unit.members[found.placed[0].uid], self._finder.request(entry.pod)
            if not (isinstance(request, str) or self._finder.fits_without_moves(request)):
                self._moves.start(member, request, rule, found, partial(self._vet, entry))
                return True
        pause = SECONDS_A_TRIAL * (self._finder.trials.count - self._trials_before)
        failure = _Failure(now, self._clock.eased_epoch, min(max(pause, 1), LONGEST_SECONDS))
        self._failures.pop(_likeness(entry), None)
        self._failures[_likeness(entry)] = failure
        while now > self._failures[oldest := next(iter(self._failures))].time + LONGEST_SECONDS:
            del self._failures[oldest]
        return False

    def _is_wanted(self, entry: Entry, found: Proven) -> bool:
        """The unit may have changed meanwhile. The rest is checked before each eviction."""
        cluster, members = self._finder.trials.cluster, entry.unit.members
        waits = all(
            each.uid in members and not members[each.uid].on_its_way for each in found.placed
        )
        filed = entry.unit in self._lanes.entries or entry.unit in self._lanes.changed
        there = all(each.pod.uid in cluster.placed for each in found.moves)
        return waits and filed and there and self._lead.held() and not self._moves.current

    def _vet(self, entry: Entry) -> bool:
        return self.rule_for(entry) is not None and self._admission.refusal(entry) is None


def _likeness(entry: Entry) -> object:
    lane = entry.lane
    return lane.key if lane is not None and not (lane.mixed or entry.unit.gang) else entry.unit


async def _paced(search: Search[Proven | str]) -> Proven | str:
    """Run it in slices between the verbs, with the solver on another thread."""
    answer, resumed = None, perf_counter()
    while True:
        try:
            work = search.send(answer)
        except StopIteration as stop:
            found: Proven | str = stop.value
            return found
        answer = await asyncio.to_thread(work) if work else None
        if work or (busy := perf_counter() - resumed) > SLICE_SECONDS:
            await asyncio.sleep(0 if work else busy)
            resumed = perf_counter()
