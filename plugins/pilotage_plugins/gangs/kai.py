"""KAI's PodGroup, with its tree of subgroups."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from pilotage.framework import Pod
from pilotage.model import Fields
from pilotage.model.errors import quoted
from pilotage_plugins.gangs.dialect import Dialect, Inferred, listed, roles_of
from pilotage_plugins.gangs.levels import Near
from pilotage_plugins.gangs.marks import short
from pilotage_plugins.gangs.resources import count, custom_kind, require

GROUP = "pod-group-name"
SUBGROUP = "kai.scheduler/subgroup-name"
MAX_DEPTH = 16


class KaiGroup(NamedTuple):
    """The PodGroup, whose name is empty, or one of its subgroups. Pods belong to the leaves."""

    name: str
    min_member: int
    min_children: int
    children: tuple["KaiGroup", ...]
    near: tuple[Near, ...]


def _parse(fields: Fields) -> KaiGroup:
    spec = fields.child("spec")
    by_parent: dict[str, list[Fields]] = {}
    names: set[str] = set()
    for each in spec.children("subGroups"):
        if (name := each.required("name")) in names:
            raise each.error("name", f"{quoted(name)} is used twice")
        names.add(name)
        by_parent.setdefault(each.text("parent"), []).append(each)

    def tree(own: Fields, name: str, depth: int) -> KaiGroup:
        if depth > MAX_DEPTH:
            raise spec.error("subGroups", f"may be nested {MAX_DEPTH} deep at most")
        below = tuple(tree(each, each.text("name"), depth + 1) for each in by_parent.pop(name, ()))
        least = count(own, "minMember"), count(own, "minSubGroup", len(below))
        return KaiGroup(name, *least, below, _constraint(own.child("topologyConstraint")))

    root = tree(spec, "", 0)
    for parent, (first, *_) in by_parent.items():
        raise first.error("parent", f"{quoted(parent)} is no subgroup, or its parents form a loop")
    return root


def _constraint(fields: Fields) -> tuple[Near, ...]:
    required, preferred = map(fields.text, ("requiredTopologyLevel", "preferredTopologyLevel"))
    return tuple(each for each in (Near(required), Near(preferred, required=False)) if each.level)


KAI_GROUP = custom_kind(
    "scheduling.run.ai/v2alpha2",
    "PodGroup",
    _parse,
    *("spec.minMember", "spec.minSubGroup", "spec.subGroups", "spec.topologyConstraint"),
)


class Kai(Dialect):
    kinds = (KAI_GROUP,)

    def name(self, pod: Pod) -> str | None:
        return pod.annotations.get(GROUP) or None

    def read(self, pod: Pod, members: Collection[Pod]) -> Inferred:
        name = short(pod.annotations[GROUP])
        group, root = require(self.cluster, KAI_GROUP, pod, name)
        least = _needed_leaves(root, Counter(map(_subgroup, members))) if root.children else {}
        source = f"PodGroup {name} ({KAI_GROUP.group})"
        return Inferred(
            max(root.min_member, sum(least.values())),
            f"{source}, with {listed(least)}" if least else f"minMember of {source}",
            group,
            roles=roles_of(least, members, _subgroup),
            near=root.near,
            subgroups=tuple(_constrained(root, members)),
        )


def _constrained(root: KaiGroup, members: Collection[Pod]) -> list[tuple[Near, set[str]]]:
    """Each subgroup's constraints, with the members of all the leaves below it."""
    by_leaf: dict[str, set[str]] = {}
    for each in members if root.children else ():
        by_leaf.setdefault(_subgroup(each), set()).add(each.uid)
    found: list[tuple[Near, set[str]]] = []

    def visit(group: KaiGroup) -> set[str]:
        uids = by_leaf.get(group.name, set()).union(*map(visit, group.children))
        found.extend((near, uids) for near in group.near if group is not root)
        return uids

    visit(root)
    return found


def _subgroup(pod: Pod) -> str:
    return pod.labels.get(SUBGROUP, "")


def _needed_leaves(group: KaiGroup, present: Mapping[str, int]) -> dict[str, int]:
    """Where some of the children will do, the first that have their pods are taken."""
    if not group.children:
        return {group.name: group.min_member}
    options = [_needed_leaves(each, present) for each in group.children]
    options.sort(key=lambda leaves: any(present.get(name, 0) < n for name, n in leaves.items()))
    return {name: n for leaves in options[: group.min_children] for name, n in leaves.items()}
