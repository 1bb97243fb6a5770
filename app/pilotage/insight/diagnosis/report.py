"""The whole report."""

from dataclasses import dataclass

from pilotage.engine.engine import Engine
from pilotage.insight.diagnosis.capacity import FreeRoom, kept_back, measure_room
from pilotage.insight.diagnosis.causes import pending_findings
from pilotage.insight.diagnosis.entries import MAX_DETAILS, SEVERITIES, Entry
from pilotage.insight.diagnosis.gangs import GangReport, gang_findings, survey_gangs
from pilotage.insight.diagnosis.moves import offer_moves
from pilotage.insight.diagnosis.pending import Group, examine_queue
from pilotage.insight.diagnosis.readings import Readings
from pilotage.insight.diagnosis.stranded import stranded_gpus
from pilotage.insight.diagnosis.usage import misjudged_requests
from pilotage.insight.diagnosis.workloads import concentrated
from pilotage.insight.steps import Steps
from pilotage.model import Json

MAX_GROUPS = 200


@dataclass
class Report:
    """`findings` has the worst first."""

    nodes: int
    pods: int
    findings: list[Entry]
    resources: dict[str, FreeRoom]
    pending: list[Group]
    gangs: list[GangReport]
    usage_sources: list[str]

    @property
    def pending_count(self) -> int:
        return sum(group.count for group in self.pending)

    def as_json(self, most_details: int = MAX_DETAILS, most_gangs: int | None = None) -> Json:
        return {
            "summary": {
                "nodes": self.nodes,
                "pods": self.pods,
                "pending": self.pending_count,
                "gangs": len(self.gangs),
                "usageSources": self.usage_sources,
            },
            "findings": [entry.as_json(most_details) for entry in self.findings],
            "resources": {name: room.as_json() for name, room in self.resources.items()},
            "pending": [group.as_json(most_details) for group in self.pending],
            "gangs": [gang.as_json() for gang in self.gangs[:most_gangs]],
        }


def diagnose(
    engine: Engine, *, most_groups: int = MAX_GROUPS, quick: bool = False
) -> Steps[Report]:
    """`most_groups` of like pending pods are explained.

    `quick` leaves out what would be one long step: the search for victims, and the plan of a
    large gang, for which the scheduler's last message stands in.
    """
    cluster, readings = engine.cluster, Readings(engine)
    resources = yield from measure_room(cluster, readings, engine.status.reserved_nodes)
    queue = yield from examine_queue(engine, most_groups, quick)
    yield from offer_moves(engine, queue.groups, quick)
    gangs = yield from survey_gangs(engine, queue)
    now = engine.now() if engine.api.live else queue.newest
    findings = list(pending_findings(queue, now, engine.profiles))
    yield
    findings += gang_findings(gangs)
    findings += yield from readings.findings()
    findings += yield from stranded_gpus(cluster, readings)
    findings += yield from concentrated(engine)
    findings += yield from kept_back(cluster)
    findings += yield from misjudged_requests(cluster, readings)
    findings.sort(key=lambda entry: SEVERITIES.index(entry.severity))
    sources = sorted(readings.usage_sources)
    return Report(
        len(cluster.nodes), len(cluster.pods), findings, resources, queue.all, gangs, sources
    )
