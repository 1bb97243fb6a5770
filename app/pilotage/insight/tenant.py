"""What a pod and its Events tell someone who may read only their own namespace."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pilotage.engine.clock import timestamp
from pilotage.insight.explanation import gates_note
from pilotage.model import BadInput, Fields, Json, Pod, decision
from pilotage.model.pod_spec import QUEUE_GATE

# The reasons of the Events that say why a pod waits, and of those that say why it had to go.
WAITING = frozenset(
    {"Waiting", "FailedScheduling", "PreemptionRefused", "Nominated"}
    | {"TriggeredScaleUp", "NotTriggerScaleUp"}
)
DISPLACED = frozenset({"Preempted", "Reclaimed", "Moved"})


class PodEvent(NamedTuple):
    """`time` is when it last happened, and `uid` that of its pod."""

    time: float
    source: str
    reason: str
    message: str
    name: str
    uid: str


def parse_event(raw: Json) -> PodEvent:
    fields = Fields(raw)
    pod, series = fields.child("involvedObject"), fields.child("series")
    time = (
        series.time("lastObservedTime") or fields.time("lastTimestamp") or fields.time("eventTime")
    )
    source = fields.child("source").text("component") or fields.text("reportingComponent")
    told = fields.text("reason"), fields.text("message")
    return PodEvent(time or 0, source, *told, pod.text("name"), pod.text("uid"))


@dataclass
class TenantView:
    """`pod` is `None` if it is gone. `events` has the latest of each reason and source."""

    key: str
    pod: Pod | None
    events: list[PodEvent]
    notes: list[str] = field(default_factory=list)
    decision: Json | None = None

    @property
    def state(self) -> str:
        pod = self.pod
        if pod is None:
            return "is gone"
        if pod.pending:
            nominated = f", and is nominated for {pod.nominated_node}" if pod.nominated_node else ""
            return f"is pending{nominated}"
        state = "has ended" if pod.finished else "is terminating" if pod.terminating else "is"
        return f"{state} on {pod.node_name}" if pod.node_name else state

    def as_json(self) -> Json:
        """With the keys of a full explanation."""
        events = [
            {
                "time": timestamp(each.time),
                "source": each.source,
                "reason": each.reason,
                "message": each.message,
            }
            for each in self.events
        ]
        return {
            "pod": self.key,
            **({"decision": self.decision} if self.decision else {}),
            "chosen": None,
            "message": self.pod.failure if self.pod else "",
            "nodes": {},
            "fixes": [],
            "closest": None,
            "notes": self.notes,
            "events": events,
        }


def _still_holds(event: PodEvent, pod: Pod | None, events: list[PodEvent]) -> bool:
    """Why it waited is over once it has a node. Of a pod that is gone, only Events tell that."""
    if pod is None:
        placed = DISPLACED | {"Scheduled"}
        return not any(each.reason in placed and each.time >= event.time for each in events)
    return event.uid == pod.uid and (pod.pending or event.time > (pod.scheduled or 0))


def _what_holds(pod: Pod, has_events: bool) -> Iterator[str]:
    """What keeps a scheduler from a pending pod."""
    if gates := pod.spec.foreign_gates:
        yield gates_note(gates)
    elif pod.spec.gates:
        yield f"Pilotage removes its gate {QUEUE_GATE} when its turn comes"
    elif not (has_events or pod.failure):
        yield f"its schedulerName is {pod.spec.scheduler_name}, and no scheduler has answered"


def view_of(key: str, pod: Pod | None, events: list[PodEvent], unseen: list[str]) -> TenantView:
    """`events` are those of the pod's name. `unseen` names the kinds that may not be listed."""
    latest: dict[tuple[str, str, str], PodEvent] = {}
    for each in sorted(events):
        if each.reason in DISPLACED:
            # kube-scheduler's `Preempted` may have the same source as ours, which names the pod.
            earlier = "of an earlier pod of this name: " if pod and each.uid != pod.uid else ""
            latest[each.source, each.reason, each.message] = each._replace(
                message=earlier + each.message
            )
        elif each.reason in WAITING and _still_holds(each, pod, events):
            latest[each.source, each.reason, ""] = each
    view = TenantView(key, pod, sorted(latest.values()))
    if pod and pod.pending:
        view.notes += _what_holds(pod, bool(view.events))
    if pod and pod.decision and pod.node_name:
        try:
            view.decision = decision.read(pod.decision, pod.node_name)
        except BadInput as error:
            view.notes.append(f"its annotation {decision.DECISION} is ignored: {error}")
    view.notes.append(
        f"you may not list {' or '.join(unseen)}, so no node was judged and no fix was tried. "
        "This is what the pod and its Events say"
    )
    return view
