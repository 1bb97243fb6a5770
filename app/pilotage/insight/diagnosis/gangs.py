"""Where each gang stands."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pilotage.engine.engine import Engine
from pilotage.engine.status import GangProgress
from pilotage.framework import some_of
from pilotage.insight.diagnosis.causes import fix_lines
from pilotage.insight.diagnosis.entries import Cases, Entry, counted
from pilotage.insight.diagnosis.pending import Group, Queue
from pilotage.insight.steps import Steps
from pilotage.model import Json, Pod, format_amount

GangState = Literal["waiting", "gated", "starting", "unexamined", "short", "running"]


@dataclass
class GangReport:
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
    # What the running members hold, if they are too few.
    held: str
    moves: list[Json]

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
            "moves": self.moves,
        }


def survey_gangs(engine: Engine, queue: Queue) -> Steps[list[GangReport]]:
    """Those that do not run whole come first. A gang whose members have all ended is left out."""
    groups: dict[str, Group] = {}
    for group in queue.groups:
        known = groups.get(group.gang)
        if not known or (group.state == "blocked" and not known.moves):
            groups[group.gang] = group
    waiting: list[GangReport] = []
    others: list[GangReport] = []
    for key, members in engine.status.gangs():
        if status := _status(engine, key, members, groups.get(key)):
            (others if status.state == "running" else waiting).append(status)
        yield
    return waiting + others


def gang_findings(gangs: list[GangReport]) -> Iterator[Entry]:
    waiting, short = Cases(), Cases()
    for gang in gangs:
        if gang.state == "waiting":
            fixes = "".join(f". Fix: {each}" for each in gang.fixes[:1])
            waiting.add(gang.pending, f"{gang.why}{fixes}")
        if gang.held:
            short.add(gang.running, f"gang {gang.key}: {gang.held}")
    yield from waiting.entry(
        "gangs",
        "error",
        f"{counted(waiting.count, 'gang is', 'gangs are')} waiting",
        "A gang starts whole or not at all. Create its missing members, make room for all of "
        "them, or lower its minimum. `pilotage explain` on a member has the figures.",
    )
    yield from short.entry(
        "gangs",
        "warning",
        f"{counted(short.count, 'gang runs', 'gangs run')} short of members",
        "The survivors hold room, and may be doing no work. Make room for replacements, or delete "
        "the job. After a preemption, Evictor's brokenGangSeconds can evict them.",
    )


def _status(engine: Engine, key: str, members: list[Pod], group: Group | None) -> GangReport | None:
    pending = [pod for pod in members if pod.pending]
    running = [pod for pod in members if pod.node_name and not (pod.terminating or pod.finished)]
    if not pending and not running:
        return None
    survivor = max(running, key=lambda each: (each.created, each.key), default=None)
    member = pending[0] if pending else min(running, key=lambda each: each.uid)
    progress = engine.status.progress(member)
    short = _survivors(running, engine.status.progress(survivor)) if survivor else ""
    if pending:
        state, why = _state(key, progress, group)
    else:
        state, why = ("short", short) if short else ("running", "")
    return GangReport(
        key,
        state,
        progress.size,
        len(running),
        len(pending),
        progress.topology,
        group.pod.key if group and pending else member.key,
        why,
        fix_lines(group) if group and state == "waiting" else [],
        "" if state == "starting" else short,
        group.moves if group and state == "waiting" else [],
    )


def _survivors(running: list[Pod], progress: GangProgress) -> str:
    if not progress.missing:
        return ""
    held: Counter[str] = Counter()
    for pod in running:
        held.update(pod.requests)
    shown = [name for name in held if "/" in name] or [name for name in held if name == "cpu"]
    amounts = " and ".join(f"{format_amount(name, held[name])} {name}" for name in shown)
    holding = f", and hold {amounts}" if amounts else ""
    names = some_of([pod.name for pod in running])
    return f"only {len(running)} of {progress.size} members run ({names}){holding}"


def _state(key: str, progress: GangProgress, group: Group | None) -> tuple[GangState, str]:
    if progress.arrived is not None:
        arrived = f"{progress.arrived} of {progress.needed} members have arrived"
        return "starting", f"{arrived} to be bound"
    if group is None:
        return "unexamined", ""
    if group.state == "blocked":
        named = group.cause.startswith(f"gang {key}")
        return "waiting", group.cause if named else f"gang {key}: {group.cause}"
    if group.state == "gated" or group.state == "unexamined":
        return group.state, group.cause
    return "starting", "there is room for it" if group.state == "fits" else group.cause
