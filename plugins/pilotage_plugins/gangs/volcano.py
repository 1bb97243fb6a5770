"""Volcano's PodGroup, and letting through the operators that wait for it to be `Inqueue`."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from pilotage.framework import Api, ApiError, ClusterView, Permission, Plugin, Pod
from pilotage.model import Fields, Selector
from pilotage.model.selectors import parse_selector
from pilotage_plugins.gangs.dialect import Inferred, listed, roles_of
from pilotage_plugins.gangs.levels import Near
from pilotage_plugins.gangs.marks import mark
from pilotage_plugins.gangs.min_resources import parse_min_resources
from pilotage_plugins.gangs.resources import Resource, count, custom_kind, require

TASK = "volcano.sh/task-spec"
# Keeps a round short, as the lead is checked only between rounds.
MAX_ENQUEUED_AT_ONCE = 20
RETRY_SECONDS = 30.0


class SubgroupPolicy(NamedTuple):
    """The pods that it selects make one subgroup for each value of the `keys`."""

    selector: Selector
    keys: tuple[str, ...]
    near: tuple[Near, ...]


class VolcanoSpec(NamedTuple):
    """`tasks` is `minTaskMember`. A `pending` group has not been admitted."""

    size: int
    timeout: int
    tasks: Mapping[str, int]
    min_resources: Mapping[str, int]
    pending: bool
    near: tuple[Near, ...]
    policies: tuple[SubgroupPolicy, ...]


def _parse(fields: Fields) -> VolcanoSpec:
    spec = fields.child("spec")
    tasks = spec.child("minTaskMember")
    return VolcanoSpec(
        spec.integer("minMember"),
        max(spec.integer("scheduleTimeoutSeconds"), 0),
        {str(name): count(tasks, name) for name in tasks.raw},
        parse_min_resources(spec),
        fields.child("status").text("phase", "Pending") == "Pending",
        _network_topology(spec),
        tuple(
            SubgroupPolicy(
                parse_selector(each, "labelSelector"), each.texts("matchLabelKeys"), near
            )
            for each in spec.children("subGroupPolicy")
            if (near := _network_topology(each))
        ),
    )


def _network_topology(parent: Fields) -> tuple[Near, ...]:
    fields = parent.child("networkTopology")
    level = fields.text("highestTierName") or count(fields, "highestTierAllowed")
    required = fields.choice("mode", ("hard", "soft"), "hard") == "hard"
    return (Near(level, required),) if level else ()


VOLCANO_GROUP = custom_kind(
    "scheduling.volcano.sh/v1beta1",
    "PodGroup",
    _parse,
    *("spec.minMember", "spec.scheduleTimeoutSeconds", "spec.minTaskMember", "spec.minResources"),
    *("spec.networkTopology", "spec.subGroupPolicy"),
)
ENQUEUEING = tuple(
    Permission(VOLCANO_GROUP.group, each, ("patch",)) for each in ("podgroups", "podgroups/status")
)


def read_volcano_group(
    cluster: ClusterView, pod: Pod, name: str, members: Collection[Pod]
) -> Inferred:
    group, spec = require(cluster, VOLCANO_GROUP, pod, name)
    # Volcano too passes over tasks that add up to more than minMember.
    tasks = spec.tasks if sum(spec.tasks.values()) <= spec.size else {}
    roles = roles_of(tasks, members, lambda each: mark(each, TASK))
    source = f"minMember of PodGroup {name} ({VOLCANO_GROUP.group})"
    return Inferred(
        spec.size,
        f"{source}, with {listed(tasks)}" if roles else source,
        group,
        roles=roles,
        timeout_seconds=spec.timeout,
        min_resources=spec.min_resources,
        near=spec.near,
        subgroups=tuple(each for policy in spec.policies for each in _subgroups(policy, members)),
    )


def _subgroups(policy: SubgroupPolicy, members: Collection[Pod]) -> list[tuple[Near, set[str]]]:
    found: dict[tuple[str | None, ...], set[str]] = {}
    for each in members:
        if policy.selector.matches(each.labels):
            found.setdefault(tuple(map(each.labels.get, policy.keys)), set()).add(each.uid)
    return [(near, uids) for near in policy.near for uids in found.values()]


class Enqueuer:
    """Admits every PodGroup, whether or not it fits: its pods hold nothing until they all do."""

    def __init__(self, plugin: Plugin) -> None:
        self._groups = plugin.cluster.objects(VOLCANO_GROUP)
        self._api, self._now = plugin.api, plugin.now
        # By UID, when a group that still seems pending may be written again.
        self._retry_at: dict[str, float] = {}

    async def enqueue(self) -> None:
        now = self._now()
        self._retry_at = {uid: due for uid, due in self._retry_at.items() if due > now}
        pending = self._groups.having(_is_pending, True)
        due = [each for each in pending if each.uid not in self._retry_at]
        for group in sorted(due, key=lambda each: each.created)[:MAX_ENQUEUED_AT_ONCE]:
            self._retry_at[group.uid] = now + RETRY_SECONDS
            await _write_inqueue(self._api, group.key)


def _is_pending(group: Resource[VolcanoSpec]) -> bool:
    return bool(group.parsed and group.parsed.pending and not group.terminating)


async def _write_inqueue(api: Api, key: str) -> None:
    """Not every release of the CRD has a status subresource. A group may also be gone by now."""
    for subresource in ("status", ""):
        try:
            return await api.patch(
                VOLCANO_GROUP, key, {"status": {"phase": "Inqueue"}}, subresource
            )
        except ApiError as error:
            if error.status != 404:
                raise
    return None
