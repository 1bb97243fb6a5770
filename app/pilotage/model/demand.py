"""What a pod's containers add up to, by kube-scheduler's rules. Sums are in thousandths."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from pilotage.model.devices import GPU
from pilotage.model.fields import Fields, to_amounts
from pilotage.model.frozen import FrozenMap

Milli = dict[str, int]

# For scoring, a container that names no request counts as asking for this much.
_ASSUMED: Milli = {"cpu": 100, "memory": 200 * 2**20 * 1000}


@dataclass(frozen=True, slots=True)
class Demand:
    """A pod's resources, in each of the ways that kube-scheduler counts them.

    `requests` is what the pod needs to be placed, and `held` what it takes from its node: they
    differ while it is being resized. The `padded` forms add a default for each container that
    asks for no CPU or no memory, and are used for scoring alone.

    All but `limits` and `padded_held` include the `claimed_gpus`, which come from resource claims.
    """

    requests: FrozenMap[int]
    limits: FrozenMap[int]
    padded_requests: FrozenMap[int]
    held: FrozenMap[int]
    padded_held: FrozenMap[int]
    claimed_gpus: int = 0

    @property
    def of_containers(self) -> FrozenMap[int]:
        """`requests`, as kube-scheduler sees them."""
        return _more_gpus(self.requests, -self.claimed_gpus)

    def claiming(self, gpus: int) -> "Demand":
        more = gpus - self.claimed_gpus
        requests, held = _more_gpus(self.requests, more), _more_gpus(self.held, more)
        padded = _more_gpus(self.padded_requests, more)
        return replace(
            self, requests=requests, held=held, padded_requests=padded, claimed_gpus=gpus
        )

    def asking(self, amounts: Mapping[str, int]) -> "Demand":
        """The same, with other amounts of some resources."""
        requests = FrozenMap({**self.requests, **amounts})
        return replace(self, requests=requests, held=requests)


def _more_gpus(amounts: FrozenMap[int], more: int) -> FrozenMap[int]:
    if not more:
        return amounts
    others, total = {r: n for r, n in amounts.items() if r != GPU}, amounts.get(GPU, 0) + more
    return FrozenMap(others | {GPU: total} if total > 0 else others)


class Part(NamedTuple):
    """One container's share. An init container that is not a sidecar is not `lasting`."""

    amounts: Milli
    lasting: bool


def requests_of(resources: Fields) -> Milli:
    """A container's requests. The API server copies a limit that has no request."""
    return resources.milli_map("limits") | resources.milli_map("requests")


def parse_demand(spec: Fields, status: Fields) -> Demand:
    running = {
        each.text("name"): each
        for key in ("containerStatuses", "initContainerStatuses")
        for each in status.children(key)
        if "resources" in each
    }
    infeasible = status.flag("resizeInfeasible")
    asked, held, limits = [], [], []
    for init, key in ((True, "initContainers"), (False, "containers")):
        for container in spec.children(key):
            resources = container.child("resources")
            lasting = not init or container.text("restartPolicy") == "Always"
            part = Part(requests_of(resources), lasting)
            asked.append(part)
            limits.append(part._replace(amounts=resources.milli_map("limits")))
            # A status is read once, however many containers have its name.
            state = running.pop(container.text("name"), None) if lasting else None
            held.append(_resized(part, state, infeasible) if state else part)

    overhead = spec.milli_map("overhead")
    own_limits = spec.child("resources").milli_map("limits")
    own = _pod_level(spec.child("resources").milli_map("requests"), own_limits, _peak(asked))

    def total(parts: list[Part], pod_level: Milli, padding: Milli) -> FrozenMap[int]:
        padded = (part._replace(amounts=padding | part.amounts) for part in parts)
        return to_amounts(_sum(_peak(padded) | pod_level, overhead))

    holds = total(held, own, {})
    missing = {name: amount for name, amount in _ASSUMED.items() if not (own and name in holds)}
    requests = total(asked, own, {})
    return Demand(
        requests=requests,
        limits=to_amounts(_peak(limits) | own_limits),
        # kube-scheduler 1.34 leaves pod-level requests out when it scores an incoming pod.
        padded_requests=total(asked, {}, _ASSUMED),
        held=requests if holds == requests else holds,
        padded_held=total(held, own, missing),
    )


def _resized(part: Part, state: Fields, infeasible: bool) -> Part:
    actual = _max(
        state.child("resources").milli_map("requests"), state.milli_map("allocatedResources")
    )
    return part._replace(amounts=actual if infeasible else _max(actual, part.amounts))


def _pod_level(requests: Milli, limits: Milli, containers: Milli) -> Milli:
    """Pod-level requests, with the defaults that the API server derives from pod-level limits."""
    if limits:
        shared = {name: containers[name] for name in ("cpu", "memory") if name in containers}
        requests = limits | shared | requests
    return {
        name: amount
        for name, amount in requests.items()
        if name in ("cpu", "memory") or name.startswith("hugepages-")
    }


def _peak(parts: Iterable[Part]) -> Milli:
    """The most that is in use at once. An init container runs beside the sidecars before it."""
    lasting: Milli = {}
    peak: Milli = {}
    for part in parts:
        # Only the part's own resources are looked at. `lasting` never shrinks, so it has the rest.
        for name, amount in part.amounts.items():
            in_use = lasting.get(name, 0) + amount
            if part.lasting:
                lasting[name] = in_use
            else:
                peak[name] = max(peak.get(name, 0), in_use)
    return _max(lasting, peak)


def _sum(a: Milli, b: Milli) -> Milli:
    return a | {name: a.get(name, 0) + amount for name, amount in b.items()}


def _max(a: Milli, b: Milli) -> Milli:
    return a | {name: max(a.get(name, 0), amount) for name, amount in b.items()}
