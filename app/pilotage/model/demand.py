"""What a pod's containers add up to, by kube-scheduler's rules. Sums are in thousandths."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from pilotage.model.devices import GPU
from pilotage.model.fields import Fields, to_amounts
from pilotage.model.frozen import EMPTY, FrozenMap
from pilotage.model.version import Version

Milli = dict[str, int]

# For scoring, a container that names no request counts as asking for this much.
_ASSUMED: Milli = {"cpu": 100, "memory": 200 * 2**20 * 1000}
_NO_STATUS = Fields({})
FIRST: Version = 0, 0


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


class _Container(NamedTuple):
    """What it `asked` for, and what its status says was `allocated` to it and is `actual`."""

    asked: Part
    allocated: Milli
    actual: Milli
    has_resources: bool


def parse_demands(spec: Fields, status: Fields) -> dict[Version, Demand]:
    """By the release from which each holds. They differ only while the pod is being resized."""
    states = {
        each.text("name"): each
        for key in ("containerStatuses", "initContainerStatuses")
        for each in status.children(key)
    }
    containers, limits = [], []
    for init, key in ((True, "initContainers"), (False, "containers")):
        for container in spec.children(key):
            resources = container.child("resources")
            lasting = not init or container.text("restartPolicy") == "Always"
            limits.append(Part(resources.milli_map("limits"), lasting))
            # A status is read once, however many containers have its name.
            state = states.pop(container.text("name"), _NO_STATUS)
            reported = _reported(state)
            containers.append(
                _Container(Part(requests_of(resources), lasting), *reported, "resources" in state)
            )

    asked, overhead = [each.asked for each in containers], spec.milli_map("overhead")
    own_limits = spec.child("resources").milli_map("limits")
    own = _pod_level(spec.child("resources").milli_map("requests"), own_limits, _peak(asked))
    requests = to_amounts(_sum(_peak(asked) | own, overhead))
    # kube-scheduler 1.34 leaves pod-level requests out when it scores an incoming pod.
    padded = to_amounts(_sum(_peak(asked, _ASSUMED), overhead))
    demands: dict[Version, Demand] = {}
    before: tuple[list[list[Part]], Milli] | None = None
    for version, sums, pod_level in _held(containers, own, status):
        if (sums, pod_level) == before:
            continue
        before = sums, pod_level
        holds = to_amounts(_sum(reduce(_max, map(_peak, sums)) | pod_level, overhead))
        missing = {name: n for name, n in _ASSUMED.items() if not (own and name in holds)}
        padded_held = reduce(_max, (_peak(each, missing) for each in sums)) | pod_level
        demands[version] = Demand(
            requests=requests,
            limits=to_amounts(_peak(limits) | own_limits),
            padded_requests=padded,
            held=requests if holds == requests else holds,
            padded_held=to_amounts(_sum(padded_held, overhead)),
        )
    return demands if len(set(demands.values())) > 1 else {FIRST: demands[FIRST]}


def _held(
    containers: list[_Container], own: Milli, status: Fields
) -> Iterator[tuple[Version, list[list[Part]], Milli]]:
    """By release: the lists whose largest sum the pod holds, and its pod-level amounts."""
    infeasible, (allocated, actual) = status.flag("resizeInfeasible"), _reported(status)

    def largest(asked: Milli, *reported: Milli) -> Milli:
        return reduce(_max, reported, {} if infeasible else asked)

    each_at_its_largest = [
        Part(largest(each.asked.amounts, each.allocated, each.actual), lasting=True)
        if each.has_resources and each.asked.lasting
        else each.asked
        for each in containers
    ]
    yield FIRST, [each_at_its_largest], own
    if own and "resources" in status:
        own = _pod_level(largest(own, allocated, actual), {}, {})
    yield (1, 36), [each_at_its_largest], own
    sums = [[Part(allocated, lasting=True)], [Part(actual, lasting=True)]]
    if not (allocated and actual):
        sums = [[], []]
        for each in containers:
            given = each.allocated or largest(each.asked.amounts)
            sums[0].append(each.asked._replace(amounts=given))
            sums[1].append(each.asked._replace(amounts=each.actual or given))
    sums += [] if infeasible else [[each.asked for each in containers]]
    yield (1, 37), [each for i, each in enumerate(sums) if each not in sums[:i]], own


def _reported(status: Fields) -> tuple[Milli, Milli]:
    return status.milli_map("allocatedResources"), status.child("resources").milli_map("requests")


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


def _peak(parts: Iterable[Part], padding: Mapping[str, int] = EMPTY) -> Milli:
    """The most that is in use at once. An init container runs beside the sidecars before it."""
    lasting: Milli = {}
    peak: Milli = {}
    for part in parts:
        # Only the part's own resources are looked at. `lasting` never shrinks, so it has the rest.
        for name, amount in ({**padding, **part.amounts} if padding else part.amounts).items():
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
