"""A bind is never undone, so the rest of a partly bound gang goes ahead of other pods."""

from contextlib import suppress

from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.gangs.gangs import Gangs
from pilotage.engine.gangs.membership import PodGroups, job_of
from pilotage.engine.gangs.status import GangStatus
from pilotage.engine.ledger import Claim, End, Ledger
from pilotage.engine.planner import Planner
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.unit import Unit
from pilotage.engine.units import Units
from pilotage.framework import Reject


class PartlyBoundGangs:
    def __init__(
        self,
        profiles: Profiles,
        clock: Clock,
        ledger: Ledger,
        groups: PodGroups,
        units: Units,
        planner: Planner,
        gangs: Gangs,
    ) -> None:
        self._profiles, self._clock, self._ledger = profiles, clock, ledger
        self._groups, self._units, self._planner, self._gangs = groups, units, planner, gangs
        # The keys of the gangs that may be partly bound.
        self._to_check: set[str] = set()

    def check_all(self) -> None:
        """An earlier Pilotage may have been stopped between two binds."""
        self._to_check = {key for key in self._units.gangs if self._groups.by_key[key].running}

    def note_bind_ended(self, claim: Claim) -> None:
        member = self._units.members.get(claim.pod.uid)
        if member and not member.plan and claim.end is End.FAILED:
            self._to_check.add(member.unit.gang)
            # The rest of the gang was planned on the strength of this bind.
            if (rest := member.unit.plan) and rest.barrier:
                self._planner.cancel(rest, f"member {claim.pod.name}: {claim.why}")

    def plan(self) -> None:
        for key in sorted(self._to_check):
            unit = self._units.gangs.get(key)
            if not (unit and (self._is_decided(unit) or self._plan(unit))):
                self._to_check.discard(key)

    def _is_decided(self, unit: Unit) -> bool:
        if unit.plan and unit.plan.barrier:
            return True
        refusal, pod = unit.refusals.get("place"), next(iter(unit.members.values())).pod
        since = unit.last_help(self._clock)
        return bool(refusal and refusal.stands("", job_of(pod), self._clock.now(), since))

    def _plan(self, unit: Unit) -> bool:
        """Returns whether the gang has a remainder, whether or not it fits."""
        unclaimed = (each for uid, each in unit.members.items() if uid not in self._ledger.claims)
        member = next(unclaimed, None)
        if member and self._profiles.serves(member.pod):
            with suppress(PluginError):
                status = self._gangs.status_of(self._groups.by_key[unit.gang], member.pod)
                if isinstance(status, GangStatus) and status.placed:
                    refused = isinstance(self._gangs.place(member, member.pod), Reject)
                    return refused or unit.plan is not None
        return False
