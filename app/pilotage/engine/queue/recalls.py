"""Bringing back the pods that /preempt declined, once it would answer them.

Our reasons, such as a spent budget or a gang that is short of members, end with nothing that
kube-scheduler would notice.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.ledger import Ledger
from pilotage.engine.plan import Purpose
from pilotage.engine.preemption.evictions import Evictions
from pilotage.engine.preemption.verb import PreemptVerb
from pilotage.engine.queue.admission import Admission
from pilotage.engine.queue.patches import Patches
from pilotage.engine.queue.searches import Wanted
from pilotage.engine.tasks import Tasks
from pilotage.engine.unit import OUTDATED, Declined, Member
from pilotage.engine.units import Units
from pilotage.framework import ApiError

CHECK_EVERY_SECONDS = 1.0
# By then kube-scheduler has come back by itself.
FORGET_SECONDS = 360.0
# After each recall of one pod or gang. A recalled gang holds room, and may never get to use it.
PAUSES_SECONDS = (0, 0, 5, 30, 120, 300)


class Recalls:
    def __init__(
        self,
        clock: Clock,
        ledger: Ledger,
        units: Units,
        verb: PreemptVerb,
        admission: Admission,
        evictions: Evictions,
        patches: Patches | None,
        tasks: Tasks,
    ) -> None:
        self._clock, self._ledger, self._units, self._verb = clock, ledger, units, verb
        self._admission = admission
        self._evictions, self._patches, self._tasks = evictions, patches, tasks

    def review(self, wanted: list[Wanted]) -> None:
        """Add to `wanted` a second look at each call for which something has changed."""
        now = self._clock.now()
        for call in list(self._calls()):
            if call.time + FORGET_SECONDS < now:
                call.member.unit.declined = None
            elif self._due(call) <= now:
                searched = call.checked if call.checked > call.time else -math.inf
                wanted.append(
                    Wanted(searched, call.member.pod.priority, partial(self._check, call))
                )

    def next_due(self) -> float:
        return min(map(self._due, self._calls()), default=math.inf)

    def _calls(self) -> Iterator[Declined]:
        members = self._units.unsettled.values()
        return (call for each in members if (call := each.unit.declined) and call.member is each)

    def _due(self, call: Declined) -> float:
        # Victims on other nodes may do, which kube-scheduler cannot take and a plugin can.
        plugin_not_tried = call.checked == call.time and self._evictions.could_help(call.member)
        if self._patches is None or (call.judged == self._clock.epoch and not plugin_not_tried):
            return math.inf
        member = call.member
        return max(call.checked + CHECK_EVERY_SECONDS, member.unit.recall_after, member.evict_after)

    def _check(self, call: Declined) -> None:
        member, unit = call.member, call.member.unit
        if unit.declined is not call or self._patches is None:
            return
        call.checked, call.judged = self._clock.now(), self._clock.epoch
        if not call.failed_recall_node and (
            stale := list(filter(_is_stale, unit.members.values()))
        ):
            self._tasks.start(_withdraw(self._patches, stale))
        if not self._admission.may_preempt(member):
            return
        claim = self._ledger.claims.get(member.pod.uid)
        if claim and not claim.state.soft:
            unit.declined = None
            return
        if (
            member.plan
            and member.plan.purpose not in (Purpose.PREEMPTION, Purpose.RESERVATION)
            and not call.failed_recall_node
        ):
            return  # It is being steered, and a recall would wipe the nomination.
        try:
            node_name = call.failed_recall_node or self._verb.reconsider(call)
        except PluginError:
            return
        if node_name:
            if call.checked > unit.recall_after + FORGET_SECONDS:
                unit.recalls = 0
            pause = PAUSES_SECONDS[min(unit.recalls, len(PAUSES_SECONDS) - 1)]
            unit.declined, unit.recall_after = None, call.checked + pause
            unit.recalls += 1
            self._tasks.start(self._recall(self._patches, call, node_name))
        elif self._evictions.could_help(member):
            self._evictions.start(member, partial(self._verb.nodes_of, call))

    async def _recall(self, patches: Patches, call: Declined, node_name: str) -> None:
        member = call.member
        try:
            await patches.recall(member.pod, node_name)
        except ApiError:
            call.judged, call.failed_recall_node = OUTDATED, node_name
            if member.unit.members.get(member.pod.uid) is member:
                member.unit.declined = member.unit.declined or call
                self._units.follow_up(member)


def _is_stale(member: Member) -> bool:
    """Whether it has a nomination that no plan stands behind, but for the one that adopted it."""
    plan = member.plan
    adopted = plan is not None and plan.purpose is Purpose.NOMINATION and plan.expires == math.inf
    return bool(member.pod.nominated_node) and (adopted or not member.on_its_way)


async def _withdraw(patches: Patches, members: list[Member]) -> None:
    """kube-scheduler keeps a nomination, and its room, when /preempt declines the pod.

    A patch that fails is made again at the next check.
    """
    for member in filter(_is_stale, members):
        with suppress(ApiError):
            await patches.nominate(member.pod, None)
