"""Setting up searches for moves: for the queue, and for those who only ask."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.gangs.gangs import Gangs
from pilotage.engine.gangs.membership import PodGroups
from pilotage.engine.gangs.status import GangStatus
from pilotage.engine.moves.emptying import Emptied, Emptying
from pilotage.engine.moves.movable import Movable, controller_key
from pilotage.engine.moves.search import UnitSearch
from pilotage.engine.moves.trials import Proven, Trials
from pilotage.engine.placement.request import GangRequest
from pilotage.engine.preemption.leaving import Leaving
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.steps import Search
from pilotage.framework import Move, Reject
from pilotage.model import Pod

# For one unit, where no plugin and no caller sets a limit.
DEFAULT_LIMIT = 200


class Rule(NamedTuple):
    """What a plugin's `make_room` has answered."""

    hook: Hook
    move: Move


def limit_of(rule: Rule | None) -> int:
    return rule.move.limit if rule else DEFAULT_LIMIT


class Finder:
    """`resting` has the end of the cool-down of each workload that had a pod moved."""

    def __init__(
        self,
        profiles: Profiles,
        clock: Clock,
        groups: PodGroups,
        gangs: Gangs,
        leaving: Leaving,
        trials: Trials,
    ) -> None:
        self.trials, self.resting = trials, dict[str, float]()
        self._profiles, self._clock, self._groups, self._gangs = profiles, clock, groups, gangs
        self._leaving = leaving

    def movable(self, rule: Rule | None, moved: Iterable[Pod] = ()) -> Movable:
        """The cool-down does not apply to the workloads that this plan has `moved` pods of."""
        own = set(map(controller_key, moved))

        def at_rest(pod: Pod) -> str:
            key = controller_key(pod)
            rests = key not in own and self._clock.now() < self.resting.get(key, 0)
            return "a sibling was moved lately" if rests else ""

        def by_rule(pod: Pod) -> str:
            if rule is None or rule.hook.callback(lambda: bool(rule.move.may_move(pod))) is True:
                return ""
            return f"{rule.hook.plugin} {rule.move.why_not}"

        in_gang, vetoes = self._groups.by_member, (self._veto, at_rest, by_rule)
        return Movable(self.trials.cluster, lambda pod: pod.uid in in_gang, vetoes)

    def request(self, pod: Pod) -> GangRequest | str:
        """What must be placed for the pod to start, or why moves cannot help it."""
        group = self._groups.by_member.get(pod.uid)
        status = self._gangs.status_of(group, pod) if group else None
        if isinstance(status, Reject):
            return status.text
        if status and len(status.waiting) < status.needed:
            return f"its gang is {status.shortage}"
        request = self._gangs.request_for(pod)
        if any(each.spec.resource_claims for each in request.members):
            return "nothing is moved for a pod with resource claims"
        return request

    def for_unit(self, pod: Pod, rule: Rule | None) -> Search[Proven | str]:
        if isinstance(request := self.request(pod), str):
            return request
        search = UnitSearch(self.trials, self.movable(rule), request, limit_of(rule))
        return (yield from search.run())

    def leaving(self) -> list[Pod]:
        return self._leaving.pods(None)

    def to_empty(self, prices: Mapping[str, float], limit: int | None) -> Emptied:
        most = len(self.trials.cluster.placed) if limit is None else limit
        movable = self.movable(None)
        movable.one_at_a_time = True
        with self.trials.after(self.leaving()):
            return Emptying(self.trials, movable, prices, most).run()

    def fits_without_moves(self, request: GangRequest, held: Iterable[Pod] = ()) -> bool:
        """Once the pods that are leaving have gone, and without the `held` places."""
        with self.trials.after([*request.members, *held, *self.leaving()]):
            return len(self.trials.lay_out(request).placed) >= request.needed

    def note_moved(self, pod: Pod, seconds: float) -> None:
        now = self._clock.now()
        self.resting = {key: until for key, until in self.resting.items() if until > now}
        self.resting[controller_key(pod)] = now + seconds

    def _veto(self, pod: Pod) -> str:
        if not self._profiles.serves(pod):
            return "placed by another scheduler"
        if self._leaving.is_refused(pod):
            return "an eviction was refused lately"
        if (group := self._groups.by_member.get(pod.uid)) is None:
            return ""
        with suppress(PluginError):
            status = self._gangs.status_of(group, pod)
            if isinstance(status, GangStatus) and not (status.gang.topology or status.gang.levels):
                return "" if len(status.placed) > 1 else "the only running member of its gang"
        return "in a gang that must stay close together"
