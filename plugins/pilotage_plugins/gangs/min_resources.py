"""A PodGroup's `minResources`, which may count pods that do not exist yet."""

from collections.abc import Collection, Mapping

from pilotage.framework import ClusterView, Pod, Reject
from pilotage.model import Fields, format_amount


def parse_min_resources(spec: Fields) -> dict[str, int]:
    """Volcano's Job controller writes a ResourceQuota's keys. Only requests take room."""
    given, amounts = spec.child("minResources"), {}
    for key, value in given.raw.items():
        if not str(key).startswith(("limits.", "count/")):
            name = str(key).removeprefix("requests.")
            amounts[name] = Fields({name: value}, "spec.minResources").amount(name)
    return amounts


def shortage(
    cluster: ClusterView, wanted: Mapping[str, int], members: Collection[Pod]
) -> Reject | None:
    """Why a gang may not start yet, for want of what it asks beyond its members' requests.

    The members' own room is left to the engine, which can preempt for it.
    """
    if not wanted or any(each.node_name for each in members):
        return None
    for resource, amount in wanted.items():
        if amount <= _requested(members, resource):
            continue
        free = int(cluster.all_nodes().free(resource).clip(min=0).sum(dtype=float))
        free += _requested(list(filter(cluster.is_placed, members)), resource)
        if free < amount:
            asked = f"{format_amount(resource, amount)} {resource[:100]}"
            text = f"its minResources asks for {asked}, and the cluster has less free"
            return Reject(text, detail=f"{format_amount(resource, free)} free", unresolvable=True)
    return None


def _requested(pods: Collection[Pod], resource: str) -> int:
    return len(pods) if resource == "pods" else sum(each.requests.get(resource, 0) for each in pods)
