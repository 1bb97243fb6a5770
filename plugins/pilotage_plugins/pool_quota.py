"""PoolQuota."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field, field_validator

from pilotage.framework import (
    SKIP,
    Arguments,
    Finding,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Rejection,
    Skip,
)
from pilotage.model import GPU, Selector, format_amount, parse_amount
from pilotage_plugins.shared.settings import Cap, Quantity, named_once, resource_names

# Far above any real pod, and low enough for sums to stay within 64 bits.
_LARGEST = 2**50


class Quota(Cap):
    namespaces: list[str] = Field(min_length=1)
    limits: dict[str, Quantity] = Field(min_length=1, description="Sums of requests, and `pods`.")

    _are_resources = field_validator("limits")(resource_names)


class Limit(NamedTuple):
    """One resource of one quota."""

    quota: str
    pool: Selector
    resource: str
    most: int

    @property
    def exceeded(self) -> str:
        return f"node(s) would exceed quota {self.quota} for {self.resource}"

    def asked_by(self, pod: Pod) -> int:
        return 1 if self.resource == "pods" else pod.requests.get(self.resource, 0)

    def shown(self, amount: int) -> str:
        return format_amount(self.resource, amount)


class PoolQuota(Plugin):
    """Caps what a set of namespaces holds in a pool of nodes."""

    class Args(Arguments):
        quotas: Annotated[list[Quota], AfterValidator(named_once)] = Field(
            [], description="Each has a name, namespaces, a nodeSelector and limits."
        )

    args: Args
    recheck = True
    monotonic = True

    def __init__(self) -> None:
        self._limits: list[Limit] = []
        self._by_namespace: dict[str, list[Limit]] = {}
        for quota in self.args.quotas:
            for resource, most in quota.limits.items():
                limit = Limit(quota.name, quota.nodes, resource, parse_amount(resource, most))
                self._limits.append(limit)
                for namespace in set(quota.namespaces):
                    self._by_namespace.setdefault(namespace, []).append(limit)
        self._tally = self.cluster.tally(self._holdings)

    def decides(self, pod: Pod) -> bool:
        return bool(self._touching(pod))

    def pre_filter(self, pod: Pod) -> list[Limit] | Skip:
        return self._touching(pod) or SKIP

    def filter_nodes(self, pod: Pod, nodes: Nodes, limits: list[Limit]) -> Iterator[Rejection]:
        for limit in limits:
            held, asked = self._held(limit), limit.asked_by(pod)
            if limit.resource == GPU and self.cluster.devices.claims_gpus(pod):
                yield from self._with_claims(pod, nodes, limit, held)
            elif held + asked > limit.most:
                yield Rejection(
                    nodes.pick(self.cluster.pool(limit.pool)),
                    limit.exceeded,
                    detail=partial(_detail, limit, held, asked),
                    unresolvable=asked > limit.most,
                )

    def notes(self, pod: Pod) -> list[str]:
        return [self._standing(limit) for limit in self._touching(pod)]

    def gauges(self) -> dict[str, int]:
        return {
            f"{limit.quota}:{limit.resource}:{what}": amount
            for limit in self._limits
            for what, amount in (("held", self._held(limit)), ("limit", limit.most))
        }

    def findings(self) -> Iterator[Finding]:
        for quota in self.args.quotas:
            own = (limit for limit in self._limits if limit.quota == quota.name)
            if not self.cluster.matching(quota.nodes).any(where=self.cluster.present):
                yield Finding(
                    f"Quota {quota.name} covers no node",
                    advice=f"Check its nodeSelector: {quota.nodes}.",
                    severity="info",
                )
            elif reached := [each for each in own if 0 < self._held(each) >= each.most]:
                over = any(self._held(each) > each.most for each in reached)
                yield Finding(
                    f"Quota {quota.name} is {'exceeded' if over else 'reached'}",
                    advice="More pods wait until room is given back, or the limit is raised.",
                    details=tuple(map(self._standing, reached)),
                )

    def _with_claims(self, pod: Pod, nodes: Nodes, limit: Limit, held: int) -> Iterator[Rejection]:
        """How many GPUs resource claims come to may depend on the node."""
        gpus, pool = (
            self.cluster.devices.gpus(pod, nodes),
            nodes.pick(self.cluster.pool(limit.pool)),
        )
        over = pool & (gpus > max(limit.most - held, 0))
        for asked in np.unique(gpus[over]).tolist():
            detail, hopeless = partial(_detail, limit, held, asked), asked > limit.most
            mask = over & (gpus == asked)
            yield Rejection(mask, limit.exceeded, detail=detail, unresolvable=hopeless)

    def _touching(self, pod: Pod) -> list[Limit]:
        limits = self._by_namespace.get(pod.namespace, ())
        claims = limits and self.cluster.devices.claims_gpus(pod)
        return [each for each in limits if each.asked_by(pod) or (claims and each.resource == GPU)]

    def _holdings(self, pod: Pod) -> Iterator[tuple[tuple[str, str], int]]:
        for limit in self._by_namespace.get(pod.namespace, ()):
            resource = limit.resource
            if amount := 1 if resource == "pods" else pod.spec.demand.held.get(resource, 0):
                yield (limit.quota, resource), min(amount, _LARGEST)

    def _held(self, limit: Limit) -> int:
        column = self._tally.column((limit.quota, limit.resource))
        return int(column.sum(where=self.cluster.pool(limit.pool)))

    def _standing(self, limit: Limit) -> str:
        held, most = limit.shown(self._held(limit)), limit.shown(limit.most)
        return f"quota {limit.quota} holds {held} of {most} {limit.resource} on {limit.pool}"


def _detail(limit: Limit, held: int, asked: int, _node: NodeInfo) -> str:
    return f"needs {limit.shown(asked)}, and {limit.shown(held)} of {limit.shown(limit.most)} held"
