"""Coscheduling."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from operator import attrgetter
from typing import NamedTuple, TypeVar

from pydantic import Field

from pilotage.framework import Arguments, Gang, Plugin, Pod, Reject
from pilotage.model import BadInput, Fields, Kind, Meta, Object
from pilotage_plugins.shared.durations import DURATION_PART, seconds_in

V = TypeVar("V", int, float, str)
# A pod's labels and annotations together.
Marks = Mapping[str, str]

TOPOLOGY = "pilotage/gang-topology"
# That of a label's key, and above an object's. An annotation can hold 800 times as much.
LONGEST_NAME = 317
_KOORDINATOR = "gang.scheduling.koordinator.sh/"
_LIGHT = ("pod-group.scheduling.sigs.k8s.io/", "pod-group.scheduling.x-k8s.io/")


@dataclass(frozen=True, slots=True)
class PodGroup(Object):
    size: int
    timeout: int


def _pod_group(meta: Meta, fields: Fields) -> PodGroup:
    spec = fields.child("spec")
    return PodGroup(*meta, spec.integer("minMember"), spec.integer("scheduleTimeoutSeconds"))


def _kind(api_version: str) -> Kind[PodGroup]:
    saved = ("spec.minMember", "spec.scheduleTimeoutSeconds")
    return Kind(api_version, "PodGroup", "podgroups", _pod_group, saved, optional=True)


POD_GROUP = _kind("scheduling.x-k8s.io/v1alpha1")
VOLCANO_GROUP = _kind("scheduling.volcano.sh/v1beta1")


class Form(NamedTuple):
    """A way to say which gang a pod is in, and the PodGroup that may give its size."""

    key: str
    in_labels: bool
    kind: Kind[PodGroup]

    def name(self, pod: Pod) -> str:
        return _short((pod.labels if self.in_labels else pod.annotations).get(self.key, ""))


def _short(name: str) -> str:
    """A name that is too long to repeat in reasons is shortened, and stays distinct."""
    return name if len(name) <= LONGEST_NAME else _shortened(name)


@lru_cache(maxsize=16)
def _shortened(name: str) -> str:
    return f"{name[:40]}...{blake2b(name.encode(), digest_size=10).hexdigest()}"


_FORMS = (
    Form("scheduling.x-k8s.io/pod-group", True, POD_GROUP),
    *(Form(f"{prefix}name", True, POD_GROUP) for prefix in _LIGHT),
    Form(f"{_KOORDINATOR}name", False, POD_GROUP),
    Form("scheduling.k8s.io/group-name", False, VOLCANO_GROUP),
    Form("scheduling.volcano.sh/group-name", False, VOLCANO_GROUP),
)
_SIZE_KEYS = tuple(f"{prefix}min-available" for prefix in (*_LIGHT, _KOORDINATOR))
_KEYS = frozenset(form.key for form in _FORMS)


class Coscheduling(Plugin):
    """Starts a gang of pods whole or not at all."""

    class Args(Arguments):
        permit_waiting_time_seconds: float = Field(60, gt=0, le=600)
        pod_group_backoff_seconds: int = Field(
            0,
            ge=0,
            description="Accepted from scheduler-plugins, with no effect: a gang that does not "
            "fit holds no room, and is tried again when the cluster changes.",
        )

    args: Args
    kinds = (POD_GROUP, VOLCANO_GROUP)

    def gang_name(self, pod: Pod) -> str | None:
        if (
            _KEYS.isdisjoint(pod.labels) and _KEYS.isdisjoint(pod.annotations)
        ) or pod.spec.native_gang:
            return None
        return next(filter(None, (form.name(pod) for form in _FORMS)), None)

    def gang(self, pod: Pod, members: Collection[Pod]) -> Gang | Reject:
        form = next(form for form in _FORMS if form.name(pod))
        group = self.cluster.objects(form.kind).get(f"{pod.namespace}/{form.name(pod)}")
        try:
            size = _agreed("size", _setting(members, _sizes)) or (group and max(group.size, 1))
            if not size:
                raise BadInput(
                    f"there is no PodGroup {form.name(pod)} ({form.kind.group}), "
                    "and no member has a min-available"
                )
            topologies = _setting(members, _topologies)
            if group and TOPOLOGY in group.annotations:
                topologies.add(group.annotations[TOPOLOGY].strip())
            timeout = max(_setting(members, _waiting_times), default=0) or (
                group and max(group.timeout, 0)
            )
            return Gang(
                size,
                timeout_seconds=timeout or self.args.permit_waiting_time_seconds,
                topology=_short(_agreed(TOPOLOGY, topologies) or ""),
            )
        except BadInput as error:
            return Reject(str(error), unresolvable=True)


def _setting(members: Collection[Pod], read: Callable[[Marks], set[V]]) -> set[V]:
    """What the members say of one setting.

    A rollout changes it, so where they differ, only the pending pods of the newest revision count.
    """
    said = {
        marks: read({**marks[0], **marks[1]})
        for marks in {(each.labels, each.annotations) for each in members}
    }
    if len(values := set[V]().union(*said.values())) < 2:
        return values
    voters = [each for each in members if said[each.labels, each.annotations]]
    pending = [each for each in voters if not each.node_name]
    newest = max(pending or voters, key=attrgetter("created", "key"))
    voters = [each for each in pending if _revision(each) == _revision(newest)] or [newest]
    return set[V]().union(*(said[each.labels, each.annotations] for each in voters))


def _revision(pod: Pod) -> str:
    if pod.owner and pod.owner.kind == "ReplicaSet":
        return pod.owner.uid
    return pod.labels.get("controller-revision-hash", "")


def _sizes(marks: Marks) -> set[int]:
    return {_size(key, marks[key]) for key in _SIZE_KEYS if key in marks}


def _topologies(marks: Marks) -> set[str]:
    return {marks[TOPOLOGY].strip()} if TOPOLOGY in marks else set()


def _size(key: str, text: str) -> int:
    if not re.fullmatch(r"\+?0{0,9}[1-9][0-9]{0,8}", text.strip()):
        raise BadInput(f"{key} must be a whole number above 0, not {text[:63]!r}")
    return int(text)


def _agreed(what: str, values: set[V]) -> V | None:
    if len(values) > 1:
        raise BadInput(f"members disagree about its {what}: {', '.join(map(str, sorted(values)))}")
    return next(iter(values), None)


def _waiting_times(marks: Marks) -> set[float]:
    """A Go duration, such as 1m30s, in seconds."""
    key = f"{_KOORDINATOR}waiting-time"
    text = marks.get(key, "").strip()
    if text != "0" and not re.fullmatch(f"(?:{DURATION_PART}){{0,8}}", text):
        raise BadInput(f"{key} must be a duration such as 90s, not {text[:63]!r}")
    return {seconds_in(text)} - {0}
