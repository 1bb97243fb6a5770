"""The moves for several units, for those who only ask. It does not pause."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from pilotage.engine.errors import PluginError
from pilotage.engine.moves.finder import Finder, Rule, limit_of
from pilotage.engine.moves.search import UnitSearch
from pilotage.engine.moves.survey import shortage, starting
from pilotage.engine.moves.trials import Proven, Relocation
from pilotage.engine.placement.request import GangRequest
from pilotage.engine.placement.shapes import shape_of
from pilotage.engine.steps import finish
from pilotage.framework import Gang
from pilotage.model import Pod

# More pods than this are planned for only one unit after another.
MAX_TOGETHER = 256
SPARE_MEMBER = "its gang starts without it"


@dataclass
class Outcome:
    """`pending` says, by the pod's key, what stands in its way."""

    moves: list[Relocation] = field(default_factory=list)
    placed: list[Pod] = field(default_factory=list)
    pending: dict[str, str] = field(default_factory=dict)


class _Wish(NamedTuple):
    request: GangRequest
    rule: Rule | None


class Several:
    """`limit` is for all the moves together. Without one, each unit has that of its rule."""

    def __init__(
        self, finder: Finder, rule_for: Callable[[Pod], Rule | None], limit: int | None
    ) -> None:
        self._finder, self._trials = finder, finder.trials
        self._rule_for, self._limit = rule_for, limit

    def plan(self, pods: Iterable[Pod]) -> Outcome:
        """The earlier pods come first, where there is not room for all."""
        refused: dict[str, str] = {}
        wishes = self._wishes(pods, refused)
        waiting = [pod for each in wishes for pod in each.request.members]
        with self._trials.after([*self._finder.leaving(), *waiting]):
            with self._trials.after(()):
                outcome = self._in_turn(wishes)
            outcome = self._together(wishes, outcome) or outcome
            self._trials.apply(outcome.moves, outcome.placed)
            self._add_spare_members(wishes, outcome)
        outcome.pending |= refused
        return outcome

    def _wishes(self, pods: Iterable[Pod], refused: dict[str, str]) -> list[_Wish]:
        wishes, seen = [], set[str]()
        for pod in (each for each in pods if each.uid not in seen):
            try:
                if isinstance(request := self._finder.request(pod), str):
                    refused[pod.key] = request
                else:
                    wishes.append(_Wish(request, self._rule_for(pod)))
                    seen.update(each.uid for each in request.members)
            except PluginError as error:
                refused[pod.key] = str(error)
        return wishes

    def _in_turn(self, wishes: list[_Wish]) -> Outcome:
        """Each on top of the moves for those before it. A pod's failure stands for its like."""
        outcome, failed = Outcome(), dict[Hashable, str]()
        for request, rule in wishes:
            likeness = request.key if len(request.members) > 1 else shape_of(request.members[0])
            limit = limit_of(rule) if self._limit is None else self._limit - len(outcome.moves)
            found = failed.get(likeness) or self._search(request, rule, limit, outcome.moves)
            if isinstance(found, str):
                failed[likeness] = found
                outcome.pending.update((each.key, found) for each in request.members)
            else:
                self._trials.apply(*found)
                outcome.moves += found.moves
                outcome.placed += found.placed
        return outcome

    def _together(self, wishes: list[_Wish], so_far: Outcome) -> Outcome | None:
        """As one gang, since a pod that moves for one unit may land where the next needs room."""
        hopeful = [each for each in wishes if not self._is_hopeless(each.request)]
        started = [e for e in hopeful if e.request.members[0].key not in so_far.pending]
        if len(started) < len(hopeful):
            limit = sum(limit_of(e.rule) for e in hopeful) if self._limit is None else self._limit
            if found := self._as_one(hopeful, limit, so_far):
                return found
        return self._as_one(started, len(so_far.moves) - 1, so_far) if so_far.moves else None

    def _as_one(self, wishes: list[_Wish], limit: int, so_far: Outcome) -> Outcome | None:
        pods = [pod for each in wishes for pod in starting(each.request)]
        gangs = (each.request.gang for each in wishes)
        if len(wishes) < 2 or len(pods) > MAX_TOGETHER or any(map(_has_topology, gangs)):
            return None
        if len({each.rule and each.rule.hook for each in wishes}) > 1:
            return None
        request = GangRequest("", "", pods, len(pods), Gang(len(pods)))
        if isinstance(found := self._search(request, wishes[0].rule, limit, []), str):
            return None
        starts = {pod.key for each in wishes for pod in each.request.members}
        pending = {key: why for key, why in so_far.pending.items() if key not in starts}
        return Outcome(found.moves, found.placed, pending)

    def _add_spare_members(self, wishes: list[_Wish], outcome: Outcome) -> None:
        """Nothing moves for the members beyond a gang's size. They get the room that is left."""
        settled = outcome.pending.keys() | {each.key for each in outcome.placed}
        for request, _ in wishes:
            for pod in (each for each in request.members if each.key not in settled):
                alone, placed = GangRequest(pod.key, "", [pod], 1), []
                if not _has_topology(request.gang):
                    with suppress(PluginError):
                        placed = self._trials.lay_out(alone).placed
                self._trials.apply((), placed)
                outcome.placed += placed
                outcome.pending |= {} if placed else {pod.key: SPARE_MEMBER}

    def _is_hopeless(self, request: GangRequest) -> bool:
        try:
            return bool(shortage(self._trials, request))
        except PluginError:
            return True

    def _search(
        self, request: GangRequest, rule: Rule | None, limit: int, made: list[Relocation]
    ) -> Proven | str:
        movable = self._finder.movable(rule)
        movable.spent = [each.pod for each in made]
        try:
            return finish(UnitSearch(self._trials, movable, request, limit).run())
        except PluginError as error:
            return str(error)


def _has_topology(gang: Gang) -> bool:
    return bool(gang.topology or gang.levels or gang.subgroups)
