"""Which resource claims a pod has, which of them hold devices, and how many GPUs they come to."""

from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager

from pilotage.cluster.devices.inventory import Inventory
from pilotage.cluster.placements import Placements
from pilotage.cluster.store import Store
from pilotage.model import Pod
from pilotage.model.devices import CLASS_RESOURCE
from pilotage.model.resource_claims import (
    ENTRY,
    EXTENDED,
    Allocation,
    Claimed,
    ClaimSource,
    ClaimSpec,
    Request,
    ResourceClaim,
    ResourceClaimTemplate,
)
from pilotage.model.wanted_devices import Use


class Claims:
    """Tell it of each change to a claim, and of each to a pod that may have devices."""

    def __init__(
        self,
        pods: Store[Pod],
        claims: Store[ResourceClaim],
        templates: Store[ResourceClaimTemplate],
        inventory: Inventory,
        placements: Placements,
    ) -> None:
        self._pods, self._claims, self._templates = pods, claims, templates
        self._inventory, self._placements = inventory, placements
        # By a claim's key or a `template_key`, the keys of the unfinished pods that name it.
        self._users: dict[str, dict[str, None]] = {}
        # By a shared claim's key, the one pod that has its GPUs among its requests.
        self._carriers: dict[str, str] = {}
        self._by_pool: dict[tuple[str, str], dict[str, ResourceClaim]] = {}
        # By a claim's key and a pod's UID, the node where that pod runs with it, or "" once it ran.
        self._ran: dict[str, dict[str, str]] = {}
        self._victims_keep_devices = False

    def of(self, pod: Pod) -> list[Use]:
        """Those of its `resourceClaims`."""
        names, uses = self._generated(pod), []
        for source in pod.spec.claim_sources:
            if source.claim:
                key = f"{pod.namespace}/{source.claim}"
                uses.append(_existing(source.name, key, source.claim, self._claims.get(key)))
            elif names.get(source.name) != "":  # The status may say that none is needed.
                uses.append(self._own(pod, source, names.get(source.name)))
        return uses

    def extended_claim(self, pod: Pod) -> ResourceClaim | None:
        """The claim that kube-scheduler has made for the pod's extended resources."""
        return self._made_for(pod, EXTENDED, self._generated(pod).get(EXTENDED))

    def objects_of(self, pod: Pod) -> list[ResourceClaim]:
        return list(filter(None, (*(use.claim for use in self.of(pod)), self.extended_claim(pod))))

    def pods_of(self, claim: ResourceClaim) -> list[str]:
        """The keys of the pods that name it, and of its owner."""
        owner = [f"{claim.namespace}/{claim.owner.name}"] if claim.owner else []
        return list(dict.fromkeys((*self.users(claim.key), *owner)))

    def extended_requests(self, pod: Pod) -> tuple[Request, ...]:
        """What its containers ask for that a class serves, named by the resource."""
        if not (extended := self._inventory.extended) or extended.keys().isdisjoint(pod.requests):
            return ()
        asked = pod.spec.demand.of_containers
        return tuple(
            Request(r, extended[r], (), n) for r, n in asked.items() if n and r in extended
        )

    def allocation(self, claim: ResourceClaim | None) -> Allocation | None:
        """`None` too once its pods have left, if only in a trial: its controller then frees it."""
        if claim is None or not (ran := self._ran.get(claim.key)):
            return claim.allocation if claim else None
        for uid, node_name in ran.items():
            placed = self._placements.placed.get(uid)
            if placed.node_name == node_name if placed else self._is_kept(claim, uid):
                return claim.allocation
        return None if all(uid in ran for uid in claim.reserved_for) else claim.allocation

    @contextmanager
    def kept_by_victims(self) -> Iterator[None]:
        before, self._victims_keep_devices = self._victims_keep_devices, True
        try:
            yield
        finally:
            self._victims_keep_devices = before

    def holding(self, pool: tuple[str, str]) -> Iterator[ResourceClaim]:
        """The claims that have devices of this pool."""
        return filter(self.allocation, self._by_pool.get(pool, {}).values())

    def users(self, key: str) -> Collection[str]:
        return self._users.get(key, ())

    def resolved(self, pod: Pod) -> Pod:
        """The pod with its claims in its spec, and their GPUs among its requests.

        Of the pods that share a claim only one has its GPUs, so that sums over pods are right.
        """
        claimed = [self._claimed(use, pod) for use in self.of(pod)]
        by_class = [r for r in self.extended_requests(pod) if r.name.startswith(CLASS_RESOURCE)]
        if by_class:
            spec = ClaimSpec(tuple((each,) for each in by_class))
            claimed.append(Claimed(EXTENDED, spec, "", self.least_gpus(spec), None))
        # Pods that the cluster does not have, as in `explain`, may share a claim too.
        shared = (each.shared for each in claimed if each.shared in self._claims)
        carried = [key for key in shared if self._carriers.setdefault(key, pod.key) == pod.key]
        return pod.claiming(tuple(claimed), carried)

    def least_gpus(self, spec: ClaimSpec) -> int:
        is_for_gpus = self._inventory.is_for_gpus
        return sum(
            min((each.amount or 1) * is_for_gpus(each) for each in alternatives)
            for alternatives in spec.requests
        )

    def has_fixed_gpus(self, spec: ClaimSpec) -> bool:
        """Whether it would get its `least_gpus` on any node."""
        is_for_gpus = self._inventory.is_for_gpus
        return all(
            len(each) == 1 and each[0].amount and is_for_gpus(each[0]) for each in spec.requests
        )

    def gpus_in(self, allocation: Allocation) -> int:
        return sum(map(self._inventory.is_gpu, allocation.devices))

    def note_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        for pool in pools_of(old):
            assert old
            del self._by_pool[pool][old.key]
            if not self._by_pool[pool]:
                del self._by_pool[pool]
        for pool in pools_of(new):
            assert new
            self._by_pool.setdefault(pool, {})[new.key] = new
        if old and not (new or self.users(old.key)):
            self._carriers.pop(old.key, None)
        ran = self._ran.pop(old.key, {}) if old else {}
        if new and (ran := {uid: ran[uid] for uid in new.reserved_for if uid in ran}):
            self._ran[new.key] = ran

    def note_pod(self, old: Pod | None, new: Pod | None) -> list[str]:
        """Gives the keys of the pods that gain or lose the GPUs of a shared claim by it."""
        before, after = self._keys(old), self._keys(new)
        for key in before - after:
            assert old
            self._users[key].pop(old.key)
            if not self._users[key]:
                del self._users[key]
        for key in after - before:
            assert new
            self._users.setdefault(key, {})[new.key] = None
        if old and old.node_name:
            self.note_running(old, "")
        if new and new.node_name and not new.finished:
            self.note_running(new, new.node_name)
        shared = {key for each in (old, new) if each for key in each.spec.shared_claims}
        return [pod_key for key in sorted(shared) for pod_key in self._choose_carrier(key, new)]

    def note_running(self, pod: Pod, node_name: str) -> None:
        for claim in self.objects_of(pod):
            if claim.allocation and (node_name or pod.uid in self._ran.get(claim.key, ())):
                self._ran.setdefault(claim.key, {})[pod.uid] = node_name

    def _is_kept(self, claim: ResourceClaim, uid: str) -> bool:
        """For a pod that is off its node: whether a trial lifted it, and it is not terminating."""
        if not (self._victims_keep_devices and self._ran[claim.key][uid]):
            return False
        pods = filter(None, map(self._pods.get, self.pods_of(claim)))
        return any(each.uid == uid and not each.terminating for each in pods)

    def _claimed(self, use: Use, pod: Pod) -> Claimed:
        spec = None if use.problem else use.spec
        if use.claim and (allocation := use.claim.allocation):
            nodes = None if pod.node_name else allocation.nodes
            return Claimed(use.entry, spec, use.shared, self.gpus_in(allocation), nodes)
        gpus = self.least_gpus(use.spec) if use.spec else 0
        return Claimed(use.entry, spec, use.shared, gpus, None)

    def _choose_carrier(self, key: str, changed: Pod | None) -> list[str]:
        """It is a bound pod if there is one. Gives the old and the new, if they differ."""
        users, old = self.users(key), self._carriers.pop(key, "")
        if old not in users:
            bound = (each for each in users if self._pods[each].node_name)
            new = next(bound, next(iter(users), ""))
        elif changed and changed.node_name and changed.key in users:
            new = old if self._pods[old].node_name else changed.key
        else:
            new = old
        if new:
            self._carriers[key] = new
        return [old, new] if old != new else []

    def _own(self, pod: Pod, source: ClaimSource, name: str | None) -> Use:
        if claim := self._made_for(pod, source.name, name):
            if claim.owner and claim.owner.kind == "Pod" and claim.owner.uid != pod.uid:
                text = f"ResourceClaim {claim.key} was not created for pod {pod.key}"
                return Use(source.name, problem=f"{text} (pod is not owner)")
            return _existing(source.name, "", claim.name, claim)
        if template := self._templates.get(f"{pod.namespace}/{source.template}"):
            return Use(source.name, spec=template.spec)
        if not self._templates.readable:
            return Use(source.name)
        if name:
            return _existing(source.name, "", name, None)
        return Use(source.name, problem=_not_found("resourceclaimtemplate", source.template))

    def _made_for(self, pod: Pod, entry: str, name: str | None) -> ResourceClaim | None:
        """A claim names its pod before the pod's status names the claim."""
        if name and (claim := self._claims.get(f"{pod.namespace}/{name}")):
            return claim
        return next(iter(self._claims.having(_owner_and_entry, (pod.uid, entry))), None)

    def _generated(self, pod: Pod) -> dict[str, str]:
        """A pod that has a claim on a node is as it was then, so the watch may know more."""
        known = self._pods.get(pod.key)
        return (known.generated_claims if known and known.uid == pod.uid else None) or (
            pod.generated_claims
        )

    def _keys(self, pod: Pod | None) -> set[str]:
        if pod is None or pod.finished:
            return set()
        names = *(each.claim for each in pod.spec.claim_sources), *pod.generated_claims.values()
        templates = (each.template for each in pod.spec.claim_sources if each.template)
        keys = {f"{pod.namespace}/{name}" for name in names if name}
        return keys | {template_key(f"{pod.namespace}/{name}") for name in templates}


def template_key(key: str) -> str:
    return f"template {key}"


def pools_of(claim: ResourceClaim | None) -> set[tuple[str, str]]:
    return {each[:2] for each in claim.allocation.devices} if claim and claim.allocation else set()


def _owner_and_entry(claim: ResourceClaim) -> Hashable:
    entry = EXTENDED if EXTENDED in claim.annotations else claim.annotations.get(ENTRY)
    return (claim.owner.uid, entry) if claim.owner and entry else None


def _existing(entry: str, shared: str, name: str, claim: ResourceClaim | None) -> Use:
    if claim is None:
        return Use(entry, shared, problem=_not_found("resourceclaim", name))
    problem = f'resourceclaim "{name}" is being deleted' if claim.terminating else ""
    return Use(entry, shared, claim.spec, claim, problem)


def _not_found(kind: str, name: str) -> str:
    return f'{kind}.resource.k8s.io "{name}" not found'
