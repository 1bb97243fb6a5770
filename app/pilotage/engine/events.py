"""The one dispatch of the cluster's events to the engine's parts."""

from typing import Any

from pilotage.engine.gangs.membership import is_running
from pilotage.engine.parts import Parts
from pilotage.engine.placement.shapes import shape_of
from pilotage.model import NODE, POD, Kind, Object, Pod
from pilotage.model.resource_claims import CANNOT_ALLOCATE
from pilotage.model.version import VERSION
from pilotage.model.workloads import JOB


def dispatch(parts: Parts, kind: Kind[Any], old: Any, new: Any) -> None:
    """The cache has changed already. `old` or `new` is `None` if the object is new or gone."""
    if kind is POD and new and new.pending:
        _still_pending(parts, old, new)
    elif kind is POD:
        _not_pending(parts, old, new)
    else:
        parts.clock.eased()
        if kind is VERSION:
            for pipeline in parts.profiles.with_audited:
                pipeline.forget_answers()
        if kind is NODE:
            parts.uncached.remove((new or old).name)
        if parts.profiles.reads_for(kind, "gang"):
            if new:
                _regroup(parts, kind, old, new)
            for unit in parts.units.gangs_in((new or old).namespace):
                parts.units.touch(unit)
        if old and new and parts.profiles.reads_for(kind, "make_room"):
            parts.queue.start_over()
    parts.listeners.observe(kind, old, new)


def _regroup(parts: Parts, kind: Kind[Any], old: Object | None, owner: Object) -> None:
    """Which gang a pod is in may depend on its owner, which the watch may show after it."""
    pods = [] if old and kind is JOB else parts.groups.named_after(kind, owner)
    marked_anew = not old or (old.labels, old.annotations) != (owner.labels, owner.annotations)
    if kind is JOB and marked_anew:
        pods += parts.cluster.pods.having(_job_key, owner.key)
    for pod in pods:
        was, before = parts.groups.by_member.get(pod.uid), parts.units.members.get(pod.uid)
        if (gang := parts.groups.observe(pod)) == (was.key if was else ""):
            continue
        if before:
            parts.units.move(before, gang)
        elif pod.pending and gang:
            parts.units.observe(pod, gang)


def _job_key(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.owner.name}" if pod.owner and pod.owner.kind == JOB.name else ""


def _still_pending(parts: Parts, old: Pod | None, pod: Pod) -> None:
    gang = parts.groups.observe(pod)
    differs = old is not None and (not old.pending or shape_of(old) != shape_of(pod))
    differs |= bool(gang and old and old.generated_claims != pod.generated_claims)
    # A new pod that is in no gang changes no other's verdict. Nor do the scheduler's notes on one.
    if old and old.node_name:
        parts.clock.eased()
    elif differs or (gang and not old):
        parts.clock.changed()
    if not (gang or parts.profiles.serves(pod) or pod.uid in parts.units.members):
        return
    member, before = parts.units.observe(pod, gang), old.nominated_node if old else ""
    if differs or (pod.spec.gates and pod.nominated_node != before):
        parts.units.touch(member.unit)
    if parts.places.open:
        parts.places.offer(member)
    if pod.nominated_node != before:
        parts.recovery.note_nomination(member, before)
    if CANNOT_ALLOCATE in pod.failure and parts.profiles.serves(pod):
        parts.waker.note_lack_of_devices(member)
    if pod.failure and (plan := member.plan) and plan.barrier and pod.uid in plan.barrier.followers:
        parts.barriers.check(plan)


def _not_pending(parts: Parts, old: Pod | None, new: Pod | None) -> None:
    pod = new or old
    assert pod
    (parts.clock.eased if old and _may_free_room(old, new) else parts.clock.changed)()
    gang = parts.groups.by_member.get(pod.uid)
    node_name, claim = new.node_name if new else "", parts.ledger.claims.get(pod.uid)
    if member := parts.units.members.get(pod.uid):
        if member.plan and not node_name:
            parts.gangs.replace_in_plan(member)
        if node_name and member.unit.queued:
            parts.history.note_start(parts.clock.now() - (pod.created or parts.clock.now()))
        parts.units.forget(pod.uid, node_name)
    elif claim:
        parts.ledger.settle(pod.uid, node_name)
    stopped = old and is_running(old) and not (new and is_running(new))
    if old and stopped and (pod.preempted or parts.planner.is_victim(pod.uid)):
        parts.broken_gangs.note_preempted(old)
        parts.notices.note_stopped(old)
    if new:
        key = parts.groups.observe(new)
    else:
        key = ""
        parts.groups.remove(pod.uid)
    for unit in filter(None, map(parts.units.gangs.get, {key, gang.key if gang else ""})):
        parts.units.touch(unit)

    if not (new and new.node_name) or new.finished:
        parts.planner.note_gone(pod.uid)
        parts.leaving.note_gone(pod.uid)
        return
    if new.terminating:
        parts.leaving.note_terminating(new)
    if not (old and old.node_name):
        parts.broken_gangs.note_bound(new)
        parts.reservations.note_bound(new)
        if not (claim and claim.pod.node_name == node_name):
            parts.planner.note_foreign_bind(new)


def _may_free_room(old: Pod, new: Pod | None) -> bool:
    """It does not if only the pod's status has moved on."""
    if not old.node_name or old.finished:
        return False
    if new is None or new.finished or new.terminating != old.terminating:
        return True
    same_room = (old.node_name, old.labels, old.annotations) == (
        new.node_name,
        new.labels,
        new.annotations,
    )
    return not (same_room and (old.spec is new.spec or old.spec == new.spec))
