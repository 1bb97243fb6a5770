"""The one dispatch of the cluster's events to the engine's parts."""

from typing import Any

from pilotage.engine.gangs.membership import is_running
from pilotage.engine.parts import Parts
from pilotage.engine.placement.shapes import shape_of
from pilotage.model import NODE, POD, Kind, Pod


def dispatch(parts: Parts, kind: Kind[Any], old: Any, new: Any) -> None:
    """The cache has changed already. `old` or `new` is `None` if the object is new or gone."""
    if kind is POD and new and new.pending:
        _still_pending(parts, old, new)
    elif kind is POD:
        _not_pending(parts, old, new)
    else:
        parts.clock.changed()
        if kind is NODE:
            parts.uncached.remove((new or old).name)
    parts.listeners.observe(kind, old, new)


def _still_pending(parts: Parts, old: Pod | None, pod: Pod) -> None:
    gang = parts.groups.observe(pod)
    # A new pod that is in no gang changes no other's verdict. Nor do the scheduler's notes on one.
    if (not old.pending or shape_of(old) != shape_of(pod)) if old else gang:
        parts.clock.changed()
    if not (gang or parts.profiles.serves(pod) or pod.uid in parts.units.members):
        return
    member, before = parts.units.observe(pod, gang), old.nominated_node if old else ""
    if pod.nominated_node != before:
        parts.recovery.note_nomination(member, before)
    if pod.failure and (plan := member.plan) and plan.barrier and pod.uid in plan.barrier.followers:
        parts.barriers.check(plan)


def _not_pending(parts: Parts, old: Pod | None, new: Pod | None) -> None:
    pod = new or old
    assert pod
    parts.clock.changed()
    node_name, claim = new.node_name if new else "", parts.ledger.claims.get(pod.uid)
    if member := parts.units.members.get(pod.uid):
        if member.plan and not node_name:
            parts.gangs.replace_in_plan(member)
        parts.units.forget(pod.uid, node_name)
    elif claim:
        parts.ledger.settle(pod.uid, node_name)
    stopped = old and is_running(old) and not (new and is_running(new))
    if old and stopped and (pod.preempted or parts.planner.is_victim(pod.uid)):
        parts.broken_gangs.note_preempted(old)
    if new:
        parts.groups.observe(new)
    else:
        parts.groups.remove(pod.uid)

    if not (new and new.node_name) or new.finished:
        parts.planner.note_gone(pod.uid)
        parts.leaving.note_gone(pod.uid)
        return
    if new.terminating:
        parts.leaving.note_terminating(new)
    if not (old and old.node_name):
        parts.broken_gangs.note_bound(new)
        if not (claim and claim.pod.node_name == node_name):
            parts.planner.note_foreign_bind(new)
