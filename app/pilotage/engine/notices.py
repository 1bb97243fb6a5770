"""Telling people through Events why their pods wait, and who took their room.

An Event changes no pod, so it wakes nobody. They go out one at a time: victims first, and then
the units at the front. Nothing here changes a decision.
"""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import structlog

from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.gangs.gangs import Gangs
from pilotage.engine.history import History
from pilotage.engine.plan import Purpose
from pilotage.engine.planner import Planner
from pilotage.engine.queue.listing import Listing, start_in_words, waiting_for
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.unit import Member, Notice, Unit
from pilotage.engine.units import Units
from pilotage.framework import Api, ApiError, Reject
from pilotage.model import Pod

WAITING, PREEMPTED = "Waiting", "Preempted"
EVERY_SECONDS = 0.25
# A shorter wait is not worth an Event.
FIRST_AFTER_SECONDS = 3.0
# The API server keeps an Event for an hour.
REPEAT_SECONDS = 3000.0
# This many units at the front are looked at this often. Each place further back adds a second.
FRONT = 64
ROUND_SECONDS = 2.0
# A round through all units starts over after this long, so that their places are not far off.
LONG_ROUND_SECONDS = 60.0
LONGEST_PAUSE_SECONDS = 600.0
# The rest of a large gang is told once every unit has been.
MEMBERS_TOLD_FIRST = 8
MAX_VICTIMS_UNTOLD = 2000
# A step gives the thread back after this long, and takes a fiftieth of the time at most.
SLICE_SECONDS = 0.002
REST_FACTOR = 50
FORBIDDEN_SECONDS = 300.0

log = structlog.get_logger()


# Gives the gist of why a unit waits, and that in words.
_Describe = Callable[[], tuple[Hashable, str]]


class _Event(NamedTuple):
    pod: Pod
    reason: str
    message: str
    retried: bool = False


@dataclass
class _Round:
    """A pass through the first `length` units, which starts over at `ends`."""

    length: int | None
    seconds: float
    ends: float
    untold: Iterator[Member | None] = field(default_factory=lambda: iter(()))


class Notices:
    def __init__(
        self,
        profiles: Profiles,
        api: Api,
        clock: Clock,
        units: Units,
        planner: Planner,
        gangs: Gangs,
        listing: Listing,
        history: History,
        *,
        enabled: bool,
    ) -> None:
        self.enabled = enabled
        self._profiles, self._api, self._clock, self._units = profiles, api, clock, units
        self._planner, self._gangs, self._listing, self._history = planner, gangs, listing, history
        self._victims: deque[_Event] = deque(maxlen=MAX_VICTIMS_UNTOLD)
        now = clock.now()
        self._rounds = _Round(FRONT, ROUND_SECONDS, now), _Round(None, LONG_ROUND_SECONDS, now)
        self._rests_until = self._forbidden_until = -math.inf

    @property
    def has_gangs_to_tell(self) -> bool:
        return self.enabled and any(map(self._is_ours, self._units.gangs.values()))

    def note_stopped(self, victim: Pod) -> None:
        """kube-scheduler's own Event gives only a UID. A plugin that evicts records its own."""
        for plan in self._planner.plans if self.enabled else ():
            if victim.uid in plan.requested and plan.claims and not plan.evicting:
                there = (each for each in plan.placed if each.node_name == victim.node_name)
                taker = next(there, plan.placed[0])
                gang = f" of gang {plan.gang}" if plan.gang else ""
                message = f"Preempted by pod {taker.key}{gang} on node {victim.node_name}"
                self._victims.append(_Event(victim, PREEMPTED, message))

    async def step(self) -> None:
        """Record one Event, if one is due."""
        if (now := self._clock.now()) < self._forbidden_until:
            return
        member = None if self._victims or now < self._rests_until else self._next_member()
        if member and (notice := member.unit.notice):
            event, member.told = _Event(member.pod, WAITING, notice.text), notice.since
        elif self._victims:
            event = self._victims.popleft()
        else:
            return
        try:
            await self._api.record_event(event.pod, event.reason, event.message)
        except ApiError as error:
            self._note_failure(error, event, member)
        else:
            self._history.actions["event"] += 1

    def _note_failure(self, error: ApiError, event: _Event, member: Member | None) -> None:
        """One namespace may refuse too, as when it is being deleted, and must hold up no other."""
        if forbidden := error.status == 403 and "cannot create resource" in str(error):
            if self._forbidden_until == -math.inf:
                log.warning("pods get no Events", error=str(error))
            self._forbidden_until = self._clock.now() + FORBIDDEN_SECONDS
        if forbidden or not error.definite or error.status in (401, 429):
            if member:
                member.told = -math.inf
            elif not event.retried:
                self._victims.append(event._replace(retried=True))

    def _next_member(self) -> Member | None:
        started, (front, everyone) = self._clock.now(), self._rounds
        found = self._next_in(front, started) or self._next_in(everyone, started)
        self._rests_until = started + REST_FACTOR * (self._clock.now() - started)
        return found

    def _next_in(self, turn: _Round, started: float) -> Member | None:
        # A unit that has just changed is missing from the order, until the loop's next step.
        if started >= turn.ends + (0 if self._listing.is_complete else ROUND_SECONDS):
            turn.untold, turn.ends = self._untold(turn.length), math.inf
        for found in turn.untold:
            if found:
                turn.ends = min(turn.ends, started + turn.seconds)
                return found
            if self._clock.now() > started + SLICE_SECONDS:
                return None
        turn.ends = min(turn.ends, started + ROUND_SECONDS)
        return None

    def _untold(self, length: int | None) -> Iterator[Member | None]:
        """With `None` after each unit. The cluster may change between any two."""
        later: list[Member] = []
        for unit, place, describe in islice(self._front_first(), length):
            if self._is_ours(unit) and self._is_due(unit.notice, place):
                with suppress(PluginError):
                    self._review(unit, describe)
            members = list(unit.members.values())
            yield from filter(self._is_untold, members[:MEMBERS_TOLD_FIRST])
            later += members[MEMBERS_TOLD_FIRST:] if length is None else ()
            yield None
        yield from filter(self._is_untold, later)

    def _is_ours(self, unit: Unit) -> bool:
        member = next(iter(unit.members.values()), None)
        return member is not None and self._profiles.serves(member.pod)

    def _is_due(self, notice: Notice | None, place: int) -> bool:
        """A unit whose reason keeps changing is told ever more rarely, down to once a minute."""
        if notice is None:
            return True
        # Laying out a large gang holds up every decision, and so is done seldom.
        pause = max(place + 2 ** min(notice.changes, 6), 10 * REST_FACTOR * notice.took)
        return self._clock.now() >= notice.reviewed + min(pause, LONGEST_PAUSE_SECONDS)

    def _is_untold(self, member: Member) -> bool:
        notice, pod = member.unit.notice, member.pod
        if not (notice and notice.text and member.told < notice.since):
            return False
        has_waited = self._clock.now() >= pod.created + FIRST_AFTER_SECONDS
        return has_waited and pod.uid in member.unit.members

    def _front_first(self) -> Iterator[tuple[Unit, int, _Describe]]:
        """Those that room is being cleared for, then the queue, and then the other gangs."""
        members, (length, queued) = self._units.members, self._listing.roughly_in_order()
        clearing = (each for each in self._planner.plans if each.leaving and each.claims)
        first = [members[next(iter(each.claims))].unit for each in clearing]
        gangs = [each for each in self._units.gangs.values() if not each.queued]
        yield from ((each, 0, partial(self._of_unit, each)) for each in first)
        for place, unit in enumerate(queued, 1):
            yield unit, place, partial(self._in_queue, unit, place, length)
        for place, unit in enumerate(chain(self._listing.blocked(), gangs)):
            yield unit, place, partial(self._of_unit, unit)

    def _review(self, unit: Unit, describe: _Describe) -> None:
        started, (gist, text) = self._clock.now(), describe()
        now, notice = self._clock.now(), unit.notice or Notice()
        if gist != notice.gist or now >= notice.since + REPEAT_SECONDS:
            notice = Notice(gist, text, now, notice.changes + bool(text))
        unit.notice = notice._replace(text=text, reviewed=now, took=now - started)

    def _in_queue(self, unit: Unit, place: int, length: int) -> tuple[Hashable, str]:
        """Its place is news only once it has halved."""
        if (waiting := self._listing.waiting(unit)) is None:
            return None, ""
        whose = f"gang {unit.gang} is" if unit.gang else "it is"
        queue = f", for the queue {waiting.queue}" if waiting.queue else ""
        parts = [
            f"{whose} number {place:,} of {length:,} in Pilotage's queue{queue}",
            waiting.reason,
        ]
        parts += [start_in_words(waiting)] if waiting.reserved else []
        start = waiting.expected_start
        minute = start // 60 if start and start > self._clock.now() else None
        return (waiting.reason, place.bit_length(), waiting.reserved, minute), "; ".join(parts)

    def _of_unit(self, unit: Unit) -> tuple[Hashable, str]:
        member = next(iter(unit.members.values()))
        plan, text = unit.plan or member.plan, ""
        if plan and plan.leaving and plan.purpose is not Purpose.RESERVATION:
            return plan.purpose, waiting_for(plan)
        if unit.queued:
            text = "" if plan else self._listing.reason(member.pod)
        elif unit.gang and not plan and not member.pod.spec.gates:
            found = self._gangs.cached_refusal(member) or self._gangs.preview(member.pod)
            text = found.text if isinstance(found, Reject) else ""
        return text, text
