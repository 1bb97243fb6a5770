"""Where each gang stands."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pilotage.engine.diagnosis.causes import fix_lines
from pilotage.engine.diagnosis.entries import Cases, Entry, counted
from pilotage.engine.diagnosis.pending import Group, Queue, standing_of
from pilotage.engine.diagnosis.steps import Steps
from pilotage.engine.engine import Engine
from pilotage.engine.rosters import Roster
from pilotage.model import Json

GangState = Literal["waiting", "gated", "starting", "unexamined", "running"]


@dataclass
class GangStatus:
    """`size` is 0 if it is not known. `pod` is a member to explain, a pending one if any is."""

    key: str
    state: GangState
    size: int
    running: int
    pending: int
    topology: str
    pod: str
    why: str
    fixes: list[str]

    def as_json(self) -> Json:
        return {
            "gang": self.key,
            "state": self.state,
            "size": self.size or None,
            "running": self.running,
            "pending": self.pending,
            "topology": self.topology or None,
            "pod": self.pod,
            "why": self.why,
            "fixes": self.fixes,
        }


def survey_gangs(engine: Engine, queue: Queue) -> Steps[list[GangStatus]]:
    """Those that wait come first. A gang whose members have all ended is left out."""
    groups: dict[str, Group] = {}
    for group in queue.groups:
        if group.state == "blocked" or group.gang not in groups:
            groups[group.gang] = group
    waiting: list[GangStatus] = []
    others: list[GangStatus] = []
    for roster in list(engine.gangs.rosters.by_key.values()):
        if status := _status(engine, roster, groups.get(roster.key)):
            (waiting if status.pending else others).append(status)
        yield
    return waiting + others


def gang_findings(gangs: list[GangStatus]) -> Iterator[Entry]:
    cases = Cases()
    for gang in gangs:
        if gang.state == "waiting":
            fixes = "".join(f". Fix: {each}" for each in gang.fixes[:1])
            cases.add(gang.pending, f"{gang.why}{fixes}")
    return cases.entry(
        "gangs",
        "error",
        f"{counted(cases.count, 'gang is', 'gangs are')} waiting",
        "A gang starts whole or not at all. Create its missing members, make room for all of "
        "them, or lower its minimum. `pilotage explain` on a member has the figures.",
    )


def _status(engine: Engine, roster: Roster, group: Group | None) -> GangStatus | None:
    pending = [pod for pod in roster.members.values() if pod.pending]
    if not pending and not roster.running:
        return None
    member = pending[0] if pending else roster.members[min(roster.running)]
    standing = standing_of(engine, roster, member)
    state, why = _state(engine, roster, group) if pending else ("running", "")
    return GangStatus(
        roster.key,
        state,
        standing.gang.size if standing else 0,
        len(roster.running),
        len(pending),
        standing.gang.topology if standing else "",
        group.pod.key if group and pending else member.key,
        why,
        fix_lines(group) if group and state == "waiting" else [],
    )


def _state(engine: Engine, roster: Roster, group: Group | None) -> tuple[GangState, str]:
    if plan := engine.gangs.plans.get(roster.key):
        return "starting", f"{len(plan.arrived)} of {plan.needed} members have arrived to be bound"
    if group is None:
        return "unexamined", ""
    if group.state == "blocked":
        named = group.cause.startswith(f"gang {roster.key}")
        return "waiting", group.cause if named else f"gang {roster.key}: {group.cause}"
    if group.state == "gated" or group.state == "unexamined":
        return group.state, group.cause
    return "starting", "there is room for it" if group.state == "fits" else group.cause
