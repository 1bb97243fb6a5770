"""YuniKorn's task groups. They may describe pods that only a running pod will create."""

import json
from collections.abc import Collection, Mapping
from functools import lru_cache

from pilotage.framework import Pod
from pilotage.model import BadInput, Fields
from pilotage.model.errors import did_you_mean, quoted
from pilotage_plugins.gangs.dialect import ALONE, Dialect, Inferred, listed, roles_of
from pilotage_plugins.gangs.marks import mark
from pilotage_plugins.gangs.resources import count

GROUP = "yunikorn.apache.org/task-group-name"
GROUPS = "yunikorn.apache.org/task-groups"
SPARK_ROLE = "spark-role"
_APPLICATION_KEYS = ("yunikorn.apache.org/app-id", "applicationId", "spark-app-selector")
# A task group that has no pods this long after the application's last is a later step.
SETTLED_SECONDS = 5.0


class YuniKorn(Dialect):
    def name(self, pod: Pod) -> str | None:
        if GROUP not in pod.annotations or not (application := _application(pod)):
            return None
        return ALONE if _is_driver(pod) else application

    def read(self, pod: Pod, members: Collection[Pod]) -> Inferred:
        # One pod's definition serves the whole application: Spark's is on the driver.
        pods = [*members, *self.cluster.pods.having(_application_key, _application_key(pod))]
        defining = [each for each in pods if GROUPS in each.annotations]
        if not defining:
            return Inferred(1, f"no pod has the annotation {GROUPS}")
        newest = max(defining, key=lambda each: (each.created, each.key))
        groups = _parse(newest.annotations[GROUPS])
        executor = pod.labels.get(SPARK_ROLE) == "executor"
        if (own := _group(pod)) not in groups:
            if executor:  # The Spark operator leaves their group out if it starts with none.
                return Inferred(1, f"{GROUPS} has no group for executors")
            raise BadInput(f"{GROUPS} has no group {quoted(own)}.{did_you_mean(own, groups)}")
        # Other owners' pods are not among the `members` when the engine tells runs apart.
        begun = {_group(each) for each in pods if each.node_name}
        starting = {_group(each) for each in pods if each.pending} - begun
        starting.update(map(_group, members))
        if not (settled := self.now() >= max(each.created for each in pods) + SETTLED_SECONDS):
            starting |= groups.keys() - set(map(_group, pods))
        starting -= {_group(each) for each in pods if _is_driver(each)} - {own}
        least = {name: size for name, size in groups.items() if name in starting}
        if any(_is_driver(each) and _group(each) == own for each in pods):
            least[own] = max(least[own] - 1, 0)
        if executor and settled:  # With dynamic allocation, the driver may want fewer by now.
            least[own] = min(least[own], sum(_group(each) == own for each in members))
        source = f"the annotation {GROUPS}: {listed(least)}"
        return Inferred(sum(least.values()), source, roles=roles_of(least, members, _group))


def _group(pod: Pod) -> str:
    return pod.annotations.get(GROUP, "")


def _is_driver(pod: Pod) -> bool:
    return pod.labels.get(SPARK_ROLE) == "driver"


def _application(pod: Pod) -> str:
    """With no ID, the pods of one controller are taken for one application."""
    named = next(filter(None, (mark(pod, key) for key in _APPLICATION_KEYS)), "")
    return named or (pod.owner.name if pod.owner else "")


def _application_key(pod: Pod) -> tuple[str, str] | None:
    marked = GROUP in pod.annotations or GROUPS in pod.annotations
    return (pod.namespace, _application(pod)) if marked else None


@lru_cache(maxsize=64)
def _parse(text: str) -> Mapping[str, int]:
    """Each group's `minMember`."""
    try:
        decoded = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{GROUPS} is not JSON: {error}") from None
    groups: dict[str, int] = {}
    for each in Fields({GROUPS: decoded}).children(GROUPS):
        if (name := each.required("name")) in groups:
            raise each.error("name", f"{quoted(name)} is used twice")
        if "minMember" not in each.raw:
            raise each.error("minMember", "is missing")
        groups[name] = count(each, "minMember")
    return groups
