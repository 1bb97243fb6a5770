"""Carrying out a plan of moves: one pod at a time, each once the one before has its new node."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import structlog

from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.history import History
from pilotage.engine.moves.finder import Finder, Rule
from pilotage.engine.moves.places import Place, Places
from pilotage.engine.moves.saved_moves import SavedMoves
from pilotage.engine.moves.trials import Proven
from pilotage.engine.placement.request import GangRequest
from pilotage.engine.plan import Plan, Purpose
from pilotage.engine.planner import PATIENCE_SECONDS, Planner
from pilotage.engine.preemption.evictions import RETRY_SECONDS, Evictions
from pilotage.engine.runtime.watchdog import watchdog
from pilotage.engine.unit import Member
from pilotage.engine.units import Units
from pilotage.framework import Api, ApiError, evict_all
from pilotage.model import POD, Pod

# How long a replacement may take to be ready, where the next pod to go is of the same workload.
READY_SECONDS = 600.0
# If a unit still waits after pods were moved for it, no more are for this long.
IN_VAIN_SECONDS = 1800.0

log = structlog.get_logger()


@dataclass(eq=False)
class Run:
    """A plan, with its `places` in the order of the moves. `vet` says whether it may go on."""

    key: str
    member: Member
    request: GangRequest
    rule: Rule
    vet: Callable[[], bool]
    plan: Plan
    places: list[Place]
    due: float = math.inf

    @property
    def begun(self) -> list[Place]:
        return [each for each in self.places if each.begun]

    @property
    def deadline(self) -> float:
        """That of the latest move. Before the first, it has passed."""
        return max((each.deadline for each in self.begun), default=-math.inf)

    @property
    def to_come(self) -> list[Place]:
        return [each for each in self.places if not each.begun]

    @property
    def to_be_ready(self) -> list[Place]:
        """The moves whose replacements must be ready before the next pod, their sibling, goes."""
        owners = [each.pod.owner for each in self.to_come[:1]]
        return [each for each in self.begun if each.pod.ready and each.pod.owner in owners]


class Moves:
    """One plan runs at a time, which is the `current` one. `observers` are told of each move."""

    def __init__(
        self,
        api: Api,
        clock: Clock,
        units: Units,
        planner: Planner,
        evictions: Evictions,
        history: History,
        finder: Finder,
        places: Places,
        saved: SavedMoves,
    ) -> None:
        self.current: Run | None = None
        self.observers: list[Callable[[Pod, str], None]] = []
        self._api, self._clock, self._units, self._planner = api, clock, units, planner
        self._evictions, self._history, self._finder = evictions, history, finder
        self._places, self._saved, self._cluster = places, saved, finder.trials.cluster
        self._reviewed = -1

    def start(
        self,
        member: Member,
        request: GangRequest,
        rule: Rule,
        found: Proven,
        vet: Callable[[], bool],
    ) -> None:
        """Hold the unit's room, and a place for each pod that is in it."""
        gang = member.unit.gang if len(found.placed) > 1 else ""
        plan = Plan(Purpose.MOVES, needed=len(found.placed), gang=gang, evicting=True, saved=True)
        self._planner.start(plan, found.placed, [each.pod for each in found.moves], displace=False)
        places = [self._places.hold(each, plan) for each in found.moves]
        run = self.current = Run(request.key, member, request, rule, vet, plan, places)
        plan.on_end = partial(self._ended, run)
        log.info("plan of moves", unit=run.key, moves=len(places))

    def note_search(self) -> None:
        self._history.actions["move_search"] += 1

    def review(self) -> None:
        if not (self.current or self._places.open):
            return
        self._places.review()
        if (run := self.current) and (self._reviewed != self._clock.epoch or self._is_due(run)):
            self._advance(run)
        self._reviewed = self._clock.epoch

    def next_due(self) -> float:
        run, places = self.current, self._places.open
        if (run or places) and self._reviewed != self._clock.epoch:
            return 0
        return min([run.due if run else math.inf, *(each.deadline for each in places)])

    def stand_down(self, why: str) -> None:
        for place in list(self._places.open):
            self._places.release(place, why)

    def _is_due(self, run: Run) -> bool:
        return self._clock.now() >= run.due

    def _advance(self, run: Run) -> None:
        run.due = math.inf
        if problem := self._problem(run):
            self._planner.cancel(run.plan, problem)
        elif run.plan.task and not run.plan.task.done():
            return
        elif (until := self._waits_until(run)) is not None:
            run.due = until
            if self._is_due(run):
                self._planner.cancel(run.plan, "a move took too long")
        elif not run.to_come:
            self._let_in(run)
        elif self._clock.now() < run.deadline and self._who_cannot_move(run):
            run.due = run.deadline  # That may pass, and giving up would waste the moves so far.
        else:
            self._planner.run(run.plan, self._evict(run, run.to_come[0]))

    def _problem(self, run: Run) -> str:
        for place in run.to_come:
            now = self._cluster.placed.get(place.pod.uid)
            if now is None or now.terminating:
                return f"{place.pod.key} is leaving by itself"
            if not place.claim or place.claim.end:
                return f"the place of {place.pod.key} was lost"
        for place in run.to_be_ready:
            if place.arrived and not self._replacement(place):
                return f"the replacement of {place.pod.key} has gone"
        return next((each.problem for each in run.begun if each.problem), "")

    def _waits_until(self, run: Run) -> float | None:
        """If a move is not complete, the time by which it must be."""
        to_be_ready = run.to_be_ready
        for place in run.begun:
            if not place.arrived or place.pod.uid in self._cluster.placed:
                return place.deadline
            if place in to_be_ready and not ((now := self._replacement(place)) and now.ready):
                return place.deadline + READY_SECONDS
        return None

    def _replacement(self, place: Place) -> Pod | None:
        """As it is now, if it has a node and is not leaving."""
        now = self._cluster.placed.get(place.replacement.uid) if place.replacement else None
        return None if now is None or now.terminating else now

    def _who_cannot_move(self, run: Run) -> str:
        """A workload that had a pod moved may be recovering, so it is asked only in its turn."""
        moved = [each.pod for each in run.begun]
        movable, owners = self._finder.movable(run.rule, moved), {each.owner for each in moved}
        first, *later = (self._cluster.placed[each.pod.uid] for each in run.to_come)
        for pod in (first, *(each for each in later if each.owner not in owners)):
            if why := movable.why_not(pod):
                return f"{pod.key} cannot move: {why}"
        return ""

    def _let_in(self, run: Run) -> None:
        """From here on it is a plan like any whose victims have gone."""
        plan, self.current = run.plan, None
        plan.purpose, plan.on_end = Purpose.PREEMPTION, None
        plan.expires = self._clock.now() + 2 * PATIENCE_SECONDS
        run.member.unit.move_after = self._clock.now() + IN_VAIN_SECONDS
        self._units.touch(run.member.unit)
        self._clock.eased()

    def _ended(self, run: Run, why: str) -> None:
        """A place whose pod was evicted is still held for its replacement."""
        self.current, unit = None, run.member.unit
        for place in run.to_come:
            self._places.release(place, why)
        unit.move_after = self._clock.now() + (IN_VAIN_SECONDS if run.begun else RETRY_SECONDS)
        log.info("plan of moves ended", unit=run.key, moved=len(run.begun), why=why)

    async def _evict(self, run: Run, place: Place) -> None:
        room = _OneMove(self, run, place)
        cause = f"Moved to node {place.node} to make room for {run.key}, from its place"
        try:
            if not (error := await evict_all(self._api, room, "Moved", cause)):
                return
            if place.begun and not await self._still_runs(place.pod):
                self.evicted(run, place)
            else:
                self._places.release(place, error)
                place.deadline = math.inf
                self._planner.cancel(run.plan, f"an eviction was refused: {error}")
                self._evictions.give_up(None, room.refused)
        except PluginError as failure:
            self._planner.cancel(run.plan, str(failure))
        finally:
            self._clock.changed()

    async def _still_runs(self, pod: Pod) -> bool:
        """An eviction may have worked although its call failed. In doubt, it has."""
        try:
            now = await self._api.read(POD, pod.key)
        except ApiError:
            return False
        return now is not None and now.uid == pod.uid and not now.terminating

    async def confirm(self, run: Run, place: Place) -> bool:
        """By the API server's word and a new trial. The place then awaits the replacement."""
        waiting, move = run.member.pod, run.rule.move
        deadline = self._clock.now() + place.pod.spec.grace_seconds + move.patience_seconds
        await self._saved.save(waiting, place, deadline)
        if await self._evictions.confirm(run.plan, waiting):
            with watchdog.paused():
                if problem := self._problem(run) or self._objection(run):
                    self._planner.cancel(run.plan, problem)
        if not run.plan.ended:
            self._places.begin(place, deadline)
            run.plan.requested.add(place.pod.uid)
        return not run.plan.ended

    def evicted(self, run: Run, place: Place) -> None:
        run.member.unit.has_evicted = True
        self._finder.note_moved(place.pod, run.rule.move.cool_down_seconds)
        self._history.actions["move"] += 1
        self._evictions.note_evicted(place.pod, pod=run.member.pod.key, to=place.node)
        for tell in self.observers:
            tell(place.pod, place.node)

    def _objection(self, run: Run) -> str:
        """Why the moves that are left should not be made, as things are now."""
        trials, left, members = self._finder.trials, run.to_come, run.plan.placed
        held = [each.claim.pod for each in left if each.claim]
        if self._finder.fits_without_moves(run.request, held):
            return "room has come free"
        pods = [self._cluster.placed[each.pod.uid] for each in left]
        if why := self._who_cannot_move(run):
            return why
        with trials.after([*members, *held, *self._planner.waiting_for_room()]):
            if not run.vet():
                return "the queue no longer asks for it"
            moves = trials.in_order([(p, e.node) for p, e in zip(pods, left, strict=True)])
            trials.apply((), members)
            in_order = [each.pod for each in moves] == pods
            holds = in_order and trials.all_fit([*(each.place for each in moves), *members])
        return "" if holds else "the plan no longer holds"


class _OneMove:
    """A `framework.Room` that evicts one pod. Before a plan's first, all get a dry run."""

    def __init__(self, moves: Moves, run: Run, place: Place) -> None:
        self.refused: Pod | None = None
        self._moves, self._run, self._place = moves, run, place

    def plan(self) -> Sequence[Pod]:
        return [self._place.pod] if self._run.begun else [each.pod for each in self._run.places]

    async def confirm(self) -> bool:
        return not self._place.begun and await self._moves.confirm(self._run, self._place)

    def evicted(self, _victim: Pod) -> None:
        self._moves.evicted(self._run, self._place)

    def cancel(self, refused: Pod | None = None) -> None:
        self.refused = refused
